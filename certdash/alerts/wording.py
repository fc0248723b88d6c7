"""What an alert says, in words that mail, channels and pages share."""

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

LONGEST_TITLE = 200
DIGEST_DAYS = 60
# These are mended by a restart or a look, so their link leads to the location's page.
NOT_ROTATED = ("stale-pods", "untrusted-webhook", "locked-keystore")


def one_line(text: str, longest: int = 2000) -> str:
    """A name from a certificate or cluster can hold line breaks and terminal escapes."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: longest + 1]).split())
    return line if len(text) <= longest else f"{line[: longest - 1]}…"


def headline(alert: Alert, *, dated: bool = False) -> str:
    """With the time left, or if `dated` the day, which stays true when it is read much later."""
    title = one_line(alert.title, LONGEST_TITLE)
    if alert.code == WITHDRAWN:
        return f"{title}: this incident is closed, though the problem may remain"
    if alert.code == EXPIRY and alert.deadline:
        if alert.resolved:
            return f"{title} was replaced or removed"
        verb = "expires" if alert.deadline > timezone.now() else "expired"
        day = alert.deadline.date().isoformat()
        return f"{title} {verb} {f'on {day}' if dated else relative(alert.deadline)}"
    if alert.code == OVERDUE and alert.resolved:
        return title.replace("has not been scanned in time", "is being scanned again")
    return title if alert.code in (NOTICE, OVERDUE) else f"{title}: {alert.code}"


def tone(alert: Alert) -> str:
    if alert.resolved:
        return "resolved"
    return "critical" if alert.threshold == 0 else Severity(alert.severity).label


def link(name: str, *args: object) -> str:
    return settings.CERTDASH_URL + reverse(name, args=args)


@dataclass(frozen=True)
class ObjectDisplay:
    """One place, ready to show."""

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
        """And so can be acknowledged or snoozed."""
        return any(where.is_finding for where in self.affected)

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


def display_object(alert: Alert, place: AffectedObject) -> ObjectDisplay:
    if place.path:
        action, path = "Open", place.path
    elif not place.location_id:
        action, path = "Open", alert.get_absolute_url()
    elif alert.code in NOT_ROTATED:
        action, path = "Open", reverse("inventory:location", args=[place.location_id])
    else:
        action, path = "Rotate", reverse("rotation:start", args=[place.location_id])
    return ObjectDisplay(
        name=one_line(str(place)),
        advice=one_line(place.advice),
        workloads=one_line(list_workloads(place.workloads), 8000),
        is_location=bool(place.location_id),
        is_finding=bool(place.finding_id),
        action=action,
        path=path,
    )


def list_workloads(workloads: list[list[str]]) -> str:
    names = [f"{kind} {'/'.join(filter(None, rest))}" for kind, *rest in workloads]
    return ", ".join(names[:MOST_WORKLOADS]) + (" and more" if names[MOST_WORKLOADS:] else "")


def display_alerts(message: Message, most_alerts: int, most_objects: int) -> list[AlertDisplay]:
    """The most urgent first. Once `most_objects` are listed, each further alert lists only one."""
    alerts = sorted(message.alerts.all(), key=urgency)[:most_alerts]
    places = affected_by(alerts)
    displayed = []
    for alert in alerts:
        listed = places[alert.pk][: max(most_objects // 2, 1)]
        most_objects -= len(listed)
        unlisted = len(places[alert.pk]) - len(listed)
        shown = [display_object(alert, place) for place in listed]
        displayed.append(AlertDisplay(alert, shown, unlisted))
    return displayed


def urgency(alert: Alert) -> tuple[object, ...]:
    due = (alert.deadline or alert.created_at).timestamp()
    return alert.resolved, tone(alert) != "critical", due, alert.pk


def summary(alerts: Iterable[Alert]) -> str:
    """One line for a whole message: its worst news, and how much more there is."""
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
