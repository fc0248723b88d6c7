"""Run jobs from the queues. Start as many workers as you need.

examples:
  certdash worker
  certdash worker alerts rotations
"""

import argparse

from certdash.cli import startup
from certdash.errors import Exit, UsageError
from certdash.runtime.processes.memory import release_when_idle

QUEUES = ("rotations", "alerts", "scans")
PROBE_QUEUES = ("probes", "probe-rounds")  # whoever scans also probes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("queues", metavar="QUEUE", nargs="*", help=f"default: {' '.join(QUEUES)}")
    startup.add_migrate_option(parser)


def run(args: argparse.Namespace) -> int:
    if unknown := set(args.queues).difference(QUEUES):
        raise UsageError(f"There is no queue {min(unknown)!r}; choose from {', '.join(QUEUES)}.")
    startup.start_django(args)
    release_when_idle()
    from certdash.runtime.jobs.worker import work

    queues = args.queues or QUEUES
    work([*queues, *(PROBE_QUEUES if "scans" in queues else ())])
    return Exit.OK
