"""What the planner knows: fresh snapshots, and whatever else it asks its PlanningReader for."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from certdash.discovery.annotations import Assignment
from certdash.discovery.meshes import is_linkerd_settings
from certdash.discovery.snapshot import Location, Ref, Snapshot
from certdash.errors import CertdashError, UsageError
from certdash.pki import chains
from certdash.pki.certificates import Certificate
from certdash.rotation.actions.commits import GitFile
from certdash.rotation.actions.objects import Json
from certdash.rotation.errors import Refused
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner import keystores
from certdash.rules.keystores import why_locked
from certdash.rules.strength import MARKED
from certdash.rules.trust import TrustGraph
from certdash.text import listed


@dataclass(frozen=True)
class RolloutOptions:
    wave_size: int = 5  # workloads restarted together, after the canary
    reloader_seconds: int = 20
    settle_seconds: int = 10


@dataclass(frozen=True, eq=False)
class ClusterLocation:
    """A location, or one entry of a keystore, and the cluster that it is in."""

    cluster: str
    location: Location

    def __str__(self) -> str:
        return f"{self.obj} ({self.location.key})"

    @cached_property
    def obj(self) -> ClusterObject:
        return ClusterObject(self.cluster, self.location.ref)

    @property
    def key_obj(self) -> ClusterObject:
        """The object that has its private key."""
        return ClusterObject(self.cluster, self.location.key_holder or self.location.ref)

    @property
    def has_key(self) -> bool:
        return bool(self.location.private_key)

    @property
    def may_have_key(self) -> bool:
        """A keystore shows that it has a key even if no password opens that key."""
        store = self.location.keystore
        return self.has_key or bool(store and store.key_entries)

    @cached_property
    def leaf(self) -> Certificate | None:
        certificates = self.location.certificates
        return chains.find_leaf(certificates) if certificates else None


def entry_to_replace(
    entries: list[ClusterLocation], successor: Certificate | None
) -> ClusterLocation:
    """Of a keystore's private-key entries: the first to expire that has the successor's names."""
    leaves = {loc.leaf: loc for loc in entries if loc.leaf}
    named = list(leaves)
    if successor:
        same = [c for c in named if (c.subject, c.names) == (successor.subject, successor.names)]
        sharing = [each for each in named if set(each.names) & set(successor.names)]
        named = same or sharing or [c for c in named if c.subject == successor.subject]
        if not named or (not same and len(named) > 1):
            raise UsageError(
                f"{entries[0]} holds several private keys, for "
                f"{listed((each.label for each in leaves), 5)}. Give a certificate with the names "
                "of the one that it replaces."
            )
    return leaves[min(named, key=lambda each: each.not_after)]


class RemoteLocation(NamedTuple):
    """A location in a cluster that was not read, as its last scan saw it."""

    obj: ClusterObject
    leaf: Certificate | None  # None where no private key lies beside it


class PlanningReader(Protocol):
    """The planner's only way out. It changes nothing."""

    def snapshot(self, cluster: str) -> Snapshot: ...

    def snapshot_with(self, obj: ClusterObject, planned: Json) -> Snapshot:
        """As it would be if the object were like this."""

    def object(self, obj: ClusterObject) -> Json | None: ...

    def assigned(self, cluster: str) -> tuple[Assignment, ...]:
        """The annotations that policies assign. A snapshot's locations have them already."""

    def listed(self, obj: ClusterObject) -> Json | None:
        """Like `object`, with only the rights of a scan."""

    def services(self, cluster: str, namespace: str) -> list[Json] | None:
        """None where they cannot be listed."""

    def cluster_cas(self, cluster: str) -> tuple[Certificate, ...]: ...

    def remote(self, certificates: Iterable[Certificate]) -> list[RemoteLocation]:
        """Where clusters that were not read hold any of these, or a leaf that one has signed."""

    def allows(self, obj: ClusterObject) -> bool:
        """Whether the person who asks may act on it."""


