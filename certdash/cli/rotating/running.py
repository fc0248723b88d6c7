"""Plans a rotation, or resumes a stored one, and runs it in this process."""

import argparse
import sys
import time

from django.utils import timezone

from certdash.accounts.access import Access
from certdash.accounts.audit import shell_actor
from certdash.cli import options
from certdash.cli.rotating import folders, output
from certdash.cli.rotating.narration import Narrator
from certdash.cli.terminal import progress, say
from certdash.errors import CertdashError, Exit
from certdash.inventory.models import Cluster
from certdash.inventory.registry import register
from certdash.kube.kubeconfig import resolve
from certdash.kube.targets import Target
from certdash.rotation import goals, service
from certdash.rotation.actions.commits import Commit
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import Refused
from certdash.rotation.models import Rotation
from certdash.rotation.planner.context import RolloutOptions
from certdash.rotation.runner import loop
from certdash.rotation.runner.lease import claim

ACCESS = Access.unrestricted(shell_actor())
POLL_SECONDS = 0.3
NOTHING_LEFT = ("rolled-back", "refused", "cancelled")


def find_rotation(number: int) -> Rotation:
    if rotation := Rotation.objects.filter(pk=number).first():
        return rotation
    raise CertdashError(f"There is no rotation {number}; `certdash rotations` lists them.")


def connections_for(rotation: Rotation, args: argparse.Namespace) -> Connections:
    """The given credentials that lead to the plan's own API servers. Stored ones are never used."""
    chosen = {}
    for name, server in rotation.plan.servers.items():
        candidates = options.targets(args)
        if not (args.context or args.in_cluster):
            known = Cluster.objects.filter(name=name).values_list("context", flat=True).first()
            candidates.append(Target(args.kubeconfig, known or name))
        chosen[name] = target_at(server, candidates, f"{rotation} is in cluster {name}")
    return Connections(chosen)


def target_at(server: str, candidates: list[Target], why: str) -> Target:
    cause = ""
    for target in candidates:
        try:
            if resolve(target).server == server:
                return target
        except CertdashError as error:
            cause = cause or (f" {error}" if target is candidates[0] else "")
    raise CertdashError(f"{why}, at {server}; name it with --kubeconfig and --context.{cause}")


def follow(rotation: Rotation, connections: Connections, token: str = "") -> None:
    """Runs it here; or while another process does, watches and stands ready to take over."""
    due = Rotation.objects.filter(pk=rotation.pk)
    try:
        with progress() as show:
            narrate = Narrator(rotation, show)
            if token:
                loop.run_claimed(rotation.pk, token, connections, narrate)
            while not token and due.due(timezone.now()).exists():
                if not loop.run(rotation.pk, connections, narrate):
                    time.sleep(POLL_SECONDS)
                    for step in rotation.steps.all():
                        narrate(step)
    except KeyboardInterrupt:
        rollback = f"certdash rollback {rotation.pk}"
        advice = f"Finish with `certdash resume`, or roll back with `{rollback}`."
        say(f"{rotation} is interrupted. {advice}", "warning", sys.stderr)
        raise
    rotation.refresh_from_db()


def confirmed(question: str) -> bool:
    print(f"{question} [y/N] ", end="", flush=True)
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        print()
        say("There was no answer. In a script, give --yes.", stream=sys.stderr)
    return answer.strip().lower() in ("y", "yes")


def plan_and_run(goal: goals.Goal, targets: list[Target], args: argparse.Namespace) -> int:
    clusters = [register(target) for target in targets]
    connections = Connections({c.name: target for c, target in zip(clusters, targets, strict=True)})
    rollout = RolloutOptions(args.wave_size, args.reloader_wait, args.settle)
    with progress() as show:
        unsaved = service.plan(
            clusters[0],
            goal,
            ACCESS,
            rollout=rollout,
            dry_run=args.dry_run,
            connections=connections,
            progress=show,
        )
    planned = unsaved.planned
    output.show_plan(planned.plan, planned.steps, args.accept, fold=not args.verbose)
    say()
    if problems := planned.plan.blockers(args.accept):
        return output.show_refusal(problems, fold=not args.verbose)
    if args.dry_run:
        is_edit = any(isinstance(step.action, Commit) for step in planned.steps)
        checked = (
            "every file can be edited" if is_edit else "the API server would accept every write"
        )
        say(f"Dry run: {checked}. Nothing was written.", "ok")
        return Exit.OK
    if not (args.yes or confirmed("Go ahead?")):
        say("Nothing was written.", stream=sys.stderr)
        return Exit.REFUSED
    if isinstance(goal, goals.Editing) and goal.output:
        return folders.edit(planned, goal.output, connections)
    return start(service.save(unsaved), connections, args)


def start(rotation: Rotation, connections: Connections, args: argparse.Namespace) -> int:
    chosen = {"not_before": args.at, "timeout": args.timeout, "verify_address": args.verify}
    # Claimed first, so that no server's worker runs it with other credentials.
    with claim(rotation.pk) as token:
        try:
            service.start(rotation, ACCESS, accept=args.accept, **chosen)
        except Refused as refused:
            return output.show_refusal(refused.problems)
        say(str(rotation), "bold")
        follow(rotation, connections, token)
    return output.conclude(rotation)


def resume(rotation: Rotation, args: argparse.Namespace) -> int:
    if rotation.state == "draft":
        raise CertdashError(f"{rotation} is only a plan; start it in the dashboard.")
    if rotation.is_moving or rotation.state == "waiting":
        # Without --wait-id, the wait that it was at when this command began.
        wait = args.wait_id or rotation.wait_id
        connections = connections_for(rotation, args)
        with claim(rotation.pk) as token:
            if rotation.can_confirm or args.wait_id:
                service.confirm(rotation, ACCESS, args.accept, wait)
            follow(rotation, connections, token)
    return status_of(rotation)


def resume_all(args: argparse.Namespace) -> int:
    waiting = Rotation.objects.filter(state="waiting")
    statuses = []
    for rotation in (Rotation.objects.due(timezone.now()) | waiting).order_by("pk"):
        say(f"{rotation}: {rotation.title}", "bold")
        try:
            if rotation.is_moving or rotation.recheck_at:
                waiting.filter(pk=rotation.pk).update(recheck_at=timezone.now())
                follow(rotation, connections_for(rotation, args))
            statuses.append(status_of(rotation))
        except CertdashError as error:
            say(f"certdash: {error}", stream=sys.stderr)
            statuses.append(error.exit_status)
    if not statuses:
        say("No rotation is unfinished.")
    return max(statuses, default=Exit.OK)


def status_of(rotation: Rotation) -> int:
    status = output.conclude(rotation)
    # A rollback that someone asked for is no failure.
    return Exit.OK if status == Exit.ROLLED_BACK and not rotation.failure else status


def roll_back(rotation: Rotation, args: argparse.Namespace) -> int:
    if rotation.state not in NOTHING_LEFT:
        connections = connections_for(rotation, args)
        with claim(rotation.pk) as token:
            try:
                if args.abandon:
                    service.abandon(rotation, ACCESS)
                elif not service.stop(rotation, ACCESS, args.accept):
                    service.undo(rotation, ACCESS, args.accept, connections)
            except Refused as refused:
                return output.show_refusal(refused.problems)
            follow(rotation, connections, token)
    status = output.conclude(rotation)
    return Exit.OK if rotation.state in (*NOTHING_LEFT, "abandoned") else status
