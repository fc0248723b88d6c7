"""Everywhere that one key is, within what a viewer may see."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec
from django.db.models import Q, QuerySet

from certdash.accounts.access import Access, Role
from certdash.discovery.snapshot import Location, Ref, UnpairedKey
from certdash.inventory import models
from certdash.inventory.queries import scope
from certdash.inventory.store.batches import batches
from certdash.inventory.store.content import CertificateCache
from certdash.inventory.store.loading import load_rows
from certdash.pki import chains
from certdash.pki.certificates import Certificate
from certdash.rules.strength import earlier_holders

MOST_LOCATIONS = 5000
Holds = Literal["pair", "key", "pods", "served", "chain", "trust"]
# Copies are listed in this order.
HOLDS: dict[Holds, str] = {
    "pair": "The private key, with a certificate",
    "key": "The private key alone",
    "pods": "Replaced, but pods may still hold it",
    "served": "Served from somewhere that certdash cannot read",
    "chain": "Its certificate, in another certificate's chain",
    "trust": "Its certificate, without the private key",
}


@dataclass(frozen=True)
class Copy:
    cluster: models.Cluster
    ref: Ref
    key: str
    holds: Holds
    users: tuple[Ref, ...]
    pods: tuple[str, ...] = ()
    certificates: tuple[Certificate, ...] = ()  # those that have the key
    location_id: int | None = None

    @property
    def description(self) -> str:
        return HOLDS[self.holds]

    def allows(self, access: Access) -> bool:
        return access.allows(Role.OPERATOR, self.cluster.name, self.ref.namespace)


class Unpaired(msgspec.Struct):
    """That part of a stored snapshot."""

    unpaired_keys: tuple[UnpairedKey, ...] = ()


def locations_with(fingerprint: str, access: Access) -> QuerySet[models.Location]:
    entries = models.BundleEntry.objects.filter(certificate__key_sha256=fingerprint)
    bundles = entries.values("bundle")
    earlier = models.EarlierBundle.objects.filter(bundle__in=bundles).values("location")
    return scope.locations(access).filter(Q(bundle__in=bundles) | Q(pk__in=earlier))


def copies_of(fingerprint: str, access: Access) -> list[Copy]:
    """Of more than MOST_LOCATIONS, those with a private key are taken first."""
    clusters, cache = scope.clusters(access).in_bulk(), CertificateCache()
    rows = locations_with(fingerprint, access).order_by("-has_key", "pk")
    chosen = list(rows.values_list("cluster", "pk")[:MOST_LOCATIONS])
    found = list(unpaired_copies(fingerprint, clusters, access))
    for cluster in clusters.values():
        for batch in batches([pk for within, pk in chosen if within == cluster.pk]):
            for row in load_rows(models.Location.objects.filter(pk__in=batch), cache).values():
                found += copies_in(cluster, row.pk, row.location, fingerprint, access)
    order = list(HOLDS)
    return sorted(found, key=lambda c: (order.index(c.holds), c.cluster.name, c.ref, c.key))


def unpaired_copies(
    fingerprint: str, clusters: dict[int, models.Cluster], access: Access
) -> Iterator[Copy]:
    stored = models.SnapshotMetadata.objects.filter(snapshot_json__contains=fingerprint)
    for row in stored.filter(cluster__in=clusters):
        cluster = clusters[row.cluster_id]
        for each in msgspec.json.decode(row.snapshot_json, type=Unpaired).unpaired_keys:
            if each.fingerprint == fingerprint and may_see(access, cluster, each.ref):
                users = tuple(user for user in each.users if may_see(access, cluster, user))
                yield Copy(cluster, each.ref, each.key, "key", users)


def copies_in(
    cluster: models.Cluster, pk: int, location: Location, fingerprint: str, access: Access
) -> Iterator[Copy]:
    visible = [each for each in location.consumers if may_see(access, cluster, each.ref)]
    if own := tuple(each for each in location.certificates if each.key_sha256 == fingerprint):
        users = tuple(dict.fromkeys(each.workload or each.ref for each in visible))
        pods = tuple(dict.fromkeys(pod.name for each in visible for pod in each.pods))
        holds = how_held(location, own)
        yield Copy(cluster, *location.identity, holds, users, pods, own, pk)
        if holds == "pair" and (holder := location.key_holder):
            yield Copy(cluster, holder, location.private_key, "key", users, pods, own)
    elif holders := earlier_holders(location, {fingerprint}):
        held = [h for each in holders.values() for h in each if may_see(access, cluster, h[0])]
        users = tuple(dict.fromkeys(workload for workload, _ in held))
        pods = tuple(dict.fromkeys(pod for _, pod in held))
        yield Copy(cluster, *location.identity, "pods", users, pods, tuple(holders), pk)


def how_held(location: Location, own: tuple[Certificate, ...]) -> Holds:
    entries = location.keystore.key_entries if location.keystore else ()
    keyed = {*entries, *(sha256 for sha256, fits in location.paired if fits)}
    if not keyed and location.key_state not in ("none", "mismatch"):
        keyed = {chains.find_leaf(location.certificates).sha256}
    if any(each.sha256 in keyed for each in own):
        return "served" if location.served else "pair"
    is_trusted = location.keystore and any(c.sha256 in location.keystore.trusted for c in own)
    return "chain" if keyed and not is_trusted else "trust"


def may_see(access: Access, cluster: models.Cluster, ref: Ref) -> bool:
    return access.allows(Role.VIEWER, cluster.name, ref.namespace)
