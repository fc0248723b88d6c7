"""Makes a plan from a fresh read, and adds what only the cluster and the database can say."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.utils import timezone
from msgspec.structs import replace

from certdash.accounts.access import Access, Role
from certdash.errors import CertdashError, UsageError
from certdash.inventory.models import Cluster
from certdash.kube.errors import KubeError, Unauthorized, Unreachable
from certdash.rotation.actions import locks, objects
from certdash.rotation.actions.base import Action
from certdash.rotation.actions.objects import Permission
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.clusters.reader import FreshReader
from certdash.rotation.clusters.shared_reads import SharedReads
from certdash.rotation.errors import NothingWritten, Refused
from certdash.rotation.goals import CreateSecrets, EditTrust, Goal, Reissue, Replace, RestartStale
from certdash.rotation.models import Freeze, RotationObject
from certdash.rotation.models.rotations import RESERVED
from certdash.rotation.plan import ClusterObject, Problem
from certdash.rotation.planner import make_plan, refusal
from certdash.rotation.planner.context import PlanningContext, RolloutOptions
from certdash.rotation.planner.draft import Planned, shortened
from certdash.rules.strength import all_published_keys

OUT_OF_SCOPE = (
    "This would touch objects where you are not an operator. Ask someone who is an operator "
    "wherever the certificate and its CA are used."
)


def published_keys() -> frozenset[str]:
    return all_published_keys(settings.CERTDASH_PUBLISHED_KEYS)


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


def locked_by(actions: Iterable[Action]) -> set[ClusterObject]:
    return {obj for action in actions for obj in action.locks()}


def missing_rights(actions: Iterable[Action], connections: Connections) -> Iterator[Problem]:
    @cache
    def can(cluster: str, permission: Permission) -> bool:
        return connections.client(cluster).can(*permission)

    needs = {(action.obj, each): None for action in actions for each in action.needs()}
    for obj, need in needs:
        # One question settles it for an account with rights everywhere.
        wider = (need._replace(namespace="", name=""), need._replace(name=""), need)
        if not any(can(obj.cluster, each) for each in wider):
            resource = f"{need.resource}.{need.group}" if need.group else need.resource
            where = f" in namespace {need.namespace}" if need.namespace else ""
            message = (
                f"RBAC in cluster {obj.cluster} forbids certdash to {need.verb} {resource}"
                f"{where}, which it must for {obj}. Grant that permission."
            )
            yield Problem("missing-permission", message, obj)


def obstacles(
    actions: Iterable[Action],
    read: Callable[[ClusterObject], objects.Json | None] | None = None,
    own: int | None = None,
) -> Iterator[Problem]:
    """A freeze, and other rotations: those of this installation and, with `read`, of any."""
    if freeze := Freeze.current():
        yield Problem("frozen", str(freeze))
    objs = locked_by(actions)
    rivals = RotationObject.objects.filter(written=True, rotation__state__in=RESERVED)
    for row in rivals.exclude(rotation=own).select_related("cluster", "rotation"):
        if row.obj in objs:
            objs.remove(row.obj)
            state = row.rotation.get_state_display().lower()
            message = (
                f"Another rotation, number {row.rotation.pk}, has {row.ref} and is {state}. "
                "Let it finish, resume it or roll it back."
            )
            yield Problem("locked", message, row.obj)
    for obj in sorted(objs) if read else ():
        if read and (lock := locks.rival_lock(read(obj) or {}, "", timezone.now())):
            yield Problem("locked", lock.explain(obj.ref), obj)


def dry_run(planned: Planned, connections: Connections) -> list[Problem]:
    """Tries every write with the API server's dry run, which runs its admission checks too."""
    problems = []
    for action in (step.action for step in planned.steps):
        try:
            action.dry_run(connections.client(action.obj.cluster), planned.contents)
        except (Unreachable, Unauthorized):
            raise
        except (KubeError, NothingWritten) as error:
            problems.append(Problem("rejected", f"{action.describe()}: {error}", action.obj))
    return problems
