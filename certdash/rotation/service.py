"""What people do with rotations. The pages, the API, policies and the command line all come here.

Each function checks the caller's role and writes the audit log. None of them writes to a cluster:
that is the runner's job, and the scheduler hands it whatever these leave due.
"""

import datetime as dt
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access, Role
from certdash.errors import UsageError
from certdash.inventory.models import Cluster
from certdash.rotation import planning, store
from certdash.rotation.actions.base import PlannedStep
from certdash.rotation.actions.waits import Verify, server_name_for
from certdash.rotation.clusters import preflight
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import Refused, WrongState
from certdash.rotation.goals import Goal
from certdash.rotation.models import Freeze, Rotation, Step
from certdash.rotation.models.rotations import DEFAULT_TIMEOUT, NOT_BEGUN, State
from certdash.rotation.plan import ACCEPTABLE, OUTSIDE_CLIENTS, UNSAFE_ROLLBACK
from certdash.rotation.planner.context import RolloutOptions
from certdash.rotation.runner import rollback
from certdash.text import storable

LONGEST_TIMEOUT = 24 * 3600
FURTHEST_START = dt.timedelta(days=366)
# These can also come up while a rotation runs.
LATER_CALLS = ("downtime", UNSAFE_ROLLBACK)


def prepare(
    cluster: Cluster,
    goal: Goal,
    access: Access,
    *,
    rollout: RolloutOptions | None = None,
    connections: Connections | None = None,
    progress: Callable[[str], None] | None = None,
) -> Rotation:
    """A draft, stored even if its plan is refused."""
    with closing(connections or Connections()) as opened:
        planned = planning.plan(
            cluster, goal, access, opened, rollout or RolloutOptions(), progress
        )
    return store.store(cluster, goal, planned, access.actor)


def replan(
    rotation: Rotation,
    access: Access,
    *,
    copies: bool | None = None,
    keep_old_ca: bool | None = None,
) -> Rotation:
    """A new draft with the same goal, from a fresh read."""
    require_operator(rotation, access)
    fresh = prepare(rotation.cluster, store.goal_of(rotation, copies, keep_old_ca), access)
    store.supersede(rotation.pk, fresh)
    return fresh


def start(
    rotation: Rotation,
    access: Access,
    *,
    accept: Iterable[str] = (),
    not_before: dt.datetime | None = None,
    timeout: int = DEFAULT_TIMEOUT,
    verify_address: str = "",
) -> None:
    if not 1 <= timeout <= LONGEST_TIMEOUT:
        raise UsageError(f"The timeout must be from 1 to {LONGEST_TIMEOUT} seconds.")
    if not_before and not_before > timezone.now() + FURTHEST_START:
        raise UsageError("A rotation can be scheduled a year ahead at most.")
    with changing(rotation, access, "started", [State.DRAFT]):
        accepted = sorted(set(accept) & ACCEPTABLE)
        refuse_if_blocked(rotation, access, accepted, not_before)
        if verify_address:
            add_handshake(rotation, verify_address)
        needs_approval = rotation.touched.filter(cluster__needs_approval=True).exists()
        rotation.state = State.AWAITING_APPROVAL if needs_approval else State.SCHEDULED
        rotation.started_by, rotation.timeout = access.actor, timeout
        rotation.not_before = not_before
        rotation.keys_kept_until = None
        signers = [str(obj) for obj in rotation.plan.reads]
        record(rotation, access, "started", title=rotation.title, at=not_before, signed_by=signers)
        record_acceptance(rotation, access, accepted)


def refuse_if_blocked(
    rotation: Rotation, access: Access, accepted: list[str], not_before: dt.datetime | None
) -> None:
    actions = [step.action for step in rotation.steps.all()]
    blockers = rotation.plan_for(access).blockers(accepted)
    if problems := blockers or list(preflight.obstacles(actions, own=rotation.pk)):
        raise Refused(problems)
    if not rotation.encrypted_values:
        raise Refused.because("changed", "This plan is too old; plan again.")
    for each in rotation.plan.new:
        if each.not_after <= (not_before or timezone.now()):
            raise Refused.because("expired", f"{each.label} will have expired by then.")


def add_handshake(rotation: Rotation, address: str) -> None:
    plan, steps = rotation.plan, list(rotation.steps.all())
    if rotation.method in ("trust", "create"):
        raise UsageError("Only a rotation that replaces a served certificate can be verified.")
    phases_begun = [step.phase for step in steps if any(edit.is_pair for edit in step.edits)]
    phase = phases_begun[0] if phases_begun else max((step.phase for step in steps), default=1)
    work = [step.batch for step in steps if step.phase == phase and step.kind != "pause"]
    names = next((each.names for each in (*plan.new, *plan.old)), ())
    verify = Verify(
        address,
        server_name_for(address, names),
        plan.key or "tls.crt",
        plan.new[0].sha256 if plan.new else "",
        obj=plan.target,
    )
    store.add_steps(rotation, [PlannedStep(verify, phase, max(work, default=0) + 1)])


def approve(rotation: Rotation, access: Access) -> None:
    with changing(rotation, access, "approved", [State.AWAITING_APPROVAL]):
        if access.actor in (rotation.created_by, rotation.started_by):
            raise PermissionDenied("A second person must approve this; you planned or started it.")
        rotation.state, rotation.approved_by = State.SCHEDULED, access.actor
        record(rotation, access, "approved")


