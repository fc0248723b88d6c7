"""Queue the scans, probes, alerts and rotations that are due. Running two does no harm.

examples:
  certdash scheduler
"""

import argparse
import datetime as dt
import threading
from collections.abc import Callable
from functools import partial

from certdash.cli import startup
from certdash.errors import Exit
from certdash.runtime.processes.memory import release_when_idle

TICK_SECONDS = 1

add_arguments = startup.add_migrate_option


def tick(enqueue_due: Callable[[dt.datetime], None]) -> None:
    enqueue_due(dt.datetime.now(dt.UTC))


def schedule(stop: threading.Event) -> None:
    from certdash.alerts import jobs as alerts
    from certdash.inventory import jobs as scans
    from certdash.inventory import probing
    from certdash.retention import jobs as retention
    from certdash.rotation import jobs as rotations
    from certdash.runtime.processes.loops import repeat

    apps = rotations, alerts, scans, probing, retention
    tasks = [partial(tick, jobs.enqueue_due) for jobs in apps]
    repeat(tasks, TICK_SECONDS, stop)


def run(args: argparse.Namespace) -> int:
    startup.start_django(args)
    release_when_idle()
    from certdash.runtime.processes.loops import stop_on_signals

    schedule(stop_on_signals())
    return Exit.OK
