"""Joins Certificates to their Secrets and issuers, to find what keeps them from being renewed."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from certdash.discovery.consumers import NamespaceIndex
from certdash.discovery.crossing import ScanScope
from certdash.discovery.snapshot import Location, Ref, RenewalFault
from certdash.text import listed

ISSUING = "cert-manager has yet to finish issuing it."
FAILING = "Do not count on its renewal until the finding about its issuance is resolved."


def find_faults(
    index: NamespaceIndex, cluster_wide: NamespaceIndex | None, scope: ScanScope
) -> list[RenewalFault]:
    if not (index.issuers or index.writers or index.renewal_faults):
        return []
    return [
        *status_faults(index),
        *shared_secrets(index),
        *issuer_faults(index, cluster_wide, scope),
    ]


def status_faults(index: NamespaceIndex) -> Iterator[RenewalFault]:
    for fault in index.renewal_faults:
        # Ready lags a moment behind the first write of the Secret.
        is_behind = fault.cause == "not-ready" and fault.detail.startswith("DoesNotExist")
        if not (is_behind and fault.secret in index.objects):
            yield fault
    for ref, issuer in index.issuers.items():
        if issuer.not_ready:
            yield RenewalFault(ref, None, "issuer-not-ready", issuer.not_ready, ref)


def shared_secrets(index: NamespaceIndex) -> Iterator[RenewalFault]:
    for name, writers in index.writers.items():
        rivals = sorted(writer.ref for writer in writers if writer.ref.kind == "Certificate")
        if len(rivals) > 1:
            secret = Ref("Secret", index.namespace, name)
            yield RenewalFault(rivals[0], secret, "shared", listed(ref.name for ref in rivals))


def issuer_faults(
    index: NamespaceIndex, cluster_wide: NamespaceIndex | None, scope: ScanScope
) -> Iterator[RenewalFault]:
    for name, writers in index.writers.items():
        secret = Ref("Secret", index.namespace, name)
        for writer in writers:
            if not (ref := writer.issuer):
                continue
            home = index if ref.namespace else cluster_wide
            issuer = home.issuers.get(ref) if home else None
            if issuer is None:
                if scope.includes(ref) and not scope.from_files:
                    yield RenewalFault(writer.ref, secret, "issuer-missing", issuer=ref)
            elif issuer.not_ready:
                # A ClusterIssuer's message may name a Secret in another namespace.
                detail = issuer.not_ready if ref.namespace else issuer.not_ready.partition(":")[0]
                yield RenewalFault(writer.ref, secret, "issuer-not-ready", detail, ref)
            elif issuer.is_staging:
                yield RenewalFault(writer.ref, secret, "staging", issuer=ref)


def with_fault_notes(locations: list[Location], faults: Sequence[RenewalFault]) -> list[Location]:
    """So that no page says of these Secrets that they are renewed automatically."""
    if not faults:
        return locations
    notes = {fault.secret: ISSUING for fault in faults}
    notes |= {fault.secret: FAILING for fault in faults if not fault.since}
    return [
        replace(location, owner=replace(owner, note=notes[location.ref]))
        if (owner := location.owner) and owner.renews and location.ref in notes
        else location
        for location in locations
    ]
