"""Links each certificate to the key that signed it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter

from certdash.discovery.snapshot import Location, Ref
from certdash.pki import budget, chains, roots
from certdash.pki.budget import SIGNATURE_WORK, Budget
from certdash.pki.certificates import Certificate
from certdash.pki.signatures import check_work, key_signed
from certdash.rules.namesakes import FEW, Namesakes

Path = tuple[Certificate, ...]  # issuers, upwards
expiry = attrgetter("not_after")


@dataclass(eq=False)
class Authority:
    """A name and a key. A renewed or cross-signed CA is one of these, with several certificates."""

    certificates: list[Certificate] = field(default_factory=list)

    @cached_property
    def id(self) -> str:
        return chains.id_of(self.certificates[0])

    @cached_property
    def latest_first(self) -> tuple[Certificate, ...]:
        return tuple(sorted(self.certificates, key=lambda c: (c.not_after, c.sha256), reverse=True))

    @cached_property
    def root(self) -> Certificate | None:
        """The self-signed certificate that lasts longest."""
        return max(filter(chains.is_self_signed, self.certificates), key=expiry, default=None)

    @cached_property
    def is_anchor(self) -> bool:
        """Whether clients are expected to have it, so that no server need send it."""
        return bool(self.root) or any(map(roots.is_public_root, self.certificates))


class TrustGraph:
    def __init__(
        self,
        held: Mapping[tuple[Certificate, ...], Sequence[str]],
        known: Iterable[Certificate] = (),
        locations: Sequence[Location] = (),
    ) -> None:
        """`held` gives the namespaces of each value's certificates; `known` are from elsewhere.

        `locations` only guide a search: a CA is often stored in one object with what it signed.
        """
        self._held, self._locations = held, locations
        self._here = dict.fromkeys(chain.from_iterable(held))
        self._everything = dict.fromkeys(known) | self._here
        self._by_subject: dict[str, list[Certificate]] = defaultdict(list)
        for each in self._everything:
            self._by_subject[chains.name_key(each.subject)].append(each)
        self._authorities: dict[str, dict[str, Authority]] = {}  # by name, and then by key
        self._namesakes: dict[str, Namesakes] = {}
        self._tries: dict[str, Budget] = {}
        self._issuers: dict[str, Authority | None] = {}
        self._roots: set[str] = set()
        self._above: dict[Authority, Path] = {}
        self._below: dict[Authority, set[Certificate]] = {}
        self.unchecked: set[Certificate] = set()  # too many CAs have the name of their issuer

    @classmethod
    def of(cls, locations: Sequence[Location], known: Iterable[Certificate] = ()) -> "TrustGraph":
        copies: dict[int, tuple[tuple[Certificate, ...], list[str]]] = {}  # tuples hash slowly
        for each in locations:
            same = copies.setdefault(id(each.certificates), (each.certificates, []))
            same[1].append(each.ref.namespace)
        held: dict[tuple[Certificate, ...], list[str]] = defaultdict(list)
        for certificates, namespaces in copies.values():
            held[certificates] += namespaces
        return cls(held, known, locations)

    def link_all(self) -> None:
        """Else each certificate is linked when it is first asked about."""
        for certificate in self._here:
            self.issuer(certificate)

    def _named(self, name: str) -> dict[str, Authority]:
        found = self._authorities.get(name)
        if found is None:
            found = self._authorities[name] = {}
            for each in sorted(self._by_subject.get(name, ()), key=attrgetter("sha256")):
                found.setdefault(each.key_sha256, Authority()).certificates.append(each)
        return found

    def with_subject(self, name: str) -> list[Certificate]:
        """Takes a `name_key`. The order does not depend on where they are stored."""
        return sorted(self._by_subject.get(name, ()), key=attrgetter("key_sha256"))

    def authority_of(self, certificate: Certificate) -> Authority | None:
        """The one with its own name and key."""
        return self._named(chains.name_key(certificate.subject)).get(certificate.key_sha256)

    @cached_property
    def _homes(self) -> dict[Certificate, list[Sequence[str]]]:
        homes = defaultdict(list)
        for certificates, namespaces in self._held.items():
            for certificate in certificates:
                homes[certificate].append(namespaces)
        return homes

    def namespaces_of(self, certificate: Certificate) -> list[str]:
        return sorted(set(chain.from_iterable(self._homes.get(certificate, ())))) or [""]

    @cached_property
    def _neighbours(self) -> dict[Certificate, list[Certificate]]:
        """For the first few certificates of a value, the first few of its object."""
        by_object: dict[Ref, list[Certificate]] = defaultdict(list)
        found: dict[Certificate, list[Certificate]] = {}
        for location in (each for each in self._locations if each.certificates):
            by_object[location.ref] += location.certificates[:FEW]
            for certificate in location.certificates[:FEW]:  # a kubeconfig begins with its CA
                found.setdefault(certificate, by_object[location.ref])
        return found

    def linked_issuers(self) -> list[Authority]:
        """Those of the certificates that were asked about, and all above them."""
        seen: set[Authority | None] = {None}
        waiting = set(self._issuers.values())
        while waiting := waiting - seen:
            seen |= waiting
            waiting = {self.issuer(c) for each in waiting if each for c in each.certificates}
        return list(filter(None, seen))

    def issuer_map(self) -> dict[str, str]:
        """For each certificate that was asked about, or is above one, its issuer's id."""
        self.linked_issuers()
        return {sha256: issuer.id for sha256, issuer in self._issuers.items() if issuer}

    def issuer(self, certificate: Certificate, thorough: bool = False) -> Authority | None:
        """None for a root, and where the issuer is stored nowhere. `thorough` has no budget."""
        if certificate.sha256 not in self._issuers or (thorough and certificate in self.unchecked):
            self._issuers[certificate.sha256] = self._find_issuer(certificate, thorough)
        return self._issuers[certificate.sha256]

    def _find_issuer(self, certificate: Certificate, thorough: bool) -> Authority | None:
        name = chains.name_key(certificate.issuer)
        by_key = self._named(name)
        if certificate.key_sha256 in by_key and key_signed(certificate, certificate):
            self._roots.add(certificate.sha256)
            return None
        if len(by_key) <= FEW:
            for authority in by_key.values():
                if key_signed(certificate, authority.certificates[0]):
                    return authority
            return None
        if self.unchecked:
            self.unchecked.discard(certificate)
        signer = self._search(certificate, name, thorough)
        return by_key[signer.key_sha256] if signer else None

    def _search(self, certificate: Certificate, name: str, thorough: bool) -> Certificate | None:
        """Each namespace with a copy may pay for the search, so that none can spoil it."""
        if name not in self._namesakes:
            members = (c for each in self._named(name).values() for c in each.certificates)
            self._namesakes[name] = Namesakes(members, self.namespaces_of)
        namesakes, tried = self._namesakes[name], set()
        beside = () if certificate.issuer_key_id else self._neighbours.get(certificate, ())
        near = [each for each in beside[: 2 * FEW] if chains.name_key(each.subject) == name]
        for namespace in self.namespaces_of(certificate):
            common = self._tries.setdefault(
                namespace, Budget(budget.NAMESPACE_TRIES * SIGNATURE_WORK)
            )
            own = Budget(budget.CERTIFICATE_TRIES * SIGNATURE_WORK)
            free = [*near, *namesakes.likeliest(certificate, namespace)]
            for number, each in enumerate(chain(free, namesakes.possible(certificate, namespace))):
                if each.key_sha256 in tried:
                    continue
                work = 0 if thorough or number < len(free) else check_work(each)
                if not (own.affords(work) and common.affords(work)):
                    break
                tried.add(each.key_sha256)
                if key_signed(certificate, each):
                    namesakes.note_signer(each, namespace)
                    return each
            else:
                return None
        self.unchecked.add(certificate)
        return None

    def is_root(self, certificate: Certificate) -> bool:
        return not self.issuer(certificate) and certificate.sha256 in self._roots

    def ancestors(self, certificate: Certificate) -> Path:
        """Every known certificate above it, the nearest first."""
        first = self.issuer(certificate)
        if first is None:
            return ()
        if first not in self._above:
            found, seen = [first], {first, None}
            for authority in found:
                above = [self.issuer(each) for each in authority.latest_first]
                found += [each for each in dict.fromkeys(above) if each and each not in seen]
                seen.update(above)
            self._above[first] = tuple(c for authority in found for c in authority.latest_first)
        return self._above[first]

    def descendants(self, ca: Certificate) -> set[Certificate]:
        """Every known certificate below it. This takes no search, and so is never cut short."""
        top = self.authority_of(ca)
        if top is None:
            return set()
        if top not in self._below:
            below, found, seen = set(), [top], {top}
            for authority in found:
                for each in self._signed_by(authority):
                    below.add(each)
                    lower = chains.name_key(each.subject) in self._by_issuer
                    if lower and (own := self.authority_of(each)) and own not in seen:
                        seen.add(own)
                        found.append(own)
            self._below[top] = below
        return self._below[top]

    @cached_property
    def _by_issuer(self) -> dict[str, dict[bytes, list[Certificate]]]:
        found: dict[str, dict[bytes, list[Certificate]]] = defaultdict(lambda: defaultdict(list))
        for each in self._everything:
            found[chains.name_key(each.issuer)][each.issuer_key_id].append(each)
        return found

    def _signed_by(self, authority: Authority) -> Iterator[Certificate]:
        ca = authority.certificates[0]
        name = chains.name_key(ca.subject)
        named, key_ids = self._by_issuer.get(name, {}), {c.key_id for c in authority.certificates}
        is_guided = len(self._named(name)) > FEW and b"" not in key_ids
        for key_id in {*key_ids, b""} if is_guided else named:
            for each in named.get(key_id, ()):
                if key_signed(each, ca) and not chains.is_self_signed(each):
                    if each in self.unchecked:
                        self.unchecked.remove(each)
                        self._above.clear()
                    self._issuers[each.sha256] = authority
                    yield each
