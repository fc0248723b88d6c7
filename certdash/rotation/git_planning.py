"""The I/O of planning through Git: which file defines each object, and whether it can be edited."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from certdash.discovery.snapshot import Location
from certdash.errors import UsageError
from certdash.gitops.definitions import generated
from certdash.gitops.deployments import is_replaced_on_sync
from certdash.gitops.errors import CannotEdit, GitError
from certdash.kube.client import FIELD_MANAGER
from certdash.rotation import goals
from certdash.rotation.actions.base import PlannedStep
from certdash.rotation.actions.commits import Commit, GitFile
from certdash.rotation.actions.hand_over import AwaitIssuance, Release
from certdash.rotation.checkouts import Checkout
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import Refused
from certdash.rotation.goals import Goal
from certdash.rotation.models import Repository
from certdash.rotation.plan import GIT_AHEAD, ClusterObject, Note, Problem
from certdash.rotation.planner.context import PlanningContext
from certdash.rotation.planner.draft import PlanResult, shortened_notes
from certdash.rotation.planner.git import APPLIED_FROM_GIT
from certdash.rotation.planner.hand_over import ARGO_PRUNE
from certdash.text import listed

# With --output nothing is restarted, so these do not arise.
OF_RESTARTS = ("downtime", "will-not-roll")
GIVEN = (goals.Upload, goals.RenewedIntermediate)
REPLACED = (
    "Argo CD syncs the Secret with Replace=true, so it would drop certdash's annotation and prune "
    f"the Secret. Set {ARGO_PRUNE} to Prune=false in its manifest first."
)


def with_git_decided(goal: Goal, context: PlanningContext) -> Goal:
    """The pages leave it open: through Git if the object comes from a repository that is set up."""
    if not isinstance(goal, goals.Editing):
        return goal
    if goal.method == "renewal":
        if goal.git or goal.output:
            raise UsageError("A controller writes a renewed certificate, so Git has no part in it.")
        return replace(goal, git=False)
    if goal.git is not None:
        return goal
    within = context.within(ClusterObject(context.home, goal.ref))
    return replace(goal, git=any(has_repository(loc.cluster, loc.location) for loc in within))


def has_repository(cluster: str, location: Location) -> bool:
    is_applied = location.owner and location.owner.manager in APPLIED_FROM_GIT
    return bool(is_applied and Repository.covering(cluster, location.ref.namespace))


class Definitions:
    """Answers the planner's `defined_in`. Each repository is fetched once, when it is needed."""

    def __init__(
        self, goal: goals.Editing, context: PlanningContext, connections: Connections
    ) -> None:
        self.goal, self.context, self.connections = goal, context, connections
        self.target = ClusterObject(context.home, goal.ref)
        self.checkouts: dict[str, Checkout] = {}
        self.found: dict[ClusterObject, GitFile | None] = {}

    def __call__(self, obj: ClusterObject) -> GitFile | None:
        if obj not in self.found:
            self.found[obj] = None
            try:
                self.found[obj] = self.search(obj)
            except CannotEdit as error:
                raise Refused([Problem(error.code, str(error), obj)]) from None
            except GitError as error:
                raise Refused([Problem("git-unreachable", str(error), obj)]) from None
        return self.found[obj]

    def search(self, obj: ClusterObject) -> GitFile | None:
        checkouts = {name: self.checkouts[name] for name in self.open_for(obj)}
        found = [
            GitFile(name, definition.path, definition.form)
            for name, checkout in checkouts.items()
            if (definition := checkout.find(obj.ref))
        ]
        if found[1:]:
            message = f"{obj} is defined in more than one repository: {listed(found)}."
            raise CannotEdit("git-ambiguous", f"{message} An admin can limit each to its folder.")
        if not found and (obj == self.target or self.goal.output):
            raise self.not_found(obj, list(checkouts.values()))
        return found[0] if found else None

    def open_for(self, obj: ClusterObject) -> list[str]:
        client = self.connections.client(obj.cluster)
        if self.goal.output:
            if obj.cluster != self.target.cluster:
                raise UsageError("A folder is edited for one cluster at a time.")
            if not self.checkouts:
                self.checkouts[""] = Checkout.of_folder(self.goal.output, client)
            return [""]
        repositories = Repository.covering(obj.cluster, obj.ref.namespace)
        for each in (each for each in repositories if each.name not in self.checkouts):
            with each.remote().clone() as clone:
                self.checkouts[each.name] = Checkout.of_repository(each, clone, client)
        return [each.name for each in repositories]

    def not_found(self, obj: ClusterObject, searched: list[Checkout]) -> CannotEdit:
        if not searched:
            return CannotEdit(
                "git-not-found",
                f"No Git repository is set up for {obj} in cluster {obj.cluster}. An admin can "
                "add one under Git repositories.",
            )
        for owner in filter(None, (loc.location.owner for loc in self.context.within(obj))):
            if owner.manager == "helm" or (owner.source and owner.source.kind == "HelmRelease"):
                return generated(obj.ref, f"the chart of Helm release {owner.name}")
        return CannotEdit(
            "git-not-found",
            f"No manifest that is applied from {listed(searched)} defines {obj}. certdash looks "
            "for its kind and name in clear, so it misses an object that is renamed or generated.",
        )

    def checked(self, planned: PlanResult) -> PlanResult:
        """Edits the files in memory, so that whatever would stop that refuses the plan."""
        plan, first = planned.plan, dict[ClusterObject, Commit]()
        if plan.refusals:
            return planned
        problems, notes = list(plan.problems), list(plan.notes)
        for action in (step.action for step in planned.steps):
            if isinstance(action, Release) and ARGO_PRUNE in action.annotations:
                if is_replaced_on_sync(self.connections.client(action.obj.cluster), action.obj.ref):
                    problems.append(Problem("cannot-hand-over", REPLACED, action.obj))
            elif isinstance(action, Commit):
                # As one change, from what the cluster holds to what the last phase leaves.
                edits = {e.key: e for e in first.setdefault(action.obj, action).edits}
                for edit in action.edits:
                    edits[edit.key] = replace(edit, before=edits.get(edit.key, edit).before)
                first[action.obj] = replace(action, edits=tuple(edits.values()))
        by_file: dict[GitFile, list[Commit]] = defaultdict(list)
        for commit in first.values():
            by_file[commit.file].append(commit)
        for file, commits in by_file.items():
            obj = commits[0].obj
            try:
                edited = self.checkouts[file.repository].edit(commits, planned.contents)
            except CannotEdit as error:
                problems.append(Problem(error.code, str(error), obj))
                continue
            notes += [Note(each, obj) for each in edited.notes]
            problems += [Problem(GIT_AHEAD, each, obj) for each in edited.doubts]
        plan = replace(plan, problems=tuple(problems), notes=shortened_notes(notes))
        return planned._replace(plan=plan)


