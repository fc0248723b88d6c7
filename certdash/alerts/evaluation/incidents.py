"""Compares the due alerts with the stored ones, and opens, advances and closes incidents."""

import datetime as dt
from collections.abc import Container
from dataclasses import dataclass, field

from certdash.alerts.delivery import outbox
from certdash.alerts.evaluation import affected
from certdash.alerts.evaluation.closures import Ending, endings
from certdash.alerts.evaluation.due import AWAITING_SCAN, DueAlert, why_unsendable
from certdash.alerts.evaluation.problems import ActiveProblem
from certdash.alerts.models import NOBODY, NOTICE, WITHDRAWN, Alert, Channel, Incident
from certdash.inventory.models import Cluster, Finding
from certdash.inventory.models.findings import Resolution
from certdash.inventory.store.batches import batches

UPDATED_FIELDS = ("severity", "deadline", "affected_digest", "state", "reason")


@dataclass
class Changes:
    """What an evaluation has to write. Working that out only reads, so it needs no lock."""

    raised: list[affected.Listing] = field(default_factory=list)
    updated: list[affected.Listing] = field(default_factory=list)
    first_finding_changed: list[Incident] = field(default_factory=list)
    ended: list[Ending] = field(default_factory=list)
    has_postponed_endings: bool = False


def latest_of_open_incidents() -> dict[tuple[str, str], Alert]:
    """The latest alert of each open incident, by problem and recipient."""
    alerts = (
        Alert.objects.filter(incident__closed_at=None).select_related("incident").order_by("step")
    )
    return {(alert.incident.problem_key, alert.incident.recipient): alert for alert in alerts}


def compare(
    due_alerts: dict[tuple[str, str], DueAlert],
    problems: list[ActiveProblem],
    clusters: list[Cluster],
    unscanned: Container[str],
    now: dt.datetime,
) -> Changes:
    latest = latest_of_open_incidents()
    ended = [alert for key, alert in latest.items() if key not in due_alerts]
    changes = Changes()
    for (key, recipient), due in due_alerts.items():
        alert, listed = due.draft(now, unscanned)
        last, first = latest.get((key, recipient)), due.with_first_finding()
        if last and last.incident.first_finding_id != first.finding_id:
            if came_back(last.incident, first):
                ended.append(last)
                last = None
            else:
                last.incident.first_finding_id = first.finding_id
                changes.first_finding_changed.append(last.incident)
        if last is None:
            alert.incident = Incident(
                problem_key=key,
                recipient=recipient,
                opened_at=now,
                first_finding_id=first.finding_id,
            )
            changes.raised.append((alert, listed))
        elif due.needs_new_alert(alert, last):
            continue_incident(alert, last)
            changes.raised.append((alert, listed))
        elif last.state in Alert.UNSENT:
            if any(problem.acknowledged_at for problem in due.problems):
                alert, listed = due.draft(now, unscanned, last.created_at)
            if bring_up_to_date(last, alert):
                changes.updated.append((last, listed))
    for ending in endings(ended, problems, clusters, now):
        incident = ending.last.incident
        if ending.is_premature and (incident.problem_key, incident.recipient) not in due_alerts:
            changes.has_postponed_endings = True
        else:
            changes.ended.append(ending)
    return changes


def bring_up_to_date(unsent: Alert, draft: Alert) -> bool:
    """Returns whether that changed it."""
    if unsent.message_id and draft.reason == AWAITING_SCAN:
        return False  # its message may have arrived, and so must keep its Message-ID
    changed = [name for name in UPDATED_FIELDS if getattr(draft, name) != getattr(unsent, name)]
    for name in changed:
        setattr(unsent, name, getattr(draft, name))
    return bool(changed)


def write(changes: Changes, now: dt.datetime) -> None:
    close(changes.ended, now)
    for incident in changes.first_finding_changed:
        incident.save(update_fields=["first_finding_id"])
    Incident.objects.bulk_create(
        [alert.incident for alert, _ in changes.raised if alert.incident.pk is None]
    )
    Alert.objects.bulk_create([alert for alert, _ in changes.raised])
    updatable = outbox.lock_unsent([alert.pk for alert, _ in changes.updated], now)
    updated = [(alert, listed) for alert, listed in changes.updated if alert.pk in updatable]
    for alert, _ in updated:
        columns = {name: getattr(alert, name) for name in UPDATED_FIELDS}
        # With a reason not to send it, it leaves its message.
        columns |= {"message": None} if alert.reason else {}
        Alert.objects.filter(pk=alert.pk).update(**columns)
    affected.delete([alert for alert, _ in updated])
    affected.write(changes.raised + updated)


def continue_incident(alert: Alert, last: Alert) -> None:
    """Make `alert` the next step. Its threshold never goes back, so no alert is repeated."""
    alert.incident, alert.step = last.incident, last.step + 1
    alert.triggered_at = max(filter(None, (alert.triggered_at, last.triggered_at)), default=None)
    if alert.threshold is not None and last.threshold is not None:
        alert.threshold = min(alert.threshold, last.threshold)


def came_back(incident: Incident, first: ActiveProblem) -> bool:
    """Whether the incident's problem went and returned between two evaluations."""
    if not (incident.first_finding_id and first.opened_at):
        return False
    former = Finding.objects.filter(pk=incident.first_finding_id)
    return former.filter(resolved_at__lt=first.opened_at).exists()


def close(ended: list[Ending], now: dt.datetime) -> None:
    # PagerDuty gets a resolution however the incident ended: nothing else would close it there.
    pagers = Channel.pagers() if ended else set()
    for batch in batches(ended):
        incidents = Incident.objects.filter(pk__in=[each.last.incident_id for each in batch])
        # An alert that was packed into a message counts, whether or not it arrived.
        packed = Alert.objects.filter(incident__in=incidents).exclude(message=None)
        alerted = set(packed.values_list("incident_id", flat=True))
        announced = [
            each
            for each in batch
            if each.last.code != NOTICE
            and (
                each.last.incident.recipient in pagers
                or (each.last.incident_id in alerted and is_news(each))
            )
        ]
        resolutions = Alert.objects.bulk_create(resolution_of(each, now) for each in announced)
        affected.copy(announced, resolutions)
        incidents.update(closed_at=now)
        # An incident with no recipient was only a placeholder, so it leaves no history.
        incidents.filter(recipient=NOBODY).delete()


def is_news(ending: Ending) -> bool:
    """Not if it was only routed elsewhere, or if someone has asked to hear no more of it."""
    closure = ending.closure
    return closure is not None and closure.resolution != Resolution.IGNORED


def resolution_of(ending: Ending, now: dt.datetime) -> Alert:
    last, closure = ending.last, ending.closure
    return Alert(
        incident=last.incident,
        step=last.step + 1,
        resolved=True,
        resolution=closure.resolution if closure else "",
        resolution_detail=closure.detail if closure else "",
        severity=last.severity,
        code=last.code if closure else WITHDRAWN,
        title=last.title,
        sha256=last.sha256,
        deadline=last.deadline,
        created_at=now,
        reason=why_unsendable(last.incident.recipient),
    )
