"""Writes the locations and consumers that differ from the stored ones."""

from collections.abc import Collection

import msgspec
from django.db.models import Max
from msgspec.structs import asdict, replace

from certdash.discovery.owners import why_never_rotated
from certdash.discovery.parts import Namespaces
from certdash.discovery.snapshot import Consumer, Location, Ref
from certdash.inventory import models
from certdash.inventory.store import expiries, readmodel
from certdash.inventory.store.batches import batches
from certdash.inventory.store.content import bundle_digest
from certdash.inventory.store.evaluation import Evaluation
from certdash.inventory.store.findings import worst_severities
from certdash.inventory.store.inserts import insert
from certdash.inventory.store.loading import StoredLocation, StoredRows
from certdash.pki.certificates import printable
from certdash.pki.names import canonical
from certdash.rules.types import ExpiryStatus, Outlook

KEY_COLUMNS = ("kind", "namespace", "name", "key")
UNSAVED = 0
NOT_EVALUATED, NO_OUTLOOK = ExpiryStatus(), Outlook()
LONGEST_HOST = 255


class Difference:
    def __init__(self, before: StoredRows, after: StoredRows) -> None:
        self.before = before
        self.changed = [row for identity, row in after.items() if before.get(identity) != row]
        self.gone = [before[identity] for identity in before.keys() - after.keys()]

    def __bool__(self) -> bool:
        return bool(self.changed or self.gone)

    @property
    def namespaces(self) -> set[str]:
        return {row.location.ref.namespace for row in (*self.changed, *self.gone)}

    def leave_out(self, namespaces: Collection[str]) -> None:
        for rows in self.changed, self.gone:
            rows[:] = [row for row in rows if row.location.ref.namespace not in namespaces]


def evaluated_rows(
    cluster: models.Cluster, before: StoredRows, evaluation: Evaluation
) -> StoredRows:
    """What each location's row should hold."""
    namespaces, snapshot, assessment = evaluation
    severities = worst_severities(cluster, assessment.findings, namespaces)
    rows = {}
    for location in snapshot.locations:
        identity = location.identity
        old, severity = before.get(identity), severities.get(identity, 0)
        status = assessment.statuses.get(identity, NOT_EVALUATED)
        outlook = assessment.outlooks.get(identity, NO_OUTLOOK)
        fresh = location, status, severity, outlook
        if old and (old.location, old.status, old.severity, old.outlook) == fresh:
            # With the fresh location, so that a watch keeps no second copy from the database.
            rows[identity] = StoredLocation(old.pk, location, *old[2:])
        else:
            listing = readmodel.listing_columns(cluster, location, status)
            rows[identity] = StoredLocation(
                old.pk if old else UNSAVED, location, status, severity, listing, outlook
            )
    return rows


def key_columns(cluster: models.Cluster, location: Location) -> dict[str, object]:
    return {"cluster_id": cluster.pk, "key": location.key, **asdict(location.ref)}


def location_model(cluster: models.Cluster, row: StoredLocation) -> models.Location:
    location, status, owner = row.location, row.status, row.location.owner
    outlook = row.outlook
    earlier = tuple(replace(version, certificates=()) for version in location.earlier)
    details = replace(location, certificates=(), earlier=earlier, consumers=())
    return models.Location(
        **key_columns(cluster, location),
        bundle_id=bundle_digest(location.certificates),
        details_json=msgspec.json.encode(details).decode(),
        certificate_id=status.primary or None,
        expires_at=status.expires_at,
        limited_by_id=status.limited_by or None,
        public_roots=status.public_roots,
        quiet=status.quiet,
        severity=row.severity,
        manager=owner.manager if owner else "",
        renews=bool(owner and owner.renews) and not status.issuance_fails,
        has_key=location.key_state != "none",
        never_rotate=bool(location.served)
        or location.is_revocation_list
        or bool(why_never_rotated(owner, location.declared)),
        consumer_count=len({consumer.ref for consumer in location.consumers}),
        outlook_json=msgspec.json.encode(outlook).decode(),
        role=outlook.role,
        needs=expiries.needs_digest(outlook.needs),
        fails_at=outlook.fails_at,
        fails_with_id=outlook.fails_with or None,
        fault=outlook.fault,
        failure_key=readmodel.failure_key(
            row.listing["listing_key"], outlook.fails_at, outlook.fault
        ),
        **row.listing,
    )


