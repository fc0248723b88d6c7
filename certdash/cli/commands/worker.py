"""Run jobs from the queues. Start as many workers as you need.

examples:
  certdash worker
  certdash worker alerts rotations
"""

import argparse
import threading

from certdash.cli import startup
from certdash.cli.commands.scheduler import schedule
from certdash.errors import Exit, UsageError
from certdash.runtime.processes.memory import release_when_idle

QUEUES = ("rotations", "alerts", "scans")
PROBE_QUEUES = ("probes", "probe-rounds")  # whoever scans also probes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("queues", metavar="QUEUE", nargs="*", help=f"default: {' '.join(QUEUES)}")
    parser.add_argument("--with-scheduler", action="store_true", help="also run the scheduler")
    startup.add_migrate_option(parser)


def run(args: argparse.Namespace) -> int:
    if unknown := set(args.queues).difference(QUEUES):
        raise UsageError(f"There is no queue {min(unknown)!r}; choose from {', '.join(QUEUES)}.")
    startup.start_django(args)
    release_when_idle()
    from certdash.runtime.jobs.worker import work

    if args.with_scheduler:
        threading.Thread(target=schedule, args=[threading.Event()], daemon=True).start()
    queues = args.queues or QUEUES
    work([*queues, *(PROBE_QUEUES if "scans" in queues else ())])
    return Exit.OK
