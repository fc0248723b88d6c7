"""Who signed what, in which order a chain goes, and whether a bundle trusts it."""

import datetime as dt
import hashlib
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from ipaddress import ip_address
from itertools import accumulate
from typing import NamedTuple

from certdash.pki import der, names
from certdash.pki.certificates import Certificate
from certdash.pki.signatures import key_signed

MAX_PATH = 10  # certificates from a leaf to its root
MOST_FOLLOWED = 32  # intermediates that one verification looks above; Go gives up too
_NAME_CONSTRAINTS = b"\x06\x03\x55\x1d\x1e"  # the extension's OID
_PERMITTED, _EXCLUDED, _DNS_NAME, _IP_ADDRESS = 0xA0, 0xA1, 0x82, 0x87  # its tags


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """Clients compare distinguished names without regard to case or repeated spaces."""
    return " ".join(name.casefold().split())


@lru_cache(maxsize=4096)
def ca_id(subject: str, key_sha256: str) -> str:
    """Names an issuer. Its renewed and cross-signed certificates have the same id. It is stored."""
    return key_sha256 + hashlib.sha256(name_key(subject).encode()).hexdigest()[:16]


def id_of(certificate: Certificate) -> str:
    return ca_id(certificate.subject, certificate.key_sha256)


def key_of(issuer_id: str) -> str:
    return issuer_id[:64]


def signed_by(certificate: Certificate, issuer: Certificate) -> bool:
    """Names alone prove nothing: half the CAs in a cluster may be called "ca"."""
    named = certificate.issuer == issuer.subject
    named = named or name_key(certificate.issuer) == name_key(issuer.subject)
    return named and key_signed(certificate, issuer)


def is_self_signed(certificate: Certificate) -> bool:
    return signed_by(certificate, certificate)


def issued_by(certificate: Certificate, issuer: Certificate) -> bool:
    """Like `signed_by`, but a root is issued neither by itself nor by its own renewal."""
    if certificate.subject == certificate.issuer and is_self_signed(certificate):
        return False  # one check, however many CAs have its name
    return signed_by(certificate, issuer) and not is_self_signed(certificate)


def find_leaf(certificates: Sequence[Certificate]) -> Certificate:
    """The certificate that the others are there for, wherever it is stored."""
    start = next((each for each in certificates if not each.is_ca), certificates[0])
    for _ in range(MAX_PATH):
        below = (each for each in certificates if each is not start and issued_by(each, start))
        if (lower := next(below, None)) is None:
            break
        start = lower
    return start


def build_chain(leaf: Certificate, pool: Iterable[Certificate]) -> tuple[Certificate, ...]:
    """`leaf` and then each issuer, as far as `pool` reaches. The longest-lived issuer wins."""
    chain, candidates = [leaf], list(pool)
    while len(chain) < MAX_PATH:
        issuers = [each for each in candidates if each not in chain and issued_by(chain[-1], each)]
        if not issuers:
            break
        chain.append(max(issuers, key=lambda issuer: issuer.not_after))
    return tuple(chain)


def order_chain(
    certificates: Sequence[Certificate], leaf: Certificate | None = None
) -> tuple[Certificate, ...]:
    """The leaf, its issuers upwards, and then any others as they came. Repeats are dropped."""
    if not certificates:
        return ()
    chain = build_chain(leaf or find_leaf(certificates), certificates)
    return tuple(dict.fromkeys((*chain, *certificates)))


def is_trusted(
    chain: Sequence[Certificate], bundle: Iterable[Certificate], now: dt.datetime | None
) -> bool:
    """Whether a Go client with this bundle gets from `chain[0]` to an entry of it.

    Any entry is an anchor, a pinned leaf included. With `now` None, dates are left out of it.
    SHA-1 passes here, and is a finding of its own.
    """
    if not chain or (now and not chain[0].valid_at(now)):
        return False
    anchors = dict.fromkeys(bundle)
    if chain[0] in anchors:
        return True
    candidates = [each for each in (*anchors, *chain[1:]) if not now or each.valid_at(now)]
    paths: deque[tuple[Certificate, ...]] = deque([(chain[0],)])
    seen = {chain[0]}
    for _ in range(MOST_FOLLOWED):
        if not paths:
            break
        path = paths.popleft()
        for issuer in _likely(path[-1], candidates) if len(path) < MAX_PATH else ():
            if issuer not in seen and signed_by(path[-1], issuer) and may_issue(issuer, path):
                if issuer in anchors:
                    return True
                seen.add(issuer)
                paths.append((*path, issuer))
    return False


