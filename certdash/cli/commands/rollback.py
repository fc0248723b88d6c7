"""Undo a rotation, or stop one that is running and roll it back.

examples:
  certdash rollback 12
  certdash rollback 12 --accept unsafe-rollback    even though the old certificate has expired
  certdash rollback 12 --abandon                   give up a waiting one, and change nothing more
"""

import argparse

from certdash.cli import options, rotating


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", type=rotating.rotation_id)
    parser.add_argument(
        "--accept",
        metavar="CODE",
        action="append",
        default=[],
        help="unsafe-rollback: roll back despite the risk that the rotation named",
    )
    parser.add_argument(
        "--abandon", action="store_true", help="leave a waiting rotation's objects as they are"
    )
    parser.add_argument("--yes", "-y", action="store_true", help=argparse.SUPPRESS)
    options.add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    rotating.open_rotations()
    from certdash.cli.rotating import running

    return running.roll_back(running.find_rotation(args.id), args)
