"""A rotation may wait for days, so no write may assume that its certificates are still valid."""

import datetime as dt
from collections.abc import Iterable, Iterator

from certdash.pki.certificates import Certificate
from certdash.rotation.actions.writes import Create
from certdash.rotation.errors import NeedsConfirmation, NothingWritten
from certdash.rotation.models import Step
from certdash.rotation.plan import UNSAFE_ROLLBACK
from certdash.rotation.planner.context import PlanningContext
from certdash.rotation.runner import compromised
from certdash.rotation.runner.lease import RunContext


def check(context: RunContext, step: Step) -> None:
    """Raises if the step would put an expired certificate or a compromised key to use."""
    if not step.in_rollback:
        return check_new(context)
    compromised.check_rollback(context, step.phase)
    old = first_to_expire(context, step.phase)
    is_accepted = UNSAFE_ROLLBACK in context.rotation.accepted
    if old and old.not_after <= context.clock.now() and not is_accepted:
        raise NeedsConfirmation(UNSAFE_ROLLBACK, f"The next step would {restores_expired(old)}.")
    return None


def check_new(context: RunContext) -> None:
    compromised.check_forward(context)
    if (new := first_to_expire(context)) and new.not_after <= context.clock.now():
        raise expired(new)


def check_issuers(context: RunContext, fresh: PlanningContext) -> None:
    """The CAs above the new chain, which only the cluster holds."""
    planned_at = context.rotation.created_at
    for top in context.rotation.plan.new[-1:]:
        for each in (top, *fresh.ancestors(top)):
            latest = next(iter(fresh.issuers(each)), None)
            if latest and planned_at < latest.not_after <= context.clock.now():
                raise expired(latest)


def expired(new: Certificate) -> NothingWritten:
    return NothingWritten(f"{new.label} has expired since the plan was made.")


def restores_expired(old: Certificate) -> str:
    return f"restore {old.label}, which expired on {old.not_after.date()}"


def first_to_expire(context: RunContext, reversed_phase: int = 0) -> Certificate | None:
    """Of what the plan brings in, or of what the rollback of one phase brings back."""
    if reversed_phase not in context.first_to_expire:
        steps = [step for step in context.steps if not step.in_rollback]
        if reversed_phase:
            own = (s for s in steps if s.phase == reversed_phase and s.may_have_changed)
            found = replaced_by(context, own)
        else:
            found = added_by(context, steps)
        context.first_to_expire[reversed_phase] = min(found, key=expiry, default=None)
    return context.first_to_expire[reversed_phase]


def expiry(certificate: Certificate) -> dt.datetime:
    return certificate.not_after


def added_by(context: RunContext, steps: Iterable[Step]) -> Iterator[Certificate]:
    yield from context.rotation.plan.new
    changes = {(edit.before, edit.after) for step in steps for edit in step.edits}
    for action in (step.action for step in steps):
        if isinstance(action, Create) and not action.succeeds:
            changes |= {("", value) for value in action.values.values()}
    for before, after in changes:
        yield from valid_when_planned(context, after, besides=before)


def replaced_by(context: RunContext, steps: Iterable[Step]) -> Iterator[Certificate]:
    """The old certificates whose keys these steps replace, with their chains."""
    for edit in (edit for step in steps for edit in step.edits if edit.is_pair):
        stored = context.read(edit.before).certificates
        yield from (each for each in stored if each.sha256 == edit.retired[0])
        yield from valid_when_planned(context, edit.before, besides=edit.after)


def valid_when_planned(context: RunContext, value: str, besides: str) -> Iterator[Certificate]:
    others, planned_at = set(context.read(besides).certificates), context.rotation.created_at
    certificates = context.read(value).certificates
    return (each for each in certificates if each not in others and each.not_after > planned_at)
