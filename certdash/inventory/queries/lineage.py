"""Which CA signed which certificate, across namespaces and clusters."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, QuerySet

from certdash.accounts.access import Access
from certdash.inventory.models import Certificate, Issuance
from certdash.inventory.queries import scope


def _issuances_of_cas() -> QuerySet[Issuance]:
    return Issuance.objects.filter(certificate__in=Certificate.objects.authorities())


def _reachable(start: Iterable[str], edges: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Each certificate that the edges lead to from `start`, with those that it leads to."""
    following = defaultdict(list)
    for source, destination in edges:
        following[source].append(destination)
    found: dict[str, list[str]] = {}
    waiting = list(start)
    while waiting:
        if (sha256 := waiting.pop()) not in found:  # cross-signing makes cycles
            found[sha256] = following[sha256]
            waiting += following[sha256]
    return found


def with_subordinates(authorities: Iterable[str]) -> set[str]:
    """These CAs, and every CA below them."""
    return set(_reachable(authorities, _issuances_of_cas().values_list("issuer", "certificate")))


def signed_by(authorities: Iterable[str]) -> Exists:
    """The test that one of these CAs signed a location's primary certificate."""
    return Exists(
        Issuance.objects.filter(issuer__in=authorities, certificate=OuterRef("certificate"))
    )


@dataclass(frozen=True)
class Chain:
    above: list[Certificate]  # the issuer first
    other_issuers: list[Certificate]  # cross-signers, and renewals of the issuer with its key
    missing: str  # the name of the next issuer, unless the chain ends in a root


def chain_of(certificate: Certificate, access: Access) -> Chain:
    """Its path to a root, as far as the viewer may see. Of two issuers, the longer lasting."""
    own = certificate.issued_by.values_list("certificate", "issuer")
    edges = {*own, *_issuances_of_cas().values_list("certificate", "issuer")}
    issuers = _reachable([certificate.pk], edges)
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
