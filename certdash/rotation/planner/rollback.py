"""Plans a rollback: the phases in reverse, with the same waits between them."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from certdash.rotation.actions.base import Action, PlannedStep, Status
from certdash.rotation.actions.commits import Commit
from certdash.rotation.actions.copies import AwaitAnchorsInPods
from certdash.rotation.actions.hand_over import TakeBack
from certdash.rotation.actions.jobs import AwaitJobs
from certdash.rotation.actions.restarts import Restart, SkipRestart
from certdash.rotation.actions.waits import Pause, Settle
from certdash.rotation.actions.writes import Create, Delete, Edit, Write
from certdash.rotation.plan import OUTSIDE_CLIENTS, ClusterObject
from certdash.rotation.planner.schedule import BATCH_SPACING

Progress = Literal["not begun", "interrupted", "done"]

TRUST_OLD_CA = "clients outside the cluster trust the old CA again, as well as the new CA"
USE_OLD_CERTIFICATES = "no client outside the cluster still uses a certificate from the new CA"


class PastStep(NamedTuple):
    """A step of the plan, and how far it got."""

    action: Action
    phase: int
    wave: int
    progress: Progress
    status: Status

    @property
    def edits(self) -> tuple[Edit, ...]:
        return self.action.edits if isinstance(self.action, Write | Create) else ()

    @property
    def may_have_changed(self) -> bool:
        return self.progress != "not begun" and self.action.may_have_changed(self.status)


def supposing(steps: Sequence[PlannedStep], done: int, interrupted: int = 0) -> list[PastStep]:
    """The plan as if its first steps were done, and the next ones had made their writes."""
    past = []
    for index, step in enumerate(steps):
        progress: Progress = "not begun"
        status: Status = {"pods": {}}
        if index < done + interrupted:
            progress = "done" if index < done else "interrupted"
            status |= {"sent": True, "marker": "", "replaced": "", "finished": index < done}
        past.append(PastStep(step.action, step.phase, step.wave, progress, status))
    return past


def plan_rollback(
    steps: Sequence[PastStep], after_failure: bool = False, cas: Collection[ClusterObject] = ()
) -> list[PlannedStep]:
    """`cas` are the objects that hold the key of a new CA, which goes as late as it can."""
    phases = sorted({step.phase for step in steps if step.may_have_changed}, reverse=True)
    # A phase that only creates the new CA's Secret changes nothing that a pod mounts.
    first_editing_phase = min((step.phase for step in steps if step.edits), default=1)
    settle = next((step.action for step in steps if isinstance(step.action, Settle)), None)
    pauses = waits_for_outside_clients(steps, phases, after_failure)
    planned: list[PlannedStep] = []
    deletions, batches = [], itertools.count(BATCH_SPACING, BATCH_SPACING)

    def add(phase: int, actions: Iterable[Action], wave: int = 0) -> None:
        batch = next(batches)
        planned.extend(PlannedStep(action, phase, batch, wave) for action in actions)

    for phase in phases:
        own = [step for step in steps if step.phase == phase]
        reversals = list(reverse_phase(own, ends_rollback=phase == first_editing_phase))
        waves: dict[tuple[int, bool], list[Action]] = defaultdict(list)
        # Restarts that waited for a controller to pass the change on must wait for it again.
        barriers = {s.wave: s.action for s in own if s.wave and s.action.role == "wait"}
        if phase in pauses:
            add(phase, [pauses[phase]])
        for step, action in sorted(reversals, key=lambda each: each[1].obj in cas):
            if isinstance(action, Delete):
                deletions.append(action)
            elif isinstance(action, Restart):
                # A workload whose rollout broke off is fixed first.
                first = max((wave for wave in barriers if wave < step.wave), default=0)
                waves[first if step.progress == "interrupted" else step.wave, True].append(action)
            elif not isinstance(action, AwaitJobs | AwaitAnchorsInPods | Commit | TakeBack):
                add(phase, [action])
        add(phase, (each for _, each in reversals if isinstance(each, Commit)))
        add(phase, (each for _, each in reversals if isinstance(each, TakeBack)))
        waves |= {(wave, False): [each.reverse({}) or each] for wave, each in barriers.items()}
        for wave, (_, restarts) in enumerate(sorted(waves.items()), 1):
            add(phase, restarts, wave)
        add(phase, (each for _, each in reversals if isinstance(each, AwaitJobs)))
        add(phase, (each for _, each in reversals if isinstance(each, AwaitAnchorsInPods)))
        if settle and phase != phases[-1]:
            add(phase, [settle])
        left = [each.obj for _, each in reversals if isinstance(each, SkipRestart)]
        if left and phase > first_editing_phase:
            until = f"the pods of {', '.join(map(str, left))} have been replaced"
            add(phase, [Pause("will-not-roll", until, obj=left[0])])
    for deletion in sorted(deletions, key=lambda each: each.obj in cas):
        add(phases[-1], [deletion])
    return planned


def waits_for_outside_clients(
    steps: Sequence[PastStep], changed: Collection[int], after_failure: bool
) -> dict[int, Pause]:
    """By the phase whose reversal each comes before."""
    waits = [s for s in steps if isinstance(s.action, Pause) and s.action.reason == OUTSIDE_CLIENTS]
    if not waits or waits[0].phase + 1 not in changed:
        return {}  # clients have never been shown a new certificate
    trusting, replacing, target = waits[0].phase, waits[0].phase + 1, waits[0].action.obj
    pauses = {trusting: Pause(OUTSIDE_CLIENTS, USE_OLD_CERTIFICATES, obj=target)}
    # Until the new certificates are rolled out, clients still trust both CAs, as was confirmed.
    # So a rollout that fails is repaired at once.
    has_moved_on = any(s.progress != "not begun" for s in waits[1:]) or max(changed) > replacing
    if has_moved_on or not after_failure:
        pauses[replacing] = Pause(OUTSIDE_CLIENTS, TRUST_OLD_CA, obj=target)
    return pauses


def reverse_phase(steps: list[PastStep], ends_rollback: bool) -> Iterator[tuple[PastStep, Action]]:
    """Each step of one phase that needs reversing, last first, with the action that does it."""
    wrote = any(step.may_have_changed and step.edits for step in steps)
    for step in reversed(steps):
        if isinstance(step.action, Restart | SkipRestart | AwaitJobs | AwaitAnchorsInPods):
            is_broken_off = step.progress == "interrupted" and not step.status.get("finished")
            is_affected = wrote or is_broken_off
        else:
            is_affected = step.may_have_changed
        if is_affected and (action := step.action.reverse(step.status)):
            if isinstance(action, Restart) and not ends_rollback:
                # Restart every pod: one that reloads its files may be late for the next phase.
                action = replace(action, spared=None, former_marker=None)
            if isinstance(action, Restart | AwaitJobs) and not ends_rollback:
                action = replace(action, blocks=True)
            yield step, action
