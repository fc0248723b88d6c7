"""Runs a stored rotation until it finishes or waits.

All its state is in the database, so the process may be killed at any point.
"""

import datetime as dt
import logging
from collections.abc import Callable
from contextlib import closing, suppress

from django.db import Error as DatabaseError

from certdash.errors import CertdashError, describe
from certdash.kube.errors import Forbidden, KubeError
from certdash.kube.guards import guarding_writes
from certdash.rotation.actions.commits import Commit
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import NeedsConfirmation, NothingWritten, StepFailed
from certdash.rotation.models import Freeze, Rotation, Step
from certdash.rotation.models.rotations import FROZEN, MOVING, NOT_AUTHORIZED, State
from certdash.rotation.plan import COMPROMISED_KEY, UNSAFE_ROLLBACK
from certdash.rotation.runner import (
    authority,
    ca_keys,
    checks,
    compromised,
    concurrency,
    merges,
    object_locks,
    outcomes,
    protection,
    rollback,
    unplanned_pods,
    validity,
)
from certdash.rotation.runner.clock import Clock
from certdash.rotation.runner.lease import LeaseLost, RunContext, claim
from certdash.rotation.runner.steps import ACCESS_ERRORS, INTERRUPTED, UNFINISHED, StepRun
from certdash.text import listed

logger = logging.getLogger(__name__)

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.05, 1.0
# An unreachable cluster is retried for the rotation's timeout, and at least this long.
MIN_RETRY_SECONDS = 120
COPIES_LEFT = (
    " It did not replace every copy of the compromised key; the plan's notes name the rest."
)
RESTORED = " The old content has been restored."
ERASED = "Its stored values were erased with a lost encryption key, so it can only be abandoned."


def run(
    rotation_id: int,
    connections: Connections | None = None,
    on_step: Callable[[Step], None] | None = None,
    clock: Clock | None = None,
) -> bool:
    """Returns False, having done nothing, if another runner holds the lease."""
    with claim(rotation_id) as token:
        if token:
            run_claimed(rotation_id, token, connections, on_step, clock)
        return bool(token)


def run_claimed(
    rotation_id: int,
    token: str,
    connections: Connections | None = None,
    on_step: Callable[[Step], None] | None = None,
    clock: Clock | None = None,
) -> None:
    row, clock = Rotation.objects.filter(pk=rotation_id), clock or Clock()
    row.get().require_encryption_key()
    row.due(clock.now()).filter(state=State.SCHEDULED).update(state=State.RUNNING)
    with closing(connections or Connections()) as opened, suppress(LeaseLost):
        context = RunContext(row.get(), token, opened, clock)
        with guarding_writes(context.extend_lease):
            Runner(context, on_step or (lambda step: None)).run()