def _likely(certificate: Certificate, candidates: list[Certificate]) -> list[Certificate]:
    """Among many CAs, key identifiers rule some out."""
    key_id = certificate.issuer_key_id
    if len(candidates) <= MAX_PATH or not key_id:
        return candidates
    return [each for each in candidates if each.key_id in (key_id, b"")]


def may_issue(issuer: Certificate, below: Sequence[Certificate]) -> bool:
    """Whether the issuer's own constraints allow this path, which starts at the leaf."""
    too_long = issuer.path_length is not None and len(below) - 1 > issuer.path_length
    return issuer.may_sign and not too_long and not forbidden_names(issuer, below[0].names)


def forbidden_names(issuer: Certificate, wanted: Iterable[str]) -> list[str]:
    """The host names and addresses that the issuer's name constraints rule out."""
    limits = _constraints(issuer)
    return [name for name in wanted if _is_forbidden(name, *limits)] if limits else []


_Address = tuple[int, int]  # its length in bytes, and its number


class _Subtrees(NamedTuple):
    domains: set[str]
    starts: list[_Address]  # of the networks, sorted
    ends: list[_Address]  # the highest address of the networks up to there

    def has(self, address: _Address) -> bool:
        begun = bisect_right(self.starts, address)
        return begun > 0 and address <= self.ends[begun - 1]


def _is_forbidden(name: str, permitted: _Subtrees, excluded: _Subtrees) -> bool:
    if names.is_host(name):
        is_outside = bool(permitted.domains) and not _within(name, permitted.domains)
        return is_outside or _within(name, excluded.domains)
    try:
        address = ip_address(name)
    except ValueError:
        return False
    wanted = len(address.packed), int(address)
    return (bool(permitted.starts) and not permitted.has(wanted)) or excluded.has(wanted)


def _within(host: str, domains: set[str]) -> bool:
    host = host.lower()
    tail = host[-255:]  # no domain is longer
    dots = (at for at, char in enumerate(tail) if char == ".")
    endings = (tail[start:] for at in dots for start in (at, at + 1))
    return not domains.isdisjoint(("", host, *endings))


@lru_cache(maxsize=256)
def _constraints(issuer: Certificate) -> tuple[_Subtrees, _Subtrees] | None:
    """From the bytes: cryptography refuses a network such as 10.0.0.1/8, which clients obey."""
    if _NAME_CONSTRAINTS not in issuer.der:
        return None
    try:
        extensions = der.content(der.children(der.children(issuer.der, 1)[0])[-1])
        parts = map(der.children, der.children(extensions, len(extensions)))
        (value,) = (each[-1] for each in parts if each[0] == _NAME_CONSTRAINTS)
        halves = {each[0]: each for each in der.children(der.content(value))}
        return _subtrees(halves.get(_PERMITTED)), _subtrees(halves.get(_EXCLUDED))
    except der.DAMAGE:
        return None


def _subtrees(half: bytes | None) -> _Subtrees:
    domains, spans = set(), []
    for subtree in der.children(half, len(half)) if half else ():
        (base,) = der.children(subtree, 1)
        value = der.content(base)
        if base[0] == _DNS_NAME:
            domains.add(value.decode("latin-1").lower())
        elif base[0] == _IP_ADDRESS and (size := len(value) // 2) in (4, 16):
            address, mask = int.from_bytes(value[:size]), int.from_bytes(value[size:])
            spans.append(((size, address & mask), (size, address | ~mask % 256**size)))
    spans.sort()
    ends = accumulate((end for _, end in spans), max)
    return _Subtrees(domains, [start for start, _ in spans], list(ends))
