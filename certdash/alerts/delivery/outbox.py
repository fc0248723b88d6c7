"""Packs waiting alerts into messages: one for each recipient, however many are due."""

import datetime as dt
from collections import defaultdict

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet

from certdash.alerts.models import (
    NO_MAIL_SERVER,
    NOTICE,
    AffectedObject,
    Alert,
    Channel,
    Incident,
    Message,
    Notice,
)
from certdash.inventory.models import Finding
from certdash.inventory.store.batches import batches
from certdash.runtime.jobs.leases import lapsed

REPLACED = "A later alert replaced it."
ENDED = "The problem ended, or was routed elsewhere, before this could be sent."
UNROUTED = "Its recipient was removed before this could be sent."

LATER_STEP = Exists(Alert.objects.filter(incident=OuterRef("incident"), step__gt=OuterRef("step")))
CAME_BACK = Exists(
    Incident.objects.filter(
        closed_at=None,
        problem_key=OuterRef("incident__problem_key"),
        recipient=OuterRef("incident__recipient"),
    )
)


def obsolete(pagers: set[str]) -> Q:
    """PagerDuty needs each resolution, even of a problem that has come back."""
    untrue = Q(CAME_BACK, resolved=True) & ~Q(incident__recipient__in=pagers)
    return Q(LATER_STEP) | Q(incident__closed_at__isnull=False, resolved=False) | untrue


def unsent_alerts() -> QuerySet[Alert]:
    return Alert.objects.filter(state__in=Alert.UNSENT)


def idle_messages(now: dt.datetime) -> QuerySet[Message]:
    return Message.objects.filter(lapsed("lease", now), due_at__isnull=False)


def lock_unsent(alerts: list[int], now: dt.datetime) -> set[int]:
    """Those that are still unsent, and that no worker can send until the transaction ends."""
    idle = (
        set(idle_messages(now).select_for_update().values_list("pk", flat=True)) if alerts else ()
    )
    rows = unsent_alerts().values_list("pk", "message_id")
    return {
        pk
        for batch in batches(alerts)
        for pk, message in rows.filter(pk__in=batch)
        if message is None or message in idle
    }


def is_outdated(message_id: int, now: dt.datetime) -> bool:
    """Whether what the message tells of has since been withdrawn, silenced, closed or deleted."""
    notices = Alert.objects.filter(message=message_id, code=NOTICE)
    keys = notices.values_list("incident__problem_key", flat=True)
    for batch in batches([int(key.removeprefix(f"{NOTICE}:")) for key in keys]):
        if Notice.objects.filter(pk__in=batch, delivered=True).exists():
            return True
    told = AffectedObject.objects.filter(alert__message=message_id, alert__resolved=False)
    unchanged = Finding.objects.still_open().filter(
        ~Q(snoozed_until__gt=now), pk=OuterRef("finding_id"), acknowledged_by=""
    )
    return told.exclude(finding_id=None).exclude(Exists(unchanged)).exists()


def pack(recipients: set[str], now: dt.datetime) -> None:
    """`recipients` are those on a route. A PagerDuty channel on none still gets resolutions."""
    pagers = Channel.pagers()
    recipients = recipients | pagers
    attempts = unpack_outdated(recipients, pagers, now)
    unpacked = unsent_alerts().filter(message=None)
    unpacked.filter(Q(LATER_STEP) | Q(obsolete(pagers), resolved=True)).update(
        state=Alert.State.DROPPED, reason=REPLACED
    )
    unpacked.filter(obsolete(pagers)).update(state=Alert.State.DROPPED, reason=ENDED)
    if settings.CERTDASH_EMAIL_URL:
        unpacked.filter(reason=NO_MAIL_SERVER).update(reason="")
    ready = defaultdict(list)
    most_urgent_first = ready_alerts().order_by("-severity", "deadline", "pk")
    for pk, recipient in most_urgent_first.values_list("pk", "incident__recipient"):
        ready[recipient].append(pk)
    for recipient, alerts in ready.items():
        if recipient not in recipients:
            for batch in batches(alerts):
                unpacked.filter(pk__in=batch).update(state=Alert.State.DROPPED, reason=UNROUTED)
            continue
        # PagerDuty opens and resolves each incident separately.
        for group in [[pk] for pk in alerts] if recipient in pagers else [alerts]:
            message = Message.objects.create(
                recipient=recipient, created_at=now, due_at=now, attempts=attempts[recipient]
            )
            for batch in batches(group):
                Alert.objects.filter(pk__in=batch).update(message=message)


def ready_alerts() -> QuerySet[Alert]:
    return Alert.objects.filter(state=Alert.State.WAITING, reason="", message=None)


def unpack_outdated(recipients: set[str], pagers: set[str], now: dt.datetime) -> dict[str, int]:
    """Deletes unsent messages whose alerts are out of date. Returns attempts by recipient."""
    attempts: dict[str, int] = defaultdict(int)
    # Locked, so that no worker claims one of them until this evaluation is over.
    idle = list(idle_messages(now).select_for_update().defer("content"))
    if not idle:
        return attempts
    packed = unsent_alerts().exclude(message=None)
    with_obsolete = set(packed.filter(obsolete(pagers)).values_list("message_id", flat=True))
    with_current = set(packed.exclude(obsolete(pagers)).values_list("message_id", flat=True))
    with_more = set(ready_alerts().values_list("incident__recipient", flat=True)) - pagers
    for message in idle:
        if message.recipient in recipients:
            if message.kind != Message.Kind.ALERTS:
                continue
            if (message.in_doubt or message.sending) and message.pk in with_current:
                # It may have arrived, so it keeps its Message-ID and gains no new alerts.
                packed.filter(obsolete(pagers), message=message).update(message=None)
                continue
            gains_more = message.recipient in with_more and not message.isolated
            if message.pk in with_current and message.pk not in with_obsolete and not gains_more:
                continue
        if not message.isolated:
            attempts[message.recipient] = message.attempts
        message.delete()
    return attempts


def retry_now(now: dt.datetime) -> int:
    return idle_messages(now).filter(due_at__gt=now).update(due_at=now)