def consumer_model(location_id: int, consumer: Consumer) -> models.Consumer:
    details_json = msgspec.json.encode(consumer).decode()
    return models.Consumer(
        location_id=location_id, via=consumer.via, details_json=details_json, **asdict(consumer.ref)
    )


def host_models(row: StoredLocation) -> list[models.ServedHost]:
    served = {
        (consumer.ref, canonical(printable(host))[:LONGEST_HOST])
        for consumer in row.location.consumers
        for host in consumer.hosts
    }
    return [models.ServedHost(location_id=row.pk, host=h, **asdict(ref)) for ref, h in served]


def save_rows(cluster: models.Cluster, rows: list[StoredLocation]) -> list[StoredLocation]:
    """The rows again, each with its primary key."""
    every = models.Location.objects.all()
    has_new = any(row.pk == UNSAVED for row in rows)
    newest = every.aggregate(pk=Max("pk", default=0))["pk"] if has_new else None
    for batch in batches(rows):
        insert(
            [location_model(cluster, row) for row in batch], replace_on=["cluster_id", *KEY_COLUMNS]
        )
    if not has_new:
        return rows
    # Not filtered by cluster in SQL, where SQLite would then read all of the cluster's rows.
    added = every.filter(pk__gt=newest).values_list("cluster", "pk", *KEY_COLUMNS)
    keys = {(Ref(*ref), key): pk for within, pk, *ref, key in added if within == cluster.pk}
    return [row if row.pk else row._replace(pk=keys[row.location.identity]) for row in rows]


def save_consumers(rows: list[StoredLocation], before: StoredRows) -> None:
    def differs(row: StoredLocation) -> bool:
        old = before.get(row.location.identity)
        return row.location.consumers != (old.location.consumers if old else ())

    for batch in batches(filter(differs, rows)):
        known = [row.pk for row in batch if row.location.identity in before]
        models.Consumer.objects.filter(location__in=known).delete()
        insert([consumer_model(row.pk, one) for row in batch for one in row.location.consumers])
        models.ServedHost.objects.filter(location__in=known).delete()
        insert([host for row in batch for host in host_models(row)])


def save_earlier(rows: list[StoredLocation], before: StoredRows) -> None:
    def differs(row: StoredLocation) -> bool:
        old = before.get(row.location.identity)
        return row.location.earlier != (old.location.earlier if old else ())

    for batch in batches(filter(differs, rows)):
        models.EarlierBundle.objects.filter(location__in=[row.pk for row in batch]).delete()
        insert(
            [
                models.EarlierBundle(location_id=row.pk, position=position, bundle_id=digest)
                for row in batch
                for position, version in enumerate(row.location.earlier)
                if (digest := bundle_digest(version.certificates))
            ]
        )


def save_difference(
    cluster: models.Cluster, difference: Difference, evaluated: Namespaces
) -> list[StoredLocation]:
    if not difference:
        return []
    with readmodel.recounting(cluster, None if evaluated is None else difference.namespaces):
        for batch in batches(row.pk for row in difference.gone):
            models.Location.objects.filter(pk__in=batch).delete()
        saved = save_rows(cluster, difference.changed)
        save_consumers(saved, difference.before)
        save_earlier(saved, difference.before)
        expiries.save_needs(saved)
        expiries.save_further(cluster, saved, difference.before)
    readmodel.save_search_text({row.pk: row.location for row in saved})
    return saved
