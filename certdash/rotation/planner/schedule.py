"""Turns each phase's changes into steps: writes first, then restarts in waves."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from certdash.discovery.names import LONGEST_NAME
from certdash.discovery.snapshot import Ref
from certdash.pki import chains, reading
from certdash.pki.certificates import Certificate
from certdash.rotation.actions import locks, objects
from certdash.rotation.actions.base import Action, PlannedStep
from certdash.rotation.actions.jobs import AwaitJobs
from certdash.rotation.actions.objects import Json, dig
from certdash.rotation.actions.repoints import Rename
from certdash.rotation.actions.restarts import Restart, SkipRestart
from certdash.rotation.actions.waits import Pause, Settle
from certdash.rotation.actions.writes import Create, Edit, Write
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner.consumers import plan_consumers, reload_note
from certdash.rotation.planner.context import RolloutOptions
from certdash.rotation.planner.draft import Change, Draft, Phase
from certdash.rotation.planner.git import through_git
from certdash.rotation.planner.next_apply import note_next_apply
from certdash.rotation.planner.serving import ServingChecks

# Leaves room for a step that is chosen at the start, such as the handshake.
BATCH_SPACING = 10
SUCCEEDS = "certdash.io/succeeds"
# On a successor these would invite the old object's owner to prune or overwrite it.
OWNER_MARKS = re.compile(
    r"kubectl\.kubernetes\.io/|meta\.helm\.sh/|app\.kubernetes\.io/managed-by|cert-manager\.io/"
    r"|.*(fluxcd\.io|argoproj\.io|external-secrets\.io)/|" + re.escape(locks.ANNOTATION)
)


class Schedule:
    def __init__(self, draft: Draft, rollout: RolloutOptions, only_stale: bool) -> None:
        self.draft, self.rollout, self.only_stale = draft, rollout, only_stale
        self.steps: list[PlannedStep] = []
        self.batches = itertools.count(BATCH_SPACING, BATCH_SPACING)
        self.written: set[ClusterObject] = set()
        self.names: dict[ClusterObject, str] = {}  # the latest successor of each immutable object

    def build(self) -> list[PlannedStep]:
        phases = [each for each in self.draft.phases if each]
        for number, each in enumerate(phases, 1):
            self.add_phase(number, each, is_last=each is phases[-1])
        restarted = (each.action.obj for each in self.steps if isinstance(each.action, Restart))
        for obj in restarted:
            self.draft.notes.pop(reload_note(obj), None)
        return self.steps

    def add(self, number: int, actions: Iterable[Action], wave: int = 0) -> None:
        batch = next(self.batches)
        self.steps += [PlannedStep(action, number, batch, wave) for action in actions]

    def add_phase(self, number: int, phase: Phase, is_last: bool) -> None:
        renames: dict[ClusterObject, Rename] = {}
        batches: dict[ClusterObject, list[Action]] = defaultdict(list)
        first = list(phase.first_steps)
        writes = through_git(self.draft, phase, list(self.writes(phase, renames)))
        for obj, write in zip(phase.changes, writes, strict=True):
            if phase.hand_over and isinstance(write, Write):
                first += phase.hand_over(write)
            else:
                batches[phase.together.get(obj, obj)].append(write)
        for batch in (*([action] for action in first), *batches.values()):
            self.add(number, batch)
        waves, others = plan_consumers(self.draft, phase.affected, renames, self.rollout)
        checks = ServingChecks(self.draft, phase, renames, self.only_stale)
        wave = self.add_waves(number, checks.added_to(waves), 0, is_last)
        for wait, affected in phase.stages:
            wait = wait or Settle(self.rollout.settle_seconds, obj=self.draft.target)
            self.add(number, [wait], wave + 1)
            waves, more = plan_consumers(self.draft, affected, {}, self.rollout)
            wave = self.add_waves(number, checks.added_to(waves), wave + 1, is_last)
            others = list(dict.fromkeys([*others, *more]))
        jobs = [replace(each, blocks=not is_last) for each in others if isinstance(each, AwaitJobs)]
        self.add(number, (each for each in others if not isinstance(each, AwaitJobs)))
        self.add(number, jobs)
        self.add(number, phase.last_steps)
        if is_last:
            return
        target = self.draft.target
        if is_read_live(phase) and self.rollout.settle_seconds:
            self.add(number, [Settle(self.rollout.settle_seconds, obj=target)])
        if left := [str(each.obj) for each in others if isinstance(each, SkipRestart)]:
            until = f"the pods of {', '.join(left)} have been replaced"
            self.add(number, [Pause("will-not-roll", until, obj=target)])
        if phase.final_pause:
            self.add(number, [phase.final_pause])

    def add_waves(self, number: int, waves: list[list[Restart]], after: int, is_last: bool) -> int:
        """Returns the number of the last."""
        for wave, restarts in enumerate(waves, after + 1):
            placed = (replace(each, is_first=number == 1, blocks=not is_last) for each in restarts)
            self.add(number, placed, wave)
        return after + len(waves)

    def writes(self, phase: Phase, renames: dict[ClusterObject, Rename]) -> Iterator[Action]:
        for obj, change in phase.changes.items():
            found = self.draft.context.object(obj)
            edits = tuple(self.edit(obj, change, key) for key in change.after)
            if found.get("immutable"):
                create = self.successor(obj, found, change, edits)
                old, new = self.names.get(obj, obj.ref.name), create.obj.ref.name
                renames[obj], self.names[obj] = Rename(obj.ref.kind, old, new), new
                yield create
            else:
                is_first = obj not in self.written
                expected = objects.content_digest(found, change.before) if is_first else ""
                self.written.add(obj)
                if not phase.hand_over:
                    note_next_apply(self.draft, obj, change)
                yield Write(edits, change.purpose, expected, obj=obj)

    def edit(self, obj: ClusterObject, change: Change, key: str) -> Edit:
        before, after = change.before.get(key), change.after[key]
        old, new = (self.draft.read_at(obj, key, each) for each in (before or b"", after))
        kept = set(new.certificates)
        pairs = (
            [each for each in leaves(old) if each not in kept] if key in change.pair_keys else []
        )
        leaving = pairs or [each for each in old.certificates if each not in kept]
        return Edit(
            key,
            "" if before is None else self.draft.keep_at(obj, key, before),
            self.draft.keep_at(obj, key, after),
            tuple(each.sha256 for each in leaving),
            bool(pairs),
        )

    def successor(
        self, obj: ClusterObject, found: Json, change: Change, edits: tuple[Edit, ...]
    ) -> Create:
        """Nodes go on serving an immutable object that was deleted and made again."""
        values = change.before | change.after
        stem = dig(found, "metadata", "annotations").get(SUCCEEDS) or obj.ref.name
        if not obj.ref.name.startswith(stem):
            stem = obj.ref.name
        suffix = objects.content_digest(found, values)[:8]
        name = f"{stem[: LONGEST_NAME - 9].rstrip('.-')}-{suffix}"
        metadata = {part: without_owner_marks(found, part) for part in ("labels", "annotations")}
        metadata["annotations"][SUCCEEDS] = stem
        fields: Json = {key: found[key] for key in ("type", "immutable") if key in found}
        fields["metadata"] = metadata
        manifest = objects.encode_manifest(fields, list(dig(found, "binaryData")))
        self.draft.note(
            f"{obj} is immutable, so its consumers move to a new name. It stays as it is; "
            "delete it once you no longer need to undo this.",
            obj,
        )
        return Create(
            {key: self.draft.keep(value) for key, value in values.items()},
            self.draft.keep(manifest),
            f"to replace {obj.ref.name}",
            obj,
            edits,
            obj=ClusterObject(obj.cluster, Ref(obj.ref.kind, obj.ref.namespace, name)),
        )


def leaves(found: reading.Contents) -> list[Certificate]:
    if found.keystore:
        return [each for each in found.certificates if each.sha256 in found.keystore.key_entries]
    return [chains.find_leaf(found.certificates)] if found.certificates else []


def without_owner_marks(found: Json, part: str) -> Json:
    return {k: v for k, v in dig(found, "metadata", part).items() if not OWNER_MARKS.match(k)}


def is_read_live(phase: Phase) -> bool:
    return any(
        not loc.obj.ref.namespace or any(c.update_mode == "live" for c in loc.location.consumers)
        for loc in itertools.chain(phase.affected, *(stage.affected for stage in phase.stages))
    )
