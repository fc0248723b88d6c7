"""Check the liveness of the worker, scheduler or watch that writes CERTDASH_PULSE_FILE.

examples:
  CERTDASH_PULSE_FILE=/tmp/worker.alive certdash alive
"""

import argparse

from certdash.errors import Exit
from certdash.runtime.processes import liveness


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--within",
        metavar="SECONDS",
        type=int,
        default=liveness.STUCK_SECONDS,
        help="fail if the process has been stuck for longer than this; default: %(default)s",
    )


def run(args: argparse.Namespace) -> int:
    liveness.check(args.within)
    return Exit.OK
