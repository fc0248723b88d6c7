"""Turns the writes to objects that are defined in Git into commits."""

from msgspec.structs import replace

from certdash.pki.reading import read_value
from certdash.rotation.actions.base import Action
from certdash.rotation.actions.commits import Commit
from certdash.rotation.actions.writes import Write
from certdash.rotation.errors import Refused
from certdash.rotation.plan import ClusterObject, Problem, digest
from certdash.rotation.planner.draft import Change, Draft, Phase

# The managers that apply what a commit says.
APPLIED_FROM_GIT = ("flux", "argocd", "sealed-secrets")


def through_git(draft: Draft, phase: Phase, writes: list[Action]) -> list[Action]:
    """A phase's commits share a pull request, so they are put in one batch."""
    if not (defined_in := draft.context.defined_in):
        return writes
    actions: list[Action] = []
    committed: list[ClusterObject] = []
    for obj, write in zip(phase.changes, writes, strict=True):
        if not (file := defined_in(obj)):
            draft.note(f"No repository defines {obj}, so certdash writes it to the cluster.", obj)
            actions.append(write)
        elif isinstance(write, Write):
            commit = Commit(write.edits, write.purpose, write.expected, obj=obj, file=file)
            actions.append(replace(commit, kept=kept_keys(phase.changes[obj])))
            committed.append(obj)
        else:
            message = f"{obj} is immutable, so its successor needs a new name in {file.path}"
            raise refusal(obj, f"{message} and in what mounts it. Make that change yourself.")
    for obj, other in phase.together.items():
        if obj in phase.changes and other in phase.changes:
            homes = {file and file.repository for file in map(defined_in, (obj, other))}
            if len(homes) > 1:
                message = f"{obj} and {other} must change together, but are not in one repository."
                raise refusal(obj, message)
    phase.together |= dict.fromkeys(committed, committed[0])
    return actions


def kept_keys(change: Change) -> tuple[tuple[str, str], ...]:
    """A renewal may keep its private key, which someone else's commit can then replace."""
    others = ((key, value) for key, value in change.before.items() if key not in change.after)
    return tuple((k, digest(v)) for k, v in others if change.pair_keys and read_value(v).has_key)


def refusal(obj: ClusterObject, message: str) -> Refused:
    return Refused([Problem("not-editable", message, obj)])
