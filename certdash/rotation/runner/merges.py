"""Waits for a phase's pull requests to be merged and applied, which may take days.

No thread waits. The rotation is due again at `recheck_at`, and a short job looks.
"""

import datetime as dt
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from certdash.errors import CertdashError
from certdash.gitops.errors import CannotEdit, GitError, Unavailable
from certdash.kube.errors import KubeError
from certdash.rotation.actions.commits import Commit
from certdash.rotation.errors import NeedsConfirmation
from certdash.rotation.models import Freeze, Rotation, Step
from certdash.rotation.models.rotations import GIT_TROUBLE, LATEST_RECHECK, MERGE, State
from certdash.rotation.runner import authority, checks, drift, notifications, validity
from certdash.rotation.runner.lease import RunContext
from certdash.rotation.runner.pull_requests import proposals
from certdash.rotation.runner.steps import StepRun

logger = logging.getLogger(__name__)

SOONEST = dt.timedelta(seconds=3)


@contextmanager
def waiting_on_errors(preface: str = "") -> Iterator[None]:
    """None of these is mended by a rollback, which needs the repository too."""
    try:
        yield
    except (GitError, CannotEdit) as error:
        raise NeedsConfirmation(GIT_TROUBLE, f"{preface}{error}") from error


def require_applied(context: RunContext, phase: list[Step]) -> None:
    """Opens the phase's pull requests. Raises NeedsConfirmation until the cluster has them all."""
    for step in phase:
        if isinstance(step.action, Commit) and step.state == Step.State.PENDING:
            StepRun(context, step).save(state=Step.State.RUNNING, started_at=context.clock.now())
    waits = []
    for proposal in proposals(context, phase):
        if proposal.is_applied:
            proposal.run.update_status(arrived=True)
            proposal.check_merged()
            proposal.check_kept_keys()
            continue
        validity.check(context, proposal.steps[0])
        with waiting_on_errors():
            wait = proposal.wait()
        if not proposal.is_applied:  # for a revert, the merge may be all that was missing
            waits.append(wait)
    if waits:
        reason = MERGE if all(each.reason == MERGE for each in waits) else GIT_TROUBLE
        raise NeedsConfirmation(reason, " ".join(map(str, waits)))


def are_applied(context: RunContext, phase: list[Step], first: Step) -> bool:
    """If not yet known, ask again."""
    require_applied(context, phase)
    run = StepRun(context, first)
    if first.in_rollback or run.status.get("rechecked") or checks.was_just_checked(context):
        return True
    if (fresh := checks.complete_read(run, "what uses the old content")) is None:
        return False
    if names := drift.visible_names(set(drift.new_workloads(fresh.clusters, phase)), fresh.touched):
        message = f"While the pull request was open, {names} began to use the old content too."
        run.require_confirmation("plan-outdated", f"{message} Restart that yourself, then confirm.")
    run.update_status(rechecked=True)
    return True


def withdraw(context: RunContext) -> None:
    with waiting_on_errors("The rollback cannot begin yet. "):
        for proposal in proposals(context, context.steps):
            proposal.withdraw()


def recheck(context: RunContext, phase: list[Step], preface: str) -> None:
    """The interval counts from the end, or a slow Git server would be asked without a pause."""
    try:
        if not Freeze.current():
            move_on(context, phase, preface)
    finally:
        now = context.clock.now()
        began = min((step.started_at for step in phase if step.started_at), default=now)
        context.update(recheck_at=now + min(max((now - began) / 10, SOONEST), LATEST_RECHECK))


def move_on(context: RunContext, phase: list[Step], preface: str) -> None:
    """Sets a waiting rotation moving, unless it would only wait for the same again."""
    rotation = context.rotation
    waiting = Rotation.objects.filter(pk=rotation.pk, state=State.WAITING)
    try:
        if (rotation.stopped_by or rotation.failure) and not rotation.in_rollback:
            withdraw(context)
        elif rotation.in_rollback or not authority.why_held(rotation):
            observe_again(context, phase)
            require_applied(context, phase)
    except NeedsConfirmation as need:
        if isinstance(need.__cause__, Unavailable):
            return
        if need.reason == rotation.waiting_for:
            if str(need) not in rotation.message:
                waiting.update(message=f"{preface}{need}")
            return
    except KubeError as error:
        logger.info("%s keeps waiting. %s", rotation, error)
        return
    except CertdashError:
        pass  # the runner meets it again, and knows what to do
    moving = State.ROLLING_BACK if rotation.in_rollback else State.RUNNING
    if waiting.update(state=moving, waiting_for="", message=""):
        notifications.withdraw_requests(rotation)
        rotation.refresh_from_db()


def observe_again(context: RunContext, phase: list[Step]) -> None:
    """Workloads are deployed anew meanwhile, and their restarts must know the last old pods."""
    runs = [StepRun(context, step) for step in phase if step.kind == "restart"]
    seen = [(run, run.step.action.observe(run)) for run in runs]
    # Read afterwards, this proves that all of those pods have the old content.
    if all(each.is_untouched for each in proposals(context, phase)):
        for run, status in seen:
            run.update_status(**status)
