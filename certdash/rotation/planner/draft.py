"""A plan in the making: what each pass changes, and what there is to say about it."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from certdash.pki import editing
from certdash.pki.reading import Reader
from certdash.rotation.actions import objects
from certdash.rotation.actions.base import Action, PlannedStep
from certdash.rotation.actions.waits import Pause
from certdash.rotation.errors import Refused
from certdash.rotation.plan import Material, Note, Place, Plan, Problem, digest
from certdash.rotation.planner.context import Held, Survey

# Accepting a code accepts its unlisted problems too, and the plan says how many there are.
MOST_LISTED = 25


class Planned(NamedTuple):
    plan: Plan
    steps: list[PlannedStep]
    material: Material


@dataclass
class Change:
    """What one pass does to one object."""

    purpose: str
    before: dict[str, bytes]
    after: dict[str, bytes] = field(default_factory=dict)
    pair_keys: set[str] = field(default_factory=set)


@dataclass
class Pass:
    title: str
    opening: list[Action] = field(default_factory=list)  # steps that come before its writes
    changes: dict[Place, Change] = field(default_factory=dict)
    reached: list[Held] = field(default_factory=list)  # the locations whose consumers restart
    closing: Pause | None = None

    def __bool__(self) -> bool:
        return bool(self.opening or self.changes or self.reached or self.closing)


class Draft:
    def __init__(self, survey: Survey, target: Place, title: str) -> None:
        self.survey, self.target = survey, target
        self.facts: dict[str, Any] = {"title": title}  # further fields of the Plan
        self.passes: list[Pass] = []
        self.material: Material = {}
        self.needs_whole_read = False  # what it has not seen could break
        self.problems: dict[Problem, None] = {}
        self.notes: dict[Note, None] = {}
        # One bundle of 150 CAs may be copied to every namespace.
        self.read = Reader().read
        self.add_certificate = cache(editing.add_certificate)
        self.remove_certificate = cache(editing.remove_certificate)
        self._values: dict[Place, dict[str, bytes]] = {}

    def problem(self, code: str, message: str, place: Place | None = None) -> None:
        self.problems[Problem(code, message, place)] = None

    def note(self, message: str, place: Place | None = None) -> None:
        self.notes[Note(message, place)] = None

    def keep(self, value: bytes) -> str:
        self.material[name := digest(value)] = value
        return name

    def begin(self, title: str) -> Pass:
        self.passes.append(Pass(title))
        return self.passes[-1]

    def values(self, place: Place) -> dict[str, bytes]:
        """As they will be once the changes so far are made."""
        if place not in self._values:
            self._values[place] = objects.values_of(place.ref.kind, self.survey.object(place))
            self._check_against_snapshot(place)
        return self._values[place]

    def value(self, held: Held) -> bytes:
        return self.values(held.place).get(held.location.key, b"")

    def has_key_of_leaf(self, held: Held) -> bool:
        """Anyone can copy a certificate; only its key shows a right to its successor's."""
        stored = self.values(held.place).get(held.location.private_key, b"")
        return held.leaf is not None and held.leaf.key_sha256 in self.read(stored).keys

    def put(self, held: Held, values: dict[str, bytes], purpose: str, pair: bool = False) -> None:
        """Change some keys of the location's object, in the pass that was begun last."""
        current, step = self.values(held.place), self.passes[-1]
        changed = {key: value for key, value in values.items() if current.get(key) != value}
        if not changed:
            return
        change = step.changes.setdefault(held.place, Change(purpose, dict(current)))
        change.after |= changed
        if pair:
            change.pair_keys.add(held.location.key)
        current |= changed
        step.reached.append(held)

    def finish(self, steps: list[PlannedStep]) -> Planned:
        plan = Plan(
            target=self.target,
            passes=tuple(each.title for each in self.passes if each),
            problems=tuple(shortened(list(self.problems))),
            notes=some_of(list(self.notes)),
            **self.facts,
        )
        return Planned(plan, steps, self.material)

    def _check_against_snapshot(self, place: Place) -> None:
        for held in self.survey.within(place):
            value = self._values[place].get(held.location.key, b"")
            if self.read(value).certificates != held.location.certificates:
                message = f"{place} changed while the plan was being made; plan again."
                raise Refused([Problem("changed", message, place)])


def some_of(notes: list[Note]) -> tuple[Note, ...]:
    """The first and the last: those about the whole plan come at either end."""
    if (more := len(notes) - 2 * MOST_LISTED) <= 1:
        return tuple(notes)
    return *notes[:MOST_LISTED], Note(f"There are {more} more."), *notes[-MOST_LISTED:]


def shortened(problems: list[Problem]) -> list[Problem]:
    counts: Counter[str] = Counter()
    listed = []
    for problem in problems:
        counts[problem.code] += 1
        if counts[problem.code] <= MOST_LISTED:
            listed.append(problem)
    rest = {code: count - MOST_LISTED for code, count in counts.items()}
    return listed + [Problem(c, f"There are {n} more like that.") for c, n in rest.items() if n > 0]
