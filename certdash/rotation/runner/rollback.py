"""Whether a rollback or an undo is safe, and what its steps are."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from certdash.discovery.resources import path_of
from certdash.pki.reading import read_value
from certdash.rotation import store
from certdash.rotation.actions.base import Action, PlannedStep
from certdash.rotation.actions.objects import Json
from certdash.rotation.actions.restarts import Restart, SkipRestart
from certdash.rotation.actions.waits import Pause, Settle
from certdash.rotation.actions.writes import Delete
from certdash.rotation.clusters import preflight
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import Refused
from certdash.rotation.models import Rotation, RotationObject, Step
from certdash.rotation.models.rotations import State
from certdash.rotation.plan import UNSAFE_ROLLBACK, ClusterObject, Problem
from certdash.rotation.runner import drift
from certdash.rotation.runner.lease import RunContext
from certdash.rotation.runner.steps import INTERRUPTED


def may_have_changed(step: Step) -> bool:
    """Whether the step may have changed something in the cluster."""
    if step.state in (Step.State.PENDING, Step.State.SKIPPED):
        return False
    if step.kind in ("write", "create"):
        return bool(step.status.get("sent"))
    return step.action.role != "wait"


def rollback_risks(context: RunContext) -> list[str]:
    """The harm that a rollback would do, unless it was accepted. Each completes "It would"."""
    rotation, published, risks = context.rotation, preflight.published_keys(), []
    if UNSAFE_ROLLBACK in rotation.accepted:
        return []
    for step in filter(may_have_changed, context.steps):
        for edit in (edit for edit in step.edits if edit.is_pair):
            certificates = read_value(context.contents[edit.before]).certificates
            old = next(each for each in certificates if each.sha256 == edit.retired[0])
            if old.not_after <= context.clock.now():
                risks.append(f"restore {old.label}, which expired on {old.not_after.date()}")
            elif old.key_sha256 in published:
                risks.append(f"restore the private key of {old.label}, which is publicly known")
    # A failure rolls back at once, but a user may ask days later.
    if rotation.stopped_by and (names := drift.broken_by_rollback(context)):
        risks.append(f"break TLS for {names}, which began to use the new certificates later")
    return list(dict.fromkeys(risks))


def begin(context: RunContext, reason: str) -> None:
    """Stores the rollback's steps, and closes the plan's own."""
    rotation = context.rotation
    steps = rollback_steps(context.steps, after_failure=not rotation.stopped_by)
    with context.fenced():
        store.add_steps(rotation, steps, in_rollback=True)
        forward = rotation.steps.filter(in_rollback=False)
        forward.filter(state=Step.State.PENDING).update(state=Step.State.SKIPPED)
        forward.filter(state=Step.State.RUNNING).update(state=Step.State.FAILED, message="Stopped.")
        context.update(in_rollback=True, state=State.ROLLING_BACK, message=reason)
    context.steps = list(rotation.steps.all())


def rollback_steps(steps: list[Step], after_failure: bool) -> list[PlannedStep]:
    """The phases in reverse, each written and rolled out before the next."""
    phases = sorted({step.phase for step in steps if may_have_changed(step)}, reverse=True)
    # A phase that only creates the new CA's Secret changes nothing that a pod mounts.
    first_editing_phase = min((step.phase for step in steps if step.edits), default=1)
    settle = next((step.action for step in steps if isinstance(step.action, Settle)), None)
    planned: list[PlannedStep] = []
    deletions, batches = [], itertools.count(1)

    def add(phase: int, actions: Iterable[Action], wave: int = 0) -> None:
        batch = next(batches)
        planned.extend(PlannedStep(action, phase, batch, wave) for action in actions)

    for phase in phases:
        own = [step for step in steps if step.phase == phase]
        waves: dict[int, list[Action]] = defaultdict(list)
        for step, action in reverse_phase(own, ends_rollback=phase == first_editing_phase):
            if isinstance(action, Delete):
                deletions.append(action)
            elif isinstance(action, Restart):
                # A workload whose rollout broke off is fixed first.
                waves[0 if step.state in INTERRUPTED else step.wave].append(action)
            elif after_failure or not isinstance(action, Pause):
                add(phase, [action])
        for wave, (_, restarts) in enumerate(sorted(waves.items()), 1):
            add(phase, restarts, wave)
        if settle and phase != phases[-1]:
            add(phase, [settle])
    for deletion in deletions:
        add(phases[-1], [deletion])
    return planned


def reverse_phase(steps: list[Step], ends_rollback: bool) -> Iterator[tuple[Step, Action]]:
    """Each step of one phase that needs reversing, last first, with the action that does it."""
    wrote = any(may_have_changed(step) and step.edits for step in steps)
    for step in reversed(steps):
        if isinstance(step.action, Restart | SkipRestart):
            is_affected = wrote or step.state in INTERRUPTED
        else:
            is_affected = may_have_changed(step) or isinstance(step.action, Pause)
        if is_affected and (action := step.action.reverse(step.status)):
            if isinstance(action, Restart) and not ends_rollback:
                # Restart every pod: one that reloads its files may be late for the next phase.
                action = replace(action, spared=None, former_marker=None)
            yield step, action


def check_undo_window(rotation: Rotation) -> None:
    if not rotation.can_undo:
        if rotation.method in ("renewal", "restart"):
            raise Refused.because("no-way-back", f"{rotation} wrote nothing that can be restored.")
        message = f"The undo window of {rotation} has closed, and its keys are erased."
        raise Refused.because("undo-closed", message)


def check_undo(rotation: Rotation, connections: Connections) -> None:
    """Raises Refused unless the finished rotation can be undone now."""
    check_undo_window(rotation)
    steps = list(rotation.steps.all())
    old_values = {edit.before for step in steps for edit in step.edits}
    problems = [
        Problem("changed", f"{obj} has changed since this rotation; undo that change first.", obj)
        for obj, live in drift.overwritten(rotation, steps, connections)
        if not all(value and value in old_values for value in live.values())
    ]
    problems += superseded(rotation)
    actions = [step.action for step in rollback_steps(steps, after_failure=False)]

    def read(obj: ClusterObject) -> Json | None:
        return connections.client(obj.cluster).find(path_of(obj.ref))

    problems += preflight.missing_rights(actions, connections)
    problems += preflight.obstacles(actions, read, rotation.pk)
    if problems:
        raise Refused(problems)


def superseded(rotation: Rotation) -> Iterator[Problem]:
    """An immutable object never changes, so only the database shows that it was replaced."""
    created = {step.action.obj for step in rotation.steps.filter(kind="create")}
    later = RotationObject.objects.filter(
        written=True,
        name__in={obj.ref.name for obj in created},
        rotation__state=State.DONE,
        rotation__started_at__gt=rotation.started_at,
    )
    for row in later.select_related("cluster"):
        if row.obj in created:
            message = f"Rotation {row.rotation_id} has replaced {row.ref} since; undo that first."
            yield Problem("changed", message, row.obj)
