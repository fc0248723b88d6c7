"""Records how a run stops: the rotation has finished, or it waits for a user."""

import datetime as dt
from collections import defaultdict
from contextlib import suppress

from django.conf import settings

from certdash.errors import CertdashError
from certdash.rotation import store
from certdash.rotation.models import Freeze, Rotation, Step
from certdash.rotation.models.rotations import FROZEN, GIT_TROUBLE, HOLDS, MERGE, State
from certdash.rotation.plan import ClusterObject
from certdash.rotation.runner import notifications, object_locks
from certdash.rotation.runner.lease import RunContext
from certdash.rotation.runner.steps import INTERRUPTED
from certdash.text import listed, storable

FIRST_RECHECK = dt.timedelta(seconds=3)
MERGED = {"merged", "arrived"}


def wait(context: RunContext, reason: str, message: str) -> None:
    if reason not in notifications.EXPECTED_WAITS:
        message = f"{message} {describe_state(context)}".strip()
    if reason not in (*HOLDS, "unreachable"):
        with suppress(CertdashError):
            object_locks.acquire(context, object_locks.DURATION_WHILE_WAITING)
        notifications.create_event(context, State.WAITING, message)
    record(context, State.WAITING, message, reason)


def finish(context: RunContext, state: State, message: str) -> None:
    object_locks.release(context)
    notifications.create_event(context, state, message)
    record(context, state, message)


def record(context: RunContext, state: State, message: str, waiting_for: str = "") -> None:
    """Stores the state with its audit entry and alert, in one transaction."""
    rotation = context.rotation
    known = rotation.stopped_by, rotation.accepted
    with context.fenced():
        rotation.refresh_from_db(fields=["stopped_by", "accepted"])
        if (rotation.stopped_by, rotation.accepted) != known:
            return  # a user has just acted, and the next reconcile must see that
        if waiting_for == FROZEN and not Freeze.current():
            return
        context.update(state=state, message=storable(message), waiting_for=waiting_for)
        is_polled = waiting_for in (MERGE, GIT_TROUBLE)
        context.update(recheck_at=context.clock.now() + FIRST_RECHECK if is_polled else None)
        if state != State.WAITING:
            finalize(context, state)
        detail = {"message": message, "waiting_for": waiting_for}
        actor = "certdash" if waiting_for in HOLDS else context.actor
        rotation.audit(actor, f"rotation.{state}", rotation.plan.target, **detail)
        notifications.alert(rotation)
        notifications.request_scans(rotation, context.clock.now())


def finalize(context: RunContext, state: State) -> None:
    rotation, now = context.rotation, context.clock.now()
    rotation.close_steps()
    if state != State.DONE:
        # Long enough to plan again with the same upload.
        context.update(keys_kept_until=now + store.DRAFT_LIFETIME)
    elif any(step.edits or step.kind == "create" for step in context.steps):
        undo_window = dt.timedelta(days=settings.CERTDASH_UNDO_DAYS)
        context.update(keys_kept_until=rotation.keys_kept_until or now + undo_window)
    else:
        Rotation.objects.filter(pk=rotation.pk).erase_keys()
    context.update(finished_at=now, troubled_since=None)


def describe_state(context: RunContext) -> str:
    """What each object holds and each workload runs, according to the steps."""
    phases = context.rotation.plan.phases
    states: dict[ClusterObject, str] = {}
    # Flux or Argo CD may apply these at any moment. Only a pull request's first step knows.
    merged = {(s.phase, s.in_rollback) for s in context.steps if s.status.keys() & MERGED}
    for step in context.steps:
        obj, phase = step.action.obj, step.phase - step.in_rollback
        is_done = step.state == Step.State.DONE
        is_merged = step.kind == "commit" and (step.phase, step.in_rollback) in merged
        content = "the new content" if phase else "the old content"
        if phase and len(phases) > 1:
            content = f"the content of phase {phase} ({phases[phase - 1]})"
        if step.kind in ("write", "commit", "create", "restart", "repoint", "leave"):
            states.setdefault(obj, "not created" if step.kind == "create" else "unchanged")
        if step.status.get("is_deleted"):
            states[obj] = "deleted by someone else"
        elif "written" in step.status or (step.kind == "take-back" and is_done):
            states[obj] = f"updated to {content}"
        elif step.kind.endswith("-certificate") and is_done:
            states[obj] = "deleted again" if step.in_rollback else "created"
        elif step.kind == "delete" and is_done:
            states[obj] = "deleted again"
        elif step.kind in ("write", "commit", "create") and is_done:
            states[obj] = f"updated to {content}"
        elif step.kind in ("restart", "repoint") and is_done:
            states[obj] = f"running with {content}"
        elif step.kind == "restart" and step.state in INTERRUPTED:
            states[obj] = f"still rolling out {content}"
        elif is_merged or (step.kind in ("write", "create") and step.may_have_changed):
            states[obj] = f"possibly updated to {content}"
        elif step.kind == "write" and step.state == Step.State.FAILED:
            states[obj] = f"could not be updated to {content}"
    by_state: dict[str, list[ClusterObject]] = defaultdict(list)
    for obj, state in states.items():
        by_state[state].append(obj)
    sentences = [f"{listed(objects, most=10)}: {state}." for state, objects in by_state.items()]
    return " ".join(["Current state:", *sentences]) if sentences else ""