def confirm(rotation: Rotation, access: Access, accept: Iterable[str] = ()) -> None:
    """A waiting rotation goes on, or tries again what failed."""
    with changing(rotation, access, "confirmed", [State.WAITING]):
        refuse_if_frozen()
        record(rotation, access, "confirmed", waiting_for=rotation.waiting_for)
        record_acceptance(rotation, access, set(accept) & {OUTSIDE_CLIENTS})
        if rotation.waiting_for == "plan-outdated":
            rotation.checked_at = timezone.now()
        for step in rotation.steps.filter(
            in_rollback=rotation.in_rollback, state=Step.State.RUNNING
        ):
            if step.status.get("asks") == rotation.waiting_for:
                step.status["confirmed"] = True
                step.save(update_fields=["status"])
        if not rotation.in_rollback:
            rotation.stopped_by = rotation.failure = ""
        set_moving(rotation)


def roll_back(
    rotation: Rotation,
    access: Access,
    accept: Iterable[str] = (),
    *,
    connections: Connections | None = None,
) -> None:
    """Stops one that is under way, undoes one that is done, and cancels one that has not begun."""
    require_operator(rotation, access)
    rotation.refresh_from_db()
    if rotation.state in NOT_BEGUN:
        return cancel(rotation, access)
    if rotation.state == State.DONE:
        with closing(connections or Connections()) as opened:
            rollback.check_undo(rotation, opened)
    return begin_rollback(rotation, access, accept)


def begin_rollback(rotation: Rotation, access: Access, accept: Iterable[str]) -> None:
    """Asks the cluster nothing, so one that is done must first pass `rollback.check_undo`."""
    allowed = [State.RUNNING, State.ROLLING_BACK, State.WAITING, State.DONE]
    with changing(rotation, access, "rolled back", allowed):
        refuse_if_frozen()
        record(rotation, access, "undone" if rotation.state == State.DONE else "stopped")
        record_acceptance(rotation, access, set(accept) & {UNSAFE_ROLLBACK})
        rotation.stopped_by = access.actor
        if rotation.state in (State.WAITING, State.DONE):
            set_moving(rotation)


def cancel(rotation: Rotation, access: Access) -> None:
    with changing(rotation, access, "cancelled", NOT_BEGUN):
        record(rotation, access, "cancelled")
        rotation.state, rotation.message = State.CANCELLED, f"Cancelled by {access.actor}."
        rotation.encrypted_values, rotation.keys_kept_until = "", None
        rotation.finished_at = timezone.now()


def abandon(rotation: Rotation, access: Access) -> None:
    """Leave everything as it is, so that a person or another rotation can take over."""
    with changing(rotation, access, "abandoned", [State.WAITING]):
        refuse_if_frozen()
        record(rotation, access, "abandoned")
        rotation.abandoned_by = access.actor
        rotation.state = State.ROLLING_BACK if rotation.in_rollback else State.RUNNING


def freeze(access: Access, reason: str = "") -> None:
    access.require_admin()
    reason = storable(reason)
    with transaction.atomic():
        if Freeze.objects.get_or_create(defaults={"by": access.actor, "reason": reason})[1]:
            audit.record(access.actor, "writes.frozen", reason=reason)


@transaction.atomic
def unfreeze(access: Access) -> None:
    access.require_admin()
    if Freeze.objects.all().delete()[0]:
        audit.record(access.actor, "writes.unfrozen")
    for rotation in Rotation.objects.filter(state=State.WAITING, waiting_for="frozen"):
        set_moving(rotation)
        rotation.save()


def set_moving(rotation: Rotation) -> None:
    steps = rotation.steps.filter(in_rollback=rotation.in_rollback)
    if rotation.in_rollback or not rotation.stopped_by:
        steps.filter(state=Step.State.FAILED).update(state=Step.State.RUNNING)
    steps.filter(state=Step.State.RUNNING).update(deadline=None)
    rotation.state = State.ROLLING_BACK if rotation.in_rollback else State.RUNNING
    rotation.waiting_for = rotation.message = ""
    rotation.troubled_since = None


@contextmanager
def changing(
    rotation: Rotation, access: Access, verb: str, states: Collection[State]
) -> Iterator[None]:
    """Holds the row, brought up to date, and saves it afterwards."""
    require_operator(rotation, access)
    with transaction.atomic():
        rotation.refresh_from_db(from_queryset=Rotation.objects.select_for_update())
        if rotation.state not in states:
            state = rotation.get_state_display().lower()
            raise WrongState(f"{rotation} is {state}, so it cannot be {verb}.")
        yield
        rotation.save()


def require_operator(rotation: Rotation, access: Access) -> None:
    if not Rotation.objects.visible_to(access, Role.OPERATOR).filter(pk=rotation.pk).exists():
        raise PermissionDenied("That needs the operator role wherever the rotation reaches.")


def refuse_if_frozen() -> None:
    if current := Freeze.current():
        raise Refused.because("frozen", str(current))


def record(rotation: Rotation, access: Access, verb: str, **detail: object) -> None:
    rotation.audit(access.actor, f"rotation.{verb}", rotation.plan.target, **detail)


def record_acceptance(rotation: Rotation, access: Access, codes: Iterable[str]) -> None:
    """A code that the rotation cannot raise is left out."""
    plan = rotation.plan
    for code in sorted(set(codes) - set(rotation.accepted)):
        messages = [problem.message for problem in plan.problems if problem.code == code]
        if messages or (code == OUTSIDE_CLIENTS and plan.outside_clients) or code in LATER_CALLS:
            rotation.accepted.append(code)
            record(rotation, access, "accepted", code=code, problems=messages)
