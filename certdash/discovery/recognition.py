"""For the table of managers: the checks that confirm a sign, and find the resource behind it."""

import datetime as dt
import re
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from certdash.discovery.objects import text
from certdash.discovery.signs import Markers, api_group
from certdash.discovery.snapshot import DirectWrite, Owner, Ref
from certdash.pki.certificates import Certificate

Confirm = Callable[[Markers, Owner], Owner | None]

MANAGED_BY = "app.kubernetes.io/managed-by"
REFLECTS = "reflector.v1.k8s.emberstack.com/reflects"
KUBED_ORIGIN = "kubed.appscode.com/origin"
CERTIFICATE_NAME = "cert-manager.io/certificate-name"
INJECTED_FROM = {
    "cert-manager.io/inject-ca-from": "Certificate",
    "cert-manager.io/inject-ca-from-secret": "Secret",
}
INJECTS_CLUSTER_CA = "cert-manager.io/inject-apiserver-ca"
TRUST_MANAGER_LABELS = ("trust.cert-manager.io/bundle", "trust-manager.io/bundle")
OPENSHIFT_SERVICE = (
    "service.beta.openshift.io/originating-service-name",
    "service.alpha.openshift.io/originating-service-name",
)
ECK_OWNER = "eck.k8s.elastic.co/owner"
STRIMZI_CLUSTER = "strimzi.io/cluster"
STRIMZI_OPERATORS = ("strimzi-cluster-operator", "strimzi-user-operator")
STRIMZI_CAS = ("-cluster-ca-cert", "-clients-ca-cert", "-cluster-ca", "-clients-ca")
VAULT_INJECTOR_CA = "Agent Inject CA"
SPIRE_NOTICE = dt.timedelta(days=30)  # at most
ARGO_TRACKING = "argocd.argoproj.io/tracking-id"
HELM_RELEASE_NAME = "meta.helm.sh/release-name"
FLUX_OPT_OUTS = {
    "Kustomization": "kustomize.toolkit.fluxcd.io/reconcile",
    "HelmRelease": "helm.toolkit.fluxcd.io/driftDetection",
}
# Without `controller`, a reference to one of these only has the object deleted along with it.
BUILT_IN_KINDS = (
    *("Namespace", "Node", "Pod", "Service", "ServiceAccount", "Secret", "ConfigMap", "Ingress"),
    *("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob", "ClusterRole"),
    *("CustomResourceDefinition", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
)


def following(owner: Owner, source: Ref | None) -> Owner:
    return replace(owner, name=source.name, source=source) if source else owner


def resource(kind: str = "", group: str = "") -> Confirm:
    return lambda found, owner: following(owner, found.owned_by(kind, group))


def only_if(holds: Callable[[Markers], object]) -> Confirm:
    return lambda found, owner: owner if holds(found) else None


def name_from(*annotations: str) -> Confirm:
    def confirm(found: Markers, owner: Owner) -> Owner | None:
        name = next(filter(None, map(found.annotations.get, annotations)), "")
        return replace(owner, name=name) if name else None

    return confirm


def copy_of(owner: Owner, origin: Ref | None) -> Owner:
    return replace(owner, name=f"{origin.namespace}/{origin.name}" if origin else "", source=origin)


def reflector(found: Markers, owner: Owner) -> Owner | None:
    origin = found.annotations[REFLECTS]
    return copy_of(owner, found.named(found.ref.kind, origin)) if origin else None


def kubed(found: Markers, owner: Owner) -> Owner:
    try:
        origin = msgspec.json.decode(found.annotations[KUBED_ORIGIN])
    except (msgspec.DecodeError, RecursionError):
        return owner
    name = text(origin, "name")
    return copy_of(owner, Ref(found.ref.kind, text(origin, "namespace"), name) if name else None)


def replicator(found: Markers, owner: Owner) -> Owner:
    # A copy that was pushed, not pulled, does not say where it came from.
    origin = found.annotations.get("replicator.v1.mittwald.de/replicate-from")
    return copy_of(owner, found.named(found.ref.kind, origin) if origin else None)


def cert_manager(found: Markers, owner: Owner) -> Owner | None:
    name = found.annotations[CERTIFICATE_NAME]
    return following(owner, Ref("Certificate", found.ref.namespace, name)) if name else None


def is_cert_managers_own_ca(found: Markers) -> bool:
    """Anyone may allow injection from a Secret. Older releases leave no label."""
    is_labelled = found.labels.get(MANAGED_BY, "").startswith("cert-manager")
    return is_labelled or found.ref.name.endswith("cert-manager-webhook-ca")


def cainjector(found: Markers, owner: Owner) -> Owner | None:
    if found.ref.namespace:
        return None
    for marker, kind in INJECTED_FROM.items():
        if name := found.annotations.get(marker):
            return replace(owner, name=name, source=found.named(kind, name))
    return owner if found.annotations.get(INJECTS_CLUSTER_CA) == "true" else None


def trust_manager(found: Markers, owner: Owner) -> Owner | None:
    bundle = found.owned_by("Bundle")
    names = (*map(found.labels.get, TRUST_MANAGER_LABELS), bundle.name if bundle else "")
    name = next(filter(None, names), "")
    return following(owner, Ref("Bundle", "", name)) if name else None


def eck(found: Markers, owner: Owner) -> Owner | None:
    """Its public Secrets name their owner in labels, which a copy made by hand keeps too."""
    for reference in found.references:
        if api_group(reference).endswith(".k8s.elastic.co"):
            return following(owner, Ref(reference.kind, found.ref.namespace, reference.name))
    kind, namespace, name = (
        found.labels.get(f"{ECK_OWNER}-{each}", "") for each in ("kind", "namespace", "name")
    )
    is_beside_owner = kind and namespace == found.ref.namespace
    return following(owner, Ref(kind, namespace, name)) if is_beside_owner else None


def issued_by(attribute: str) -> Confirm:
    """For an object with the same name whether the operator or a user fills it.

    `attribute` is a pattern for one part of the issuer's name.
    """
    matches = re.compile(f"(?:^|,){attribute}(?:,|$)").search

    def holds(found: Markers) -> bool:
        return any(matches(each.issuer) for loc in found.locations for each in loc.certificates)

    return only_if(holds)


def is_spire_ca(certificate: Certificate) -> bool:
    """Each one names the trust domain, and has its own serial number in its subject."""
    names = certificate.names
    return certificate.is_ca and len(names) == 1 and names[0].startswith("spiffe://")


def spire(found: Markers, owner: Owner) -> Owner | None:
    """Under an upstream authority the bundle has that one's root, which SPIRE does not renew."""
    held = [each for location in found.locations for each in location.certificates]
    if not held or not all(map(is_spire_ca, held)):
        return None
    newest = max(held, key=lambda each: each.not_after)
    return replace(owner, renews_before=min(newest.lifetime / 2, SPIRE_NOTICE).total_seconds())


def strimzi_resource(found: Markers) -> Ref | None:
    if owned := found.owned_by(group="kafka.strimzi.io"):
        return owned
    name = found.labels.get(STRIMZI_CLUSTER)
    is_kafka = name and found.labels.get("strimzi.io/kind", "Kafka") == "Kafka"
    return Ref("Kafka", found.ref.namespace, name) if name and is_kafka else None


def is_strimzis(found: Markers) -> bool:
    """A user who supplies a CA gives it strimzi.io labels too, but neither of these."""
    is_labelled = found.labels.get(MANAGED_BY) in STRIMZI_OPERATORS
    return is_labelled or bool(found.owned_by(group="kafka.strimzi.io"))


def strimzi_ca(found: Markers, owner: Owner) -> Owner | None:
    source = strimzi_resource(found)
    is_ca = found.ref.name.endswith(STRIMZI_CAS) and source and source.kind == "Kafka"
    return following(owner, source) if is_ca and is_strimzis(found) else None


def strimzi_user(found: Markers, owner: Owner) -> Owner | None:
    user = found.owned_by("KafkaUser")
    return replace(owner, name=found.labels.get(STRIMZI_CLUSTER, ""), source=user)


def strimzi(found: Markers, owner: Owner) -> Owner | None:
    """A copy made by hand keeps the labels, but the operator gives these an ownerReference."""
    source = found.owned_by(group="kafka.strimzi.io") or found.owned_by(group="core.strimzi.io")
    return following(owner, source) if source else None


def strimzi_supplied(found: Markers, owner: Owner) -> Owner | None:
    return (
        following(owner, strimzi_resource(found)) if found.ref.name.endswith(STRIMZI_CAS) else None
    )


def operator(found: Markers, owner: Owner) -> Owner | None:
    references = [e for e in found.references if e.controller or e.kind not in BUILT_IN_KINDS]
    if not references:
        return None
    first = max(references, key=lambda each: each.controller)
    return following(owner, Ref(first.kind, found.ref.namespace, first.name))


def flux(found: Markers, owner: Owner) -> Owner | None:
    for kind, opt_out in FLUX_OPT_OUTS.items():
        group = opt_out.partition("/")[0]
        if name := found.labels.get(f"{group}/name"):
            source = Ref(kind, found.labels.get(f"{group}/namespace", found.ref.namespace), name)
            if "disabled" in (found.annotations.get(opt_out), found.labels.get(opt_out)):
                # Exempt from drift correction, a release's object is still rewritten by an upgrade.
                write: DirectWrite = "kept" if kind == "Kustomization" else "overwritten-later"
                owner = replace(owner, direct_write=write, note=f"It is marked {opt_out}=disabled.")
            return following(owner, source)
    return None


def argocd(found: Markers, owner: Owner) -> Owner | None:
    # The id is "application:group/kind:namespace/name"; on a copy it names another object.
    tracking = found.annotations.get(ARGO_TRACKING, "").split(":", 2)
    if len(tracking) == 3 and tracking[1].rpartition("/")[2] == found.ref.kind:
        namespace, _, name = tracking[2].partition("/")
        if name == found.ref.name and found.ref.namespace in ("", namespace):
            return replace(owner, name=tracking[0])
    return owner if "argocd-controller" in found.managers else None


def is_certgens(found: Markers) -> bool:
    has_its_keys = found.ref.kind == "Secret" and found.keys == {"ca", "cert", "key"}
    return has_its_keys or "kube-webhook-certgen" in found.managers


def is_published_by_kubernetes(found: Markers) -> bool:
    return found.ref.kind == "ConfigMap" or "kubernetes.io/service-account.uid" in found.annotations
