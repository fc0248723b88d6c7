"""The text of an alert, which mail, channels and pages share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from certdash.alerts.models import (
    EXPIRY,
    MOST_WORKLOADS,
    NOTICE,
    OVERDUE,
    WITHDRAWN,
    AffectedObject,
    Alert,
    Channel,
    Message,
    is_channel,
)
from certdash.alerts.queries import affected_by
from certdash.inventory.models import Severity
from certdash.inventory.templatetags.ui import relative
from certdash.rules.titles import title_of

LONGEST_TITLE = 200
DIGEST_DAYS = 60
# A rotation does not fix these findings, so their link leads to the location's page.
NOT_ROTATED = ("stale-pods", "untrusted-webhook", "locked-keystore")


def one_line(text: str, longest: int = 2000) -> str:
    """A name from a certificate or cluster can hold line breaks and terminal escapes."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: longest + 1]).split())
    return line if len(text) <= longest else f"{line[: longest - 1]}…"


def headline(alert: Alert, *, dated: bool = False) -> str:
    """Gives the time left, or if `dated` the date, which is still true when read much later."""
    title = one_line(alert.title, LONGEST_TITLE)
    if alert.code == WITHDRAWN:
        return f"{title}: this incident is closed, but the problem may remain"
    if alert.code == EXPIRY and alert.deadline:
        if alert.resolved:
            return f"{title} was replaced or removed"
        verb = "expires" if alert.deadline > timezone.now() else "expired"
        day = alert.deadline.date().isoformat()
        return f"{title} {verb} {f'on {day}' if dated else relative(alert.deadline)}"
    if alert.code == OVERDUE and alert.resolved:
        return title.replace("has not been scanned in time", "is being scanned again")
    return title if alert.code in (NOTICE, OVERDUE) else f"{title}: {titled(alert.code)}"


def titled(code: str) -> str:
    """A finding's title, with its code beside it for searches and mail filters."""
    return f"{title_of(code)} ({code})"


def tone(alert: Alert) -> str:
    if alert.resolved:
        return "resolved"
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
    affected: list[ObjectDisplay]
    unlisted: int

    @property
    def is_finding(self) -> bool:
        """Only a finding can be acknowledged or snoozed."""
        return any(obj.is_finding for obj in self.affected)

    @property
    def headline(self) -> str:
        return headline(self.alert)

    @property
    def tone(self) -> str:
        return tone(self.alert)

    @property
    def url(self) -> str:
        return settings.CERTDASH_URL + self.alert.get_absolute_url()

    @property
    def deadline(self) -> str:
        moment = self.alert.deadline
        return f"{moment.date().isoformat()} {moment:%H:%M} UTC" if moment else ""


def display_object(alert: Alert, obj: AffectedObject) -> ObjectDisplay:
    if obj.path:
        action, path = "Open", obj.path
    elif not obj.location_id:
        action, path = "Open", alert.get_absolute_url()
    elif alert.code in NOT_ROTATED:
        action, path = "Open", reverse("inventory:location", args=[obj.location_id])
    else:
        action, path = "Rotate", reverse("rotation:start", args=[obj.location_id])
    return ObjectDisplay(
        name=one_line(str(obj)),
        advice=one_line(obj.advice),
        workloads=one_line(list_workloads(obj.workloads), 8000),
        is_location=bool(obj.location_id),
        is_finding=bool(obj.finding_id),
        action=action,
        path=path,
    )


def list_workloads(workloads: list[list[str]]) -> str:
    names = [f"{kind} {'/'.join(filter(None, rest))}" for kind, *rest in workloads]
    return ", ".join(names[:MOST_WORKLOADS]) + (" and others" if names[MOST_WORKLOADS:] else "")


def display_alerts(message: Message, most_alerts: int, most_objects: int) -> list[AlertDisplay]:
    """The most urgent first. Once `most_objects` are listed, each further alert lists only one."""
    alerts = sorted(message.alerts.all(), key=urgency)[:most_alerts]
    objects = affected_by(alerts)
    displayed = []
    for alert in alerts:
        listed = objects[alert.pk][: max(most_objects // 2, 1)]
        most_objects -= len(listed)
        unlisted = len(objects[alert.pk]) - len(listed)
        shown = [display_object(alert, obj) for obj in listed]
        displayed.append(AlertDisplay(alert, shown, unlisted))
    return displayed


def urgency(alert: Alert) -> tuple[object, ...]:
    due = (alert.deadline or alert.created_at).timestamp()
    return alert.resolved, tone(alert) != "critical", due, alert.pk


def summary(alerts: Iterable[Alert]) -> str:
    """One line for a whole message: its most urgent alert, and how many others it holds."""
    first, *rest = sorted(alerts, key=urgency)
    resolved = sum(alert.resolved for alert in rest)
    extras = [
        f"{count:,} {what}"
        for count, what in ((len(rest) - resolved, "more"), (resolved, "resolved"))
        if count
    ]
    line = f"{tone(first).capitalize()}: {headline(first)}"
    return f"{line} (+{', '.join(extras)})" if extras else line


def recipient_names() -> Callable[[str], str]:
    names = {each.recipient: f"{each.name} ({each.service})" for each in Channel.objects.all()}

    def name(recipient: str) -> str:
        if is_channel(recipient):
            return names.get(recipient, "a deleted channel")
        return recipient or "nobody"

    return name
