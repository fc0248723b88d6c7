"""The weekly mail: what is still open, snoozed or not, and what expires next."""

import datetime as dt
from collections import defaultdict
from typing import Any

from django.conf import settings

from certdash.alerts import wording
from certdash.alerts.evaluation.due import listing_order
from certdash.alerts.evaluation.problems import ActiveProblem, gather
from certdash.alerts.evaluation.routing import Audience, RoutingTable
from certdash.alerts.models import NOTICE, AffectedObject, Alert, Message, is_channel
from certdash.alerts.settings import DIGEST_TIME
from certdash.inventory.models import Cluster, Severity
from certdash.inventory.models.policies import WEEKDAYS

MOST_ROWS = 200


def is_due(last: dt.datetime, now: dt.datetime) -> bool:
    """Whether the scheduled time has passed since `last`, even if certdash was down then."""
    if not (schedule := DIGEST_TIME.fullmatch(settings.CERTDASH_DIGEST)):
        return False
    weekday = WEEKDAYS.index(schedule[1].capitalize())
    day = last.date() + dt.timedelta(days=(weekday - last.weekday()) % 7)
    slot = dt.datetime.combine(day, dt.time(int(schedule[2]), int(schedule[3])), dt.UTC)
    return (slot if slot > last else slot + dt.timedelta(weeks=1)) <= now


def queue(routing: RoutingTable, clusters: list[Cluster], now: dt.datetime) -> None:
    Message.objects.filter(kind=Message.Kind.DIGEST, sent_at=None, sending=False).delete()
    if not settings.CERTDASH_EMAIL_URL or not clusters:
        return
    # A route's recipients get a digest even if it is empty; a namespace's contact does not.
    by_reader: dict[str, dict[str, list[ActiveProblem]]] = {
        reader: {} for route in routing.routes for reader in readers(route)
    }
    for problem in gather(clusters, now, wording.DIGEST_DAYS, with_labels=routing.uses_labels):
        if problem.code != NOTICE:
            for reader in {r for each in routing.audiences_of(problem) for r in readers(each)}:
                by_reader.setdefault(reader, {}).setdefault(problem.problem_key, []).append(problem)
    incomplete = incomplete_clusters_by_reader(routing, clusters, now)
    for reader, open_problems in by_reader.items():
        rows = sorted((row_for(group, now) for group in open_problems.values()), key=row_order)
        content = {"rows": rows[:MOST_ROWS], "total": len(rows), "unknown": incomplete[reader]}
        Message.objects.create(
            kind=Message.Kind.DIGEST, recipient=reader, content=content, created_at=now, due_at=now
        )


def readers(audience: Audience) -> list[str]:
    return [each for each in audience.recipients if audience.digest and not is_channel(each)]


def incomplete_clusters_by_reader(
    routing: RoutingTable, clusters: list[Cluster], now: dt.datetime
) -> dict[str, list[str]]:
    """The clusters whose last scan is incomplete or overdue, so that problems may be missing."""
    incomplete = [
        cluster.name
        for cluster in clusters
        if cluster.is_overdue(now) or cluster.scan_outcome != Cluster.Outcome.COMPLETE
    ]
    found: dict[str, list[str]] = defaultdict(list)
    for audience in routing.audiences:
        names = {name for name in incomplete if audience.cluster in (None, name)}
        for reader in readers(audience):
            found[reader] = sorted(names.union(found[reader]))
    return found


def row_for(problems: list[ActiveProblem], now: dt.datetime) -> dict[str, Any]:
    """Stored in the message as JSON, so its keys keep their names."""
    first = min(problems, key=listing_order)
    alert = Alert(code=first.code, title=first.title, deadline=first.deadline)
    obj = AffectedObject(
        cluster=first.cluster, kind=first.kind, namespace=first.namespace, name=first.name
    )
    note = ""
    if all(problem.is_snoozed(now) for problem in problems):
        note = f"Snoozed until {first.snoozed_until:%Y-%m-%d}: {first.snooze_reason}"
    elif all(problem.acknowledged_by for problem in problems):
        note = f"Acknowledged by {first.acknowledged_by}"
    url = settings.CERTDASH_URL + first.path if first.path else wording.link("inventory:findings")
    if first.location_id:
        url = wording.link("inventory:location", first.location_id)
    critical = any(problem.severity == Severity.CRITICAL for problem in problems)
    early = all(problem.is_early for problem in problems)
    return {
        "tone": "critical" if critical else "upcoming" if early else "warning",
        "due": (first.deadline or now).timestamp(),
        "headline": wording.headline(alert, dated=True),
        "object": wording.one_line(str(obj)),
        "others": len(problems) - 1,
        "note": wording.one_line(note),
        "url": url,
    }


def row_order(row: dict[str, Any]) -> tuple[int, float]:
    return ("critical", "warning", "upcoming").index(row["tone"]), row["due"]
