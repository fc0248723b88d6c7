"""Which CA signed which certificate, across namespaces and clusters.

A CA is named by its `ca_id`, which its renewed and cross-signed certificates share.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, QuerySet

from certdash.accounts.access import Access
from certdash.inventory.models import Certificate, Issuance
from certdash.inventory.queries import scope
from certdash.pki import chains

MOST_ABOVE = 200  # CAs that a page looks through for a chain


def _issuances_of_cas() -> QuerySet[Issuance]:
    return Issuance.objects.filter(subject__gt="")


def _reachable(start: Iterable[str], edges: Iterable[tuple[str, str]]) -> list[str]:
    """Each CA that the edges lead to from `start`, the nearest first."""
    following = defaultdict(list)
    for source, destination in edges:
        following[source].append(destination)
    found = list(dict.fromkeys(start))
    seen = set(found)
    for each in found:
        found += (new := sorted(set(following[each]) - seen))  # cross-signing makes cycles
        seen.update(new)
    return found


def with_subordinates(certificates: Iterable[Certificate]) -> set[str]:
    """The ids of these CAs, and of every CA below them."""
    edges = _issuances_of_cas().values_list("issuer", "subject").distinct()
    return set(_reachable((each.ca_id for each in certificates), edges))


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
    columns = ("certificate", "subject", "issuer")
    links = list(
        _issuances_of_cas().values_list(*columns).union(certificate.issued_by.values_list(*columns))
    )
    own = [issuer for sha256, _, issuer in links if sha256 == certificate.pk]
    above = _reachable(own, (link[1:] for link in links))[:MOST_ABOVE]
    visible = scope.certificates(access).filter(key_sha256__in=set(map(chains.key_of, above)))
    by_id, issuers = defaultdict(list), defaultdict(list)
    for each in visible.defer("der"):
        by_id[each.ca_id].append(each)
    for sha256, _, signer in links:
        issuers[sha256].append(signer)

    def candidates(of: Certificate) -> list[Certificate]:
        found = [each for issuer in issuers[of.pk] for each in by_id[issuer]]
        return sorted(found, key=lambda issuer: (issuer.not_after, issuer.pk), reverse=True)

    path = [certificate]
    while (not path[-1].is_root or len(path) == 1) and len(path) < chains.MAX_PATH:
        passed = {each.key_sha256 for each in path}
        issuer = next((c for c in candidates(path[-1]) if c.key_sha256 not in passed), None)
        if not issuer:
            break
        path.append(issuer)
    top = path[-1]
    others = [c for c in candidates(certificate) if c not in path]
    return Chain(path[1:], others, "" if top.is_root else top.issuer)
