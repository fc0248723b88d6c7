"""Who manages a stored certificate, going by the markers that each tool leaves.

A new owner is one function, one line in OWNERS, and its Wording in owners.py.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from certdash.discovery.objects import OwnerReference, qualified, text
from certdash.discovery.snapshot import Owner, Ref

PUBLISHED_BY_KUBERNETES = ("kube-root-ca.crt", "extension-apiserver-authentication")
TRUST_MANAGER_LABELS = ("trust.cert-manager.io/bundle", "trust-manager.io/bundle")
OPENSHIFT_MARKERS = (
    "service.beta.openshift.io/originating-service-name",
    "service.alpha.openshift.io/originating-service-name",
)


@dataclass(frozen=True, slots=True)
class Markers:
    """Lives only while one object is parsed: its annotations may hold a whole Secret."""

    ref: Ref
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    references: tuple[OwnerReference, ...] = ()
    managers: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()

    def owned_by(self, kind: str) -> Ref | None:
        names = (owner.name for owner in self.references if owner.kind == kind)
        return next((Ref(kind, self.ref.namespace, name) for name in names), None)

    def named(self, kind: str, name: str) -> Ref:
        return qualified(kind, name, self.ref.namespace)


def copy_of(manager: str, origin: Ref | None) -> Owner:
    name = f"{origin.namespace}/{origin.name}" if origin else ""
    return Owner(manager, name, direct_write="overwritten-later", source=origin)


def reflector(found: Markers) -> Owner | None:
    origin = found.annotations.get("reflector.v1.k8s.emberstack.com/reflects")
    return copy_of("reflector", found.named(found.ref.kind, origin)) if origin else None


def kubed(found: Markers) -> Owner | None:
    marker = found.annotations.get("kubed.appscode.com/origin")
    if marker is None:
        return None
    try:
        origin = msgspec.json.decode(marker)
    except (msgspec.DecodeError, RecursionError):
        origin = None
    namespace, name = text(origin, "namespace"), text(origin, "name")
    return copy_of("kubed", Ref(found.ref.kind, namespace, name) if name else None)


def replicator(found: Markers) -> Owner | None:
    if "replicator.v1.mittwald.de/replicated-at" not in found.annotations:
        return None
    # A copy that was pushed, not pulled, does not say where it came from.
    origin = found.annotations.get("replicator.v1.mittwald.de/replicate-from")
    return copy_of("replicator", found.named(found.ref.kind, origin) if origin else None)


def cert_manager(found: Markers) -> Owner | None:
    name = found.annotations.get("cert-manager.io/certificate-name")
    if not name or found.ref.kind != "Secret":
        return None
    source = Ref("Certificate", found.ref.namespace, name)
    return Owner("cert-manager", name, direct_write="undone", source=source)


def cainjector(found: Markers) -> Owner | None:
    if found.ref.namespace:
        return None
    for suffix, kind in (("from", "Certificate"), ("from-secret", "Secret")):
        if name := found.annotations.get(f"cert-manager.io/inject-ca-{suffix}"):
            return Owner("cainjector", name, direct_write="undone", source=found.named(kind, name))
    if found.annotations.get("cert-manager.io/inject-apiserver-ca") == "true":
        return Owner("cainjector", direct_write="undone")
    return None


def trust_manager(found: Markers) -> Owner | None:
    bundle = found.owned_by("Bundle")
    labelled = (found.labels.get(label) for label in TRUST_MANAGER_LABELS)
    name = next(filter(None, labelled), bundle.name if bundle else "")
    if not name:
        return None
    return Owner("trust-manager", name, direct_write="undone", source=Ref("Bundle", "", name))


def external_secrets(found: Markers) -> Owner | None:
    source = found.owned_by("ExternalSecret")
    if not source and "reconcile.external-secrets.io/managed" not in found.labels:
        return None
    name = source.name if source else ""
    return Owner("external-secrets", name, direct_write="undone", source=source)


def sealed_secrets(found: Markers) -> Owner | None:
    source = found.owned_by("SealedSecret")
    if not source:
        return None
    return Owner("sealed-secrets", source.name, direct_write="overwritten-later", source=source)


def secrets_store_csi(found: Markers) -> Owner | None:
    if "secrets-store.csi.k8s.io/managed" not in found.labels:
        return None
    return Owner("secrets-store-csi", direct_write="overwritten-later")


def openshift_service_ca(found: Markers) -> Owner | None:
    service = next(filter(None, map(found.annotations.get, OPENSHIFT_MARKERS)), "")
    injected = found.annotations.get("service.beta.openshift.io/inject-cabundle") == "true"
    if not service and not injected:
        return None
    return Owner("openshift-service-ca", service, renews=True, direct_write="undone")


def operator(found: Markers) -> Owner | None:
    for owner in found.references:
        if owner.controller:
            source = Ref(owner.kind, found.ref.namespace, owner.name)
            return Owner("operator", owner.name, direct_write="undone", source=source)
    return None


def flux(found: Markers) -> Owner | None:
    for group, kind, exemption in (
        ("kustomize.toolkit.fluxcd.io", "Kustomization", "reconcile"),
        ("helm.toolkit.fluxcd.io", "HelmRelease", "driftDetection"),
    ):
        if name := found.labels.get(f"{group}/name"):
            source = Ref(kind, found.labels.get(f"{group}/namespace", found.ref.namespace), name)
            owner = Owner("flux", name, direct_write="undone", source=source)
            marker = f"{group}/{exemption}"
            if "disabled" not in (found.annotations.get(marker), found.labels.get(marker)):
                return owner
            # Exempt from drift correction, a release's object is still rewritten by an upgrade.
            return replace(
                owner,
                direct_write="kept" if kind == "Kustomization" else "overwritten-later",
                note=f"It is marked {marker}=disabled.",
            )
    return None


def argocd(found: Markers) -> Owner | None:
    # The id is "application:group/kind:namespace/name"; on a copy it names another object.
    tracking = found.annotations.get("argocd.argoproj.io/tracking-id", "").split(":", 2)
    ref = found.ref
    if len(tracking) == 3 and tracking[1].rpartition("/")[2] == ref.kind:
        namespace, _, name = tracking[2].partition("/")
        if name == ref.name and ref.namespace in ("", namespace):
            return Owner("argocd", tracking[0], direct_write="undone")
    if "argocd-controller" in found.managers:
        return Owner("argocd", direct_write="undone")
    return None


def helm(found: Markers) -> Owner | None:
    release = found.annotations.get("meta.helm.sh/release-name")
    return Owner("helm", release, direct_write="overwritten-later") if release else None


def terraform(found: Markers) -> Owner | None:
    if found.managers.isdisjoint(("Terraform", "HashiCorp")):
        return None
    return Owner("terraform", direct_write="overwritten-later")


def webhook_certgen(found: Markers) -> Owner | None:
    if found.keys == {"ca", "cert", "key"} or "kube-webhook-certgen" in found.managers:
        return Owner("kube-webhook-certgen")
    return None


def kubernetes(found: Markers) -> Owner | None:
    published = found.ref.kind == "ConfigMap" and found.ref.name in PUBLISHED_BY_KUBERNETES
    if published or "kubernetes.io/service-account.uid" in found.annotations:
        return Owner("kubernetes", direct_write="undone")
    return None


# Copying a Secret copies its markers, so the tool that acts last on an object comes first.
OWNERS: list[Callable[[Markers], Owner | None]] = [
    reflector,
    kubed,
    replicator,
    cert_manager,
    cainjector,
    trust_manager,
    external_secrets,
    sealed_secrets,
    secrets_store_csi,
    openshift_service_ca,
    operator,
    flux,
    argocd,
    helm,
    terraform,
    webhook_certgen,
    kubernetes,
]


def identify(found: Markers) -> Owner | None:
    for recognise in OWNERS:
        if owner := recognise(found):
            return owner
    return None
