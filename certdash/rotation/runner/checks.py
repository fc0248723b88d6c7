"""What is checked on a fresh read of the cluster: before a phase or rollback, and at the end."""

import datetime as dt
from collections.abc import Iterator

from certdash.inventory.published_keys import published_keys
from certdash.pki.certificates import Certificate
from certdash.rotation.errors import NeedsConfirmation, NothingWritten, StepFailed
from certdash.rotation.models import Step
from certdash.rotation.plan import PARTIAL_READ, UNSAFE_ROLLBACK
from certdash.rotation.runner import drift, rollback, validity
from certdash.rotation.runner.fresh_read import FreshRead, read_clusters
from certdash.rotation.runner.holders import check_holders
from certdash.rotation.runner.lease import RunContext
from certdash.rotation.runner.steps import StepRun
from certdash.rotation.verify.findings import FAULTS, faults
from certdash.rules.revoked import Entries
from certdash.rules.trust import TrustGraph
from certdash.runtime.clock import is_future
from certdash.text import listed

# Until then, the plan's own read stands in for the one before the first phase.
MAX_PLAN_AGE = dt.timedelta(seconds=60)
# An incomplete read is repeated for this long, at this interval, before the rotation waits.
REREAD_FOR_SECONDS, REREAD_SECONDS = 15, 5


def before_phase(context: RunContext, steps: list[Step]) -> bool:
    """Whether the phase may begin. If not, ask again."""
    check_not_overwritten(context)
    if not needs_fresh_read(context, steps):
        return True
    first = StepRun(context, steps[0])
    if (fresh := complete_read(first, "the next phase")) is None:
        return False
    check_phase(first, steps, fresh)
    context.update(checked_at=context.clock.now())
    return True


def after_last_step(context: RunContext, last: Step) -> bool:
    """Whether a scan of what was touched shows nothing new. If not yet known, ask again."""
    check_not_overwritten(context)
    plan, run = context.rotation.plan, StepRun(context, last)
    if not plan.verification or context.rotation.method in ("create", "restart"):
        return True
    if (fresh := complete_read(run, "the result")) is None:
        return False
    confirmed, known = {problem.code for problem in plan.problems}, plan.verification.findings
    scanned = faults(fresh.clusters.snapshots, fresh.touched, context.clock.now())
    new = [
        finding
        for token, finding in scanned.items()
        if token not in known and confirmed.isdisjoint(FAULTS[finding.code])
    ]
    if new:
        found = listed((f"{each.code} on {each.ref}" for each in new), most=5)
        message = (
            f"Every step is done, but a scan now reports {found}. {new[0].message} "
            "Roll back, or confirm to keep the change."
        )
        run.require_confirmation("new-findings", message)
    return True


def complete_read(run: StepRun, subject: str) -> FreshRead | None:
    """None where it should be tried again."""
    context, progress = run.context, run.step.message
    # Reading a large cluster takes a while, and the page should say why nothing moves.
    run.report(f"Checking {subject} on a fresh read of the cluster.")
    try:
        fresh = read_clusters(context)
    finally:
        run.report(progress)
    if fresh.unread:
        if run.seconds_since(f"unread {subject}") < REREAD_FOR_SECONDS:
            context.clock.sleep(REREAD_SECONDS)
            return None
        message = (
            f"{subject.capitalize()} cannot be checked: {fresh.unread} Fix that, then try again."
        )
        run.require_confirmation(PARTIAL_READ, message)
    return fresh


def needs_fresh_read(context: RunContext, steps: list[Step]) -> bool:
    changes_trust = context.rotation.plan.old_trust and any(s.action.role == "write" for s in steps)
    if not (changes_trust or any(step.edits for step in steps)):
        return False
    return steps[0].phase > 1 or not was_just_checked(context)


def was_just_checked(context: RunContext) -> bool:
    now, checked_at = context.clock.now(), context.rotation.checked_at
    return now - checked_at < MAX_PLAN_AGE and not is_future(checked_at, now)


def check_phase(first: StepRun, steps: list[Step], fresh: FreshRead) -> None:
    context = first.context
    validity.check_issuers(context, fresh.clusters)
    if names := drift.missing_from_plan(context, fresh, steps):
        message = f"The old certificate is now also used by {names}, which the plan leaves out."
        if not context.has_changed_cluster:
            raise NothingWritten(message)
        advice = "Update that yourself and then confirm, or roll back and plan again."
        first.require_confirmation("plan-outdated", f"{message} {advice}")
    check_holders(first, fresh)


def check_not_overwritten(context: RunContext) -> None:
    for obj, _ in drift.overwritten(context.rotation, context.steps, context.connections):
        raise StepFailed(f"Something has overwritten what certdash wrote to {obj}.")


def rollback_risks(context: RunContext) -> list[str]:
    """The harm that a rollback would do, unless it was accepted. Each completes "It would"."""
    if UNSAFE_ROLLBACK in context.rotation.accepted:
        return []
    return list(dict.fromkeys([*unfit_certificates(context), *later_changes(context)]))


def before_rollback_phase(context: RunContext, first: Step) -> None:
    """After a wait, which may have lasted days, the risks may be others."""
    earlier = [step for step in context.steps if step.in_rollback and step.batch < first.batch]
    if not earlier or earlier[-1].kind != "pause" or UNSAFE_ROLLBACK in context.rotation.accepted:
        return
    if risks := list(later_changes(context)):
        raise NeedsConfirmation(UNSAFE_ROLLBACK, f"To go on would {listed(risks, most=5)}.")


def to_restore(context: RunContext) -> list[Certificate]:
    return list(validity.replaced_by(context, (s for s in context.steps if s.may_have_changed)))


def unfit_certificates(context: RunContext) -> Iterator[str]:
    published = published_keys()
    for old in to_restore(context):
        if old.not_after <= context.clock.now():
            yield validity.restores_expired(old)
        elif old.key_sha256 in published:
            yield f"restore the private key of {old.label}, which is publicly known"


def later_changes(context: RunContext) -> Iterator[str]:
    """What has changed in the cluster meanwhile. A prompt failure is repaired without a read."""
    rotation = context.rotation
    is_prompt = not rotation.stopped_by and (
        was_just_checked(context) or not rotation.plan.old_trust
    )
    if is_prompt:
        return
    old = to_restore(context)
    may_be_relied_on = drift.has_moved_trust(context) or drift.created(context)
    if not (old or may_be_relied_on):
        return
    fresh = read_clusters(context)
    yield from (f"restore {each.label}, which is revoked" for each in revoked(old, fresh))
    if not may_be_relied_on:
        return
    if names := drift.broken_by_rollback(context, fresh, rollback.steps_of(context)):
        yield f"break TLS for {names}, which began to use the new certificates later"
    if names := drift.users_of_created(context, fresh):
        yield f"delete what this rotation created, which is now used by {names}"
    if fresh.unread:
        yield f"go unchecked, since {fresh.unread.rstrip('.')}"


def revoked(certificates: list[Certificate], fresh: FreshRead) -> list[Certificate]:
    stored = [each for snapshot in fresh.clusters.snapshots.values() for each in snapshot.locations]
    if not (certificates and any(each.revocation_lists for each in stored)):
        return []
    entries = Entries(TrustGraph.of(stored, certificates), stored, fresh.clusters.now)
    namespaces = {obj.ref.namespace for obj in fresh.touched}
    return [c for c in certificates if any(entries.revoking(c, each) for each in namespaces)]
