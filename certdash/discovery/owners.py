"""What having an owner means for a certificate, and how to say so."""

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
        return replace(owner, note="Its Certificate could not be read, so its renewal is unknown.")
    note = "Its Certificate is gone, so nothing renews it."
    return replace(owner, direct_write="kept", source=None, note=note)


COPY = ("A copy{source}, kept by {tool}.", "Rotate the original; the copy follows.")
# For each manager: its name, who manages the object, and what to change at the source.
WORDS = {
    "reflector": ("Reflector", *COPY),
    "kubed": ("kubed", *COPY),
    "replicator": ("kubernetes-replicator", *COPY),
    "cert-manager": (
        "cert-manager",
        "Issued by {tool}{by}.",
        "Have cert-manager renew it, or change the Certificate.",
    ),
    "cainjector": (
        "cert-manager's cainjector",
        "Injected by {tool}{by}.",
        "Change the source that it is injected from.",
    ),
    "trust-manager": ("trust-manager", "Written by {tool}{by}.", "Change the Bundle's source."),
    "external-secrets": (
        "External Secrets",
        "Synced by {tool}{by}.",
        "Change it in the secret store, then annotate the ExternalSecret with force-sync.",
    ),
    "sealed-secrets": (
        "Sealed Secrets",
        "Unsealed by {tool}{by}.",
        "Seal the new value and commit it to Git.",
    ),
    "secrets-store-csi": (
        "the Secrets Store CSI driver",
        "Synced by {tool}{by}.",
        "Change it in the vault.",
    ),
    "openshift-service-ca": (
        "OpenShift's service CA",
        "Issued by {tool}.",
        "To have it issued early, delete the Secret.",
    ),
    "operator": ("an operator", "Managed by {tool}{by}.", "Change that resource."),
    "flux": (
        "Flux",
        "Applied from Git by {tool}{by}.",
        "Change it in Git, or exempt it: set kustomize.toolkit.fluxcd.io/reconcile, or for a "
        "HelmRelease helm.toolkit.fluxcd.io/driftDetection, to disabled.",
    ),
    "argocd": ("Argo CD", "Applied from Git by {tool}{name}.", "Change it in Git."),
    "helm": (
        "Helm",
        "Installed by {tool}{name}.",
        "Change the release's values, so that the next upgrade keeps it.",
    ),
    "terraform": (
        "Terraform",
        "Applied by {tool}.",
        "Change the Terraform configuration, so that the next apply keeps it.",
    ),
    "kube-webhook-certgen": (
        "kube-webhook-certgen",
        "Made once by {tool}, which keeps no CA key.",
        "Write the Secret and the webhook's caBundle together.",
    ),
    "kubernetes": (
        "Kubernetes",
        "Published by {tool} itself.",
        "It changes with the control plane's own CA.",
    ),
}
DIRECT_WRITE = {
    "kept": "A direct write stays.",
    "overwritten-later": "A direct write may be overwritten later.",
    "undone": "Expect a direct write to be undone.",
}


def words_for(owner: Owner) -> tuple[str, str, str]:
    return WORDS.get(owner.manager, (owner.manager, "Managed by {tool}.", "Change it there."))


def tool_name(owner: Owner) -> str:
    return words_for(owner)[0]


def advice(owner: Owner | None) -> str:
    """What to change so that a new certificate lasts."""
    if owner is None or (owner.manager == "cert-manager" and not owner.source):
        return "Replace it directly."
    if owner.manager == "flux" and owner.direct_write != "undone":  # it is exempt already
        return "Change it in Git as well."
    return words_for(owner)[2]


def explain(owner: Owner | None) -> str:
    """Who manages it, whether it renews, the fate of a direct write, and what to change."""
    if owner is None:
        return "No known tool manages it, so expect nothing to renew it. A direct write stays."
    tool, who, _ = words_for(owner)
    sentences = (
        who.format(
            tool=tool,
            source=f" of {owner.source}" if owner.source else "",
            by=f" through {owner.source}" if owner.source else "",
            name=f" ({owner.name})" if owner.name else "",
        ),
        owner.note or ("It renews itself." if owner.renews else "It does not renew itself."),
        DIRECT_WRITE[owner.direct_write],
        advice(owner),
    )
    return " ".join(sentences)
