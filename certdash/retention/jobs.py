"""Prunes history once a day. The job is safe to run twice, or to be killed."""

import datetime as dt
import logging
import time

from django.db.models import Q
from django.utils import timezone

from certdash.retention import history
from certdash.retention.models import Retention
from certdash.runtime import clock
from certdash.runtime.db.connection import release_connection
from certdash.runtime.jobs.leases import Lease, lapsed
from certdash.runtime.jobs.queues import enqueue

logger = logging.getLogger(__name__)

INTERVAL = dt.timedelta(days=1)
CHECK_SECONDS = 30
PAUSE_SECONDS = 0.2  # after each batch, so that other writers get their turn


def is_due(now: dt.datetime) -> Q:
    return clock.reached("due_at", now, INTERVAL) & lapsed("lease", now)


def enqueue_due(now: dt.datetime) -> None:
    if clock.once_in(CHECK_SECONDS, "retention"):
        Retention.load()
        if Retention.objects.filter(is_due(now)).exists():
            enqueue("scans", prune_if_due)


def prune_if_due() -> None:
    now, row = timezone.now(), Retention.objects.filter(pk=1)
    if not (row.filter(is_due(now)).exists() and (lease := Lease.take(row, "lease"))):
        return
    with lease:
        began, deleted = row.get(), 0
        for count in history.prune(clock.erasure_time(now), began.kept_days):
            deleted += count
            if count:
                release_connection()
                time.sleep(PAUSE_SECONDS)
            if row.get().kept_days != began.kept_days:
                return  # an admin has changed it
        row.filter(due_at=began.due_at).update(due_at=now + INTERVAL, pruned_at=now)
    if deleted:
        logger.info("Pruned %d rows of history.", deleted)
