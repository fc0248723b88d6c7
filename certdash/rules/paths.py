"""Finds the longest-lived path above a certificate, which sets its effective expiry."""

from collections import defaultdict
from operator import attrgetter

from certdash.pki import chains, roots
from certdash.pki.certificates import Certificate
from certdash.rules.trust import Authority, Path, TrustGraph

Sent = frozenset[Certificate]
NONE_SENT: Sent = frozenset()


class Forms:
    """The certificates of one CA, where it has several.

    Anyone can put a CA's name and public key into a certificate that lasts longer, and store it.
    """

    def __init__(self, authority: Authority, graph: TrustGraph) -> None:
        self.authority = authority
        self.by_signer: dict[object, list[Certificate]] = defaultdict(list)
        self.signers_in: dict[str | None, set[object]] = defaultdict(set)
        for each in authority.certificates:
            if not graph.is_root(each):
                signer = graph.issuer(each) or each
                self.by_signer[signer].append(each)
                for namespace in graph.namespaces_of(each):
                    self.signers_in[namespace].add(signer)

    def credible(self, namespace: str | None) -> list[Certificate]:
        """The root, the namespace's own, and those from the same signers as its own."""
        signers = self.signers_in.get(namespace, ())
        found = [each for signer in signers for each in self.by_signer[signer]]
        root = self.authority.root
        return [*found, root] if root else found or self.authority.certificates


class Paths:
    def __init__(self, graph: TrustGraph) -> None:
        self._graph = graph
        self._best: dict[tuple[Authority, Sent, str | None], Path] = {}
        several = (each for each in graph.linked_issuers() if len(each.certificates) > 1)
        self._forms = {each: Forms(each, graph) for each in several}
        self._with_own_forms = {n for each in self._forms.values() for n in each.signers_in}

    def best(self, certificate: Certificate, sent: Sent, namespace: str) -> Path:
        """The issuers above `certificate` that last longest.

        A client has its own roots, but must take intermediates as they are sent: a renewed
        intermediate elsewhere in the cluster does not help a server that sends the old one.
        """
        # The other namespaces all get the same answer, and so can share it.
        own = namespace if namespace in self._with_own_forms else None
        return self._above(certificate, sent, own, 1)

    def _above(
        self, certificate: Certificate, sent: Sent, namespace: str | None, depth: int
    ) -> Path:
        issuer = self._graph.issuer(certificate)
        if issuer is None or depth >= chains.MAX_PATH:
            return ()
        best = self._best.get(key := (issuer, sent, namespace))
        if best is None:
            self._best[key] = ()  # CAs may sign each other
            forms = [each for each in sent if self._graph.authority_of(each) is issuer]
            if sent and not forms:  # then nothing above it is sent either
                best = self._above(certificate, NONE_SENT, namespace, depth)
            else:
                usable = [*forms, issuer.root] if forms else self._unsent(issuer, namespace)
                ordered = sorted(filter(None, usable), key=attrgetter("sha256"))
                paths = (self._through(each, sent, namespace, depth) for each in ordered)
                best = max(paths, key=_earliest_expiry)
            self._best[key] = best
        return best

    def _unsent(self, issuer: Authority, namespace: str | None) -> list[Certificate]:
        forms = self._forms.get(issuer)
        if forms is None or roots.is_public_root(issuer.certificates[0]):
            return issuer.certificates
        return forms.credible(namespace)

    def _through(self, issuer: Certificate, sent: Sent, namespace: str | None, depth: int) -> Path:
        if not self._graph.is_root(issuer) and roots.is_public_root(issuer):
            return ()  # a cross-signed public root: clients stop at their own copy
        return issuer, *self._above(issuer, sent, namespace, depth + 1)


def _earliest_expiry(path: Path) -> float:
    return min((issuer.not_after.timestamp() for issuer in path), default=float("inf"))
