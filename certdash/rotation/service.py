"""What people do with rotations. The pages, the API, policies and the command line all come here.

Each function checks the caller's role and writes the audit log. None of them writes to a cluster:
that is the runner's job, and the scheduler hands it whatever these leave due.
"""

import dataclasses
import datetime as dt
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import msgspec
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access
from certdash.accounts.mailing import addresses_of
from certdash.alerts import notices
from certdash.errors import UsageError
from certdash.inventory.models import Cluster, Severity
from certdash.rotation import planning, store
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.clusters.reader import FreshReader
from certdash.rotation.clusters.shared_reads import SharedReads
from certdash.rotation.errors import Refused, WrongState
from certdash.rotation.goals import EditTrust, Goal, RestartStale
from certdash.rotation.models import Freeze, Rotation, Step
from certdash.rotation.models.rotations import (
    FROZEN,
    GIT_TROUBLE,
    MERGE,
    NOT_BEGUN,
    UNDER_WAY,
    State,
    decrypt_goal,
)
from certdash.rotation.plan import (
    ACCEPTABLE,
    DEFAULT_TIMEOUT,
    OUTSIDE_CLIENTS,
    PARTIAL_READ,
    UNSAFE_ROLLBACK,
)
from certdash.rotation.planner.context import RolloutOptions
from certdash.rotation.runner import authority, compromised, notifications, rollback, starting
from certdash.rotation.store import UnsavedRotation
from certdash.text import storable

LONGEST_TIMEOUT = 24 * 3600
FURTHEST_START = dt.timedelta(days=366)
FREEZE_NOTICE = "freeze:"
# These can also come up while a rotation runs.
LATER_CONFIRMATIONS = ("downtime", UNSAFE_ROLLBACK)


def plan(
    cluster: Cluster,
    goal: Goal,
    access: Access,
    *,
    rollout: RolloutOptions | None = None,
    dry_run: bool = False,
    connections: Connections | None = None,
    shared: SharedReads | None = None,
    progress: Callable[[str], None] | None = None,
) -> UnsavedRotation:
    """Takes as long as a scan, so a web request leaves it to plan_requests.py. Stores nothing."""
    began = timezone.now()
    with closing(connections or Connections()) as opened:
        planning.check_goal(cluster, goal, access, opened)
        reader = FreshReader(
            opened,
            access,
            planning.namespaces_of(goal),
            progress,
            restarting=goal.ref if isinstance(goal, RestartStale) else None,
            # A new bundle is tried out in the read itself.
            shared=None if isinstance(goal, EditTrust) else shared,
        )
        goal, planned = planning.plan(cluster, goal, reader, rollout or RolloutOptions(), dry_run)
    read_at = (shared and shared.oldest) or began  # an issuer may have taken minutes since
    return UnsavedRotation(cluster, goal, planned, access.actor, read_at, dry_run)


def replan(
    rotation: Rotation, access: Access, changes: Mapping[str, Any], **options: Any
) -> UnsavedRotation:
    """The same goal from a fresh read. `changes` may set its skip, copies and keep_old_ca."""
    rotation.require_operator(access)
    if not rotation.encrypted_goal:
        raise WrongState(f"{rotation} can no longer be planned again; start a new one.")
    goal = decrypt_goal(rotation.encrypted_goal)
    own = {name: value for name, value in changes.items() if name in goal.__struct_fields__}
    goal = msgspec.structs.replace(goal, **own)
    return dataclasses.replace(plan(rotation.cluster, goal, access, **options), replaces=rotation)


@transaction.atomic
def save(unsaved: UnsavedRotation) -> Rotation:
    """As a draft, even if its plan is refused. A draft that it replaces is cancelled."""
    assert not unsaved.is_dry_run
    rotation = store.add_rotation(unsaved)
    if codes := dict.fromkeys(problem.code for problem in unsaved.planned.plan.refusals):
        # By code: a problem's own words may name an object that a reader may not see.
        rotation.failure = rotation.message = f"The plan is refused: {', '.join(codes)}."
        rotation.save(update_fields=["failure", "message"])
    if old := unsaved.replaces:
        row, why = Rotation.objects.filter(pk=old.pk), f"Planned again as rotation {rotation.pk}."
        if row.filter(state=State.DRAFT).update(state=State.CANCELLED, message=why):
            row.erase_keys()
    return rotation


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
        starting.refuse_if_blocked(rotation, access, accepted, not_before)
        rotation.require_encryption_key()
        if verify_address:
            starting.add_handshake(rotation, verify_address)
        needs_approval = rotation.touched.filter(cluster__needs_approval=True).exists()
        rotation.state = State.AWAITING_APPROVAL if needs_approval else State.SCHEDULED
        rotation.started_by, rotation.timeout = access.actor, timeout
        rotation.token_id, rotation.not_before = access.token_id, not_before
        rotation.keys_kept_until = None
        signers = [str(obj) for obj in rotation.plan.reads]
        verb = "approval-requested" if needs_approval else "started"
        record(rotation, access, verb, title=rotation.title, at=not_before, signed_by=signers)
        record_acceptance(rotation, access, accepted)


