"""Opens, advances and closes cases, so that the outbox says what each recipient should know."""

import datetime as dt
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from certdash.alerts.delivery.channels import paging_recipients
from certdash.alerts.evaluation.affected import copy_places, places_of, write_places
from certdash.alerts.evaluation.due import Need, obstacle
from certdash.alerts.evaluation.problems import Sighting
from certdash.alerts.models import EXPIRY, NOBODY, NOTICE, WITHDRAWN, Alert, Case, Place
from certdash.inventory.models import Finding, Location
from certdash.inventory.store.batches import batches

RESTATED = ("severity", "deadline", "places_digest", "state", "reason")


Listing = tuple[Alert, list[Sighting]]


@dataclass
class Changes:
    """What a round has to write. Working it out only reads, so it needs no lock."""

    raised: list[Listing] = field(default_factory=list)
    restated: list[Listing] = field(default_factory=list)
    rewitnessed: list[Case] = field(default_factory=list)
    # The latest alert of each case that ends; of those, the ones whose problem has really gone.
    ended: list[Alert] = field(default_factory=list)
    gone: set[int] = field(default_factory=set)


def open_cases() -> dict[tuple[str, str], Alert]:
    """The latest alert of each open case, by problem and recipient."""
    alerts = Alert.objects.filter(case__closed_at=None).select_related("case").order_by("step")
    return {(alert.case.problem, alert.case.recipient): alert for alert in alerts}


def compare(
    needs: dict[tuple[str, str], Need],
    sightings: list[Sighting],
    clusters: Container[str],
    unscanned: Container[str],
    now: dt.datetime,
) -> Changes:
    latest = open_cases()
    ended = [alert for key, alert in latest.items() if key not in needs]
    changes = Changes(ended=ended, gone=really_gone(ended, sightings, clusters))
    for (problem, recipient), need in needs.items():
        alert, listed = need.draft(now, unscanned)
        last, witness = latest.get((problem, recipient)), need.witness()
        if last and last.case.witness != witness.finding_id:
            if came_back(last.case, witness):
                changes.ended.append(last)
                last = None
            else:
                last.case.witness = witness.finding_id
                changes.rewitnessed.append(last.case)
        if last is None:
            alert.case = Case(
                problem=problem, recipient=recipient, opened_at=now, witness=witness.finding_id
            )
            changes.raised.append((alert, listed))
        elif need.is_news(alert, last):
            follow(alert, last)
            changes.raised.append((alert, listed))
        elif last.is_loose and any(getattr(alert, f) != getattr(last, f) for f in RESTATED):
            for name in RESTATED:
                setattr(last, name, getattr(alert, name))
            changes.restated.append((last, listed))
    return changes


def write(changes: Changes, now: dt.datetime) -> None:
    close(changes.ended, changes.gone, now)
    for case in changes.rewitnessed:
        case.save(update_fields=["witness"])
    Case.objects.bulk_create([alert.case for alert, _ in changes.raised if alert.case.pk is None])
    Alert.objects.bulk_create([alert for alert, _ in changes.raised])
    for alert, _ in changes.restated:
        alert.save(update_fields=RESTATED)
    for batch in batches([alert.pk for alert, _ in changes.restated]):
        Place.objects.filter(alert__in=batch).delete()
    write_places(changes.raised + changes.restated)


def follow(alert: Alert, last: Alert) -> None:
    """Make `alert` the next step. A case never steps back, so nothing is said twice."""
    alert.case, alert.step = last.case, last.step + 1
    alert.news_at = max(filter(None, (alert.news_at, last.news_at)), default=None)
    if alert.threshold is not None and last.threshold is not None:
        alert.threshold = min(alert.threshold, last.threshold)


def came_back(case: Case, witness: Sighting) -> bool:
    """Whether the case's problem went and returned between two rounds."""
    if not (case.witness and witness.opened_at):
        return False
    return Finding.objects.filter(pk=case.witness, resolved_at__lt=witness.opened_at).exists()


def really_gone(
    ended: list[Alert], sightings: Iterable[Sighting], clusters: Container[str]
) -> set[int]:
    """A case also ends when its route or its cluster is removed, which mends nothing."""
    gone: set[int] = set()
    remaining = {(each.problem, *each.identity) for each in sightings} if ended else set()
    for batch in batches(ended):
        places = places_of(batch)
        unchanged = still_stored([place for listed in places.values() for place in listed])
        gone.update(
            last.pk
            for last in batch
            if any(place.cluster in clusters for place in places[last.pk])
            and not any(
                (last.case.problem, *place.identity) in remaining
                or (last.code == EXPIRY and (place.location_id, last.sha256) in unchanged)
                for place in places[last.pk]
            )
        )
    return gone


def still_stored(places: list[Place]) -> set[tuple[int | None, str]]:
    """A shorter warning or threshold ends a sighting too, though the certificate is as it was."""
    found: set[tuple[int | None, str]] = set()
    for batch in batches([place.location_id for place in places if place.location_id]):
        locations = Location.objects.filter(pk__in=batch, quiet=False)
        for pk, *certificates in locations.values_list("pk", "certificate_id", "limited_by_id"):
            found.update((pk, sha256) for sha256 in certificates)
    return found


def close(ended: list[Alert], gone: Container[int], now: dt.datetime) -> None:
    # A pager's incident is resolved however its case ends, since nothing else would ever close it.
    pagers = paging_recipients() if ended else set()
    for batch in batches(ended):
        resolved = [
            last
            for last in batch
            if last.code != NOTICE and (last.pk in gone or last.case.recipient in pagers)
        ]
        announce_resolved(resolved, gone, now)
        cases = Case.objects.filter(pk__in=[last.case_id for last in batch])
        cases.update(closed_at=now)
        # What waited for a recipient to be set now has its own alert.
        cases.filter(recipient=NOBODY).exclude(pk__in=[last.case_id for last in resolved]).delete()


def announce_resolved(ended: list[Alert], gone: Container[int], now: dt.datetime) -> None:
    """To those who were told, or would have been but for an outage."""
    posted = Alert.objects.filter(case__in=[last.case_id for last in ended]).exclude(message=None)
    told = set(posted.values_list("case_id", flat=True))
    ended = [last for last in ended if last.case_id in told]
    resolutions = Alert.objects.bulk_create(
        Alert(
            case=last.case,
            step=last.step + 1,
            resolved=True,
            severity=last.severity,
            code=last.code if last.pk in gone else WITHDRAWN,
            title=last.title,
            sha256=last.sha256,
            deadline=last.deadline,
            created_at=now,
            reason=obstacle(last.case.recipient),
        )
        for last in ended
    )
    places = places_of(ended)
    copy_places(zip(resolutions, (places[last.pk] for last in ended), strict=True))
