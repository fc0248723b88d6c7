"""Records how a run stops: the rotation has finished, or it waits for a user."""

import datetime as dt
from collections import defaultdict
from contextlib import suppress

from django.conf import settings

from certdash.errors import CertdashError
from certdash.rotation import store
from certdash.rotation.models import Freeze, Rotation, Step
from certdash.rotation.models.rotations import State
from certdash.rotation.plan import ClusterObject
from certdash.rotation.runner import notifications, object_locks
from certdash.rotation.runner.lease import RunContext
from certdash.rotation.runner.rollback import BEGUN
from certdash.rotation.runner.steps import OPEN
from certdash.text import storable

MOST_OBJECTS_LISTED = 10


def wait(context: RunContext, reason: str, message: str) -> None:
    if reason not in notifications.EXPECTED_WAITS:
        message = f"{message} {describe_state(context.rotation, context.steps)}".strip()
    if reason not in ("frozen", "unreachable"):
        with suppress(CertdashError):
            object_locks.take(context, context.locked, object_locks.WAITING_TERM)
        notifications.leave_event(context, State.WAITING, message)
    settle(context, State.WAITING, message, reason)


def finish(context: RunContext, state: State, message: str) -> None:
    object_locks.release(context, context.locked)
    notifications.leave_event(context, state, message)
    settle(context, state, message)


def settle(context: RunContext, state: State, message: str, waiting_for: str = "") -> None:
    rotation, seen = context.rotation, (context.rotation.stopped_by, context.rotation.accepted)
    with context.fenced():
        rotation.refresh_from_db(fields=["stopped_by", "accepted"])
        if (rotation.stopped_by, rotation.accepted) != seen:
            return  # a person has just had a say; the next look hears it
        if waiting_for == "frozen" and not Freeze.current():
            return
        context.update(state=state, message=storable(message), waiting_for=waiting_for)
        if state != State.WAITING:
            finalize(context, state)
        detail = {"message": message, "waiting_for": waiting_for}
        rotation.audit(context.actor, f"rotation.{state}", rotation.plan.target, **detail)
        notifications.alert(rotation, context.clock.now())
        notifications.ask_for_scans(rotation, context.clock.now())


def finalize(context: RunContext, state: State) -> None:
    rotation, now = context.rotation, context.clock.now()
    rotation.steps.filter(state__in=OPEN).update(state=Step.State.SKIPPED)
    can_undo = state == State.DONE and any(
        step.edits or step.kind == "create" for step in context.steps
    )
    if can_undo:
        window = dt.timedelta(days=settings.CERTDASH_UNDO_DAYS)
        context.update(keys_kept_until=rotation.keys_kept_until or now + window)
    elif state == State.DONE:
        Rotation.objects.filter(pk=rotation.pk).erase_keys()
    else:
        # Long enough to plan again with the same upload.
        context.update(keys_kept_until=now + store.DRAFT_LIFETIME)
    context.update(finished_at=now, troubled_since=None)


def describe_state(rotation: Rotation, steps: list[Step]) -> str:
    """What each object holds and each workload runs, going by the steps taken."""
    many = len(rotation.plan.phases) > 1
    standing: dict[ClusterObject, str] = {}
    for step in steps:
        obj, phase = step.action.obj, step.phase - step.in_rollback
        content = "the old content" if not phase else "the new content"
        if phase and many:
            content = f"the content of pass {phase} ({rotation.plan.phases[phase - 1]})"
        if step.kind in ("write", "create", "restart", "repoint", "leave"):
            standing.setdefault(obj, "does not exist" if step.kind == "create" else "is as it was")
        if step.kind == "delete" and step.state == Step.State.DONE:
            standing[obj] = "has been deleted again"
        elif step.kind in ("write", "create") and step.state == Step.State.DONE:
            standing[obj] = f"holds {content}"
        elif step.kind in ("restart", "repoint") and step.state == Step.State.DONE:
            standing[obj] = f"runs with {content}"
        elif step.kind == "restart" and step.state in BEGUN:
            standing[obj] = f"is part-way to {content}"
        elif step.kind == "write" and step.state == Step.State.FAILED:
            standing[obj] = f"could not be given {content}"
    alike: dict[str, list[str]] = defaultdict(list)
    for obj, state in standing.items():
        alike[state].append(str(obj))
    sentences = [f"{subject_for(objs)} {state}." for state, objs in alike.items()]
    return " ".join(["As things stand:", *sentences]) if sentences else ""


def subject_for(objs: list[str]) -> str:
    if len(objs) == 1:
        return objs[0]
    more = f" and {len(rest)} more in the steps" if (rest := objs[MOST_OBJECTS_LISTED:]) else ""
    return f"Each of {len(objs)} ({', '.join(objs[:MOST_OBJECTS_LISTED])}{more})"
