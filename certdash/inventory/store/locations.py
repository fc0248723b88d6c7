"""Writes the locations and consumers that differ from the stored ones."""

import datetime as dt
from dataclasses import dataclass

import msgspec
from django.db.models import Max
from msgspec.structs import replace

from certdash.discovery.snapshot import Consumer, Location, Ref, Snapshot
from certdash.inventory import models
from certdash.inventory.store import readmodel
from certdash.inventory.store.batches import batches
from certdash.inventory.store.content import bundle_digest
from certdash.inventory.store.findings import worst_severities
from certdash.inventory.store.inserts import insert
from certdash.inventory.store.loading import Identity, Row
from certdash.rules.types import Assessment, ExpiryStatus

PLACE = ("kind", "namespace", "name", "key")
UNSAVED = 0
UNJUDGED = ExpiryStatus()


@dataclass
class Difference:
    before: dict[Identity, Row]
    changed: list[Row]
    gone: list[Row]

    def __bool__(self) -> bool:
        return bool(self.changed or self.gone)


def judged_rows(
    cluster: models.Cluster, before: dict[Identity, Row], snapshot: Snapshot, assessment: Assessment
) -> dict[Identity, Row]:
    """What each location's row should hold."""
    severities = worst_severities(cluster, assessment.findings)
    rows = {}
    for location in snapshot.locations:
        identity = location.identity
        old, severity = before.get(identity), severities.get(identity, 0)
        standing = assessment.statuses.get(identity, UNJUDGED)
        if old and (old.location, old.standing, old.severity) == (location, standing, severity):
            rows[identity] = old
        else:
            listing = readmodel.listing_columns(cluster, location, standing)
            rows[identity] = Row(old.pk if old else UNSAVED, location, standing, severity, listing)
    return rows


def compare(before: dict[Identity, Row], after: dict[Identity, Row]) -> Difference:
    changed = [row for identity, row in after.items() if before.get(identity) != row]
    return Difference(before, changed, [before[gone] for gone in before.keys() - after.keys()])


def place_of(cluster: models.Cluster, location: Location) -> dict[str, object]:
    ref = location.ref
    place = {"kind": ref.kind, "namespace": ref.namespace, "name": ref.name, "key": location.key}
    return {"cluster_id": cluster.pk, **place}


def location_model(cluster: models.Cluster, row: Row) -> models.Location:
    location, standing, owner = row.location, row.standing, row.location.owner
    facts = replace(location, certificates=(), previous=(), consumers=())
    return models.Location(
        **place_of(cluster, location),
        bundle_id=bundle_digest(location.certificates),
        previous_id=bundle_digest(location.previous),
        facts=msgspec.json.encode(facts).decode(),
        certificate_id=standing.primary or None,
        expires_at=standing.expires_at,
        limited_by_id=standing.limited_by or None,
        public_roots=standing.public_roots,
        quiet=standing.quiet,
        severity=row.severity,
        manager=owner.manager if owner else "",
        renews=bool(owner and owner.renews),
        has_key=location.key_state != "none",
        consumer_count=len({consumer.ref for consumer in location.consumers}),
        **row.listing,
    )


def consumer_model(location_id: int, consumer: Consumer) -> models.Consumer:
    return models.Consumer(
        location_id=location_id,
        kind=consumer.ref.kind,
        namespace=consumer.ref.namespace,
        name=consumer.ref.name,
        via=consumer.via,
        facts=msgspec.json.encode(consumer).decode(),
    )


def save_rows(cluster: models.Cluster, rows: list[Row]) -> list[Row]:
    """The rows again, each with its primary key."""
    own = models.Location.objects.filter(cluster=cluster)
    has_new = any(row.pk == UNSAVED for row in rows)
    newest = own.aggregate(pk=Max("pk", default=0))["pk"] if has_new else None
    for batch in batches(rows):
        insert([location_model(cluster, row) for row in batch], replace_on=["cluster_id", *PLACE])
    if not has_new:
        return rows
    added = own.filter(pk__gt=newest).values_list("pk", *PLACE)
    keys = {(Ref(kind, namespace, name), key): pk for pk, kind, namespace, name, key in added}
    return [row if row.pk else row._replace(pk=keys[row.location.identity]) for row in rows]


def save_consumers(rows: list[Row], before: dict[Identity, Row]) -> None:
    def differs(row: Row) -> bool:
        old = before.get(row.location.identity)
        return row.location.consumers != (old.location.consumers if old else ())

    for batch in batches(filter(differs, rows)):
        known = [row.pk for row in batch if row.location.identity in before]
        models.Consumer.objects.filter(location__in=known).delete()
        insert([consumer_model(row.pk, one) for row in batch for one in row.location.consumers])


def save_history(cluster: models.Cluster, difference: Difference, now: dt.datetime) -> None:
    transitions = [(row.location, None) for row in difference.gone] + [
        (old.location, bundle_digest(row.location.certificates))
        for row in difference.changed
        if (old := difference.before.get(row.location.identity))
    ]
    changes = [
        models.Change(**place_of(cluster, old), before_id=before, after_id=after, seen_at=now)
        for old, after in transitions
        if (before := bundle_digest(old.certificates)) != after
    ]
    insert(changes)


def save_difference(cluster: models.Cluster, difference: Difference, now: dt.datetime) -> list[Row]:
    save_history(cluster, difference, now)
    for batch in batches(row.pk for row in difference.gone):
        models.Location.objects.filter(pk__in=batch).delete()
    saved = save_rows(cluster, difference.changed)
    save_consumers(saved, difference.before)
    if difference:
        readmodel.refresh(cluster, {row.pk: row.location for row in saved})
    return saved
