"""Which CA signed which certificate, across namespaces and clusters."""

from collections import defaultdict
from collections.abc import Iterable

from certdash.inventory.models import Certificate, Issuance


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