def definitions_for(
    goal: Goal, context: PlanningContext, connections: Connections
) -> Definitions | None:
    if not (isinstance(goal, goals.Editing) and (goal.git or goal.output)):
        return None
    context.defined_in = definitions = Definitions(goal, context, connections)
    return definitions


def for_output(planned: PlanResult, goal: goals.Editing, context: PlanningContext) -> PlanResult:
    """Nothing is stored, so a later phase must be one that a second run plans the same."""
    writes = [step for step in planned.steps if step.action.role == "write"]
    is_repeatable = isinstance(goal, goals.EditTrust) or isinstance(goal.source, GIVEN)
    has_phases, problems = len({step.phase for step in writes}) > 1, planned.plan.problems
    if planned.plan.hand_over:
        is_repeatable, problems = False, (*problems, *unless_released(writes, context))
        writes = [step for step in writes if not isinstance(step.action, Release | AwaitIssuance)]
    if (has_phases and not is_repeatable) or not all(isinstance(s.action, Commit) for s in writes):
        message = (
            "This change takes several phases, and certdash must keep its new keys between them. "
            "Use pull requests instead of a folder."
        )
        problems = (*problems, Problem("git-phases", message))
    problems = tuple(each for each in problems if each.code not in OF_RESTARTS)
    return planned._replace(plan=replace(planned.plan, problems=problems))


def unless_released(steps: list[PlannedStep], context: PlanningContext) -> Iterator[Problem]:
    """A folder is edited with the cluster left alone, so the user must make that one change."""
    for release in (step.action for step in steps if isinstance(step.action, Release)):
        if changes := release.metadata(context.object(release.obj)):
            ref, patch = release.obj.ref, json.dumps({"metadata": changes})
            yield Problem(
                "git-prune",
                f"{ref} would be deleted once it is gone from Git. First run: kubectl patch secret "
                f"{ref.name} -n {ref.namespace} --type merge -p {shlex.quote(patch)} "
                f"--field-manager={FIELD_MANAGER}",  # Flux removes what kubectl's own has added
            )
