"""The way back: whether it is safe, what its steps are, and where things stand meanwhile."""

import datetime as dt
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from certdash.discovery.resources import path_of
from certdash.pki.reading import read_value
from certdash.rotation.actions import objects
from certdash.rotation.actions.base import Action, PlannedStep
from certdash.rotation.actions.restarts import Restart, SkipRestart
from certdash.rotation.actions.waits import Pause, Settle
from certdash.rotation.actions.writes import Delete
from certdash.rotation.clusters import preflight
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import Refused
from certdash.rotation.models import Rotation, RotationObject, Step
from certdash.rotation.plan import ClusterObject, Problem
from certdash.rotation.runner import drift

BEGUN = (Step.State.RUNNING, Step.State.DONE, Step.State.FAILED)


def has_begun(step: Step) -> bool:
    """Whether it may have changed something."""
    if step.kind in ("write", "create"):
        return bool(step.status.get("sent")) and step.state in BEGUN
    return step.state in BEGUN and step.action.role != "wait"


def rollback_risks(rotation: Rotation, steps: list[Step], now: dt.datetime) -> list[str]:
    """Why what going back would restore is worse than what is there."""
    contents, published, found = rotation.decrypted_values(), preflight.published_keys(), []
    for step in filter(has_begun, steps):
        for edit in (edit for edit in step.edits if edit.is_pair):
            held = read_value(contents[edit.before]).certificates
            old = next(each for each in held if each.sha256 == edit.retired[0])
            if old.not_after <= now:
                found.append(f"restore {old.label}, which expired on {old.not_after.date()}")
            elif old.key_sha256 in published:
                found.append(f"restore the key of {old.label}, which is public")
    return list(dict.fromkeys(found))


def rollback_steps(steps: list[Step], after_failure: bool) -> list[PlannedStep]:
    """The passes in reverse, each written and rolled out before the next."""
    phases_begun = sorted({step.phase for step in steps if has_begun(step)}, reverse=True)
    settle = next((step.action for step in steps if isinstance(step.action, Settle)), None)
    planned: list[PlannedStep] = []
    deletions, batches = [], itertools.count(1)

    def add(phase: int, actions: Iterable[Action], wave: int = 0) -> None:
        batch = next(batches)
        planned.extend(PlannedStep(action, phase, batch, wave) for action in actions)

    for phase in phases_begun:
        own = [step for step in steps if step.phase == phase]
        waves: dict[int, list[Action]] = defaultdict(list)
        for step, action in reversals(own, is_last=phase == min(changing_phases(steps))):
            if isinstance(action, Delete):
                deletions.append(action)
            elif isinstance(action, Restart):
                # What is broken is mended first.
                waves[
                    0 if step.state in (Step.State.RUNNING, Step.State.FAILED) else step.wave
                ].append(action)
            elif after_failure or not isinstance(action, Pause):
                add(phase, [action])
        for wave, (_, restarts) in enumerate(sorted(waves.items()), 1):
            add(phase, restarts, wave)
        if settle and phase != phases_begun[-1]:
            add(phase, [settle])
    for deletion in deletions:
        add(phases_begun[-1], [deletion])
    return planned


def changing_phases(steps: list[Step]) -> list[int]:
    """Those that change what some pod mounts; a new CA's own Secret does not count."""
    return [step.phase for step in steps if step.edits] or [1]


def reversals(steps: list[Step], is_last: bool) -> Iterator[tuple[Step, Action]]:
    wrote = any(has_begun(step) and step.edits for step in steps)
    for step in reversed(steps):
        is_unfinished = step.state in (Step.State.RUNNING, Step.State.FAILED)
        if isinstance(step.action, Restart | SkipRestart):
            is_affected = wrote or is_unfinished
        else:
            is_affected = has_begun(step) or isinstance(step.action, Pause)
        if is_affected and (action := step.action.reverse(step.status)):
            if isinstance(action, Restart) and not is_last:
                # A pod that rereads its files lags behind them, and the next pass cannot wait.
                action = replace(action, spared=None, former_marker=None)
            yield step, action


def check_undo(rotation: Rotation, connections: Connections) -> None:
    if not rotation.can_undo:
        if rotation.method in ("renewal", "restart"):
            raise Refused.because("no-way-back", f"{rotation} wrote nothing that can be put back.")
        message = f"The undo window of {rotation} has closed, and its keys are erased."
        raise Refused.because("undo-closed", message)
    steps = list(rotation.steps.all())
    known = {edit.before for step in steps for edit in step.edits}
    problems = [
        Problem("changed", f"{obj} has changed since; undo the later change first.", obj)
        for obj, held in drift.overwritten(rotation, steps, connections)
        if not all(value and value in known for value in held.values())
    ]
    problems += superseded(rotation)
    back = [step.action for step in rollback_steps(steps, after_failure=False)]

    def read(obj: ClusterObject) -> objects.Json | None:
        return connections.client(obj.cluster).find(path_of(obj.ref))

    problems += preflight.missing_rights(back, connections)
    problems += preflight.obstacles(back, read, rotation.pk)
    if problems:
        raise Refused(problems)


def superseded(rotation: Rotation) -> Iterator[Problem]:
    """An immutable object never changes, so only the records show that it has been succeeded."""
    created = {step.action.obj for step in rotation.steps.filter(kind="create")}
    later = RotationObject.objects.filter(
        written=True,
        name__in={obj.ref.name for obj in created},
        rotation__state=Rotation.State.DONE,
        rotation__started_at__gt=rotation.started_at,
    )
    for row in later.select_related("cluster"):
        if row.obj in created:
            message = f"Rotation {row.rotation_id} has replaced {row.ref} since; undo that first."
            yield Problem("changed", message, row.obj)
