"""Fail if the worker, scheduler or watch with this CERTDASH_PULSE_FILE is stuck.

examples:
  CERTDASH_PULSE_FILE=/tmp/worker.pulse certdash alive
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
        help="how long ago its last round may have been; default: %(default)s",
    )


def run(args: argparse.Namespace) -> int:
    liveness.check(args.within)
    return Exit.OK
