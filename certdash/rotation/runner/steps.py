"""Performs one step, and keeps its row up to date."""

import datetime as dt
import logging
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from msgspec.structs import replace

from certdash.errors import CertdashError, describe
from certdash.inventory.published_keys import marked_keys
from certdash.kube.client import Client
from certdash.kube.errors import KubeconfigError, KubeError, Unauthorized, Unreachable
from certdash.kube.guards import guarding_writes
from certdash.pki.certificates import Certificate
from certdash.rotation.errors import Deleted, NeedsConfirmation, Refused, StepFailed, WriteWithheld
from certdash.rotation.goals import as_der
from certdash.rotation.models import Freeze, Step
from certdash.rotation.plan import Contents, digest
from certdash.rotation.runner import object_locks, uninstalled, validity
from certdash.rotation.runner.lease import LeaseLost, RunContext
from certdash.rotation.store import as_json
from certdash.text import listed, storable

logger = logging.getLogger(__name__)

# A rollback would meet the same errors, so these never fail a step.
ACCESS_ERRORS = (Unreachable, Unauthorized, KubeconfigError, Refused)
RETRIED = (404, 409, 429)
UNFINISHED = (Step.State.PENDING, Step.State.RUNNING)
# Started, and not completed.
INTERRUPTED = (Step.State.RUNNING, Step.State.FAILED, Step.State.STOPPED)


class StepRun:
    """Implements `actions.base.Run` for one step."""

    def __init__(self, context: RunContext, step: Step) -> None:
        self.context, self.step, self.status = context, step, step.status
        self.accepted, self.timeout = context.rotation.accepted, context.rotation.timeout
        self.in_rollback = step.in_rollback
        self.may_probe: bool = settings.CERTDASH_PROBES

    @cached_property
    def client(self) -> Client:
        return self.context.client(self.step.action.obj.cluster)

    @property
    def contents(self) -> Contents:
        return self.context.contents

    def now(self) -> dt.datetime:
        return self.context.clock.now()

    def compromised_keys(self) -> frozenset[str]:
        return marked_keys()

    def written_at(self) -> dt.datetime | None:
        own = self.step
        phase = (s for s in self.context.steps if s.phase == own.phase)
        phase = (s for s in phase if not s.wave or s.action.role == "wait")
        earlier = (s for s in phase if s.in_rollback == own.in_rollback and s.batch < own.batch)
        return max((step.finished_at for step in earlier if step.finished_at), default=None)

    def save(self, **columns: Any) -> None:
        with self.context.fenced():
            Step.objects.filter(pk=self.step.pk).update(**columns)
        for name, value in columns.items():
            setattr(self.step, name, value)

    def update_status(self, **values: Any) -> None:
        if self.status | values != self.status:
            self.status.update(values)
            self.save(status=self.status)

    def record_new(self, chain: Iterable[Certificate]) -> None:
        rotation = self.context.rotation
        rotation.plan = replace(rotation.plan, new_der=as_der(chain))
        self.context.update(spec=as_json(rotation.plan))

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

    def require_confirmation(self, reason: str, message: str, about: object = "") -> None:
        question = digest(f"{reason} {message} {about}".encode())
        if question not in self.status.get("answered", ()):
            self.update_status(asks=reason, question=question)
            raise NeedsConfirmation(reason, message)

    def seconds_since(self, name: str) -> float:
        now = self.now().timestamp()
        since, set_at = self.status.get(name, now), self.context.clock_set_at()
        self.update_status(**{name: min(max(since, set_at.timestamp() if set_at else 0), now)})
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
        if step.deadline and (set_at := self.context.clock_set_at()):
            timeout = dt.timedelta(seconds=self.timeout)
            if not set_at <= step.deadline - timeout <= attempted_at:
                self.extend_deadline()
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
        if self.step.action.role != "wait":
            validity.check(self.context, self.step)
        try:
            with guarding_writes(self.check_write):
                return self.step.action.perform(self)
        except Deleted:
            if not self.context.has_changed_cluster or self.context.rotation.method == "create":
                raise
            return self.skip_if_uninstalled()
        except KubeError as error:
            # After a 404, the next attempt finds that the object has been deleted.
            if isinstance(error, WriteWithheld) or error.status in RETRIED or error.status >= 500:
                self.report(str(error))
                return False
            raise

    def check_write(self) -> None:
        """A slow read may lie between the runner's own checks and the step's write."""
        if not object_locks.are_held(self.context):
            raise WriteWithheld("The locks must be renewed before the write.")
        if freeze := Freeze.current():
            raise WriteWithheld(str(freeze))
        try:
            validity.check(self.context, self.step)
        except (StepFailed, NeedsConfirmation) as error:
            raise WriteWithheld(str(error)) from None

    def skip_if_uninstalled(self) -> bool:
        obj = self.step.action.obj
        if users := uninstalled.remaining_users(self.context, obj):
            message = f"{obj} has been deleted, but is still used by {listed(users, most=5)}."
            if self.seconds_since("deleted") >= uninstalled.GRACE_SECONDS:
                advice = "Put it back or delete what uses it, then try again."
                raise NeedsConfirmation("deleted", f"{message} {advice}")
            self.report(message)
            self.extend_deadline()
            return False
        self.step.action.audit_unanswered(self)
        self.update_status(left=f"{obj} has been deleted, and was skipped", is_deleted=True)
        self.report("It has been deleted.")
        return True

    def fail(self, error: Exception) -> None:
        if not isinstance(error, CertdashError):
            logger.exception("A step of %s failed.", self.context.rotation)
        self.end(Step.State.FAILED, message=describe(error))

    def end(self, state: Step.State, **columns: Any) -> None:
        self.save(state=state, finished_at=self.now(), **columns)
