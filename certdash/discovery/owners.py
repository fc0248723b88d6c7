"""What it means for a certificate that a tool manages its object, and how to say so."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from certdash.discovery.records import SecretWriter
from certdash.discovery.snapshot import Owner

# The managers that mirror another object.
MIRRORING_MANAGERS = ("reflector", "kubed", "replicator", "cainjector")
# The managers whose own resource says more than their markers do.
WRITER_KINDS = {
    "cert-manager": "Certificate",
    "external-secrets": "ExternalSecret",
    "secrets-store-csi": "SecretProviderClass",
}


def with_writer(owner: Owner, writers: list[SecretWriter], all_seen: bool) -> Owner:
    """Completes an owner from the resources that write to its Secret."""
    kind = WRITER_KINDS[owner.manager]
    candidates = sorted(
        (writer for writer in writers if writer.ref.kind == kind),
        key=lambda writer: (writer.ref != owner.source, writer.ref),
    )
    if candidates:
        writer = candidates[0]
        return replace(
            owner,
            name=writer.ref.name,
            source=writer.ref,
            renews=writer.renews,
            renewal_due=writer.renewal_due,
            note=writer.note,
        )
    if owner.manager != "cert-manager":
        return owner
    if not all_seen:
        note = "Its Certificate resource could not be read, so its renewal is unknown."
        return replace(owner, note=note)
    note = "Its Certificate resource no longer exists, so nothing renews it."
    return replace(owner, direct_write="kept", source=None, note=note)


class Wording(NamedTuple):
    tool: str
    origin: str  # follows "This Secret"
    advice: str  # what to change so that a new certificate lasts


COPY = ("is a copy{of} kept by {tool}", "Rotate the original, and this copy is updated too.")
WORDINGS = {
    "reflector": Wording("Reflector", *COPY),
    "kubed": Wording("kubed", *COPY),
    "replicator": Wording("kubernetes-replicator", *COPY),
    "cert-manager": Wording(
        "cert-manager",
        "is issued by {tool}{by}",
        "Renew it with cert-manager, or change the Certificate resource.",
    ),
    "cainjector": Wording(
        "cert-manager's cainjector",
        "gets its CA from {tool}{by}",
        "Change the Certificate or Secret that the CA is injected from.",
    ),
    "trust-manager": Wording(
        "trust-manager", "is written by {tool}{by}", "Change the source of the Bundle."
    ),
    "external-secrets": Wording(
        "External Secrets",
        "is synced by {tool}{by}",
        "Change it in the secret store, then annotate the ExternalSecret with force-sync.",
    ),
    "sealed-secrets": Wording(
        "Sealed Secrets",
        "is unsealed by {tool}{by}",
        "Seal the new certificate and commit it to Git.",
    ),
    "secrets-store-csi": Wording(
        "the Secrets Store CSI driver", "is synced by {tool}{by}", "Change it in the secret store."
    ),
    "openshift-service-ca": Wording(
        "OpenShift's service CA",
        "is issued by {tool}",
        "To have it reissued early, delete the Secret.",
    ),
    "operator": Wording(
        "an operator", "is managed by {tool}{by}", "Set the new certificate in {source}."
    ),
    "flux": Wording("Flux", "is applied from Git by {tool}{by}", "Change it in Git."),
    "argocd": Wording("Argo CD", "is applied from Git by {tool}{name}", "Change it in Git."),
    "helm": Wording(
        "Helm",
        "is installed by {tool}{name}",
        "Change the values of the Helm release, so that the next upgrade keeps the change.",
    ),
    "terraform": Wording(
        "Terraform",
        "is applied by {tool}",
        "Change the Terraform configuration, so that the next apply keeps the change.",
    ),
    "kube-webhook-certgen": Wording(
        "kube-webhook-certgen",
        "was created by {tool}, which does not keep the CA's private key",
        "Change the Secret and the webhook's caBundle together.",
    ),
    "kubernetes": Wording(
        "Kubernetes",
        "is published by {tool} itself",
        "It changes when the control plane's CA is rotated.",
    ),
}
EDITS = {
    "kept": "You can edit this {kind}.",
    "overwritten-later": "{tool} may overwrite edits later.",
    "undone": "{tool} will overwrite edits.",
}
FLUX_OPT_OUTS = {
    "Kustomization": "kustomize.toolkit.fluxcd.io/reconcile",
    "HelmRelease": "helm.toolkit.fluxcd.io/driftDetection",
}


def wording_for(owner: Owner) -> Wording:
    unknown = Wording(owner.manager, "is managed by {tool}", "Change it in that tool.")
    return WORDINGS.get(owner.manager, unknown)


def tool_name(owner: Owner) -> str:
    return wording_for(owner).tool


def advice(owner: Owner) -> str:
    """What to change so that a new certificate lasts. It names nothing in another namespace."""
    if owner.manager == "cert-manager" and not owner.source:
        return "Replace the certificate by hand."
    if owner.manager == "flux" and owner.direct_write != "undone":  # it has opted out already
        return "Change it in Git as well."
    return wording_for(owner).advice.format(source=owner.source or "the operator's resource")


def explain(owner: Owner | None, kind: str = "object") -> str:
    """What manages an object of this kind, whether that renews it, and how to change it."""
    if owner is None:
        return (
            f"No known tool manages this {kind}, so do not expect the certificate to be renewed "
            f"automatically. You can edit this {kind}."
        )
    tool, source = tool_name(owner), owner.source
    origin = wording_for(owner).origin.format(
        tool=tool,
        of=f" of {source}," if source else "",
        by=f" through {source}" if source else "",
        name=f" ({owner.name})" if owner.name else "",
    )
    sentences = [
        f"This {kind} {origin}.",
        owner.note or f"The certificate is {'' if owner.renews else 'not '}renewed automatically.",
        EDITS[owner.direct_write].format(kind=kind, tool=re.sub("^(an|the) ", "The ", tool)),
        advice(owner),
    ]
    if owner.manager == "flux" and owner.direct_write == "undone" and source:
        opt_out = FLUX_OPT_OUTS[source.kind]
        sentences.append(f"To edit it in the cluster instead, annotate it with {opt_out}=disabled.")
    return " ".join(sentences)
