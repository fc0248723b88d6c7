"""Finish interrupted rotations, or confirm one that is waiting.

examples:
  certdash resume        finish every rotation that was interrupted or has come due
  certdash resume 12     confirm that rotation 12 may continue, or have it try again
"""

import argparse

from certdash.cli import rotating


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", type=rotating.rotation_id)
    rotating.add_follow_up_options(
        parser, "outside-clients: skip the remaining waits for clients outside the cluster"
    )


def run(args: argparse.Namespace) -> int:
    rotating.open_rotations()
    from certdash.cli.rotating import running

    if args.id is None:
        return running.resume_all(args)
    return running.resume(running.find_rotation(args.id), args)
