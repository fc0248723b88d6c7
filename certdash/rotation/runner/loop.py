"""Takes a stored rotation as far as it will go. All that it knows is in SQL: it may be killed."""

import datetime as dt
import logging
from collections.abc import Callable
from contextlib import closing, suppress

from django.db import Error as DatabaseError

from certdash.errors import CertdashError, describe
from certdash.kube.errors import Forbidden, KubeError
from certdash.rotation import store
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import NeedsConfirmation, NothingWritten, StepFailed
from certdash.rotation.models import Freeze, Rotation, Step
from certdash.rotation.models.rotations import MOVING, State
from certdash.rotation.plan import UNSAFE_ROLLBACK
from certdash.rotation.runner import (
    concurrency,
    drift,
    object_locks,
    outcomes,
    rollback,
)
from certdash.rotation.runner.clock import Clock
from certdash.rotation.runner.lease import LeaseLost, RunContext, claim
from certdash.rotation.runner.steps import OPEN, OUT_OF_REACH, StepRun

logger = logging.getLogger(__name__)

QUICKEST_POLL, SLOWEST_POLL = 0.05, 1.0
# An older plan is compared with a fresh read before each pass.
FRESH = dt.timedelta(seconds=60)
LEAST_PATIENCE = 120  # seconds, with a cluster that does not answer


def run(
    rotation_id: int,
    connections: Connections | None = None,
    on_step: Callable[[Step], None] | None = None,
    clock: Clock | None = None,
) -> bool:
    """Until it ends or waits. False if another runner has it."""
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
    row.due(clock.now()).filter(state=State.SCHEDULED).update(state=State.RUNNING)
    with closing(connections or Connections()) as opened, suppress(LeaseLost):
        Runner(RunContext(row.get(), token, opened, clock), on_step or (lambda step: None)).run()


