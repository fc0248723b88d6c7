"""Rules about what is not there: missing-secret and scan-incomplete."""

from certdash.discovery.records import grant_kind
from certdash.discovery.snapshot import BrokenReference, Gap, Ref
from certdash.pki.certificates import printable
from certdash.rules.types import Finding, Severity

# A pod cannot start without an object that it uses so. A proxy falls back to another certificate.
POD_VIAS = ("volume", "projected", "env", "envFrom", "csi")


def missing_secret(broken: BrokenReference) -> Finding:
    severity, fault = _fault(broken)
    message = printable(f"{broken.consumer} needs {broken.target} ({broken.via}), {fault}")
    return Finding("missing-secret", severity, message, broken.consumer, about=str(broken.target))


def _fault(broken: BrokenReference) -> tuple[Severity, str]:
    if broken.reason == "not-in-files":
        return "info", "which is not in these files. Make sure that the cluster has it."
    if broken.reason == "not-granted":
        where, grant = broken.target.namespace, grant_kind(broken.consumer)
        return "warning", f"but no {grant} allows that. Create one in namespace {where}."
    if broken.reason == "no-pair":
        return "warning", "which has no certificate and key in tls.crt and tls.key. Add them."
    if broken.reason == "no-ca":
        key = broken.key or "ca.crt"
        return "warning", f"which has no CA in {key} to verify peers with. Store one there."
    if broken.reason == "no-root":
        return "warning", (
            "which has no root CA. nginx rejects every client certificate whose chain does not "
            "end at a root in ca.crt. Append the root."
        )
    if broken.reason == "no-crl":
        return "warning", (
            "whose ca.crl has no list from a root in ca.crt. nginx needs a list from every CA in "
            "a client's chain, and so rejects all clients. Append the root's list."
        )
    if broken.reason == "no-key":
        fault, advice = f"which has no key {broken.key}", "Add the key, or correct the reference."
        if broken.via in POD_VIAS:
            return "critical", f"{fault}, so new pods cannot start. {advice}"
        return "warning", f"{fault}. {advice}"
    advice = "Create it, or correct the name."
    if broken.via in POD_VIAS:
        return "critical", f"which does not exist, so new pods cannot start. {advice}"
    return "warning", f"which does not exist. {advice}"


def incomplete_scan(gap: Gap) -> Finding:
    severity: Severity = "info" if gap.minor else "warning"
    reason = " ".join(gap.reason.split()).rstrip(".")
    ending = ", and earlier results were kept. Fix the cause, then scan again."
    if gap.minor and gap.name:  # a manifest that is encrypted or not rendered, as it is meant to be
        ending = "."
    message = printable(
        f"{_unread(gap)} could not be read: {reason}. Certificates there were not checked{ending}"
    )
    ref = Ref(gap.kind or "Cluster", gap.namespace, gap.name)
    return Finding("scan-incomplete", severity, message, ref, about=gap.kind)


def _unread(gap: Gap) -> str:
    if gap.name:
        return str(Ref(gap.kind, gap.namespace, gap.name))
    if not gap.kind:
        return f"Namespace {gap.namespace}" if gap.namespace else "The cluster"
    return f"{gap.kind} objects" + (f" in namespace {gap.namespace}" if gap.namespace else "")
