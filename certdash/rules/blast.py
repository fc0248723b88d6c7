"""What fails when a certificate expires."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from certdash.discovery.snapshot import Location, Snapshot
from certdash.pki import chains, roots
from certdash.pki.certificates import Certificate
from certdash.rules.bundles import looks_public
from certdash.rules.holdings import Holding, holdings_of

# The routes by which the API server itself is the client.
WEBHOOK_ROUTES = ("webhook", "api-service", "conversion")


class Affected(Struct, frozen=True, order=True):
    cluster: str
    kind: str
    namespace: str
    name: str


class BlastRadius(Struct, frozen=True):
    leaves: tuple[str, ...] = ()  # fingerprints of the certificates below it that are not CAs
    workloads: tuple[Affected, ...] = ()  # and Ingresses, Gateways and other consumers
    hosts: tuple[str, ...] = ()
    webhooks: tuple[Affected, ...] = ()


class BlastRadii:
    """Index once, then ask for any number of certificates."""

    def __init__(self, snapshots: Iterable[Snapshot], issuers: Mapping[str, Sequence[str]]) -> None:
        """`issuers` is `Assessment.issuers`, merged over the snapshots."""
        self._issuers = issuers
        self._issued: dict[str, list[str]] = defaultdict(list)
        for sha256, signers in issuers.items():
            for signer in signers:
                self._issued[signer].append(sha256)
        self._places: dict[Holding, list[tuple[str, Location]]] = defaultdict(list)
        for snapshot in snapshots:
            locations = snapshot.locations
            for location, holding in zip(locations, holdings_of(locations), strict=True):
                self._places[holding].append((snapshot.cluster, location))
        self._certificates: dict[str, Certificate] = {}
        self._holdings: dict[str, list[Holding]] = defaultdict(list)
        for holding in self._places:
            for certificate in holding.certificates:
                self._certificates[certificate.sha256] = certificate
                self._holdings[certificate.sha256].append(holding)

    def of(self, sha256: str) -> BlastRadius:
        expiring = self._certificates.get(sha256)
        if expiring is None:
            return BlastRadius()
        below = self._below(expiring)
        holdings = {each for each in self._holdings[sha256] if self._needs(each, expiring)}
        holdings.update(each for one in below for each in self._presenting(one))
        leaves = {each.leaf.sha256 for each in holdings if each.leaf and not each.leaf.is_ca}
        leaves.update(each.sha256 for each in below if not each.is_ca)
        workloads: set[Affected] = set()
        webhooks: set[Affected] = set()
        hosts: set[str] = set()
        for cluster, location in (place for each in holdings for place in self._places[each]):
            for consumer in location.consumers:
                ref = consumer.ref
                affected = Affected(cluster, ref.kind, ref.namespace, ref.name)
                (webhooks if consumer.via in WEBHOOK_ROUTES else workloads).add(affected)
                hosts.update(consumer.hosts)
        return BlastRadius(
            tuple(sorted(leaves - {sha256})),
            tuple(sorted(workloads)),
            tuple(sorted(hosts)),
            tuple(sorted(webhooks)),
        )

    def _below(self, expiring: Certificate) -> list[Certificate]:
        """The certificates that are then left with no issuer that is still valid."""
        lost, waiting = {expiring.sha256}, [expiring.sha256]
        while waiting:
            for child in self._issued.get(waiting.pop(), ()):
                others = (each for each in self._issuers[child] if each not in lost)
                if child not in lost and not any(self._outlives(o, expiring) for o in others):
                    lost.add(child)
                    waiting.append(child)
        lost.remove(expiring.sha256)
        return [self._certificates[each] for each in lost if each in self._certificates]

    def _outlives(self, sha256: str, expiring: Certificate) -> bool:
        other = self._certificates.get(sha256)
        return other is not None and other.not_after > expiring.not_after

    def _presenting(self, certificate: Certificate) -> list[Holding]:
        """A CA in a bundle is trusted as it is, whatever becomes of its own issuer."""
        holdings = self._holdings[certificate.sha256]
        return [h for h in holdings if h.leaf == certificate or not certificate.may_sign]

    def _needs(self, holding: Holding, expiring: Certificate) -> bool:
        if holding.leaf == expiring:
            return True
        if expiring in holding.issuers:
            # Clients have their own roots, so only the graph can tell whether this one counts.
            return not (chains.is_self_signed(expiring) or roots.is_public_root(expiring))
        successor = holding.successors.get(expiring)
        if successor and successor.key_sha256 == expiring.key_sha256:
            return False
        is_spare = successor or (holding.is_stock and looks_public(expiring))
        return not is_spare or expiring.sha256 in self._issued
