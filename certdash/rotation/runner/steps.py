"""Performs one step, and keeps its row up to date."""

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

# A rollback would meet the same errors, so these never fail a step.
ACCESS_ERRORS = (Unreachable, Unauthorized, KubeconfigError, Refused)
UNFINISHED = (Step.State.PENDING, Step.State.RUNNING)
# Started, and not completed.
INTERRUPTED = (Step.State.RUNNING, Step.State.FAILED)


class StepRun:
    """Implements `actions.base.Run` for one step."""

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

    def update_status(self, **values: Any) -> None:
        if self.status | values != self.status:
            self.status.update(values)
            self.save(status=self.status)

    def report(self, progress: str) -> None:
        if progress != self.step.message:
            self.save(message=storable(progress))

    def audit(self, action: str, **detail: Any) -> None:
        entry, audited = f"{action} {detail}", self.status.get("audited", [])
        obj = self.step.action.obj
        if entry not in audited:
            with self.context.fenced():
                self.context.rotation.audit(self.context.actor, action, obj, **detail)
                self.update_status(audited=[*audited, entry])

    def seconds_since(self, name: str) -> float:
        now = self.now().timestamp()
        self.update_status(**{name: self.status.get(name, now)})
        return float(now - self.status[name])

    def extend_deadline(self) -> None:
        self.save(deadline=self.now() + dt.timedelta(seconds=self.timeout))

    def advance(self) -> None:
        """Leaves the step running, done or failed."""
        step = self.step
        if step.state == Step.State.PENDING:
            self.save(state=Step.State.RUNNING, started_at=self.now())
        if step.deadline is None:
            self.extend_deadline()
        # Only an attempt that began after the deadline can time out, so a slow one fails nothing.
        attempted_at = self.now()
        try:
            is_finished = self.attempt()
        except NeedsConfirmation as need:
            self.update_status(asks=need.reason)
            raise
        except (*ACCESS_ERRORS, LeaseLost, DatabaseError):
            raise
        except Exception as error:
            return self.fail(error)
        if is_finished:
            self.end(Step.State.SKIPPED if self.status.get("left") else Step.State.DONE)
        elif step.deadline and step.deadline < attempted_at:
            message = f"{step} did not finish within {self.timeout} s. {step.message}".strip()
            self.end(Step.State.FAILED, message=message)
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
            self.update_status(sent=False)
        self.end(Step.State.FAILED, message=describe(error))

    def end(self, state: Step.State, **columns: Any) -> None:
        self.save(state=state, finished_at=self.now(), **columns)
