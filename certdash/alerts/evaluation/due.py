"""What each recipient should know now. Nothing here reads or writes the database."""

import datetime as dt
import hashlib
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from django.conf import settings

from certdash.alerts.evaluation.problems import Sighting
from certdash.alerts.evaluation.routing import Directory
from certdash.alerts.models import NOBODY, Alert, is_channel

# Acknowledging an expiry stops its reminders down to this threshold.
LAST_CALL_DAYS = 1
# While a fault is copied from place to place, it is told again no more often than this.
SPREADING_PAUSE = dt.timedelta(minutes=15)
NO_RECIPIENT = "Nobody is set to receive it: set CERTDASH_ALERT_TO or add a route."
NO_MAIL_SERVER = "No mail server is set: set CERTDASH_EMAIL_URL."
AWAITING_SCAN = "Waiting up to a minute for a fresh scan, since none has run lately."


@dataclass
class Need:
    """One problem, in the places that concern one recipient."""

    recipient: str
    sightings: list[Sighting] = field(default_factory=list)
    threshold: int | None = None

    def witness(self) -> Sighting:
        return min(self.sightings, key=lambda sighting: sighting.finding_id or float("inf"))

    def silenced(self, sighting: Sighting, now: dt.datetime) -> str:
        if sighting.is_snoozed(now):
            until = f"{sighting.snoozed_until:%Y-%m-%d %H:%M}"
            return f"Snoozed until {until} UTC: {sighting.snooze_reason}"
        if sighting.acknowledged_by and (self.threshold or 0) > LAST_CALL_DAYS:
            return f"Acknowledged by {sighting.acknowledged_by}; reminders resume on the last day."
        return ""

    def draft(self, now: dt.datetime, unscanned: Container[str]) -> tuple[Alert, list[Sighting]]:
        """The alert that says it as it stands, and the places to list."""
        audible = [sighting for sighting in self.sightings if not self.silenced(sighting, now)]
        listed = sorted(audible or self.sightings, key=listing_order)
        if not audible:
            hold = self.silenced(listed[0], now)
        else:
            hold = AWAITING_SCAN if any(s.cluster in unscanned for s in listed) else ""
        places = [(*sighting.identity, sighting.finding_id) for sighting in listed]
        alert = Alert(
            threshold=self.threshold,
            severity=max(sighting.severity for sighting in listed),
            news_at=max(news_of(listed, now), default=None),
            code=listed[0].code,
            title=listed[0].title,
            sha256=listed[0].sha256,
            deadline=min(filter(None, (sighting.deadline for sighting in listed)), default=None),
            places_digest=hashlib.sha256(repr(places).encode()).hexdigest(),
            created_at=now,
            state=Alert.State.HELD if hold else Alert.State.WAITING,
            reason=hold or obstacle(self.recipient),
        )
        # One value can have the same problem twice: as a CA in it, and as its leaf's issuer.
        return alert, list({sighting.identity: sighting for sighting in listed}.values())

    def is_news(self, alert: Alert, last: Alert) -> bool:
        now = alert.created_at
        if alert.news_at and (last.news_at is None or alert.news_at > last.news_at):
            ended_snooze = any(each.snoozed_until == alert.news_at for each in self.sightings)
            if ended_snooze or now - last.created_at >= SPREADING_PAUSE:
                return True
        if alert.threshold is None or last.threshold is None:
            return alert.severity > last.severity
        return alert.threshold < last.threshold


def listing_order(sighting: Sighting) -> tuple[object, ...]:
    """The place with the certificate's own key leads: that is where a rotation starts."""
    return not sighting.has_key, sighting.is_dependent, sighting.identity, sighting.finding_id or 0


def news_of(sightings: Iterable[Sighting], now: dt.datetime) -> Iterable[dt.datetime]:
    """The moments, thresholds aside, that are worth another alert."""
    for sighting in sightings:
        if sighting.snoozed_until and sighting.snoozed_until <= now:
            yield sighting.snoozed_until
        # A new copy can wait for the next threshold, as long as there is one.
        has_threshold_ahead = sighting.deadline and sighting.deadline > now
        if sighting.opened_at and not (has_threshold_ahead or sighting.was_expiring):
            yield sighting.opened_at


def obstacle(recipient: str) -> str:
    if recipient == NOBODY:
        return NO_RECIPIENT
    return "" if settings.CERTDASH_EMAIL_URL or is_channel(recipient) else NO_MAIL_SERVER


def needs_of(
    sightings: Iterable[Sighting], directory: Directory, now: dt.datetime
) -> dict[tuple[str, str], Need]:
    """By problem and recipient, however many routes lead to that recipient."""
    needs: dict[tuple[str, str], Need] = {}
    for sighting in sightings:
        for audience in directory.audiences_of(sighting):
            threshold = audience.threshold_crossed(sighting, now)
            if not audience.cares_about(sighting) or (sighting.deadline and threshold is None):
                continue
            for recipient in audience.recipients:
                need = needs.setdefault((sighting.problem, recipient), Need(recipient))
                if not need.sightings or need.sightings[-1] is not sighting:
                    need.sightings.append(sighting)
                if threshold is not None and (need.threshold is None or threshold < need.threshold):
                    need.threshold = threshold
    return needs