class Runner:
    def __init__(self, context: RunContext, on_step: Callable[[Step], None]) -> None:
        self.context, self.rotation, self.on_step = context, context.rotation, on_step
        self.clock = context.clock
        self.workloads = {step.action.obj for step in self.context.steps if step.kind == "restart"}

    @property
    def current(self) -> list[Step]:
        return [
            step for step in self.context.steps if step.in_rollback == self.rotation.in_rollback
        ]

    def run(self) -> None:
        # The time that nobody was watching does not count against a rollout.
        self.reset_deadlines()
        pause = QUICKEST_POLL
        while self.rotation.state in MOVING:
            if self.guarded_reconcile():
                pause = QUICKEST_POLL
            elif self.rotation.state in MOVING:
                self.clock.sleep(pause)
                pause = min(pause * 1.2, SLOWEST_POLL)

    def guarded_reconcile(self) -> bool:
        try:
            progressed = self.reconcile()
        except NeedsConfirmation as need:
            outcomes.wait(self.context, need.reason, str(need))
        except StepFailed as failure:
            self.fail(str(failure))
        except (*OUT_OF_REACH, KubeError) as error:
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
        """One look at the steps that are due. True if there is more to do at once."""
        rotation = self.rotation
        rotation.refresh_from_db(fields=["stopped_by", "abandoned_by", "accepted"])
        if freeze := Freeze.current():
            self.freeze(str(freeze))
        elif rotation.abandoned_by:
            standing = outcomes.describe_state(rotation, self.context.steps)
            outcomes.finish(
                self.context, State.ABANDONED, f"Abandoned by {rotation.abandoned_by}. {standing}"
            )
        elif (rotation.stopped_by or rotation.failure) and not rotation.in_rollback:
            self.begin_rollback()
        elif rotation.started_at:
            object_locks.keep(self.context, self.context.locked)
            return self.may_proceed() and self.advance()
        elif self.may_proceed():
            self.begin()
        else:
            return False
        return True

    def may_proceed(self) -> bool:
        """If not, the next step says why."""
        obstacle = concurrency.take(self.context, self.workloads)
        step = next((step for step in self.current if step.state in OPEN), None)
        if step and (obstacle or step.status.get("queued")):
            run = StepRun(self.context, step)
            run.remember(queued=bool(obstacle))
            run.report(obstacle)
            self.on_step(step)
        return not obstacle

    def begin(self) -> None:
        for each in self.rotation.plan.new:
            if each.not_after <= self.clock.now():
                raise NothingWritten(f"{each.label} has expired since the plan was made.")
        try:
            for action in (step.action for step in self.context.steps):
                action.recheck(self.context.client(action.obj.cluster))
            object_locks.keep(self.context, self.context.locked)
        except (NeedsConfirmation, Forbidden) as error:
            raise NothingWritten(str(error)) from None
        self.context.update(started_at=self.clock.now())

    def advance(self) -> bool:
        steps = self.current
        if failed := next((step for step in steps if step.state == Step.State.FAILED), None):
            raise StepFailed(failed.message)
        if (first := next((step for step in steps if step.state in OPEN), None)) is None:
            self.conclude()
            return True
        own_phase = [step for step in steps if step.phase == first.phase]
        if all(step.state == Step.State.PENDING for step in own_phase):
            self.open_phase(own_phase)
        batch = [step for step in own_phase if step.batch == first.batch and step.state in OPEN]
        for step in batch:
            StepRun(self.context, step).advance()
            self.on_step(step)
        return any(step.state not in OPEN for step in batch)

    def open_phase(self, steps: list[Step]) -> None:
        if not self.rotation.in_rollback:
            self.check_writes_stand()
            self.check_plan_is_current(steps)
        for step in steps:
            run = StepRun(self.context, step)
            run.remember(**step.action.observe(run))

    def check_writes_stand(self) -> None:
        for obj, _ in drift.overwritten(
            self.rotation, self.context.steps, self.context.connections
        ):
            raise StepFailed(f"Something has overwritten what certdash wrote to {obj}.")

    def check_plan_is_current(self, steps: list[Step]) -> None:
        if self.clock.now() - self.rotation.checked_at < FRESH:
            return
        # On a large cluster the page would otherwise stand still, with no word of why.
        first = StepRun(self.context, steps[0])
        first.report("Comparing the plan with a fresh read of the cluster.")
        try:
            names = drift.newcomers(self.context, steps)
        finally:
            first.report("")
        if names:
            message = f"The plan leaves out what has come to use the old certificate: {names}."
            if not any(map(rollback.has_begun, self.context.steps)):
                raise NothingWritten(message)
            raise NeedsConfirmation(
                "plan-outdated", f"{message} See to that and confirm, or roll back."
            )
        self.context.update(checked_at=self.clock.now())

    def fail(self, reason: str) -> None:
        if not self.rotation.in_rollback:
            return self.context.update(failure=reason)
        return outcomes.wait(
            self.context, "rollback-failed", f"{self.cause()} The way back failed: {reason}"
        )

    def cause(self) -> str:
        return self.rotation.failure or f"{self.rotation.stopped_by} asked to go back."

    def begin_rollback(self) -> None:
        rotation = self.rotation
        if not any(map(rollback.has_begun, self.context.steps)):
            if rotation.failure:
                return outcomes.finish(
                    self.context, State.REFUSED, f"{self.cause()} Nothing was written; plan again."
                )
            return outcomes.finish(
                self.context, State.ROLLED_BACK, f"{self.cause()} Nothing had been written."
            )
        if rotation.method == "renewal":
            if rotation.stopped_by:
                return self.context.update(abandoned_by=rotation.stopped_by)
            message = f"{self.cause()} What the owner writes, certdash cannot put back."
            return outcomes.wait(self.context, "no-way-back", message)
        if rollback_risks := self.rollback_risks():
            message = f"{self.cause()} Going back would {' and '.join(rollback_risks[:5])}."
            return outcomes.wait(self.context, UNSAFE_ROLLBACK, message)
        back = rollback.rollback_steps(self.context.steps, after_failure=not rotation.stopped_by)
        with self.context.fenced():
            store.add_steps(rotation, back, in_rollback=True)
            forward = rotation.steps.filter(in_rollback=False)
            forward.filter(state=Step.State.PENDING).update(state=Step.State.SKIPPED)
            forward.filter(state=Step.State.RUNNING).update(
                state=Step.State.FAILED, message="Stopped."
            )
            self.context.update(in_rollback=True, state=State.ROLLING_BACK, message=self.cause())
        self.context.steps = list(rotation.steps.all())
        return None

    def rollback_risks(self) -> list[str]:
        rotation = self.rotation
        if UNSAFE_ROLLBACK in rotation.accepted:
            return []
        found = rollback.rollback_risks(rotation, self.context.steps, self.clock.now())
        # A failure goes back at once; a person may ask days later.
        if rotation.stopped_by and (names := drift.stranded(self.context, self.context.steps)):
            found.append(f"cut off what has come to use the new certificates: {names}")
        return found

    def conclude(self) -> None:
        left = dict.fromkeys(step.status["left"] for step in self.current if "left" in step.status)
        rest = f" Still to be seen to: {'; '.join(left)}." if left else ""
        if self.rotation.in_rollback:
            return outcomes.finish(
                self.context, State.ROLLED_BACK, f"{self.cause()} The old content is back.{rest}"
            )
        self.check_writes_stand()
        return outcomes.finish(
            self.context, State.DONE, f"Finished.{rest}" if self.context.steps else "Nothing to do."
        )

    def freeze(self, notice: str) -> None:
        if self.rotation.started_at:
            return outcomes.wait(self.context, "frozen", notice)
        # Starting whenever the freeze is lifted would not be the time that was chosen.
        self.context.update(failure=notice)
        return outcomes.settle(
            self.context, State.REFUSED, f"{notice} Nothing was written; plan again."
        )

    def retry_unreachable(self, error: Exception) -> None:
        """Waits out a cluster that does not answer."""
        now, since = self.clock.now(), self.rotation.troubled_since
        self.context.update(troubled_since=since or now, message=str(error))
        self.reset_deadlines()
        patience = dt.timedelta(seconds=max(self.rotation.timeout, LEAST_PATIENCE))
        if isinstance(error, Forbidden) or not isinstance(error, KubeError):
            outcomes.wait(self.context, "missing-permission", str(error))
        elif since and now - since > patience:
            outcomes.wait(self.context, "unreachable", str(error))

    def reset_deadlines(self) -> None:
        with self.context.fenced():
            self.rotation.steps.filter(state=Step.State.RUNNING).update(deadline=None)
        for step in self.context.steps:
            step.deadline = None
