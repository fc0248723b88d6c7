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
from certdash.rotation.actions.writes import Delete, Write, digests_of
from certdash.rotation.clusters import preflight
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import Refused
from certdash.rotation.models import Rotation, RotationObject, Step
from certdash.rotation.plan import ClusterObject, Problem

BEGUN = (Step.State.RUNNING, Step.State.DONE, Step.State.FAILED)
MOST_OBJECTS_LISTED = 10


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


def expected_content(steps: Iterable[Step]) -> dict[ClusterObject, dict[str, str]]:
    """What the finished writes have left in each key, by digest."""
    expected: dict[ClusterObject, dict[str, str]] = defaultdict(dict)
    for step in steps:
        if isinstance(step.action, Write) and step.state == Step.State.DONE:
            expected[step.action.obj] |= {edit.key: edit.after for edit in step.edits}
    return expected


def overwritten(
    rotation: Rotation, steps: Iterable[Step], connections: Connections
) -> Iterator[tuple[ClusterObject, dict[str, str]]]:
    """The objects that no longer hold what the rotation wrote, with what they hold instead."""
    for obj, expected in expected_content(steps).items():
        client = connections.client(obj.cluster, rotation.plan.servers[obj.cluster])
        held = digests_of(obj.ref.kind, client.find(path_of(obj.ref)) or {})
        if changed := {k: held.get(k, "") for k, v in expected.items() if held.get(k, "") != v}:
            yield obj, changed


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
        for obj, held in overwritten(rotation, steps, connections)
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


def describe_state(rotation: Rotation, steps: list[Step]) -> str:
    """What each object holds and each workload runs, going by the steps taken."""
    many = len(rotation.plan.phases) > 1
    standing: dict[ClusterObject, str] = {}
    for step in steps:
        obj, phase = step.action.obj, step.phase - step.in_rollback
        content = "the old content" if not phase else "the new content"
        if phase and many:
            content = f"the content of pass {phase} ({rotation.plan.phases[phase - 1]})"
        if step.kind in ("write", "create", "restart", "repoint", "leave"):
            standing.setdefault(obj, "does not exist" if step.kind == "create" else "is as it was")
        if step.kind == "delete" and step.state == Step.State.DONE:
            standing[obj] = "has been deleted again"
        elif step.kind in ("write", "create") and step.state == Step.State.DONE:
            standing[obj] = f"holds {content}"
        elif step.kind in ("restart", "repoint") and step.state == Step.State.DONE:
            standing[obj] = f"runs with {content}"
        elif step.kind == "restart" and step.state in BEGUN:
            standing[obj] = f"is part-way to {content}"
        elif step.kind == "write" and step.state == Step.State.FAILED:
            standing[obj] = f"could not be given {content}"
    alike: dict[str, list[str]] = defaultdict(list)
    for obj, state in standing.items():
        alike[state].append(str(obj))
    sentences = [f"{subject_for(objs)} {state}." for state, objs in alike.items()]
    return " ".join(["As things stand:", *sentences]) if sentences else ""


def subject_for(objs: list[str]) -> str:
    if len(objs) == 1:
        return objs[0]
    more = f" and {len(rest)} more in the steps" if (rest := objs[MOST_OBJECTS_LISTED:]) else ""
    return f"Each of {len(objs)} ({', '.join(objs[:MOST_OBJECTS_LISTED])}{more})"
