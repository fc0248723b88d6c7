"""A plan in the making: what each phase changes, and what there is to say about it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from certdash.discovery.snapshot import Ref
from certdash.pki import editing, keys, reading
from certdash.pki.budget import Budget
from certdash.pki.keystore_editing import KeystoreValue
from certdash.rotation.actions import objects
from certdash.rotation.actions.base import Action, PlannedStep
from certdash.rotation.actions.opened import keep_opened, read_opened
from certdash.rotation.actions.waits import Pause
from certdash.rotation.actions.writes import Write
from certdash.rotation.errors import Refused
from certdash.rotation.plan import ClusterObject, Contents, Note, Plan, Problem, digest
from certdash.rotation.planner import keystores
from certdash.rotation.planner.context import ClusterLocation, PlanningContext
from certdash.text import and_more

# Accepting a code accepts its unlisted problems too, and the plan says how many there are.
MOST_LISTED = 25


class PlanResult(NamedTuple):
    plan: Plan
    steps: list[PlannedStep]
    contents: Contents

    @property
    def objects(self) -> set[ClusterObject]:
        """Its target, and all that it writes, restarts or takes a CA's key from."""
        acted_on = {obj for step in self.steps for obj in (step.action.obj, *step.action.locks())}
        return acted_on | {self.plan.target, *self.plan.reads}


@dataclass
class Change:
    """What one phase does to one object."""

    purpose: str
    before: dict[str, bytes]
    after: dict[str, bytes] = field(default_factory=dict)
    pair_keys: set[str] = field(default_factory=set)


class Stage(NamedTuple):
    """Restarts that must follow the earlier ones, as a mesh's follow its control plane's."""

    wait: Action | None  # for a controller to pass the change on; by default, a short while
    affected: list[ClusterLocation]


@dataclass
class Phase:
    title: str
    first_steps: list[Action] = field(default_factory=list)  # they come before its writes
    changes: dict[ClusterObject, Change] = field(default_factory=dict)
    affected: list[ClusterLocation] = field(default_factory=list)  # their consumers restart
    stages: list[Stage] = field(default_factory=list)
    last_steps: list[Action] = field(default_factory=list)  # they come after its restarts
    final_pause: Pause | None = None
    hand_over: Callable[[Write], list[Action]] | None = None  # the steps in place of its one write
    # Each object that is written at one go with others, and the object that stands for them all.
    together: dict[ClusterObject, ClusterObject] = field(default_factory=dict)

    def __bool__(self) -> bool:
        acts = self.first_steps or self.changes or self.affected or self.stages
        return bool(acts or self.final_pause)


