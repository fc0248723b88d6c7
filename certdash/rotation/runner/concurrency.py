"""Rotations that restart the same workload run one after the other.

Run together, each would count the other's pods as its own, and roll back on the other's failure.
"""

import datetime as dt

from django.db import transaction
from django.db.models import F

from certdash.rotation.models import Rotation, RotationObject
from certdash.rotation.models.rotations import MOVING
from certdash.rotation.plan import ClusterObject
from certdash.rotation.runner.lease import RunContext

# So that a bulk reissue does not restart everything at once.
MAX_PER_CLUSTER = 5


def acquire_slot(context: RunContext, workloads: set[ClusterObject]) -> str:
    """Returns why the rotation must wait, or "" once it has a slot, which ends with the lease."""
    rotation, now = context.rotation, context.clock.now()
    if not workloads or rotation.turn == context.token:
        return ""
    if obstacle := why_blocked(rotation, workloads, now):
        return obstacle
    with transaction.atomic():
        # With these rows locked, no two runners decide at the same moment.
        list(Rotation.objects.filter(state__in=MOVING).select_for_update().values_list("pk"))
        if not (obstacle := why_blocked(rotation, workloads, now)):
            context.update(turn=context.token)
    return obstacle


def why_blocked(rotation: Rotation, workloads: set[ClusterObject], now: dt.datetime) -> str:
    with_slot = Rotation.objects.filter(state__in=MOVING, turn=F("runner"), lease_until__gt=now)
    others = with_slot.exclude(pk=rotation.pk)
    kinds = {workload.ref.kind for workload in workloads}
    rows = RotationObject.objects.filter(rotation__in=others, kind__in=kinds)
    for row in rows.select_related("cluster"):
        if row.obj in workloads:
            return f"Waiting for rotation {row.rotation_id}, which restarts {row.ref} too."
    in_cluster = others.filter(cluster=rotation.cluster)
    if not rotation.started_at and in_cluster.count() >= MAX_PER_CLUSTER:
        return f"Waiting for one of the {MAX_PER_CLUSTER} rotations running in this cluster to end."
    return ""
