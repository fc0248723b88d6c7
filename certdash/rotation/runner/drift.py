"""Finds what has changed in the cluster since a plan was made.

A rotation may wait for days, and be undone days later.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from certdash.discovery.resources import path_of
from certdash.rotation.actions.base import PlannedStep
from certdash.rotation.actions.ca_bundles import KeepCa
from certdash.rotation.actions.effects import Added, Copied, Issued, Removed
from certdash.rotation.actions.workloads import RESTARTABLE_KINDS
from certdash.rotation.actions.writes import Write, digests_of
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.models import Rotation, Step
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner.context import PlanningContext
from certdash.rotation.runner.fresh_read import FreshRead
from certdash.rotation.runner.lease import RunContext
from certdash.rotation.verification import new_violations, with_names_restored
from certdash.text import listed


def overwritten(
    rotation: Rotation, steps: Iterable[Step], connections: Connections
) -> Iterator[tuple[ClusterObject, dict[str, str]]]:
    """The objects that no longer hold what the rotation wrote, with the digests they now have."""
    written: dict[ClusterObject, dict[str, str]] = defaultdict(dict)
    for step in steps:
        if isinstance(step.action, Write) and step.state == Step.State.DONE:
            written[step.action.obj] |= {edit.key: edit.after for edit in step.edits}
        if "written" in step.status:  # by cert-manager, in place of a trial certificate
            written[step.action.obj] = dict(step.status["written"])
    for obj, expected in written.items():
        client = connections.client(obj.cluster, rotation.plan.servers[obj.cluster])
        if (found := client.find(path_of(obj.ref))) is None:
            continue  # uninstalled; its later steps are skipped
        live = digests_of(obj.ref.kind, found)
        if changed := {k: live.get(k, "") for k, v in expected.items() if live.get(k, "") != v}:
            yield obj, changed


def missing_from_plan(context: RunContext, read: FreshRead, phase: list[Step]) -> str:
    """Names the new users of the old certificate that the remaining steps would leave out."""
    number = phase[0].phase
    done = [planned(step) for step in context.steps if step.phase < number]
    rest = [planned(step) for step in context.steps if step.phase >= number]
    new = harmed_by(context, read, done, rest) | set(new_workloads(read.clusters, phase))
    return visible_names(new, read.touched)


def planned(step: Step) -> PlannedStep:
    return PlannedStep(step.action, step.phase, step.batch, step.wave)


def harmed_by(
    context: RunContext, read: FreshRead, done: list[PlannedStep], steps: list[PlannedStep]
) -> set[ClusterObject]:
    """The verifier's answer, without the plan's own objects where it names others too."""
    found = new_violations(context.rotation.plan, context.contents, read.clusters, done, steps)
    harmed = ({each.obj, *each.objects} for each in found if each.check != "availability")
    return {obj for objects in harmed for obj in objects - read.touched or objects}


def has_moved_trust(context: RunContext) -> bool:
    edits = (edit for step in context.steps if step.may_have_changed for edit in step.edits)
    return bool(context.rotation.plan.old_trust) and any(edit.is_pair for edit in edits)


def broken_by_rollback(context: RunContext, read: FreshRead, steps: list[PlannedStep]) -> str:
    """Names the new objects that would lose trust if a change of CA were rolled back, if any."""
    if not has_moved_trust(context):
        return ""
    phases = {step.phase for step in steps}
    forward = (step for step in context.steps if not step.in_rollback and step.phase in phases)
    done = [planned(step) for step in forward if step.may_have_changed]
    # Halfway through a phase, the plan's own objects disagree until the rollback has run.
    new = harmed_by(context, read, done, with_names_restored(done, steps)) - read.touched
    new = {obj for obj in new if not only_signs(read, obj)}
    return visible_names(new | set(new_workloads(read.clusters, context.steps)), read.touched)


def only_signs(read: FreshRead, obj: ClusterObject) -> bool:
    """A cert-manager issuer's CA shakes no hands, and what it has signed counts by itself."""
    consumers = (each for loc in read.clusters.within(obj) for each in loc.location.consumers)
    return {each.via for each in consumers} == {"ca-issuer"}


def created(context: RunContext) -> list[ClusterObject]:
    return [s.action.obj for s in context.steps if s.kind == "create" and s.may_have_changed]


def users_of_created(context: RunContext, read: FreshRead) -> str:
    """Names what uses an object that a rollback would delete, and is not pointed back."""
    users = {user for obj in created(context) for user in users_of(read, obj)}
    return visible_names(users - read.touched, read.touched)


def users_of(read: FreshRead, obj: ClusterObject) -> set[ClusterObject]:
    consumers = (each for loc in read.clusters.within(obj) for each in loc.location.consumers)
    return {ClusterObject(obj.cluster, each.workload or each.ref) for each in consumers}


def visible_names(objects: set[ClusterObject], touched: set[ClusterObject]) -> str:
    # A user who may see the rotation may have access only to the namespaces that it touches.
    scopes = {(obj.cluster, obj.ref.namespace) for obj in touched}
    names = (
        str(obj) if (obj.cluster, obj.ref.namespace) in scopes else "an object elsewhere"
        for obj in sorted(objects)
    )
    return listed(dict.fromkeys(names), most=10)


def new_workloads(fresh: PlanningContext, steps: list[Step]) -> Iterator[ClusterObject]:
    """The workloads that need a restart after these steps' writes, and have no step."""
    planned = {step.action.obj for step in steps}
    for obj, key in changed_keys(steps):
        for each in fresh.within(obj):
            for consumer in each.location.consumers if each.location.key == key else ():
                workload = ClusterObject(each.cluster, consumer.workload or consumer.ref)
                needs_restart = consumer.pods and consumer.update_mode != "live"
                can_restart = workload.ref.kind in RESTARTABLE_KINDS
                if needs_restart and can_restart and workload not in planned:
                    yield workload


def changed_keys(steps: list[Step]) -> Iterator[tuple[ClusterObject, str]]:
    """What these steps write, or have a controller write."""
    # Keeping the old CA in a Bundle leaves its copies as they are.
    unchanged = {step.phase for step in steps if isinstance(step.action, KeepCa)}
    for step in (step for step in steps if step.phase not in unchanged):
        yield from ((obj, edit.key) for obj in step.action.locks() for edit in step.edits)
        for effect in step.action.effects():
            if isinstance(effect, Copied | Issued | Added | Removed):
                yield effect.at
