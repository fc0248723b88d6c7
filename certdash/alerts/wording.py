"""The text of an alert, which mail, channels and pages share."""

from collections import Counter
from dataclasses import dataclass

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from certdash.alerts.models import EXPIRY, NOTICE, OVERDUE, WITHDRAWN, AffectedObject, Alert
from certdash.alerts.queries import affected_by
from certdash.inventory.models import Severity
from certdash.inventory.models.findings import SOLVED, Resolution
from certdash.inventory.queries.deleted import rotation_link
from certdash.inventory.templatetags.ui import relative
from certdash.rules.titles import title_of

LONGEST_TITLE = 200
DIGEST_DAYS = 60
# A rotation does not fix these findings, so their link leads to the location's page.
NOT_ROTATED = (
    "stale-pods",
    "invalid-annotation",
    "untrusted-webhook",
    "locked-keystore",
    "over-budget",
)


def one_line(text: str, longest: int = 2000) -> str:
    """A name from a certificate or cluster can hold line breaks and terminal escapes."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: longest + 1]).split())
    return line if len(text) <= longest else f"{line[: longest - 1]}…"


def headline(alert: Alert, *, dated: bool = False) -> str:
    """Gives the time left, or if `dated` the date, which is still true when read much later."""
    title = one_line(alert.title, LONGEST_TITLE)
    if alert.code == WITHDRAWN:
        return f"{title}: this incident is closed, but the problem may remain"
    if alert.resolved:
        return closing_headline(alert, title)
    if alert.code == EXPIRY and alert.deadline:
        verb = "expires" if alert.deadline > timezone.now() else "expired"
        day = alert.deadline.date().isoformat()
        return f"{title} {verb} {f'on {day}' if dated else relative(alert.deadline)}"
    return title if alert.code in (NOTICE, OVERDUE) else f"{title}: {titled(alert.code)}"


def closing_headline(alert: Alert, title: str) -> str:
    """A resolution that an earlier release stored has no detail."""
    outcome = alert.resolution_detail.removeprefix("It ").removesuffix(".")
    is_fixed = alert.resolution in ("", Resolution.FIXED)
    if alert.code == EXPIRY:
        return f"{title} {outcome or 'was replaced or removed'}"
    if alert.code == OVERDUE:
        outcome = "is being scanned again" if is_fixed else "was removed, and is no longer watched"
        return title.replace("has not been scanned in time", outcome)
    return f"{title}: {titled(alert.code)}" + ("" if is_fixed else f". It {outcome}")


def titled(code: str) -> str:
    """A finding's title, with its code beside it for searches and mail filters."""
    return f"{title_of(code)} ({code})"


def tone(alert: Alert) -> str:
    if alert.resolved:
        is_solved = alert.resolution in SOLVED or not (alert.resolution or alert.code == WITHDRAWN)
        return "resolved" if is_solved else "closed"
    return "critical" if alert.threshold == 0 else Severity(alert.severity).label


def link(name: str, *args: object) -> str:
    return settings.CERTDASH_URL + reverse(name, args=args)


@dataclass(frozen=True)
class ObjectDisplay:
    """One affected object, ready to show."""

    name: str
    advice: str
    workloads: str
    is_location: bool
    is_finding: bool
    action: str
    path: str

    @property
    def url(self) -> str:
        return settings.CERTDASH_URL + self.path


@dataclass(frozen=True)
class AlertDisplay:
    """One alert, ready to show."""

    alert: Alert
    headline: str
    tone: str
    url: str
    affected: list[ObjectDisplay]
    unlisted: int

    @property
    def is_finding(self) -> bool:
        """Only a finding can be acknowledged or snoozed."""
        return any(obj.is_finding for obj in self.affected)


def display_object(alert: Alert, obj: AffectedObject) -> ObjectDisplay:
    if obj.path:
        action, path = "Open", obj.path
    elif not obj.location_id:
        action, path = "Open", alert.get_absolute_url()
    elif alert.code in NOT_ROTATED:
        action, path = "Open", reverse("inventory:location", args=[obj.location_id])
    else:
        action, path = "Rotate", rotation_link(obj.location_id, alert.created_at)
    return ObjectDisplay(
        name=one_line(str(obj)),
        advice=one_line(obj.advice),
        workloads=one_line(obj.used_by, 8000),
        is_location=bool(obj.location_id),
        is_finding=bool(obj.finding_id),
        action=action,
        path=path,
    )


def display_alerts(alerts: list[Alert], most_alerts: int, most_objects: int) -> list[AlertDisplay]:
    """Once `most_objects` are listed, each further alert lists only one."""
    alerts = alerts[:most_alerts]
    objects = affected_by(alerts)
    displayed = []
    for alert in alerts:
        listed = objects[alert.pk][: max(most_objects // 2, 1)]
        most_objects -= len(listed)
        unlisted = len(objects[alert.pk]) - len(listed)
        shown = [display_object(alert, obj) for obj in listed]
        url = link("alerts:alert", alert.pk)
        displayed.append(AlertDisplay(alert, headline(alert), tone(alert), url, shown, unlisted))
    return displayed


def urgency(alert: Alert) -> tuple[object, ...]:
    due = (alert.deadline or alert.created_at).timestamp()
    return alert.resolved, tone(alert) not in ("critical", "closed"), due, alert.pk


def summary(alerts: list[Alert]) -> str:
    """One line for alerts in order of urgency: the first, and how many others there are."""
    first, *rest = alerts
    counts = Counter(tone(alert) if alert.resolved else "more" for alert in rest)
    extras = [f"{count:,} {what}" for what, count in counts.items()]
    line = f"{tone(first).capitalize()}: {headline(first)}"
    return f"{line} (+{', '.join(extras)})" if extras else line
