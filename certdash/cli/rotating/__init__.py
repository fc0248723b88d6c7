"""What the rotation commands share. The modules in here need `open_rotations` to have run."""

import argparse
import datetime as dt

from certdash.cli import options
from certdash.runtime.db import connection


def open_rotations() -> None:
    connection.open_database()
    from certdash.rotation.jobs import erase_keys
    from certdash.runtime.clock import erasure_time

    # With no server running, nothing else would.
    erase_keys(erasure_time(dt.datetime.now(dt.UTC)))


def rotation_id(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 18):
        raise argparse.ArgumentTypeError(f"{text!r} is not the number of a rotation")
    return int(text)


def add_repeated(parser: argparse._ActionsContainer, flag: str, metavar: str, help: str) -> None:
    parser.add_argument(flag, metavar=metavar, action="append", default=[], help=help)


def add_follow_up_options(parser: argparse.ArgumentParser, accept_help: str) -> None:
    """For the commands that act on a stored rotation. They never ask, but scripts give --yes."""
    add_repeated(parser, "--accept", "CODE", accept_help)
    parser.add_argument("--yes", "-y", action="store_true", help=argparse.SUPPRESS)
    options.add_cluster_options(parser)
