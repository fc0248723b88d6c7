"""Arranges a stored rotation for its page."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

from certdash.accounts.access import Access
from certdash.pki.certificates import Certificate
from certdash.pki.names import covered
from certdash.rotation.actions.base import Action
from certdash.rotation.actions.commits import Commit
from certdash.rotation.actions.restarts import Restart
from certdash.rotation.models import Freeze, Rotation, Step
from certdash.rotation.models.rotations import GIT_TROUBLE, MERGE, NOT_AUTHORIZED, UNDER_WAY, State
from certdash.rotation.plan import CONFIRMATIONS, OUTSIDE_CLIENTS, PARTIAL_READ, Plan
from certdash.rotation.planner import skips

TRUSTS, RETIRES = "Trust the new CA", "Remove the old CA"
KEEPS = "Keep the old CA trusted"
REPLACING = ("reissue", "upload", "new-ca", "renewal")
STEP_TONES = {"pending": "plain", "running": "busy", "done": "ok", "failed": "critical"}
LONG_PHASE = 100
MOST_STEPS_SHOWN = 30  # of a long phase, unless all are asked for
STEPS_OF_LEAD_IN = 3


@dataclass(frozen=True)
class StepRow:
    number: int
    step: Step
    folded_before: int

    @property
    def tone(self) -> str:
        return STEP_TONES.get(self.step.state, "unknown")


@dataclass(frozen=True)
class PhaseRows:
    number: int
    title: str
    steps: list[Step]
    unfolded: bool = False

    @property
    def done(self) -> int:
        return sum(step.state == Step.State.DONE for step in self.steps)

    @property
    def status(self) -> tuple[str, str]:
        """A tone, and its word."""
        states = {step.state for step in self.steps}
        if Step.State.FAILED in states:
            return "critical", "Failed"
        if states == {Step.State.DONE}:
            return "ok", "Done"
        if Step.State.STOPPED in states:
            return "unknown", "Stopped"
        if Step.State.SKIPPED in states:
            return "unknown", "Stopped" if self.done else "Not done"
        return (
            ("plain", "Not started") if states == {Step.State.PENDING} else ("info", "In progress")
        )

    @cached_property
    def lines(self) -> list[StepRow]:
        """Of a long phase: its failures, and the stretch where the work is."""
        states = [step.state for step in self.steps]
        most = len(states) if self.unfolded or len(states) <= LONG_PHASE else MOST_STEPS_SHOWN
        at_work = next((at for at, state in enumerate(states) if state != Step.State.DONE), 0)
        first = max(0, min(at_work - STEPS_OF_LEAD_IN, len(states) - most))
        failed = [at for at, state in enumerate(states) if state == Step.State.FAILED][:most]
        shown = sorted({*range(len(states))[first : first + most], *failed})
        return [
            StepRow(at + 1, self.steps[at], at - last - 1) for last, at in pairwise([-1, *shown])
        ]

    @property
    def folded_after(self) -> int:
        return len(self.steps) - self.lines[-1].number


@dataclass(frozen=True)
class DiagramPanel:
    heading: str
    trusted: tuple[str, ...]  # old, new or both
    signer: str  # of the certificates in use
    status: tuple[str, str] | None = None
    is_current: bool = False


def phases(plan: Plan, steps: Iterable[Step], unfolded: bool) -> list[PhaseRows]:
    titles = dict(enumerate(plan.phases, 1))
    return [
        PhaseRows(phase, titles.get(phase, ""), list(within), unfolded)
        for phase, within in groupby(steps, key=lambda step: step.phase)
    ]


def diagram(drawn: list[PhaseRows], is_under_way: bool) -> list[DiagramPanel]:
    """A CA change: what is trusted before it and after each of its phases."""
    if not any(each.title in (TRUSTS, RETIRES) for each in drawn):
        return []
    current = next((each for each in drawn if each.done < len(each.steps)), None)
    # With no phase to add it, the new CA is trusted already.
    trusted = ("old",) if drawn[0].title in (KEEPS, TRUSTS) else ("old", "new")
    panels = [DiagramPanel("Before", trusted, "old")]
    for each in drawn:
        trusted = {KEEPS: ("old",), RETIRES: ("new",)}.get(each.title, ("old", "new"))
        signer = "old" if each.title in (KEEPS, TRUSTS) else "new"
        is_current = is_under_way and each is current
        heading = f"Phase {each.number}"
        panels.append(DiagramPanel(heading, trusted, signer, each.status, is_current))
    return panels


def confirmations(plan: Plan) -> list[tuple[str, str, list[str]]]:
    """Each code that needs confirmation, with its summary and its problems' messages."""
    by_code = defaultdict(list)
    for problem in plan.problems:
        if problem.acceptable:
            by_code[problem.code].append(problem.message)
    return [(code, CONFIRMATIONS[code], messages) for code, messages in by_code.items()]


