"""A certificate's path to its root, as far as the viewer may see it."""

from dataclasses import dataclass

from certdash.accounts.access import Access
from certdash.inventory.models import Certificate
from certdash.inventory.queries import lineage, scope


@dataclass(frozen=True)
class Chain:
    above: list[Certificate]  # the issuer first
    other_issuers: list[Certificate]  # cross-signers, and renewals of the issuer with its key
    missing: str  # the name of the next issuer, unless the chain ends in a root


def chain_of(certificate: Certificate, access: Access) -> Chain:
    """Where there is a choice of issuer, the one that lasts longest."""
    issuers = lineage.issuers_above(certificate.pk)
    visible = scope.certificates(access).defer("der").in_bulk(issuers)

    def candidates(of: Certificate) -> list[Certificate]:
        found = [visible[sha256] for sha256 in issuers[of.pk] if sha256 in visible]
        return sorted(found, key=lambda issuer: (issuer.not_after, issuer.pk), reverse=True)

    path = [certificate]
    while not path[-1].is_root or len(path) == 1:
        issuer = next((c for c in candidates(path[-1]) if c not in path), None)
        if not issuer or (len(path) == 1 and issuer.key_sha256 == certificate.key_sha256):
            break
        path.append(issuer)
    top = path[-1]
    others = [c for c in candidates(certificate) if c not in path]
    return Chain(path[1:], others, "" if top.is_root else top.issuer)
