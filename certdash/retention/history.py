"""What counts as history, and how it is deleted: a batch at a time, each in its own transaction."""

import datetime as dt
from collections.abc import Iterator
from typing import Any

from django.contrib.sessions.models import Session
from django.db.models import Exists, OuterRef, Q, QuerySet

from certdash.alerts.models import Alert, Incident, Message, Notice
from certdash.inventory.models import Change, Finding, Location, ProbeSchedule
from certdash.inventory.store import freeing
from certdash.inventory.store.batches import BATCH
from certdash.retention.models import DEFAULT_DAYS
from certdash.rotation.models import Remediation, Rotation, RotationObject
from certdash.rotation.models.rotations import RESERVED
from certdash.rotation.reverted.findings import UNFINISHED

OBJECT = ("cluster", "namespace", "name", "kind")


def prune(now: dt.datetime, days: int | None) -> Iterator[int]:
    """Yields how many rows each batch deleted. With no `days`, only old alerts go, as they did
    before retention could be set. `now` must come from `erasure_time`."""
    cutoff = now - dt.timedelta(days=days or DEFAULT_DAYS)
    for rows in sent_alerts(cutoff):
        yield from in_batches(rows)
    if days is None:
        return
    for rows in (*other_history(cutoff), Session.objects.filter(expire_date__lt=now)):
        yield from in_batches(rows)
    still_compared = last_rotations()
    for ids in pages_of(finished_rotations(cutoff)):
        # Each has its steps, so fewer make a batch.
        for pk in set(ids) - still_compared:
            yield finished_rotations(cutoff).filter(pk=pk).only("pk").delete()[0]
    for unused in (freeing.unused_bundles, freeing.unused_needs, freeing.unused_certificates):
        for ids in pages_of(unused().model._default_manager.all()):
            yield freeing.delete(unused, ids)


def pages_of(rows: QuerySet[Any]) -> Iterator[list[Any]]:
    """Their ids. No query stays open in between."""
    ids = rows.order_by("pk").values_list("pk", flat=True)
    page = list(ids[:BATCH])
    while page:
        yield page
        page = list(ids.filter(pk__gt=page[-1])[:BATCH])


def in_batches(rows: QuerySet[Any]) -> Iterator[int]:
    for ids in pages_of(rows):
        yield rows.filter(pk__in=ids).only("pk").delete()[0]


def same(*columns: str) -> Q:
    return Q(**{column: OuterRef(column) for column in columns})


def sent_alerts(cutoff: dt.datetime) -> Iterator[QuerySet[Any]]:
    yield Incident.objects.filter(closed_at__lt=cutoff).exclude(alerts__state__in=Alert.UNSENT)
    yield Message.objects.filter(created_at__lt=cutoff, due_at=None, alerts=None)


def other_history(cutoff: dt.datetime) -> Iterator[QuerySet[Any]]:
    is_stored = Exists(Location.objects.filter(same(*OBJECT, "key")))
    later = Change.objects.filter(same(*OBJECT, "key"), pk__gt=OuterRef("pk"))
    # A link in an old mail finds a location by its last deletion, and learns from its last change
    # that the certificate has been replaced.
    is_outdated = Q(Exists(later), former_id=None) | Exists(later.exclude(former_id=None))
    yield Change.objects.filter(~is_stored | is_outdated, seen_at__lt=cutoff)
    yield Finding.objects.filter(resolved_at__lt=cutoff)
    yield Notice.objects.filter(raised_at__lt=cutoff, delivered=True)
    is_gone = ~Exists(Location.objects.filter(same(*OBJECT)))
    yield Remediation.objects.filter(is_gone, retry_at__lt=cutoff)
    yield ProbeSchedule.objects.filter(
        scope=ProbeSchedule.Scope.NAMESPACE, due_at=None, checked_at__lt=cutoff
    )


def finished_rotations(cutoff: dt.datetime) -> QuerySet[Rotation]:
    """Those whose keys are erased, so that they cannot be undone."""
    is_old = Q(finished_at__lt=cutoff) | Q(finished_at=None, created_at__lt=cutoff)
    return Rotation.objects.filter(is_old, encrypted_values="").exclude(state__in=RESERVED)


def last_rotations() -> set[int]:
    """The last of each location that still exists, by which rotation-reverted is found."""
    rows = RotationObject.objects.filter(
        Exists(Location.objects.filter(same(*OBJECT))),
        written=True,
        rotation__state__in=(Rotation.State.DONE, *UNFINISHED),
    )
    ordered = rows.order_by("rotation__started_at").values_list("rotation", "retired", *OBJECT)
    last = {(*obj, key): pk for pk, retired, *obj in ordered.iterator() for key in retired}
    return set(last.values())
