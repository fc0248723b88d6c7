"""Which CA signed which certificate, across namespaces and clusters."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from certdash.accounts.access import Access
from certdash.inventory.models import Certificate, Issuance
from certdash.inventory.queries import scope


def _issuances_of_cas() -> Iterable[tuple[str, str]]:
    issuances = Issuance.objects.filter(certificate__in=Certificate.objects.authorities())
    return issuances.values_list("certificate", "issuer")


def with_subordinates(authorities: Iterable[str]) -> set[str]:
    """These CAs, and every CA below them."""
    signed = defaultdict(list)
    for certificate, issuer in _issuances_of_cas():
        signed[issuer].append(certificate)
    found: set[str] = set()
    waiting = list(authorities)
    while waiting:
        if (authority := waiting.pop()) not in found:  # cross-signing makes cycles
            found.add(authority)
            waiting += signed[authority]
    return found


def issuers_above(sha256: str) -> dict[str, list[str]]:
    """The issuers of this certificate and of each CA above it."""
    issuers = defaultdict(list)
    for certificate, issuer in _issuances_of_cas():
        issuers[certificate].append(issuer)
    issuers[sha256] = list(
        Issuance.objects.filter(certificate=sha256).values_list("issuer", flat=True)
    )
    found: dict[str, list[str]] = {}
    waiting = [sha256]
    while waiting:
        if (certificate := waiting.pop()) not in found:
            found[certificate] = issuers[certificate]
            waiting += issuers[certificate]
    return found


@dataclass(frozen=True)
class Chain:
    above: list[Certificate]  # the issuer first
    other_issuers: list[Certificate]  # cross-signers, and renewals of the issuer with its key
    missing: str  # the name of the next issuer, unless the chain ends in a root


def chain_of(certificate: Certificate, access: Access) -> Chain:
    """Where there is a choice of issuer, the one that lasts longest."""
    issuers = issuers_above(certificate.pk)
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
