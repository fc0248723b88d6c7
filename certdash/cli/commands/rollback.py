"""Undo a rotation, or stop one that is running and roll it back.

examples:
  certdash rollback 12
  certdash rollback 12 --accept unsafe-rollback    even though the old certificate has expired
  certdash rollback 12 --abandon                   give up a waiting one, and change nothing more
"""

import argparse

from certdash.cli import options, rotating
from certdash.errors import Exit
from certdash.rotation.errors import Refused

NOTHING_LEFT = ("rolled-back", "refused", "cancelled")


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
    access = rotating.open_rotations()
    from certdash.rotation import service
    from certdash.rotation.runner.lease import claim

    rotation = rotating.find_rotation(args.id)
    if rotation.state not in NOTHING_LEFT:
        connections = rotating.connections_for(rotation, args)
        with claim(rotation.pk) as token:
            try:
                if args.abandon:
                    service.abandon(rotation, access)
                elif not service.stop(rotation, access, args.accept):
                    service.undo(rotation, access, args.accept, connections)
            except Refused as refused:
                return rotating.show_refusal(refused.problems)
            rotating.follow(rotation, connections, token)
    status = rotating.conclude(rotation)
    return Exit.OK if rotation.state in (*NOTHING_LEFT, "abandoned") else status
