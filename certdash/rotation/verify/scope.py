"""What a plan puts at stake: the identities and bundles that it changes, and their peers."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from certdash.discovery.snapshot import Snapshot
from certdash.pki import chains
from certdash.pki.certificates import Certificate
from certdash.pki.reading import Contents
from certdash.rotation.actions.effects import Change, DataKey, Stored
from certdash.rotation.plan import ClusterObject
from certdash.rules.model import Identity, TrustModel, Value
from certdash.rules.trust import TrustGraph

Chain = tuple[Certificate, ...]
Anchors = frozenset[Certificate]


@dataclass(frozen=True)
class Facts:
    """All that the verifier knows besides the steps."""

    snapshots: Mapping[str, Snapshot]
    values: Mapping[str, bytes]  # those that the plan writes and overwrites, by digest
    read: Callable[[str], Contents]  # one of those, with any keystore opened
    workload: Callable[[ClusterObject], dict[str, Any] | None]
    now: dt.datetime
    given_cas: tuple[Certificate, ...] = ()  # supplied with the new certificate, and not stored
    # The workloads that earlier steps have restarted, or were confirmed to leave out.
    accounted_for: frozenset[ClusterObject] = frozenset()


@dataclass(frozen=True, eq=False)
class Parts:
    """Where an identity's certificate, key and chain are stored."""

    identity: Identity
    certificate: DataKey
    private_key: DataKey
    chain: tuple[DataKey, ...]

    @property
    def keys(self) -> tuple[DataKey, ...]:
        return tuple(dict.fromkeys((self.certificate, self.private_key, *self.chain)))


class Scope:
    def __init__(self, facts: Facts, changes: Sequence[Change]) -> None:
        self.facts, self.touched = facts, {each.at for each in changes}
        written = {each.digest for each in changes if isinstance(each, Stored)} - {""}
        self.values: dict[DataKey, Value] = {}
        self.identities: list[Parts] = []
        self.bundles: list[DataKey] = []
        self.opaque: list[DataKey] = []
        for cluster, snapshot in facts.snapshots.items():
            self._add_cluster(cluster, TrustModel(snapshot.locations))
        self.changed = [each for each in self.identities if self.is_changed(each)]
        planned = {c for name in written for c in facts.read(name).certificates}
        stored = [each for snapshot in facts.snapshots.values() for each in snapshot.locations]
        self.graph = TrustGraph.of(stored, (*facts.given_cas, *planned))
        touched = (self.values[at].layout for at in self.touched if at in self.values)
        self._at_stake = {*planned, *(c for layout in set(touched) for c in layout.certificates)}

    def _add_cluster(self, cluster: str, model: TrustModel) -> None:
        def at(value: Value) -> DataKey:
            return DataKey(ClusterObject(cluster, value.ref), value.location.key)

        self.values |= {at(value): value for value in model.values}
        self.bundles += (at(each) for each in model.bundles if not _is_only_handed_on(each))
        self.opaque += map(at, model.opaque_holders)
        for value, identity in model.identities.items():
            location = value.location
            holder = ClusterObject(cluster, location.key_holder or location.ref)
            key = DataKey(holder, location.private_key or location.key)
            self.identities.append(
                Parts(identity, at(value), key, tuple(map(at, identity.chain_values)))
            )

    @cached_property
    def _by_namespace(self) -> dict[tuple[str, str], list[DataKey]]:
        found = defaultdict(list)
        for at in self.bundles:
            found[at.obj.cluster, at.obj.ref.namespace].append(at)
        return found

    def near(self, at: DataKey) -> list[DataKey]:
        """The other bundles in its namespace."""
        return [
            each for each in self._by_namespace[at.obj.cluster, at.obj.ref.namespace] if each != at
        ]

    def is_changed(self, parts: Parts) -> bool:
        return not self.touched.isdisjoint(parts.keys)

    def issuers(self, certificate: Certificate) -> Sequence[Certificate]:
        """A search among many CAs of one name may give up, but not on those at stake."""
        graph = self.graph
        issuer = graph.issuer(certificate, thorough=certificate in self._at_stake)
        if certificate in graph.unchecked:
            signers = (c for c in self._at_stake if c.is_ca and chains.signed_by(certificate, c))
            issuer = next(map(graph.authority_of, signers), None)
        elif issuer is None and graph.is_root(certificate):
            issuer = graph.authority_of(certificate)
        return issuer.certificates if issuer else ()

    def vouching_for(self, certificate: Certificate) -> list[Certificate]:
        """Those that make a bundle trust it: itself, its issuers, and others for a CA's key."""
        own = self.graph.authority_of(certificate) if certificate.is_ca else None
        return [certificate, *self.issuers(certificate), *(own.certificates if own else ())]

    def whole_chain(self, chain: Chain) -> Chain:
        """Continued as far as the clusters' certificates reach."""
        while len(chain) < chains.MAX_PATH and not chains.is_self_signed(chain[-1]):
            issuer = self.graph.issuer(chain[-1], thorough=True)
            above = [each for each in issuer.certificates if each not in chain] if issuer else []
            if not above:
                break
            chain = (*chain, max(above, key=lambda c: (chains.is_self_signed(c), c.not_after)))
        return chain


def _is_only_handed_on(bundle: Value) -> bool:
    """An issuer or a Bundle verifies nothing by its source. It is the copies that count."""
    vias = {consumer.via for consumer in bundle.location.consumers}
    return bool(vias) and vias <= {"ca-issuer", "trust-bundle"}
