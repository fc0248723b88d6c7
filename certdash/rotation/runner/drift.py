"""A plan may wait for days, and be undone days later. This looks for what has appeared since."""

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


def newcomers(run: RunContext, steps: list[Step]) -> str:
    """In words, the objects that the pass with these steps would leave out; "" for none."""
    if not any(step.edits for step in steps):
        return ""
    plan, touched = run.rotation.plan, objects_of(run.rotation)
    context, known = fresh_context(run, touched), set(plan.footprint)
    found = {p for p in trust.involved(context, set(plan.old_trust)) if p.token() not in known}
    return in_words(found - touched | set(new_workloads(context, steps)), touched)


def stranded(run: RunContext, steps: list[Step]) -> str:
    """In words, the newcomers that going back on a change of CA would leave untrusted."""
    rotation = run.rotation
    plan, done = rotation.plan, [step for step in steps if step.state == Step.State.DONE]
    if not (plan.old_trust and any(edit.is_pair for step in done for edit in step.edits)):
        return ""
    touched = objects_of(rotation)
    context = fresh_context(run, touched)
    found = set(new_workloads(context, steps))
    if rotation.method == "new-ca":
        # Whatever else holds this CA, or a pair under it, came after the plan.
        root = (plan.new[0], *context.ancestors(plan.new[0]))[-1]
        found |= trust.involved(context, {root.sha256}) - touched
    return in_words(found, touched)


def objects_of(rotation: Rotation) -> set[ClusterObject]:
    return {row.obj for row in rotation.touched.select_related("cluster")}


def fresh_context(run: RunContext, touched: set[ClusterObject]) -> PlanningContext:
    namespaces = {obj.ref.namespace for obj in touched}
    # The rotations of a bulk reissue all ask at once.
    access, shared = Access.unrestricted("certdash"), SharedReads()
    reader = FreshReader(run.connections, access, namespaces, shared=shared)
    context = PlanningContext(reader, run.rotation.plan.target.cluster, run.clock.now())
    for cluster in sorted({obj.cluster for obj in touched}):
        context.include(cluster)
    return context


def in_words(found: set[ClusterObject], touched: set[ClusterObject]) -> str:
    # Whoever may see the rotation may see only the namespaces that it touches.
    scopes = {(obj.cluster, obj.ref.namespace) for obj in touched}
    names = [
        str(obj) if (obj.cluster, obj.ref.namespace) in scopes else "an object elsewhere"
        for obj in sorted(found)
    ]
    return ", ".join(list(dict.fromkeys(names))[:10])


def new_workloads(context: PlanningContext, steps: list[Step]) -> Iterator[ClusterObject]:
    planned = {step.action.obj for step in steps}
    for step in steps:
        keys = {edit.key for edit in step.edits}
        for loc in (loc for obj in step.action.locks() for loc in context.within(obj)):
            for consumer in loc.location.consumers if loc.location.key in keys else ():
                obj = ClusterObject(loc.cluster, consumer.workload or consumer.ref)
                runs = consumer.pods and consumer.update_mode != "live"
                if runs and obj.ref.kind in RESTARTABLE_KINDS and obj not in planned:
                    yield obj


def expected_content(steps: Iterable[Step]) -> dict[ClusterObject, dict[str, str]]:
    """What the finished writes have left in each key, by digest."""
    expected: dict[ClusterObject, dict[str, str]] = defaultdict(dict)
    for step in steps:
        if isinstance(step.action, Write) and step.state == Step.State.DONE:
            expected[step.action.obj] |= {edit.key: edit.after for edit in step.edits}
    return expected


def overwritten(
    rotation: Rotation, steps: Iterable[Step], connections: Connections
) -> Iterator[tuple[ClusterObject, dict[str, str]]]:
    """The objects that no longer hold what the rotation wrote, with what they hold instead."""
    for obj, expected in expected_content(steps).items():
        client = connections.client(obj.cluster, rotation.plan.servers[obj.cluster])
        held = digests_of(obj.ref.kind, client.find(path_of(obj.ref)) or {})
        if changed := {k: held.get(k, "") for k, v in expected.items() if held.get(k, "") != v}:
            yield obj, changed
