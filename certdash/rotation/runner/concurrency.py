"""Rotations that restart the same workload take turns.

Together, each would count the other's pods as its own, and go back on the other's failure.
"""

import datetime as dt

from django.db import transaction
from django.db.models import F

from certdash.rotation.models import Rotation, RotationObject
from certdash.rotation.models.rotations import MOVING
from certdash.rotation.plan import ClusterObject
from certdash.rotation.runner.lease import RunContext

# In one cluster, so that a bulk reissue does not restart everything at once.
MOST_AT_ONCE = 5


def take(context: RunContext, workloads: set[ClusterObject]) -> str:
    """Why it must wait, or "" once it has its turn. A turn lasts as long as the runner's lease."""
    if not workloads or context.rotation.turn == context.token:
        return ""
    if obstacle := ahead_of(context.rotation, workloads, context.clock.now()):
        return obstacle
    with transaction.atomic():
        # With these rows held, no two runners decide at the same moment.
        list(Rotation.objects.filter(state__in=MOVING).select_for_update().values_list("pk"))
        if not (obstacle := ahead_of(context.rotation, workloads, context.clock.now())):
            context.update(turn=context.token)
    return obstacle


def ahead_of(rotation: Rotation, workloads: set[ClusterObject], now: dt.datetime) -> str:
    busy = Rotation.objects.filter(state__in=MOVING, turn=F("runner"), lease_until__gt=now).exclude(
        pk=rotation.pk
    )
    rows = RotationObject.objects.filter(
        rotation__in=busy, kind__in={w.ref.kind for w in workloads}
    )
    for row in rows.select_related("cluster"):
        if row.obj in workloads:
            return f"Waiting for rotation {row.rotation_id}, which restarts {row.ref} too."
    if not rotation.started_at and busy.filter(cluster=rotation.cluster).count() >= MOST_AT_ONCE:
        return f"Waiting for one of the {MOST_AT_ONCE} rotations that are running in this cluster."
    return ""
