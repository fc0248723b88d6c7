"""Begins a rollback, and checks whether a finished rotation can be undone."""

from collections.abc import Iterable, Iterator

from certdash.discovery.resources import path_of
from certdash.rotation import store
from certdash.rotation.actions.base import PlannedStep
from certdash.rotation.actions.objects import Json
from certdash.rotation.clusters import preflight
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import Refused
from certdash.rotation.models import Rotation, RotationObject, Step
from certdash.rotation.models.rotations import State
from certdash.rotation.plan import ClusterObject, Problem
from certdash.rotation.planner.rollback import PastStep, Progress, plan_rollback
from certdash.rotation.runner import ca_keys, compromised, drift
from certdash.rotation.runner.lease import RunContext
from certdash.rotation.runner.steps import INTERRUPTED, UNFINISHED

PROGRESS: dict[str, Progress] = {Step.State.DONE: "done"}
PROGRESS |= dict.fromkeys(INTERRUPTED, "interrupted")


def as_past(steps: Iterable[Step]) -> list[PastStep]:
    return [
        PastStep(
            step.action, step.phase, step.wave, PROGRESS.get(step.state, "not begun"), step.status
        )
        for step in steps
    ]


def steps_of(context: RunContext) -> list[PlannedStep]:
    """Those that remain, once the rollback has begun."""
    if context.rotation.in_rollback:
        return [drift.planned(s) for s in context.steps if s.in_rollback and s.state in UNFINISHED]
    after_failure = not context.rotation.stopped_by
    return plan_rollback(as_past(context.steps), after_failure, ca_keys.holders(context))


def begin(context: RunContext, reason: str) -> None:
    """Stores the rollback's steps, and closes the plan's own."""
    rotation = context.rotation
    steps = steps_of(context)
    with context.fenced():
        rotation.close_steps()
        store.add_steps(rotation, steps, in_rollback=True)
        context.update(in_rollback=True, state=State.ROLLING_BACK, message=reason)
    context.steps = list(rotation.steps.all())


def check_undo_window(rotation: Rotation) -> None:
    if not rotation.can_undo:
        if rotation.method in ("renewal", "restart"):
            raise Refused.because("no-way-back", f"{rotation} wrote nothing that can be restored.")
        message = f"The undo window of {rotation} has closed, and its keys are erased."
        raise Refused.because("undo-closed", message)
    compromised.refuse_rollback(rotation)


def check_undo(rotation: Rotation, connections: Connections) -> None:
    """Raises Refused unless the finished rotation can be undone now."""
    check_undo_window(rotation)
    rotation.require_encryption_key()
    steps = list(rotation.steps.all())
    old_values = {edit.before for step in steps for edit in step.edits}
    problems = [
        Problem("changed", f"{obj} has changed since this rotation; undo that change first.", obj)
        for obj, live in drift.overwritten(rotation, steps, connections)
        if not all(value and value in old_values for value in live.values())
    ]
    problems += superseded(rotation)
    actions = [step.action for step in plan_rollback(as_past(steps))]

    def read(obj: ClusterObject) -> Json | None:
        return connections.client(obj.cluster).find(path_of(obj.ref))

    def is_uninstalled(obj: ClusterObject | None) -> bool:
        return bool(obj and connections.client(obj.cluster).has_lost_namespace(path_of(obj.ref)))

    missing = preflight.missing_rights(actions, connections)
    problems += [problem for problem in missing if not is_uninstalled(problem.obj)]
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
