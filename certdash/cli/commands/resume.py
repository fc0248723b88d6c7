"""Finish interrupted rotations, or confirm one that is waiting.

examples:
  certdash resume        finish every rotation that was interrupted or has come due
  certdash resume 12     confirm that rotation 12 may continue, or have it try again
"""

import argparse

from certdash.cli import options, rotating


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", type=rotating.rotation_id)
    parser.add_argument(
        "--accept",
        metavar="CODE",
        action="append",
        default=[],
        help="outside-clients: do not wait for them again",
    )
    parser.add_argument("--yes", "-y", action="store_true", help=argparse.SUPPRESS)
    options.add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    rotating.open_rotations()
    from certdash.cli.rotating import running

    if args.id is None:
        return running.resume_all(args)
    return running.resume(running.find_rotation(args.id), args)
