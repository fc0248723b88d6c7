"""The running pods that may still hold what a location held before."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Prefetch
from django.utils import timezone

from certdash.accounts.access import Access, Role
from certdash.discovery.snapshot import Ref
from certdash.inventory.models import Finding, Location
from certdash.inventory.queries import scope
from certdash.inventory.queries.query_hints import Ids
from certdash.rules.stale import StalePod, stale_pods

MOST_STALE_LOCATIONS = 20


@dataclass(frozen=True)
class StaleWorkload:
    ref: Ref  # the top controller, which has the page
    workload: Ref
    pods: list[StalePod]


@dataclass(frozen=True)
class StaleLocation:
    location: Location
    workloads: list[StaleWorkload]
    can_operate: bool


def _workloads(location: Location, flagged: set[str], only: Ref | None) -> list[StaleWorkload]:
    """Only workloads with a finding. A pod with several mounts is listed once, as most certain."""
    found: dict[tuple[Ref, Ref], dict[str, StalePod]] = {}
    for consumer in (row.details for row in location.consumers.all()):
        workload = consumer.workload or consumer.ref
        if str(workload) in flagged and only in (None, consumer.ref):
            for stale in stale_pods(location.details, consumer, timezone.now()):
                pods = found.setdefault((consumer.ref, workload), {})
                if stale.certainty == "certain" or stale.pod.name not in pods:
                    pods[stale.pod.name] = stale
    return [StaleWorkload(*refs, list(pods.values())) for refs, pods in found.items()]


def stale_locations(
    location_ids: Iterable[int], access: Access, only: Ref | None = None
) -> list[StaleLocation]:
    """Those of these locations that have stale pods: of any consumer, or `only` of one."""
    findings = Finding.objects.still_open().filter(
        location__in=Ids(location_ids), code="stale-pods"
    )
    flagged: dict[int, set[str]] = {}
    for pk, workload in findings.values_list("location", "about"):
        flagged.setdefault(pk, set()).add(workload)
    rows = (
        Location.objects.filter(pk__in=flagged)
        .select_related("cluster")
        .prefetch_related(Prefetch("consumers", scope.consumers(access).order_by("pk")))
        .order_by("-severity", "pk")
    )
    return [
        StaleLocation(row, workloads, access.allows(Role.OPERATOR, row.cluster.name, row.namespace))
        for row in rows[:MOST_STALE_LOCATIONS]
        if (workloads := _workloads(row, flagged[row.pk], only))
    ]