def approve(rotation: Rotation, access: Access) -> None:
    with changing(rotation, access, "approved", [State.AWAITING_APPROVAL]):
        if access.actor in (rotation.created_by, rotation.started_by):
            raise PermissionDenied("A second person must approve this; you planned or started it.")
        rotation.state, rotation.approved_by = State.SCHEDULED, access.actor
        record(rotation, access, "approved")


def confirm(rotation: Rotation, access: Access, accept: Iterable[str] = (), wait: str = "") -> None:
    """A waiting rotation continues, or tries again what failed. `wait` is the `wait_id` meant."""
    with changing(rotation, access, "confirmed", [State.WAITING], wait):
        refuse_if_frozen()
        rotation.require_encryption_key()
        codes, reason = set(accept), rotation.waiting_for
        if reason == MERGE:  # nobody's word can stand in for it
            rotation.recheck_at = timezone.now()
            return
        skips_check = {"accepted": reason} if reason == PARTIAL_READ and reason in codes else {}
        record(rotation, access, "confirmed", waiting_for=reason, **skips_check)
        record_acceptance(rotation, access, codes & {OUTSIDE_CLIENTS})
        if reason != PARTIAL_READ or skips_check:
            answer_steps(rotation)
        # Trouble in Git only delays a rollback, so to try again is not to give that up.
        if not rotation.in_rollback and reason != GIT_TROUBLE:
            rotation.stopped_by = rotation.failure = ""
        set_moving(rotation)
        if not rotation.in_rollback and authority.why_held(rotation):
            take_over(rotation, access)


def take_over(rotation: Rotation, access: Access) -> None:
    """It still takes two people to begin one that needs approval."""
    record(rotation, access, "taken-over", formerly=rotation.started_by)
    rotation.started_by, rotation.token_id = access.actor, access.token_id
    is_own_approval = rotation.approved_by == access.actor and not rotation.started_at
    if is_own_approval or authority.approver_lapse(rotation):
        rotation.state, rotation.approved_by = State.AWAITING_APPROVAL, ""


def answer_steps(rotation: Rotation) -> None:
    steps = rotation.steps.filter(in_rollback=rotation.in_rollback)
    unfinished = steps.filter(state__in=(Step.State.PENDING, Step.State.RUNNING))
    for step in unfinished or steps.reverse()[:1]:  # the last step asks about the final scan
        if step.status.get("asks") == rotation.waiting_for:
            if question := step.status.pop("question", None):
                step.status["answered"] = [*step.status.get("answered", ()), question]
            else:
                step.status["confirmed"] = True
            step.save(update_fields=["status"])


def stop(rotation: Rotation, access: Access, accept: Iterable[str] = (), wait: str = "") -> bool:
    """Cancels one that has not begun, and rolls back one under way. False if it needs an undo."""
    with changing(rotation, access, "rolled back", [*NOT_BEGUN, *UNDER_WAY, State.DONE], wait):
        if rotation.state == State.DONE:
            return False
        if rotation.can_cancel:
            cancel(rotation, access)
        else:
            begin_rollback(rotation, access, "stopped", accept)
    return True


def undo(
    rotation: Rotation,
    access: Access,
    accept: Iterable[str] = (),
    connections: Connections | None = None,
    before_commit: Callable[[], None] = lambda: None,
) -> None:
    """Rolls back one that is done, if every object still holds what it wrote."""
    rotation.require_operator(access)
    rotation.refresh_from_db()
    with closing(connections or Connections()) as opened:
        rollback.check_undo(rotation, opened)
    with changing(rotation, access, "undone", [State.DONE]):
        begin_rollback(rotation, access, "undone", accept)
        before_commit()


def begin_rollback(rotation: Rotation, access: Access, verb: str, accept: Iterable[str]) -> None:
    refuse_if_frozen()
    rotation.require_encryption_key()
    if rotation.state != State.RUNNING:  # one that runs must still halt, and then says why
        compromised.refuse_rollback(rotation)
    record(rotation, access, verb)
    record_acceptance(rotation, access, set(accept) & {UNSAFE_ROLLBACK, OUTSIDE_CLIENTS})
    rotation.stopped_by = access.actor
    if rotation.state in (State.WAITING, State.DONE):
        set_moving(rotation)


