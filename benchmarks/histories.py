"""What gathers around an inventory in use: alerts, rotations, audit entries and a policy."""

from itertools import islice

import msgspec
from django.utils import timezone

from certdash.accounts.models import AuditEntry
from certdash.alerts.evaluation import evaluate
from certdash.inventory.models import Location, Policy
from certdash.rotation.models import Rotation
from certdash.rotation.models.rotations import RotationObject
from certdash.rotation.plan import ClusterObject, Plan

PAIRS_PER_ROTATION = 8
ENTRIES_PER_ROTATION = 4
OPERATOR = "operator@example.com"


def add_history() -> None:
    """It grows with the inventory. A real round raises the alerts, and nothing sends them. The
    rotations are finished ones with no steps, since planning one takes a control plane."""
    Policy.objects.create(name="Keys", min_rsa_bits=2048)
    evaluate.run(timezone.now())
    pairs = Location.objects.filter(has_key=True).select_related("cluster").order_by("pk")
    rotated = list(islice(pairs.iterator(), 0, None, PAIRS_PER_ROTATION))
    rotations = Rotation.objects.bulk_create(map(rotation_of, rotated))
    RotationObject.objects.bulk_create(
        RotationObject(
            rotation=one, written=True, cluster=one.cluster, **msgspec.structs.asdict(one.ref)
        )
        for one in rotations
    )
    AuditEntry.objects.bulk_create(
        AuditEntry(
            actor=OPERATOR,
            action="rotation.step",
            cluster=one.cluster.name,
            namespace=one.namespace,
            target=str(one.ref),
            detail={"rotation": one.pk},
        )
        for one in rotations
        for _ in range(ENTRIES_PER_ROTATION)
    )


def rotation_of(location: Location) -> Rotation:
    plan = Plan(
        f"Reissue {location.ref}", ClusterObject(location.cluster.name, location.ref), location.key
    )
    return Rotation(
        cluster=location.cluster,
        **msgspec.structs.asdict(location.ref),
        key=location.key,
        method="reissue",
        title=plan.title,
        spec=msgspec.json.encode(plan).decode(),
        state=Rotation.State.DONE,
        created_by=OPERATOR,
        started_by=OPERATOR,
        started_at=timezone.now(),
        finished_at=timezone.now(),
    )
