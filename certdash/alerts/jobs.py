"""What the scheduler queues for alerting. Each job is safe to run twice, or to be killed."""

import datetime as dt
import logging

from django.db.models.functions import Least
from django.utils import timezone

from certdash.alerts.delivery import heartbeat, outbox, sending
from certdash.alerts.evaluation import evaluate
from certdash.alerts.models import Evaluation, Message
from certdash.runtime.jobs.leases import lapsed
from certdash.runtime.jobs.queues import enqueue

logger = logging.getLogger(__name__)

MESSAGES_PER_TICK = 100


def enqueue_due(now: dt.datetime) -> None:
    evaluation, inputs = Evaluation.load(), evaluate.inputs_digest(now)
    clock_was_set_back = evaluation.due_at > now + 2 * evaluate.INTERVAL
    if evaluation.inputs_digest != inputs or clock_was_set_back:
        # A running evaluation notices the new inputs as it ends, and schedules another.
        soon = Least("due_at", now + evaluate.BATCHING_DELAY)
        Evaluation.objects.update(inputs_digest=inputs, due_at=soon)
    if evaluation.due_at <= now:
        # The evaluation goes first, since after downtime it replaces messages that are out of date.
        enqueue("alerts", run_evaluation)
    else:
        enqueue_messages(now)


def enqueue_messages(now: dt.datetime) -> None:
    due = Message.objects.filter(lapsed("lease", now), sending.is_due(now))
    for pk in due.order_by("due_at", "pk").values_list("pk", flat=True)[:MESSAGES_PER_TICK]:
        enqueue("alerts", deliver, pk)


def deliver(message_id: int) -> None:
    """A snooze or a renewal may be only a moment old, so an evaluation then goes first."""
    now = timezone.now()
    try:
        if outbox.is_outdated(message_id, now):
            evaluate.run(now)
    except Exception:
        logger.exception("Message %s is sent as it is, since the evaluation failed.", message_id)
    for part in sending.deliver(message_id):
        enqueue("alerts", deliver, part)


def run_evaluation() -> None:
    now = timezone.now()
    # The scheduler queues this again while it runs; the second job finds nothing due.
    if Evaluation.load().due_at > now:
        return
    try:
        evaluate.run(now)
    finally:
        enqueue_messages(now)
    heartbeat.send(now)