class Draft:
    def __init__(self, context: PlanningContext, target: ClusterObject, title: str) -> None:
        self.context, self.target = context, target
        self.fields: dict[str, Any] = {"title": title}  # further fields of the Plan
        self.phases: list[Phase] = []
        self.skip: tuple[str, ...] = ()  # the goal's
        self.consumers: set[ClusterObject] = set()  # those that could be skipped
        self.contents: Contents = {}
        self.needs_whole_read = False  # what it has not seen could break
        self.problems: dict[Problem, None] = {}
        self.notes: dict[Note, None] = {}
        # One bundle of 150 CAs may be copied to every namespace.
        self._reader = reading.Reader()
        self._passwords: dict[tuple[ClusterObject, str], tuple[str, ...]] = {}
        self.add_certificate = cache(editing.add_certificate)
        self.remove_certificate = cache(editing.remove_certificate)
        self._values: dict[ClusterObject, dict[str, bytes]] = {}

    def problem(self, code: str, message: str, obj: ClusterObject | None = None) -> None:
        self.problems[Problem(code, message, obj)] = None

    def note(self, message: str, obj: ClusterObject | None = None) -> None:
        self.notes[Note(message, obj)] = None

    def keep(self, value: bytes) -> str:
        self.contents[name := digest(value)] = value
        return name

    def keep_at(self, obj: ClusterObject, key: str, value: bytes) -> str:
        """Like `keep`, for a value that has to be read again when the plan runs."""
        keep_opened(self.contents, name := self.keep(value), self.read_at(obj, key, value))
        return name

    def read_at(self, obj: ClusterObject, key: str, value: bytes) -> reading.Contents:
        """Any value that this key has or will have, opened with that keystore's passwords."""
        found = self._reader.read(value)
        if not (found.keystore and found.keystore.needs_password):
            return found
        found, _ = self._reader.unlock(value, self._passwords_at(obj, key), Budget())
        # The successor of an immutable object is in no snapshot yet.
        return (
            found
            if self.context.within(obj)
            else read_opened(self.contents, digest(value)) or found
        )

    def passwords(self, loc: ClusterLocation) -> tuple[str, ...]:
        """They are held in memory while the plan is made, and are no part of it."""
        return self._passwords_at(loc.obj, loc.location.key)

    def _passwords_at(self, obj: ClusterObject, key: str) -> tuple[str, ...]:
        at = (loc.location for loc in self.context.within(obj) if loc.location.key == key)
        if not (location := next(at, None)) or not location.passwords:
            return ()
        if (obj, key) not in self._passwords:
            own = self.context.object(obj)

            def fetch(ref: Ref) -> objects.Json | None:
                other = ClusterObject(obj.cluster, ref)
                return own if other == obj else self.context.reader.listed(other)

            value = objects.values_of(obj.ref.kind, own).get(key, b"")
            given = keystores.candidates(location, fetch)
            self._passwords[obj, key] = tuple(self._reader.unlock(value, list(given), Budget())[1])
        return self._passwords[obj, key]

    def private_key(self, loc: ClusterLocation) -> keys.PrivateKey:
        value = self.values(loc.key_obj)[loc.location.private_key]
        store = KeystoreValue.of(value, self.passwords(loc))
        return store.key_of(loc.leaf) if store and loc.leaf else keys.load_key(value)

    def begin(self, title: str) -> Phase:
        self.phases.append(Phase(title))
        return self.phases[-1]

    def values(self, obj: ClusterObject) -> dict[str, bytes]:
        """As they will be once the changes so far are made."""
        if obj not in self._values:
            self._values[obj] = objects.values_of(obj.ref.kind, self.context.object(obj))
            self._check_against_snapshot(obj)
        return self._values[obj]

    def has_key_of_leaf(self, loc: ClusterLocation) -> bool:
        """Anyone can copy a certificate; only its key shows a right to its successor's."""
        key = loc.location.private_key
        # As it was: the plan may have replaced a key that two certificates share.
        values = objects.values_of(loc.key_obj.ref.kind, self.context.object(loc.key_obj))
        stored = self.read_at(loc.key_obj, key, values.get(key, b""))
        return loc.leaf is not None and loc.leaf.key_sha256 in stored.keys

    def put(
        self,
        loc: ClusterLocation,
        values: dict[str, bytes],
        purpose: str,
        pair: bool = False,
        phase: Phase | None = None,
    ) -> None:
        """Change some keys of the location's object, by default in the latest phase."""
        current, phase = self.values(loc.obj), phase or self.phases[-1]
        changed = {key: value for key, value in values.items() if current.get(key) != value}
        if not changed:
            return
        change = phase.changes.setdefault(loc.obj, Change(purpose, dict(current)))
        change.after |= changed
        if pair:
            change.pair_keys.add(loc.location.key)
        current |= changed
        phase.affected.append(loc)

    def finish(self, steps: list[PlannedStep]) -> PlanResult:
        plan = Plan(
            target=self.target,
            phases=tuple(each.title for each in self.phases if each),
            problems=tuple(shortened(list(self.problems))),
            notes=shortened_notes(list(self.notes)),
            **self.fields,
        )
        return PlanResult(plan, steps, self.contents)

    def _check_against_snapshot(self, obj: ClusterObject) -> None:
        for loc in self.context.within(obj):
            value = self._values[obj].get(loc.location.key, b"")
            stored = self.read_at(obj, loc.location.key, value).certificates
            seen = loc.location.certificates
            is_entry = loc.location.keystore is not None and set(seen) <= set(stored)
            if stored != seen and not is_entry:
                message = f"{obj} changed while the plan was being made; plan again."
                raise Refused([Problem("changed", message, obj)])


def shortened_notes(notes: list[Note]) -> tuple[Note, ...]:
    """The first and the last: those about the whole plan come at either end."""
    if (more := len(notes) - 2 * MOST_LISTED) <= 1:
        return tuple(notes)
    return *notes[:MOST_LISTED], Note(f"...{and_more(more, 'note')}."), *notes[-MOST_LISTED:]


def shortened(problems: list[Problem]) -> list[Problem]:
    counts: Counter[str] = Counter()
    listed = []
    for problem in problems:
        counts[problem.code] += 1
        if counts[problem.code] <= MOST_LISTED:
            listed.append(problem)
    rest = {code: total - MOST_LISTED for code, total in counts.items()}
    return listed + [Problem(c, f"...{and_more(n)} like this.") for c, n in rest.items() if n > 0]
