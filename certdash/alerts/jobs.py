"""What the scheduler queues for alerting. Each job is safe to run twice, or to be killed."""

import datetime as dt

from django.db.models.functions import Least
from django.utils import timezone

from certdash.alerts.delivery import heartbeat, sending
from certdash.alerts.evaluation import evaluate
from certdash.alerts.models import Message, Rounds
from certdash.runtime.jobs.leases import lapsed
from certdash.runtime.jobs.queues import enqueue

MESSAGES_PER_TICK = 100


def enqueue_due(now: dt.datetime) -> None:
    state, inputs = Rounds.load(), evaluate.inputs_digest(now)
    clock_was_set_back = state.due_at > now + 2 * evaluate.INTERVAL
    if state.inputs != inputs or clock_was_set_back:
        # A round that is running sees the new inputs as it ends, and has another follow it.
        Rounds.objects.update(inputs=inputs, due_at=Least("due_at", now + evaluate.GATHERING))
    if state.due_at <= now:
        # It goes first, since after downtime it replaces messages that are out of date.
        enqueue("alerts", run_round)
    else:
        enqueue_messages(now)


def enqueue_messages(now: dt.datetime) -> None:
    due = Message.objects.filter(lapsed("lease", now), due_at__lte=now).order_by("due_at", "pk")
    for pk in due.values_list("pk", flat=True)[:MESSAGES_PER_TICK]:
        enqueue("alerts", sending.deliver, pk)


def run_round() -> None:
    now = timezone.now()
    # The tick queues this again while it runs; the second job finds nothing due.
    if Rounds.load().due_at > now:
        return
    try:
        evaluate.run_round(now)
    finally:
        enqueue_messages(now)
    heartbeat.beat(now)
