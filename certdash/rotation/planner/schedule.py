"""Turns each pass's changes into steps: writes first, then restarts in waves."""

import itertools
import re
from collections.abc import Iterable, Iterator

from certdash.discovery.names import LONGEST_NAME
from certdash.discovery.snapshot import Ref
from certdash.pki import chains
from certdash.rotation.actions import locks, objects
from certdash.rotation.actions.base import Action, PlannedStep
from certdash.rotation.actions.objects import Json, dig
from certdash.rotation.actions.restarts import Leave
from certdash.rotation.actions.waits import Pause, Settle
from certdash.rotation.actions.workloads import Rename
from certdash.rotation.actions.writes import Create, Edit, Write
from certdash.rotation.plan import Place
from certdash.rotation.planner.consumers import plan_consumers
from certdash.rotation.planner.context import Pace
from certdash.rotation.planner.draft import Change, Draft, Pass

# Leaves room for a step that is chosen at the start, such as the handshake.
BATCH_SPACING = 10
SUCCEEDS = "certdash.io/succeeds"
# On a successor these would invite the old object's owner to prune or overwrite it.
OWNER_MARKS = re.compile(
    r"kubectl\.kubernetes\.io/|meta\.helm\.sh/|app\.kubernetes\.io/managed-by|cert-manager\.io/"
    r"|.*(fluxcd\.io|argoproj\.io|external-secrets\.io)/|" + re.escape(locks.ANNOTATION)
)


class Schedule:
    def __init__(self, draft: Draft, pace: Pace) -> None:
        self.draft, self.pace = draft, pace
        self.steps: list[PlannedStep] = []
        self.batches = itertools.count(BATCH_SPACING, BATCH_SPACING)
        self.written: set[Place] = set()
        self.names: dict[Place, str] = {}  # the latest successor of each immutable object

    def build(self) -> list[PlannedStep]:
        passes = [each for each in self.draft.passes if each]
        for stage, each in enumerate(passes, 1):
            self.add_pass(stage, each, is_last=each is passes[-1])
        return self.steps

    def add(self, stage: int, actions: Iterable[Action], wave: int = 0) -> None:
        batch = next(self.batches)
        self.steps += [PlannedStep(action, stage, batch, wave) for action in actions]

    def add_pass(self, stage: int, current: Pass, is_last: bool) -> None:
        renames: dict[Place, Rename] = {}
        for action in (*current.opening, *self.writes(current, renames)):
            self.add(stage, [action])
        waves, others = plan_consumers(self.draft, current.reached, renames, self.pace)
        for wave, restarts in enumerate(waves, 1):
            self.add(stage, restarts, wave)
        self.add(stage, others)
        if is_last:
            return
        target = self.draft.target
        if is_read_live(current) and self.pace.settle_seconds:
            self.add(stage, [Settle(self.pace.settle_seconds, place=target)])
        if left := [str(each.place) for each in others if isinstance(each, Leave)]:
            until = f"the pods of {', '.join(left)} have been replaced"
            self.add(stage, [Pause("will-not-roll", until, place=target)])
        if current.closing:
            self.add(stage, [current.closing])

    def writes(self, current: Pass, renames: dict[Place, Rename]) -> Iterator[Action]:
        for place, change in current.changes.items():
            found = self.draft.survey.object(place)
            edits = tuple(self.edit(change, key) for key in change.after)
            if found.get("immutable"):
                create = self.successor(place, found, change, edits)
                old, new = self.names.get(place, place.ref.name), create.place.ref.name
                renames[place], self.names[place] = Rename(place.ref.kind, old, new), new
                yield create
            else:
                expected = (
                    "" if place in self.written else objects.content_digest(found, change.before)
                )
                self.written.add(place)
                yield Write(edits, change.purpose, expected, place=place)

    def edit(self, change: Change, key: str) -> Edit:
        before, after = change.before.get(key), change.after[key]
        old = self.draft.read(before or b"").certificates
        new = set(self.draft.read(after).certificates)
        is_pair = key in change.pair_keys and bool(old) and chains.find_leaf(old) not in new
        leaving = [chains.find_leaf(old)] if is_pair else [each for each in old if each not in new]
        return Edit(
            key,
            "" if before is None else self.draft.keep(before),
            self.draft.keep(after),
            tuple(each.sha256 for each in leaving),
            is_pair,
        )

    def successor(
        self, place: Place, found: Json, change: Change, edits: tuple[Edit, ...]
    ) -> Create:
        """Nodes go on serving an immutable object that was deleted and made again."""
        values = change.before | change.after
        stem = dig(found, "metadata", "annotations").get(SUCCEEDS) or place.ref.name
        if not place.ref.name.startswith(stem):
            stem = place.ref.name
        suffix = objects.content_digest(found, values)[:8]
        name = f"{stem[: LONGEST_NAME - 9].rstrip('.-')}-{suffix}"
        metadata = {
            part: {
                k: v for k, v in dig(found, "metadata", part).items() if not OWNER_MARKS.match(k)
            }
            for part in ("labels", "annotations")
        }
        metadata["annotations"][SUCCEEDS] = stem
        fields = {key: found[key] for key in ("type", "immutable") if key in found}
        frame = objects.frame_of(fields | {"metadata": metadata}, list(dig(found, "binaryData")))
        self.draft.note(
            f"{place} is immutable, so its consumers move to a new name. It stays as it is; "
            "delete it once you no longer need the way back.",
            place,
        )
        return Create(
            {key: self.draft.keep(value) for key, value in values.items()},
            self.draft.keep(frame),
            f"to succeed {place.ref.name}",
            place,
            edits,
            place=Place(place.cluster, Ref(place.ref.kind, place.ref.namespace, name)),
        )


def is_read_live(current: Pass) -> bool:
    return any(
        not held.place.ref.namespace or any(c.uptake == "live" for c in held.location.consumers)
        for held in current.reached
    )