def name_changes(old: Certificate | None, new: Certificate | None) -> dict[str, list[str]]:
    if not (old and new):
        return {}
    return {
        "dropped": [name for name in old.names if not covered(new.names, name)],
        "added": [name for name in new.names if name not in old.names],
        # With no usages listed, a certificate is good for all of them.
        "lost": [usage for usage in old.usages if new.usages and usage not in new.usages],
    }


def stepper(rotation: Rotation) -> Iterator[tuple[str, str]]:
    """The four stages of the flow, each done, current or ahead."""
    if rotation.state in (State.DRAFT, State.CANCELLED):
        stage = 1 if rotation.plan.refusals else 2
    else:
        stages = {State.REFUSED: 1, State.AWAITING_APPROVAL: 2, State.DONE: 4}
        stage = stages.get(State(rotation.state), 3)
    for number, title in enumerate(("Source", "Checks", "Plan", "Progress")):
        yield title, "done" if number < stage else "current" if number == stage else "ahead"


def confirm_label(rotation: Rotation) -> str:
    if rotation.waiting_for == NOT_AUTHORIZED:
        return "Take it over"
    if rotation.waiting_for in (MERGE, GIT_TROUBLE):
        return "Check now" if rotation.waiting_for == MERGE else "Try again"
    if rotation.waiting_for == "changed":
        return "Overwrite the change"
    if rotation.in_rollback:
        is_planned = rotation.waiting_for in (OUTSIDE_CLIENTS, "will-not-roll", "downtime")
        return "Confirm and continue" if is_planned else "Retry the rollback"
    if rotation.stopped_by:
        return "Keep the new content"
    is_retry = rotation.failure or rotation.waiting_for in (PARTIAL_READ, "deleted")
    return "Try again" if is_retry else "Confirm and continue"


def version(rotation: Rotation) -> str:
    """Changes whenever the page would, so that a poll with nothing new leaves the focus alone."""
    steps = list(rotation.steps.values_list("pk", "state", "message"))
    seen = (rotation.state, rotation.message, rotation.stopped_by, str(Freeze.current()), steps)
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:16]


def will_restart(action: Action) -> bool:
    return action.role == "restart" and not (isinstance(action, Restart) and action.if_running)


def describe(rotation: Rotation, access: Access, unfolded: bool) -> dict[str, Any]:
    plan, steps = rotation.plan_for(access), list(rotation.steps.all())
    forward = [step for step in steps if not step.in_rollback]
    actions = [step.action for step in forward]
    backward = [step for step in steps if step.in_rollback]
    old, new = next(iter(plan.old), None), next(iter(plan.new), None)
    drawn, counted = phases(plan, forward, unfolded), backward or forward
    return {
        "rotation": rotation,
        "plan": plan,
        "unfolded": unfolded,
        "stepper": list(stepper(rotation)),
        "begun": not (rotation.can_cancel or rotation.state == State.CANCELLED),
        # Stopped or abandoned, and the worker has yet to answer.
        "stopping": rotation.state == State.RUNNING
        and bool(rotation.stopped_by or rotation.abandoned_by),
        "confirm_label": confirm_label(rotation),
        "refusals": plan.refusals,
        "confirmations": confirmations(plan),
        "old": old,
        "new": new,
        "sides": [old, new],
        "changes": name_changes(old, new),
        "phases": drawn,
        "diagram": diagram(drawn, rotation.state in UNDER_WAY and not rotation.in_rollback),
        "replaces_pair": rotation.method in REPLACING,
        "rollback_phases": phases(plan, backward, unfolded),
        "writes": len({action.obj for action in actions if action.role == "write"}),
        "restarts": list(dict.fromkeys(each.obj for each in actions if will_restart(each))),
        "may_reload": rotation.method != "restart"
        and len(plan.phases) == 1
        and any(isinstance(each, Restart) and each.serving for each in actions),
        "skippable": skips.choices(actions),
        "reversible": rotation.method not in ("renewal", "restart"),
        "steps_done": sum(step.state == Step.State.DONE for step in counted),
        "steps_in_all": len(counted),
        "now_running": [step for step in counted if step.state == Step.State.RUNNING][:3],
        "through_git": any(isinstance(each, Commit) for each in actions),
        "is_git_refused": any(each.code.startswith("git-") for each in plan.refusals),
        "pull_requests": [step for step in steps if step.status.get("number")],
        "freeze": Freeze.current(),
    }