class PlanningContext:
    def __init__(self, reader: PlanningReader, home: str, now: dt.datetime) -> None:
        self.reader, self.now = reader, now
        self.set_published_keys({})
        self.home = home  # the cluster of the target
        # Set for a plan that goes through Git. It may raise Refused.
        self.defined_in: Callable[[ClusterObject], GitFile | None] | None = None
        self.snapshots: dict[str, Snapshot] = {}
        self.locations: list[ClusterLocation] = []
        self._by_object: dict[ClusterObject, list[ClusterLocation]] = defaultdict(list)
        self._targets: list[Certificate] = []

    def set_published_keys(self, published: Mapping[str, str]) -> None:
        """To use a published key needs confirmation. To use a compromised one is refused."""
        self.compromised_keys = {key for key, origin in published.items() if origin == MARKED}
        self.published_keys = published.keys() - self.compromised_keys

    def include(self, cluster: str) -> None:
        if cluster in self.snapshots:
            return
        self.snapshots[cluster] = snapshot = self.reader.snapshot(cluster)
        found = [
            ClusterLocation(cluster, entry)
            for location in snapshot.locations
            for entry in keystores.entries_of(location)
        ]
        self.locations += found
        for loc in found:
            self._by_object[loc.obj].append(loc)
        self.__dict__.pop("_graph", None)

    def within(self, obj: ClusterObject) -> list[ClusterLocation]:
        return self._by_object.get(obj, [])

    def certificate_for_key(self, ref: Ref, key: str) -> tuple[Ref, str]:
        """Where the object holds only the private key of a certificate, that certificate."""
        within = self.within(ClusterObject(self.home, ref))
        if any(loc.may_have_key and key in ("", loc.location.key) for loc in within):
            return ref, key
        keyed = [
            loc.location
            for loc in self.locations
            if (loc.cluster, loc.location.key_holder) == (self.home, ref)
            and key in ("", loc.location.private_key)
        ]
        if len(keys := sorted({each.private_key for each in keyed})) > 1:
            raise UsageError(f"{ref} holds several keys; choose a data key from {', '.join(keys)}.")
        return keyed[0].identity if keyed else (ref, key)

    def refuse_over_budget(self, ref: Ref) -> None:
        for loc in self.within(ClusterObject(self.home, ref)):
            if loc.location.over_budget:
                raise Refused.because("unreadable", f"{loc.obj}: {why_locked(loc.location)}")

    def find_target(
        self, ref: Ref, key: str, successor: Certificate | None = None
    ) -> ClusterLocation:
        """The certificate to replace, which has its private key beside it."""
        self.refuse_over_budget(ref)
        ref, key = self.certificate_for_key(ref, key)
        within = self.within(ClusterObject(self.home, ref))
        pairs = [loc for loc in within if loc.may_have_key or loc.location.key == "tls.crt"]
        if key:
            chosen = [loc for loc in pairs if loc.location.key == key]
        else:
            leaves = [loc for loc in pairs if not (loc.leaf and loc.leaf.is_ca)]
            chosen = [loc for loc in pairs if loc.location.key == "tls.crt"] or leaves or pairs
        locked = [loc for loc in within if loc.location.locked and key in ("", loc.location.key)]
        if locked and not chosen:
            raise Refused.because("not-editable", f"{locked[0]}: {why_locked(locked[0].location)}")
        if len(chosen) > 1 and len({loc.location.key for loc in chosen}) == 1:
            leaked = [c for c in chosen if c.leaf and c.leaf.key_sha256 in self.compromised_keys]
            chosen = [entry_to_replace(chosen if successor else leaked or chosen, successor)]
        if not chosen:
            found = ", ".join(loc.location.key for loc in pairs)
            hint = f"It has one in {found}." if found else "For a CA bundle, add or remove a CA."
            under = f" in {key}" if key else ""
            raise CertdashError(f"{ref} holds no certificate with its private key{under}. {hint}")
        if len({loc.leaf for loc in chosen}) > 1:
            found = ", ".join(loc.location.key for loc in chosen)
            raise UsageError(f"{ref} holds several certificates; choose a data key from {found}.")
        self._targets += filter(None, [chosen[0].leaf])
        return min(chosen, key=lambda loc: loc.location.format != "pem")

    def object(self, obj: ClusterObject) -> Json:
        if (found := self.reader.object(obj)) is None:
            raise Refused.because("changed", "An object was deleted during planning; plan again.")
        return found

    def pairs(self) -> Iterator[tuple[ClusterLocation, Certificate]]:
        keyed = ((loc, loc.leaf) for loc in self.locations if loc.may_have_key and loc.leaf)
        return (each for each in keyed if not is_linkerd_settings(each[0].location))

    @cached_property
    def _graph(self) -> TrustGraph:
        return TrustGraph.of([loc.location for loc in self.locations])

    def issuers(self, certificate: Certificate) -> list[Certificate]:
        """The longest-lived first; a renewed CA is here once for each of its certificates."""
        issuer = self._graph.issuer(certificate, thorough=True)
        return [each for each in issuer.latest_first if each != certificate] if issuer else []

    def ancestors(self, certificate: Certificate) -> tuple[Certificate, ...]:
        """Every known certificate above it, the nearest first.

        Among many CAs of one name the search may give up, but never on the target's own CAs.
        """
        above = self._graph.ancestors(certificate)
        if self._graph.unchecked and self._targets:
            while self._targets:
                self._link_fully(self._targets.pop())
            above = self._graph.ancestors(certificate)
        return tuple(c for c in above if c != certificate) if certificate.is_ca else above

    def _link_fully(self, certificate: Certificate) -> None:
        for _ in range(chains.MAX_PATH):
            self._graph.descendants(certificate)
            if (issuer := self._graph.issuer(certificate, thorough=True)) is None:
                return
            certificate = issuer.root or issuer.latest_first[0]

    def is_under(self, certificate: Certificate, ca: Certificate) -> bool:
        """For a certificate that is stored."""
        return certificate != ca and certificate in self._graph.descendants(ca)

    def has_issued(self, ca: Certificate) -> bool:
        return ca.may_sign and any(each != ca for each in self._graph.descendants(ca))

    @cached_property
    def cluster_ca_keys(self) -> set[str]:
        published = (
            each
            for loc in self.locations
            if loc.location.ref.name == "kube-root-ca.crt"
            for each in loc.location.certificates
        )
        named = (each for cluster in self.snapshots for each in self.reader.cluster_cas(cluster))
        return {each.key_sha256 for each in (*published, *named)}