def cancel(rotation: Rotation, access: Access) -> None:
    with changing(rotation, access, "cancelled", [*NOT_BEGUN, State.WAITING]):
        if not rotation.can_cancel:
            raise WrongState(f"{rotation} has begun, so it cannot be cancelled; roll it back.")
        record(rotation, access, "cancelled")
        Rotation.objects.filter(pk=rotation.pk).erase_keys()
        rotation.refresh_from_db()
        rotation.state, rotation.message = State.CANCELLED, f"Cancelled by {access.actor}."
        rotation.finished_at, rotation.waiting_for = timezone.now(), ""


def abandon(rotation: Rotation, access: Access) -> None:
    """Ends it with no further write, so that someone else can take over its objects."""
    with changing(rotation, access, "abandoned", [State.WAITING]):
        refuse_if_frozen()
        record(rotation, access, "abandoned")
        rotation.abandoned_by = access.actor
        rotation.state = State.ROLLING_BACK if rotation.in_rollback else State.RUNNING


def freeze(access: Access, reason: str = "") -> None:
    access.require_admin()
    reason = storable(reason)
    with transaction.atomic():
        begun, is_new = Freeze.objects.get_or_create(
            defaults={"by": access.actor, "reason": reason}
        )
        if is_new:
            audit.record(access.actor, "writes.frozen", reason=reason)
            notices.notify(
                f"{FREEZE_NOTICE}{begun.since.isoformat()}",
                cluster=None,
                severity=Severity.WARNING,
                title="All writes are frozen",
                body=f"{begun} No rotation or policy replaces a certificate until then.",
                path=reverse("rotation:list"),
                people=addresses_of(lambda each: each.is_admin and each.actor != access.actor),
            )


@transaction.atomic
def unfreeze(access: Access) -> None:
    access.require_admin()
    if Freeze.objects.all().delete()[0]:
        audit.record(access.actor, "writes.unfrozen")
    notices.withdraw(FREEZE_NOTICE)
    for rotation in Rotation.objects.filter(state=State.WAITING, waiting_for=FROZEN):
        notifications.withdraw_requests(rotation)
        set_moving(rotation)
        rotation.save()


def set_moving(rotation: Rotation) -> None:
    steps = rotation.steps.filter(in_rollback=rotation.in_rollback)
    if rotation.in_rollback or not rotation.stopped_by:
        steps.filter(state=Step.State.FAILED).update(state=Step.State.RUNNING)
    steps.filter(state=Step.State.RUNNING).update(deadline=None)
    rotation.state = State.ROLLING_BACK if rotation.in_rollback else State.RUNNING
    is_early = rotation.not_before and rotation.not_before > timezone.now()
    if is_early and not (rotation.started_at or rotation.stopped_by):
        rotation.state = State.SCHEDULED
    rotation.waiting_for = rotation.message = ""
    rotation.troubled_since = None


@contextmanager
def changing(
    rotation: Rotation, access: Access, verb: str, states: Collection[State], wait: str = ""
) -> Iterator[None]:
    """Holds the row, brought up to date, and saves it afterwards."""
    rotation.require_operator(access)
    with transaction.atomic():
        rotation.refresh_from_db(from_queryset=Rotation.objects.select_for_update())
        if wait and wait != rotation.wait_id:
            now = f" It now waits for this: {rotation.message}" if rotation.wait_id else ""
            raise WrongState(f"{rotation} is no longer at that wait, so it was not {verb}.{now}")
        if rotation.state not in states:
            state = rotation.get_state_display().lower()
            raise WrongState(f"{rotation} is {state}, so it cannot be {verb}.")
        yield
        rotation.save()
        notifications.withdraw_requests(rotation)
        if rotation.state == State.AWAITING_APPROVAL:
            notifications.alert(rotation)


def refuse_if_frozen() -> None:
    if current := Freeze.current():
        raise Refused.because(FROZEN, str(current))


def record(rotation: Rotation, access: Access, verb: str, **detail: object) -> None:
    rotation.audit(access.actor, f"rotation.{verb}", rotation.plan.target, **detail)


def record_acceptance(rotation: Rotation, access: Access, codes: Iterable[str]) -> None:
    """A code that the rotation cannot raise is left out."""
    plan = rotation.plan
    for code in sorted(set(codes) - set(rotation.accepted)):
        messages = [problem.message for problem in plan.problems if problem.code == code]
        skips_a_wait = code == OUTSIDE_CLIENTS and plan.outside_clients
        if messages or skips_a_wait or code in LATER_CONFIRMATIONS:
            rotation.accepted.append(code)
            record(rotation, access, "accepted", code=code, problems=messages)
