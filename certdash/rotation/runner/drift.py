"""Finds what has changed in the cluster since a plan was made.

A rotation may wait for days, and be undone days later.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from certdash.accounts.access import Access
from certdash.discovery.resources import path_of
from certdash.rotation.actions.workloads import RESTARTABLE_KINDS
from certdash.rotation.actions.writes import Write, digests_of
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.clusters.reader import FreshReader
from certdash.rotation.clusters.shared_reads import SharedReads
from certdash.rotation.models import Rotation, Step
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner import trust
from certdash.rotation.planner.context import PlanningContext
from certdash.rotation.runner.lease import RunContext
from certdash.text import listed


def overwritten(
    rotation: Rotation, steps: Iterable[Step], connections: Connections
) -> Iterator[tuple[ClusterObject, dict[str, str]]]:
    """The objects that no longer hold what the rotation wrote, with the digests they now have."""
    written: dict[ClusterObject, dict[str, str]] = defaultdict(dict)
    for step in steps:
        if isinstance(step.action, Write) and step.state == Step.State.DONE:
            written[step.action.obj] |= {edit.key: edit.after for edit in step.edits}
    for obj, expected in written.items():
        client = connections.client(obj.cluster, rotation.plan.servers[obj.cluster])
        live = digests_of(obj.ref.kind, client.find(path_of(obj.ref)) or {})
        if changed := {k: live.get(k, "") for k, v in expected.items() if live.get(k, "") != v}:
            yield obj, changed


def missing_from_plan(context: RunContext, phase: list[Step]) -> str:
    """Names the new users of the old certificate that these steps would leave out, if any."""
    if not any(step.edits for step in phase):
        return ""
    plan, touched = context.rotation.plan, touched_objects(context.rotation)
    fresh, known = read_clusters(context, touched), set(plan.known_objects)
    new = {obj for obj in trust.involved(fresh, set(plan.old_trust)) if obj.token() not in known}
    return visible_names(new - touched | set(new_workloads(fresh, phase)), touched)


def broken_by_rollback(context: RunContext) -> str:
    """Names the new objects that would lose trust if a change of CA were rolled back, if any."""
    rotation, plan = context.rotation, context.rotation.plan
    done = [step for step in context.steps if step.state == Step.State.DONE]
    if not (plan.old_trust and any(edit.is_pair for step in done for edit in step.edits)):
        return ""
    touched = touched_objects(rotation)
    fresh = read_clusters(context, touched)
    new = set(new_workloads(fresh, context.steps))
    if rotation.method == "new-ca":
        # Whatever else holds this CA, or a certificate that it issued, came after the plan.
        root = (plan.new[0], *fresh.ancestors(plan.new[0]))[-1]
        new |= trust.involved(fresh, {root.sha256}) - touched
    return visible_names(new, touched)


def touched_objects(rotation: Rotation) -> set[ClusterObject]:
    return {row.obj for row in rotation.touched.select_related("cluster")}


def read_clusters(context: RunContext, touched: set[ClusterObject]) -> PlanningContext:
    namespaces = {obj.ref.namespace for obj in touched}
    # Shared, because the rotations of a bulk reissue all read at the same time.
    access, shared = Access.unrestricted("certdash"), SharedReads()
    reader = FreshReader(context.connections, access, namespaces, shared=shared)
    fresh = PlanningContext(reader, context.rotation.plan.target.cluster, context.clock.now())
    for cluster in sorted({obj.cluster for obj in touched}):
        fresh.include(cluster)
    return fresh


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
    for step in steps:
        keys = {edit.key for edit in step.edits}
        for each in (each for obj in step.action.locks() for each in fresh.within(obj)):
            for consumer in each.location.consumers if each.location.key in keys else ():
                workload = ClusterObject(each.cluster, consumer.workload or consumer.ref)
                needs_restart = consumer.pods and consumer.update_mode != "live"
                can_restart = workload.ref.kind in RESTARTABLE_KINDS
                if needs_restart and can_restart and workload not in planned:
                    yield workload
