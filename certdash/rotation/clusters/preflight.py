"""What only the cluster and the database can say against a plan: RBAC, locks and admission."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from django.utils import timezone

from certdash.kube.errors import KubeError, Unauthorized, Unreachable
from certdash.rotation.actions import locks, objects
from certdash.rotation.actions.base import Action
from certdash.rotation.actions.objects import Permission
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import NothingWritten
from certdash.rotation.models import Freeze, RotationObject
from certdash.rotation.models.rotations import RESERVED
from certdash.rotation.plan import ClusterObject, Problem
from certdash.rotation.planner.draft import PlanResult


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
    to_lock = locked_by(actions)
    rivals = RotationObject.objects.filter(written=True, rotation__state__in=RESERVED)
    for row in rivals.exclude(rotation=own).select_related("cluster", "rotation"):
        if row.obj in to_lock:
            to_lock.remove(row.obj)
            state = row.rotation.get_state_display().lower()
            message = (
                f"Another rotation ({row.rotation.pk}) has reserved {row.ref} and is {state}. "
                "Let it finish, resume it or roll it back."
            )
            yield Problem("locked", message, row.obj)
    for obj in sorted(to_lock):
        if read and (lock := locks.rival_lock(read(obj) or {}, "", timezone.now())):
            yield Problem("locked", lock.explain(obj.ref), obj)


def dry_run(planned: PlanResult, connections: Connections) -> list[Problem]:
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
