"""Sorts a value's certificates into its leaf, the leaf's chain, and trusted entries."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from certdash.discovery.recognition import is_spire_ca
from certdash.discovery.records import shared
from certdash.discovery.snapshot import Location, Ref
from certdash.pki import chains
from certdash.pki.certificates import Certificate
from certdash.pki.signatures import is_too_costly
from certdash.rules.trust import expiry

STOCK_BUNDLE_ROOTS = 20  # with this many roots, a bundle is a copy of a public list

# What changes in a CA's name from one generation to the next: a year, date or timestamp, G2, v2...
_GENERATION = re.compile(
    r"(?<![a-z0-9])(?:(?:19|20)\d\d(?:[-./]?\d\d){0,2}(?:t[\d-]{6,8}z)?|\d{10,14}|(?:gen|[gvrxe])\d{1,2}"
    r"|old|new|next|previous|current|legacy)(?![a-z0-9])"
)
# E1 and R3 are an ECDSA and an RSA CA that run side by side.
_SERIES = re.compile(r"(?<![a-z0-9])([er])\d{1,2}(?![a-z0-9])", re.IGNORECASE)
_TIMESTAMP = re.compile(r"(?<!\d)\d{10,14}(?!\d)")


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    certificates: tuple[Certificate, ...]  # without repeats
    leaf: Certificate | None
    issuers: frozenset[Certificate]  # of the leaf, stored with it
    entries: tuple[Certificate, ...]  # the rest, which are there to be trusted; soonest first
    is_stock: bool = False
    # Later certificates beside it that stand for the same thing as an entry.
    successors: dict[Certificate, Certificate] = field(default_factory=dict)
    is_further_pair: bool = False  # another pair stands before it in the value
    too_costly: tuple[Certificate, ...] = ()  # CAs with whose keys no signature is checked


def layouts_of(locations: Sequence[Location]) -> list[Layout]:
    """One for each location. Copies of a value get the very same one."""
    retired = {each.ref for each in locations if _is_retired(each.key)}
    siblings: dict[tuple[Ref, str], list[Certificate]] = defaultdict(list)
    for location in (each for each in locations if retired and each.ref in retired):
        siblings[location.ref, ca_lineage(location.key)] += location.certificates
    seen: dict[tuple[int, bool], Layout] = {}  # copies share one tuple, which is slow to hash
    layouts = []
    for location in locations:
        stored, has_key = location.certificates, location.key_state != "none"
        if location.keystore and location.keystore.key_entries and stored:
            # Its key entries come first, and what it merely trusts is never its leaf.
            layout = _cached_layout_of(stored, has_key, (), stored[0])
        elif retired and _is_retired(location.key):
            layout = _layout_of(stored, has_key, siblings[location.ref, ca_lineage(location.key)])
        elif (id(stored), has_key) in seen:
            layout = seen[id(stored), has_key]
        else:
            layout = seen[id(stored), has_key] = _cached_layout_of(stored, has_key)
        layouts.append(layout)
    return layouts


def layouts_of_pairs(location: Location) -> list[Layout]:
    """One for each pair: its certificate, all up to the next pair, and its CAs from elsewhere."""
    paired = dict(location.paired)
    by_subject: dict[str, list[Certificate]] = defaultdict(list)
    for each in dict.fromkeys(location.certificates):
        by_subject[each.subject].append(each)
    leaves: list[Certificate] = []
    parts: list[list[Certificate]] = [[]]
    for each in location.certificates:
        if paired.pop(each.sha256, None) is not None:
            parts += [[]] if leaves else []
            leaves.append(each)
        parts[-1].append(each)
    layouts = []
    for leaf, part in zip(leaves, parts, strict=True):
        pool, named = dict.fromkeys(part), [leaf]
        for _ in range(chains.MAX_PATH):
            named = [ca for c in named for ca in by_subject[c.issuer][:4] if ca != c][:4]
            pool |= dict.fromkeys(named)
        issuers = _stored_issuers(leaf, tuple(pool))
        own = (*part, *(each for each in pool if each in issuers))
        layout = _layout_of(own, True, leaf=leaf)
        layouts.append(replace(layout, is_further_pair=leaf is not leaves[0]))
    return layouts


@functools.lru_cache(maxsize=4096)
def _is_retired(key: str) -> bool:
    """Such as ca-old.crt, whose successor is in ca.crt. Unrelated keys may serve other hosts."""
    return bool(set(_GENERATION.findall(key.casefold())) - {"new", "next", "current"})


def _layout_of(
    stored: tuple[Certificate, ...],
    has_key: bool,
    beside: Sequence[Certificate] = (),
    leaf: Certificate | None = None,
) -> Layout:
    certificates = tuple(dict.fromkeys(stored))
    leaf = leaf or _leaf_of(certificates, has_key)
    issuers = _stored_issuers(leaf, certificates) if leaf else frozenset()
    entries = sorted((c for c in certificates if c is not leaf and c not in issuers), key=expiry)
    costly = tuple([each for each in certificates if each.is_ca and is_too_costly(each)])
    if not entries:
        return Layout(certificates, leaf, issuers, (), too_costly=costly)
    is_stock = sum(each.subject == each.issuer for each in entries) >= STOCK_BUNDLE_ROOTS
    successors = _successors((*certificates, *beside), by_name=not is_stock)
    return Layout(
        certificates, leaf, issuers, tuple(entries), is_stock, successors, too_costly=costly
    )


_cached_layout_of = functools.lru_cache(maxsize=100_000)(_layout_of)


def _leaf_of(certificates: tuple[Certificate, ...], has_key: bool) -> Certificate | None:
    if not certificates:
        return None
    if has_key:
        return _latest_renewal(chains.find_leaf(certificates), certificates)
    first, *rest = certificates
    if first.may_sign or not all(each.may_sign for each in rest):
        return None
    is_pinned_among_cas = rest and not chains.issued_by(first, rest[0])
    return None if is_pinned_among_cas else first


def _latest_renewal(leaf: Certificate, stored: tuple[Certificate, ...]) -> Certificate:
    """Kyverno appends its renewed CA to the old one. A server, though, sends the first."""
    if len(stored) == 1 or not leaf.is_ca or leaf.names:
        return leaf
    same = (e for e in stored if (e.subject, e.key_sha256) == (leaf.subject, leaf.key_sha256))
    return max(same, key=expiry)


def _stored_issuers(leaf: Certificate, stored: tuple[Certificate, ...]) -> frozenset[Certificate]:
    found: set[Certificate] = set()
    layer = [leaf]
    for _ in range(chains.MAX_PATH):
        rest = [each for each in stored if each is not leaf and each not in found]
        layer = [each for each in rest if any(chains.issued_by(low, each) for low in layer[:4])]
        if not layer:
            break
        found.update(layer)
    return shared(frozenset(found))  # thousands of leaves have the same issuers


def _successors(
    certificates: tuple[Certificate, ...], by_name: bool
) -> dict[Certificate, Certificate]:
    """One with the same key is the best successor, since it verifies what the old one signed."""
    same_name: dict[object, list[Certificate]] = defaultdict(list)
    same_key: dict[object, list[Certificate]] = defaultdict(list)
    for each in certificates:
        same_name[_name_of(each) if by_name else each.subject, each.is_ca].append(each)
        same_key[each.subject, each.key_sha256].append(each)
    successors: dict[Certificate, Certificate] = {}
    lineages = (each for named in same_name.values() for each in _by_series(named))
    for group in (*lineages, *same_key.values()):
        last = max(group, key=expiry)
        successors |= {each: last for each in group if each.not_after < last.not_after}
    return successors


def _by_series(named: list[Certificate]) -> list[list[Certificate]]:
    if len(named) == 1:
        return []
    series = {each: "".join(_SERIES.findall(each.subject)[:1]).lower() for each in named}
    letters = sorted(set(series.values()) - {""}) or [""]
    return [[each for each in named if series[each] in (letter, "")] for letter in letters]


def differ_by_timestamp(one: str, other: str) -> bool:
    """As with k3s-server-ca@1700000000, of which each installation makes its own."""
    return one != other and _TIMESTAMP.sub("", one) == _TIMESTAMP.sub("", other)


def _name_of(certificate: Certificate) -> object:
    if not certificate.is_ca:
        return certificate.subject, certificate.names
    return certificate.names if is_spire_ca(certificate) else ca_lineage(certificate.subject)


@functools.lru_cache(maxsize=4096)
def ca_lineage(name: str) -> str:
    """The part of a name that stays the same from one generation to the next."""
    return re.sub(r"[\W_]+", " ", _GENERATION.sub("", name.casefold())).strip()
