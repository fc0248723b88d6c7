"""Makes a plan from a fresh read, and adds what only the cluster and the database can say."""

from collections.abc import Callable

from django.core.exceptions import PermissionDenied
from django.utils import timezone
from msgspec.structs import replace

from certdash.accounts.access import Access, Role
from certdash.errors import CertdashError, UsageError
from certdash.inventory.models import Cluster
from certdash.rotation.actions import objects
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.clusters.preflight import (
    dry_run,
    locked_by,
    missing_rights,
    obstacles,
    published_keys,
)
from certdash.rotation.clusters.reader import FreshReader
from certdash.rotation.clusters.shared_reads import SharedReads
from certdash.rotation.errors import Refused
from certdash.rotation.goals import CreateSecrets, EditTrust, Goal, Reissue, Replace, RestartStale
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner import make_plan, refusal
from certdash.rotation.planner.context import PlanningContext, RolloutOptions
from certdash.rotation.planner.draft import Planned, shortened

OUT_OF_SCOPE = (
    "This would touch objects where you are not an operator. Ask someone who is an operator "
    "wherever the certificate and its CA are used."
)


def plan(
    cluster: Cluster,
    goal: Goal,
    access: Access,
    connections: Connections,
    rollout: RolloutOptions,
    progress: Callable[[str], None] | None = None,
    shared: SharedReads | None = None,
) -> Planned:
    check_request(cluster, goal, access, connections)
    reader = FreshReader(
        connections,
        access,
        namespaces_of(goal),
        progress,
        with_history=isinstance(goal, RestartStale),
        # A new bundle is tried out in the read itself.
        shared=None if isinstance(goal, EditTrust) else shared,
    )
    try:
        context = context_for(cluster, goal, reader)
        client = connections.client(cluster.name)
        planned = make_plan(context, goal, rollout, lambda source, where: source.ask(client, where))
        if not all(map(reader.allows, touched_by(planned))):
            raise Refused.because("out-of-scope", OUT_OF_SCOPE)
        actions = [step.action for step in planned.steps]
        found = [*missing_rights(actions, connections), *obstacles(actions, reader.object)]
        if not (found or planned.plan.refusals):
            found = dry_run(planned, connections)
    except Refused as refused:
        return refusal(cluster.name, goal, refused)
    servers = {name: client.server for name, client in connections.clients.items()}
    problems = (*planned.plan.problems, *shortened(found))
    return planned._replace(plan=replace(planned.plan, problems=problems, servers=servers))


def check_request(cluster: Cluster, goal: Goal, access: Access, connections: Connections) -> None:
    refs = [each.ref for each in goal.secrets] if isinstance(goal, CreateSecrets) else [goal.ref]
    limits = connections.namespaces(cluster.name)
    for ref in refs:
        access.require(Role.OPERATOR, cluster.name, ref.namespace)
        if ref.kind not in objects.WRITABLE_KINDS:
            raise UsageError(
                f"certdash does not write to a {ref.kind}; change {ref} at its source."
            )
        if not objects.is_valid(ref):
            raise UsageError(f"{str(ref)!r} is not a valid name.")
        if limits and ref.namespace and ref.namespace not in limits:
            raise PermissionDenied(f"certdash is told to keep out of namespace {ref.namespace}.")


def namespaces_of(goal: Goal) -> set[str]:
    if isinstance(goal, Replace) and isinstance(goal.source, Reissue) and goal.source.ca_secret:
        return {goal.ref.namespace, goal.source.ca_secret.namespace}
    return {goal.ref.namespace}


def context_for(cluster: Cluster, goal: Goal, reader: FreshReader) -> PlanningContext:
    context = PlanningContext(reader, cluster.name, timezone.now(), published_keys())
    if isinstance(goal, CreateSecrets):
        return context
    target = ClusterObject(cluster.name, goal.ref)
    if reader.object(target) is None:
        raise CertdashError(f"Cluster {cluster} has no {goal.ref}.")
    context.include(cluster.name)
    for gap in context.snapshots[cluster.name].gaps:
        if gap.covers(goal.ref):
            raise Refused.because("unreadable", f"{goal.ref} could not be read. {gap.reason}")
    if isinstance(goal, Replace) and goal.copies:
        for other in reader.connections.targets or ():
            context.include(other)
    return context


def touched_by(planned: Planned) -> set[ClusterObject]:
    actions = [step.action for step in planned.steps]
    objs = {action.obj for action in actions} | locked_by(actions)
    return objs | {planned.plan.target, *planned.plan.reads}
