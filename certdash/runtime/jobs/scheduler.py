"""Once a second, asks each app to queue whatever SQL says is due. It keeps no state."""

import threading
from functools import partial

from django.utils import timezone
from django.utils.module_loading import import_string

from certdash.runtime.processes.loops import repeat

TICK_SECONDS = 1
SCHEDULES = (
    "certdash.rotation.jobs.enqueue_due",
    "certdash.alerts.jobs.enqueue_due",
    "certdash.inventory.jobs.enqueue_due",
)


def enqueue_due(schedule: str) -> None:
    import_string(schedule)(timezone.now())


def tick_until(stop: threading.Event) -> None:
    repeat([partial(enqueue_due, schedule) for schedule in SCHEDULES], TICK_SECONDS, stop)
