"""Performs one step, and keeps its row true."""

import datetime as dt
import logging
from typing import Any

from django.db import Error as DatabaseError

from certdash.errors import CertdashError, describe
from certdash.kube.errors import KubeconfigError, KubeError, Unauthorized, Unreachable
from certdash.rotation.errors import NeedsConfirmation, NothingWritten, Refused
from certdash.rotation.models import Step
from certdash.rotation.runner.lease import LeaseLost, RunContext
from certdash.text import storable

logger = logging.getLogger(__name__)

# Going back would be no more possible than going on, so these never fail a step.
OUT_OF_REACH = (Unreachable, Unauthorized, KubeconfigError, Refused)
OPEN = (Step.State.PENDING, Step.State.RUNNING)


class StepRun:
    """The Run that a step is given."""

    def __init__(self, context: RunContext, step: Step) -> None:
        self.context, self.step, self.status = context, step, step.status
        self.accepted, self.timeout = context.rotation.accepted, context.rotation.timeout
        self.client = context.client(step.action.obj.cluster)
        self.contents = context.contents

    def now(self) -> dt.datetime:
        return self.context.clock.now()

    def save(self, **columns: Any) -> None:
        with self.context.fenced():
            Step.objects.filter(pk=self.step.pk).update(**columns)
        for name, value in columns.items():
            setattr(self.step, name, value)

    def remember(self, **notes: Any) -> None:
        if any(
            name not in self.status or self.status[name] != value for name, value in notes.items()
        ):
            self.status.update(notes)
            self.save(status=self.status)

    def report(self, progress: str) -> None:
        if progress != self.step.message:
            self.save(message=storable(progress))

    def audit(self, action: str, **detail: Any) -> None:
        entry, done = f"{action} {detail}", self.status.get("audited", [])
        if entry not in done:
            with self.context.fenced():
                self.context.rotation.audit(
                    self.context.actor, action, self.step.action.obj, **detail
                )
                self.remember(audited=[*done, entry])

    def seconds_since(self, moment: str) -> float:
        now = self.now().timestamp()
        self.remember(**{moment: self.status.get(moment, now)})
        return float(now - self.status[moment])

    def extend_deadline(self) -> None:
        self.save(deadline=self.now() + dt.timedelta(seconds=self.timeout))

    def advance(self) -> None:
        """Leaves the step running, done or failed."""
        step = self.step
        if step.state == Step.State.PENDING:
            self.save(state=Step.State.RUNNING, started_at=self.now())
        if step.deadline is None:
            self.extend_deadline()
        # Judged on a look that began after the deadline, so that a slow look fails nothing.
        looked_at = self.now()
        try:
            is_finished = self.attempt()
        except NeedsConfirmation as need:
            self.remember(asks=need.reason)
            raise
        except (*OUT_OF_REACH, LeaseLost, DatabaseError):
            raise
        except Exception as error:
            return self.fail(error)
        if is_finished:
            self.end(Step.State.SKIPPED if self.status.get("left") else Step.State.DONE)
        elif step.deadline and step.deadline < looked_at:
            late = f"{step} did not finish within {self.timeout} s. {step.message}".strip()
            self.end(Step.State.FAILED, message=late)
        return None

    def attempt(self) -> bool:
        try:
            return self.step.action.perform(self)
        except KubeError as error:
            if error.status in (409, 429) or error.status >= 500:
                self.report(str(error))
                return False
            raise

    def fail(self, error: Exception) -> None:
        if not isinstance(error, CertdashError):
            logger.exception("A step of %s failed.", self.context.rotation)
        if isinstance(error, NothingWritten):
            self.remember(sent=False)
        self.end(Step.State.FAILED, message=describe(error))

    def end(self, state: Step.State, **columns: Any) -> None:
        self.save(state=state, finished_at=self.now(), **columns)
