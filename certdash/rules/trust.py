"""Links each certificate to its issuers by signature, and finds its longest-lived path."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter

from certdash.pki import chains, roots
from certdash.pki.certificates import Certificate
from certdash.pki.signatures import key_signed

# Where many CAs share a name and no key identifier tells them apart, each must be tried. Those in
# the certificate's own namespace always are; this many further tries are allowed in all.
MAX_UNGUIDED_TRIES = 20_000
_FEW = 4

Path = tuple[Certificate, ...]  # issuers, upwards
expiry = attrgetter("not_after")


class _SameSubject:
    """The certificates of one subject. A renewed or cross-signed CA has the same key too."""

    def __init__(self, members: list[tuple[Certificate, str]]) -> None:
        by_key: dict[str, list[Certificate]] = defaultdict(list)
        self.by_id: dict[bytes, list[Certificate]] = defaultdict(list)
        self.by_namespace: dict[str, list[Certificate]] = defaultdict(list)
        for certificate, namespace in sorted(members, key=lambda member: member[0].sha256):
            by_key[certificate.key_sha256].append(certificate)
            self.by_id[certificate.key_id].append(certificate)
            self.by_namespace[namespace].append(certificate)
        self.same_key = {key: tuple(same_key) for key, same_key in by_key.items()}
        self.one_of_each = [same_key[0] for same_key in by_key.values()]


class TrustGraph:
    def __init__(self, held: Mapping[Certificate, str], known: Iterable[Certificate] = ()) -> None:
        """`held` gives a namespace for each certificate; `known` are CAs from elsewhere."""
        everything = dict.fromkeys(known, "") | dict(held)
        wanted = {chains.name_key(name) for name in {each.issuer for each in everything}}
        named: dict[str, list[tuple[Certificate, str]]] = defaultdict(list)
        for certificate, namespace in everything.items():
            if (name := chains.name_key(certificate.subject)) in wanted:
                named[name].append((certificate, namespace))
        self._by_subject = {name: _SameSubject(members) for name, members in named.items()}
        self._namespaces = everything
        self._issuers: dict[str, Path] = {}
        self._roots: set[str] = set()
        self._paths: dict[tuple[str, frozenset[Certificate]], Path] = {}
        self._unguided_tries = 0
        for certificate in held:
            self.issuers(certificate)

    def issuer_map(self) -> dict[str, tuple[str, ...]]:
        """For each certificate that was asked about, or is above one, those that signed it."""
        waiting = {issuer for issuers in self._issuers.values() for issuer in issuers}
        while waiting := {each for each in waiting if each.sha256 not in self._issuers}:
            waiting = {issuer for each in waiting for issuer in self.issuers(each)}
        return {
            sha256: tuple([issuer.sha256 for issuer in issuers])
            for sha256, issuers in self._issuers.items()
            if issuers
        }

    def issuers(self, certificate: Certificate) -> Path:
        """Empty for a root, and where the issuer is stored nowhere."""
        found = self._issuers.get(certificate.sha256)
        if found is None:
            found = self._issuers[certificate.sha256] = self._find_issuers(certificate)
        return found

    def _find_issuers(self, certificate: Certificate) -> Path:
        same_subject = self._by_subject.get(chains.name_key(certificate.issuer))
        if same_subject is None:
            return ()
        claims_to_be_root = certificate.key_sha256 in same_subject.same_key
        if claims_to_be_root and key_signed(certificate, certificate):
            self._roots.add(certificate.sha256)
            return ()
        for candidate in self._candidates(certificate, same_subject):
            if key_signed(certificate, candidate):
                return same_subject.same_key[candidate.key_sha256]
        return ()

    def _candidates(
        self, certificate: Certificate, same_subject: _SameSubject
    ) -> Iterator[Certificate]:
        if len(same_subject.same_key) <= _FEW:
            yield from same_subject.one_of_each
            return
        key_id = certificate.issuer_key_id
        if key_id:
            yield from same_subject.by_id.get(key_id, ())[:_FEW]
        yield from same_subject.by_namespace.get(self._namespaces.get(certificate, ""), ())[:_FEW]
        for candidate in same_subject.by_id.get(b"", ()) if key_id else same_subject.one_of_each:
            if self._unguided_tries >= MAX_UNGUIDED_TRIES:
                return
            self._unguided_tries += 1
            yield candidate

    def is_root(self, certificate: Certificate) -> bool:
        return not self.issuers(certificate) and certificate.sha256 in self._roots

    def ancestors(self, certificate: Certificate) -> set[Certificate]:
        found: set[Certificate] = set()
        layer = set(self.issuers(certificate))
        while layer:
            found |= layer
            layer = {issuer for each in layer for issuer in self.issuers(each)} - found
        return found

    def best_path(
        self, certificate: Certificate, stored: frozenset[Certificate], depth: int = 1
    ) -> Path:
        """The issuers above `certificate` that last longest. `stored` are those sent with it.

        A client has its own roots, but must take intermediates as they are sent: a renewed
        intermediate elsewhere in the cluster does not help a server that sends the old one.
        """
        issuers = self.issuers(certificate)
        if not issuers or depth >= chains.MAX_PATH:
            return ()
        cache_key = issuers[0].sha256, stored
        best = self._paths.get(cache_key)
        if best is None:
            self._paths[cache_key] = ()  # CAs may sign each other
            if any(issuer in stored for issuer in issuers):
                issuers = tuple(each for each in issuers if each in stored or self.is_root(each))
            paths = [self._through(issuer, stored, depth) for issuer in issuers]
            best = self._paths[cache_key] = max(paths, key=_earliest_expiry)
        return best

    def _through(self, issuer: Certificate, stored: frozenset[Certificate], depth: int) -> Path:
        if not self.is_root(issuer) and roots.is_public_root(issuer):
            return ()  # a cross-signed public root: clients stop at their own copy
        return issuer, *self.best_path(issuer, stored, depth + 1)


def _earliest_expiry(path: Path) -> float:
    return min((issuer.not_after.timestamp() for issuer in path), default=float("inf"))
