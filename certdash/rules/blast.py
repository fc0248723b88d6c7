"""What fails when a certificate expires: the consumers of the locations that need it."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import Struct

from certdash.discovery.snapshot import WEBHOOK_VIAS, Consumer, Location, Snapshot
from certdash.pki.certificates import Certificate
from certdash.pki.chains import id_of, key_of
from certdash.rules.outlook import needed_certificates
from certdash.rules.types import Assessment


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


def is_webhook(consumer: Consumer) -> bool:
    return consumer.via in WEBHOOK_VIAS


class BlastRadii:
    """Index once, then ask for any number of certificates."""

    def __init__(self, snapshots: Sequence[Snapshot], assessments: Sequence[Assessment]) -> None:
        self._issued: dict[str, set[str]] = defaultdict(set)
        # Copies of a bundle need the same certificates, so each of those lists them once.
        copies: dict[tuple[str, ...], list[tuple[str, Location]]] = defaultdict(list)
        for snapshot, assessment in zip(snapshots, assessments, strict=True):
            for sha256, issuer in assessment.issuers.items():
                self._issued[issuer].add(sha256)
            for location in snapshot.locations:
                identity = location.identity
                status, outlook = assessment.statuses[identity], assessment.outlooks[identity]
                copies[needed_certificates(status, outlook)].append((snapshot.cluster, location))
        self._ids = {c.sha256: id_of(c) for c in certificates_of(self._issued, snapshots)}
        self._lower: dict[str, set[str]] = {}
        self._leaves: dict[tuple[str, int], list[str]] = {}
        self._needing: dict[str, list[list[tuple[str, Location]]]] = defaultdict(list)
        for needed, locations in copies.items():
            for sha256 in needed:
                self._needing[sha256].append(locations)

    def of(self, sha256: str) -> BlastRadius:
        own = self._ids.get(sha256)
        leaves: set[str] = set()
        workloads: set[Affected] = set()
        webhooks: set[Affected] = set()
        hosts: set[str] = set()
        held = {}
        for cluster, location in (each for some in self._needing[sha256] for each in some):
            held[id(location.certificates)] = location.certificates
            for consumer in location.consumers:
                ref = consumer.ref
                affected = Affected(cluster, ref.kind, ref.namespace, ref.name)
                (webhooks if is_webhook(consumer) else workloads).add(affected)
                hosts.update(consumer.hosts)
        for copy, certificates in held.items():
            if own and (own, copy) not in self._leaves:
                below = self._below(own)
                found = [c.sha256 for c in certificates if c.sha256 in below and not c.is_ca]
                self._leaves[own, copy] = found
            leaves.update(self._leaves[own, copy] if own else ())
        leaves.discard(sha256)
        return BlastRadius(
            tuple(sorted(leaves)),
            tuple(sorted(workloads)),
            tuple(sorted(hosts)),
            tuple(sorted(webhooks)),
        )

    def _below(self, issuer: str) -> set[str]:
        if issuer not in self._lower:
            found: set[str] = set()
            seen, layer = set(), {issuer}
            while layer:
                seen |= layer
                children = {child for each in layer for child in self._issued[each]}
                found |= children
                layer = {self._ids[child] for child in children if child in self._ids} - seen
            self._lower[issuer] = found
        return self._lower[issuer]


def certificates_of(issuers: Collection[str], snapshots: Sequence[Snapshot]) -> set[Certificate]:
    """The stored or served certificates that have one of these ids."""
    keys = {key_of(each) for each in issuers}
    values = {id(h.certificates): h.certificates for one in snapshots for h in one.locations}
    values |= {id(p.certificates): p.certificates for one in snapshots for p in one.probes}
    keyed = (c for value in values.values() for c in value if c.key_sha256 in keys)
    return {each for each in keyed if id_of(each) in issuers}
