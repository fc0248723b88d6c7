"""What fails when a certificate expires."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from certdash.discovery.snapshot import WEBHOOK_VIAS, Location, Snapshot
from certdash.pki import chains, roots
from certdash.pki.certificates import Certificate
from certdash.rules.bundles import looks_public
from certdash.rules.layouts import Layout, layouts_of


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
        self._locations: dict[Layout, list[tuple[str, Location]]] = defaultdict(list)
        for snapshot in snapshots:
            locations = snapshot.locations
            for location, layout in zip(locations, layouts_of(locations), strict=True):
                self._locations[layout].append((snapshot.cluster, location))
        self._certificates: dict[str, Certificate] = {}
        self._layouts: dict[str, list[Layout]] = defaultdict(list)
        for layout in self._locations:
            for certificate in layout.certificates:
                self._certificates[certificate.sha256] = certificate
                self._layouts[certificate.sha256].append(layout)

    def of(self, sha256: str) -> BlastRadius:
        expiring = self._certificates.get(sha256)
        if expiring is None:
            return BlastRadius()
        below = self._below(expiring)
        layouts = {each for each in self._layouts[sha256] if self._needs(each, expiring)}
        layouts.update(each for one in below for each in self._presenting(one))
        leaves = {each.leaf.sha256 for each in layouts if each.leaf and not each.leaf.is_ca}
        leaves.update(each.sha256 for each in below if not each.is_ca)
        workloads: set[Affected] = set()
        webhooks: set[Affected] = set()
        hosts: set[str] = set()
        for cluster, location in (found for each in layouts for found in self._locations[each]):
            for consumer in location.consumers:
                ref = consumer.ref
                affected = Affected(cluster, ref.kind, ref.namespace, ref.name)
                (webhooks if consumer.via in WEBHOOK_VIAS else workloads).add(affected)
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

    def _presenting(self, certificate: Certificate) -> list[Layout]:
        """A CA in a bundle is trusted as it is, whatever becomes of its own issuer."""
        layouts = self._layouts[certificate.sha256]
        return [h for h in layouts if h.leaf == certificate or not certificate.may_sign]

    def _needs(self, layout: Layout, expiring: Certificate) -> bool:
        if layout.leaf == expiring:
            return True
        if expiring in layout.issuers:
            # Clients have their own roots, so only the graph can tell whether this one counts.
            return not (chains.is_self_signed(expiring) or roots.is_public_root(expiring))
        successor = layout.successors.get(expiring)
        if successor and successor.key_sha256 == expiring.key_sha256:
            return False
        is_spare = successor or (layout.is_stock and looks_public(expiring))
        return not is_spare or expiring.sha256 in self._issued
