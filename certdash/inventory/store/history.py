"""Writes the history of locations: created, changed, deleted and created again."""

import datetime as dt
from collections.abc import Iterator

from certdash.discovery.history import Unread
from certdash.discovery.names import namespace_matches
from certdash.discovery.snapshot import Location, Ref, Snapshot
from certdash.inventory.models import Change, Cluster, Event
from certdash.inventory.store.batches import batches
from certdash.inventory.store.content import Certificates, bundle_digest, save_bundles
from certdash.inventory.store.inserts import insert
from certdash.inventory.store.locations import KEY_COLUMNS, Difference, key_columns
from certdash.pki import budget

Step = tuple[Event, Location | None, Location | None]  # with what was there before, and after


def save_history(
    cluster: Cluster,
    difference: Difference,
    last: Snapshot,
    last_read_at: dt.datetime | None,
    now: dt.datetime,
) -> None:
    steps = list(departures(cluster, difference))
    new = []
    for row in difference.changed:
        if old := difference.before.get(row.location.identity):
            steps += steps_between(old.location, row.location)
        else:
            new.append(row.location)
    if last_read_at:  # what a first scan finds was there already
        steps += creations(cluster, new, Unread(last.gaps), last_read_at)
    steps = list(filter(is_news, steps))
    held = (each for step in steps for each in step[1:] if each)
    save_bundles(kept(each) for each in held if len(each.certificates) > budget.LARGEST_IN_HISTORY)
    insert([change_of(cluster, step, difference, now) for step in steps])


def kept(location: Location) -> Certificates:
    is_large = len(location.certificates) > budget.LARGEST_IN_HISTORY
    return location.certificates[:1] if is_large else location.certificates


def departures(cluster: Cluster, difference: Difference) -> Iterator[Step]:
    if gone := [row.location for row in difference.gone if not row.location.removed]:
        watched = Cluster.objects.values_list("namespaces", flat=True).get(pk=cluster.pk)
        for location in gone:
            namespace = location.ref.namespace
            is_watched = not namespace or namespace_matches(namespace, watched)
            yield Event.DELETED if is_watched else Event.UNWATCHED, location, None


def is_news(step: Step) -> bool:
    """A value that comes and goes with each run of a job would fill the table."""
    event, old, new = step
    location = old or new
    if location and location.over_budget == "changes" and not location.certificates:
        return event == Event.CHANGED  # it was never stored
    if event == Event.CHANGED or not (location and location.literal):
        return True
    return location.literal != "pod" and location.ref.kind not in ("Job", "CronJob")


def steps_between(old: Location, new: Location) -> Iterator[Step]:
    # An object may be deleted and made again between two looks.
    is_another = bool(old.created_at and new.created_at and old.created_at != new.created_at)
    if not old.removed and (new.removed or is_another):
        yield Event.DELETED, old, None
    if not new.removed and (old.removed or is_another):
        yield Event.CREATED_AGAIN, None, new
    elif not new.removed and old.certificates != new.certificates:
        yield Event.CHANGED, old, new


def creations(
    cluster: Cluster, new: list[Location], was_unread: Unread, last_read_at: dt.datetime
) -> Iterator[Step]:
    since = last_read_at.replace(microsecond=0)
    for batch in batches(new):
        past = cluster.changes.filter(
            namespace__in={each.ref.namespace for each in batch},
            name__in={each.ref.name for each in batch},
        )
        known = {(Ref(*row[:3]), row[3]) for row in past.values_list(*KEY_COLUMNS)}
        for location in batch:
            # What is older than the last scan has only come into view.
            is_recent = not location.changed_before or location.changed_before >= since
            if is_recent and location.ref not in was_unread:
                event = Event.CREATED_AGAIN if location.identity in known else Event.CREATED
                yield event, None, location


def change_of(cluster: Cluster, step: Step, difference: Difference, now: dt.datetime) -> Change:
    event, old, new = step
    location = old or new
    assert location
    added = set(new.certificates if new else ()).difference(old.certificates if old else ())
    return Change(
        **key_columns(cluster, location),
        event=event.value,
        before_id=bundle_digest(kept(old)) if old else None,
        after_id=bundle_digest(kept(new)) if new else None,
        former_id=difference.before[location.identity].pk if new is None else None,
        seen_at=now,
        added=max(len(added), 1),
    )
