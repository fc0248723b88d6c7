"""Finish interrupted rotations, or confirm one that is waiting.

examples:
  certdash resume        finish every rotation that was interrupted or has come due
  certdash resume 12     confirm that rotation 12 may continue, or have it try again
"""

import argparse
import sys
from typing import TYPE_CHECKING

from certdash.cli import options, rotating
from certdash.cli.terminal import say
from certdash.errors import CertdashError, Exit

if TYPE_CHECKING:
    from certdash.rotation.models import Rotation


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
    access = rotating.open_rotations()
    from certdash.rotation import service
    from certdash.rotation.runner.lease import claim

    if args.id is None:
        return resume_all(args)
    rotation = rotating.find_rotation(args.id)
    if rotation.state == "draft":
        raise CertdashError(f"{rotation} is only a plan; start it in the dashboard.")
    if rotation.is_moving or rotation.state == "waiting":
        connections = rotating.connections_for(rotation, args)
        with claim(rotation.pk) as token:
            if rotation.can_confirm:
                service.confirm(rotation, access, args.accept)
            rotating.follow(rotation, connections, token)
    return status_of(rotation)


def resume_all(args: argparse.Namespace) -> int:
    from django.utils import timezone

    from certdash.rotation.models import Rotation

    waiting = Rotation.objects.filter(state="waiting")
    statuses = []
    for rotation in (Rotation.objects.due(timezone.now()) | waiting).order_by("pk"):
        say(f"{rotation}: {rotation.title}", "bold")
        try:
            if rotation.is_moving:
                rotating.follow(rotation, rotating.connections_for(rotation, args))
            statuses.append(status_of(rotation))
        except CertdashError as error:
            say(f"certdash: {error}", stream=sys.stderr)
            statuses.append(error.exit_status)
    if not statuses:
        say("No rotation is unfinished.")
    return max(statuses, default=Exit.OK)


def status_of(rotation: "Rotation") -> int:
    status = rotating.conclude(rotation)
    # A rollback that someone asked for is no failure.
    return Exit.OK if status == Exit.ROLLED_BACK and not rotation.failure else status
