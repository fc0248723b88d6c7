"""Opens, advances and closes cases, so that the outbox says what each recipient should know."""

import datetime as dt
from collections import defaultdict
from collections.abc import Container, Iterable

from certdash.alerts.models import EXPIRY, NOBODY, NOTICE, Alert, Case, Place
from certdash.alerts.needs import Need, obstacle
from certdash.alerts.places import copy_places, write_places
from certdash.alerts.sightings import Sighting
from certdash.inventory.models import Finding, Location
from certdash.inventory.store.batches import batches

RESTATED = ("severity", "deadline", "places_digest", "state", "reason")


def open_cases() -> dict[tuple[str, str], Alert]:
    """The latest alert of each open case, by problem and recipient."""
    alerts = Alert.objects.filter(case__closed_at=None).select_related("case").order_by("step")
    return {(alert.case.problem, alert.case.recipient): alert for alert in alerts}


def advance(
    needs: dict[tuple[str, str], Need],
    latest: dict[tuple[str, str], Alert],
    unscanned: Container[str],
    now: dt.datetime,
) -> None:
    raised, restated = [], []
    for (problem, recipient), need in needs.items():
        alert, listed = need.draft(now, unscanned)
        last = latest.get((problem, recipient))
        if last is None or not continues(last.case, need.witness(), now):
            witness = need.witness().finding_id
            alert.case = Case(problem=problem, recipient=recipient, opened_at=now, witness=witness)
            raised.append((alert, listed))
        elif need.is_news(alert, last):
            follow(alert, last)
            raised.append((alert, listed))
        elif last.is_loose and any(getattr(alert, f) != getattr(last, f) for f in RESTATED):
            for name in RESTATED:
                setattr(last, name, getattr(alert, name))
            restated.append((last, listed))
    Case.objects.bulk_create([alert.case for alert, _ in raised if alert.case.pk is None])
    Alert.objects.bulk_create([alert for alert, _ in raised])
    for alert, _ in restated:
        alert.save(update_fields=RESTATED)
    for batch in batches([alert.pk for alert, _ in restated]):
        Place.objects.filter(alert__in=batch).delete()
    write_places(raised + restated)


def follow(alert: Alert, last: Alert) -> None:
    """Make `alert` the next step. A case never steps back, so nothing is said twice."""
    alert.case, alert.step = last.case, last.step + 1
    alert.news_at = max(filter(None, (alert.news_at, last.news_at)), default=None)
    if alert.threshold is not None and last.threshold is not None:
        alert.threshold = min(alert.threshold, last.threshold)


def continues(case: Case, witness: Sighting, now: dt.datetime) -> bool:
    """False, and the case is closed, if its problem went and came back between two rounds."""
    if case.witness == witness.finding_id:
        return True
    if case.witness and witness.opened_at:
        had_a_gap = Finding.objects.filter(pk=case.witness, resolved_at__lt=witness.opened_at)
        case.closed_at = now if had_a_gap.exists() else None
    case.witness = witness.finding_id
    case.save(update_fields=["witness", "closed_at"])
    return case.closed_at is None


def close(
    ended: Iterable[Alert],
    sightings: Iterable[Sighting],
    clusters: Container[str],
    now: dt.datetime,
) -> None:
    """Close the cases of these alerts, and say so where the problem has really gone."""
    remaining = {(sighting.problem, *sighting.identity) for sighting in sightings}
    for batch in batches(ended):
        places = defaultdict(list)
        for place in Place.objects.filter(alert__in=batch).order_by("pk"):
            places[place.alert_id].append(place)
        unchanged = still_stored([place for listed in places.values() for place in listed])
        gone = [
            last
            for last in batch
            if last.code != NOTICE
            and any(place.cluster in clusters for place in places[last.pk])
            and not any(
                (last.case.problem, *place.identity) in remaining
                or (last.code == EXPIRY and (place.location_id, last.sha256) in unchanged)
                for place in places[last.pk]
            )
        ]
        announce_resolved(gone, places, now)
        cases = Case.objects.filter(pk__in=[last.case_id for last in batch])
        cases.update(closed_at=now)
        # What waited for a recipient to be set now has its own alert.
        cases.filter(recipient=NOBODY).exclude(pk__in=[last.case_id for last in gone]).delete()


def still_stored(places: list[Place]) -> set[tuple[int | None, str]]:
    """A shorter warning or threshold ends a sighting too, though the certificate is as it was."""
    found: set[tuple[int | None, str]] = set()
    for batch in batches([place.location_id for place in places if place.location_id]):
        locations = Location.objects.filter(pk__in=batch, quiet=False)
        for pk, *certificates in locations.values_list("pk", "certificate_id", "limited_by_id"):
            found.update((pk, sha256) for sha256 in certificates)
    return found


def announce_resolved(gone: list[Alert], places: dict[int, list[Place]], now: dt.datetime) -> None:
    """To those who were told, or would have been but for an outage."""
    posted = Alert.objects.filter(case__in=[last.case_id for last in gone]).exclude(message=None)
    told = set(posted.values_list("case_id", flat=True))
    gone = [last for last in gone if last.case_id in told]
    resolutions = Alert.objects.bulk_create(
        Alert(
            case=last.case,
            step=last.step + 1,
            resolved=True,
            severity=last.severity,
            code=last.code,
            title=last.title,
            sha256=last.sha256,
            deadline=last.deadline,
            created_at=now,
            reason=obstacle(last.case.recipient),
        )
        for last in gone
    )
    copy_places(zip(resolutions, (places[last.pk] for last in gone), strict=True))
