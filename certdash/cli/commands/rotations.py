"""List the rotations, or show one.

examples:
  certdash rotations
  certdash rotations 12
  certdash rotations 12 --bundle > ca.pem    what clients outside the cluster must trust meanwhile
"""

import argparse

from certdash.cli import options, rotating
from certdash.cli.terminal import say, table
from certdash.errors import CertdashError, Exit, UsageError
from certdash.rotation.actions.base import PlannedStep

MOST_LISTED = 50
STYLES = {"done": "ok", "waiting": "warning", "rolled-back": "warning"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", type=rotating.rotation_id)
    parser.add_argument("--bundle", action="store_true", help="print the old and new CA as PEM")
    options.add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    rotating.open_rotations()
    if args.id is None:
        if args.bundle:
            raise UsageError("--bundle needs the number of a rotation.")
        return list_rotations()
    rotation = rotating.find_rotation(args.id)
    if args.bundle:
        if not rotation.plan.client_bundle:
            raise CertdashError(f"{rotation} has no bundle for clients outside the cluster.")
        print(rotation.plan.client_bundle, end="")
        return Exit.OK
    steps = list(rotation.steps.all())
    planned = [PlannedStep(s.action, s.phase, s.batch, s.wave) for s in steps if not s.in_rollback]
    rotating.show_plan(rotation.plan, planned, rotation.accepted)
    rotating.show_list("Progress", map(rotating.step_line, steps))
    say()
    rotating.conclude(rotation)
    return Exit.OK


def list_rotations() -> int:
    from certdash.rotation.models import Rotation

    latest = Rotation.objects.exclude(state="draft").for_lists()[:MOST_LISTED]
    rows = [
        (
            [
                str(r.pk),
                r.state,
                r.cluster.name,
                f"{r.created_at:%Y-%m-%d %H:%M}",
                r.started_by,
                r.title,
            ],
            STYLES.get(r.state, ""),
        )
        for r in latest
    ]
    if not rows:
        say("There has been no rotation yet.")
    for line in (
        table(["ID", "STATE", "CLUSTER", "PLANNED (UTC)", "BY", "WHAT"], rows) if rows else ()
    ):
        print(line)
    return Exit.OK