class Runner:
    def __init__(self, context: RunContext, on_step: Callable[[Step], None]) -> None:
        self.context, self.on_step = context, on_step
        self.rotation, self.clock = context.rotation, context.clock
        self.workloads = {step.action.obj for step in context.steps if step.kind == "restart"}

    @property
    def current_steps(self) -> list[Step]:
        """The plan's steps, or the rollback's once that has begun."""
        in_rollback = self.rotation.in_rollback
        return [step for step in self.context.steps if step.in_rollback == in_rollback]

    @property
    def next_step(self) -> Step | None:
        return next((step for step in self.current_steps if step.state in UNFINISHED), None)

    @property
    def rollback_reason(self) -> str:
        return self.rotation.failure or f"{self.rotation.stopped_by} requested a rollback."

    @property
    def preface(self) -> str:
        return f"{self.rollback_reason} " if self.rotation.in_rollback else ""

    def run(self) -> None:
        # Time without a runner does not count against a rollout.
        self.reset_deadlines()
        if self.rotation.state == State.WAITING and self.rotation.recheck_at:
            number = self.next_step.phase if self.next_step else 0
            phase = [step for step in self.current_steps if step.phase == number]
            merges.recheck(self.context, phase, self.preface)
        interval = MIN_POLL_SECONDS
        while self.rotation.state in MOVING:
            if self.try_reconcile():
                interval = MIN_POLL_SECONDS
            elif self.rotation.state in MOVING:
                self.clock.sleep(interval)
                interval = min(interval * 1.2, MAX_POLL_SECONDS)

    def try_reconcile(self) -> bool:
        """Reconciles, and turns each error into a wait, a rollback or a retry."""
        try:
            progressed = self.reconcile()
        except NeedsConfirmation as need:
            outcomes.wait(self.context, need.reason, f"{self.preface}{need}")
        except StepFailed as failure:
            self.fail(str(failure))
        except (*ACCESS_ERRORS, KubeError) as error:
            self.retry_unreachable(error)
            return False
        except (LeaseLost, DatabaseError):
            raise
        except Exception as error:
            if not isinstance(error, CertdashError):
                logger.exception("%s hit an error.", self.rotation)
            outcomes.wait(self.context, "error", describe(error))
        else:
            if self.rotation.troubled_since and self.rotation.state in MOVING:
                self.context.update(troubled_since=None, message="")
            return progressed
        return True

    def reconcile(self) -> bool:
        """Does the next thing that is due. Returns True if there is more to do at once."""
        rotation = self.rotation
        rotation.refresh_from_db(fields=["stopped_by", "abandoned_by", "accepted"])
        if freeze := Freeze.current():
            outcomes.wait(self.context, FROZEN, str(freeze))
        elif rotation.abandoned_by:
            self.audit_unanswered()
            state = outcomes.describe_state(self.context)
            message = f"Abandoned by {rotation.abandoned_by}. {state}"
            outcomes.finish(self.context, State.ABANDONED, message)
        elif not rotation.encrypted_values:
            raise NeedsConfirmation("error", ERASED)
        elif (rotation.stopped_by or rotation.failure) and not rotation.in_rollback:
            self.begin_rollback()
        elif not rotation.in_rollback and (message := authority.why_held(rotation)):
            outcomes.wait(self.context, NOT_AUTHORIZED, message)
        elif rotation.started_at:
            object_locks.renew_if_due(self.context)
            return self.acquire_slot() and self.advance()
        elif self.acquire_slot():
            self.begin()
        else:
            return False
        return True

    def acquire_slot(self) -> bool:
        """If other rotations must finish first, the next step's message says so."""
        obstacle = concurrency.acquire_slot(self.context, self.workloads)
        if (step := self.next_step) and (obstacle or step.status.get("queued")):
            run = StepRun(self.context, step)
            run.update_status(queued=bool(obstacle))
            run.report(obstacle)
            self.on_step(step)
        return not obstacle

    def begin(self) -> None:
        validity.check_new(self.context)
        try:
            protection.check_unmarked(self.context)
            for action in (step.action for step in self.context.steps):
                action.recheck(self.context.client(action.obj.cluster))
            object_locks.renew_if_due(self.context)
        except (NeedsConfirmation, Forbidden) as error:
            raise NothingWritten(str(error)) from None
        self.context.update(started_at=self.clock.now())

    def advance(self) -> bool:
        steps = self.current_steps
        if failed := next((step for step in steps if step.state == Step.State.FAILED), None):
            raise StepFailed(failed.message)
        if (first := self.next_step) is None:
            is_forward = steps and not self.rotation.in_rollback
            if is_forward and not checks.after_last_step(self.context, steps[-1]):
                return False
            self.complete()
            return True
        phase = [step for step in steps if step.phase == first.phase]
        # A phase of a rollback may open with a wait, and what it observes must be from after that.
        work = [step for step in phase if step.kind != "pause"]
        is_new = first in work and all(step.state == Step.State.PENDING for step in work)
        if is_new and not self.begin_phase(work):
            return False
        batch = [step for step in phase if step.batch == first.batch and step.state in UNFINISHED]
        unsent = (step for step in batch if step.in_rollback and not step.status.get("sent"))
        if any(ca_keys.protect(self.context, step) for step in unsent):
            return True
        if isinstance(first.action, Commit) and not merges.are_applied(self.context, phase, first):
            return False
        for step in batch:
            StepRun(self.context, step).advance()
            self.on_step(step)
        return any(step.state not in UNFINISHED for step in batch)

    def begin_phase(self, steps: list[Step]) -> bool:
        if not unplanned_pods.have_ended(self.context, steps):
            return False
        if self.rotation.in_rollback:
            checks.before_rollback_phase(self.context, steps[0])
        elif not checks.before_phase(self.context, steps):
            return False
        for step in steps:
            run = StepRun(self.context, step)
            run.update_status(**step.action.observe(run))
        return True

    def audit_unanswered(self) -> None:
        for step in (step for step in self.context.steps if step.state in INTERRUPTED):
            step.action.audit_unanswered(StepRun(self.context, step))

    def fail(self, reason: str) -> None:
        if self.rotation.in_rollback:
            message = f"{self.rollback_reason} The rollback failed: {reason}"
            outcomes.wait(self.context, "rollback-failed", message)
        else:
            self.context.update(failure=reason)

    def begin_rollback(self) -> None:
        context, rotation, reason = self.context, self.rotation, self.rollback_reason
        self.audit_unanswered()
        merges.withdraw(context)
        if not context.has_changed_cluster and rotation.failure:
            outcomes.finish(context, State.REFUSED, f"{reason} Nothing was written; plan again.")
        elif not context.has_changed_cluster:
            outcomes.finish(context, State.ROLLED_BACK, f"{reason} Nothing had been written.")
        elif rotation.method == "renewal" and rotation.stopped_by and not rotation.plan.old_trust:
            context.update(abandoned_by=rotation.stopped_by)
        elif rotation.method == "renewal":
            why = "certdash cannot roll back a renewal, because another tool writes the Secret."
            outcomes.wait(context, "no-way-back", f"{reason} {why}")
        elif why := compromised.why_not_back(rotation, context.steps, context.read):
            outcomes.wait(context, COMPROMISED_KEY, f"{reason} {why} {compromised.GO_FORWARD}")
        elif risks := checks.rollback_risks(context):
            message = f"{reason} A rollback would {listed(risks, most=5)}."
            outcomes.wait(context, UNSAFE_ROLLBACK, message)
        else:
            rollback.begin(context, reason)

    def complete(self) -> None:
        steps = self.current_steps
        left = dict.fromkeys(step.status["left"] for step in steps if "left" in step.status)
        remaining = f" Not everything could be done: {'; '.join(left)}." if left else ""
        if self.rotation.in_rollback:
            restored = "" if self.rotation.method == "restart" else RESTORED
            message = f"{self.rollback_reason}{restored}{remaining}"
            outcomes.finish(self.context, State.ROLLED_BACK, message)
        else:
            remaining += COPIES_LEFT if self.rotation.plan.keeps_compromised_key else ""
            message = f"Finished.{remaining}" if steps else "Nothing to do."
            outcomes.finish(self.context, State.DONE, message)

    def retry_unreachable(self, error: Exception) -> None:
        """Retries for a while, then waits for a user. Missing permissions are not retried."""
        now, since = self.clock.now(), self.rotation.troubled_since
        self.context.update(troubled_since=since or now, message=str(error))
        self.reset_deadlines()
        limit = dt.timedelta(seconds=max(self.rotation.timeout, MIN_RETRY_SECONDS))
        if isinstance(error, Forbidden) or not isinstance(error, KubeError):
            outcomes.wait(self.context, "missing-permission", str(error))
        elif since and now - since > limit:
            outcomes.wait(self.context, "unreachable", str(error))

    def reset_deadlines(self) -> None:
        with self.context.fenced():
            self.rotation.steps.filter(state=Step.State.RUNNING).update(deadline=None)
        for step in self.context.steps:
            step.deadline = None
