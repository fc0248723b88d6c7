"""Each cluster's last scan and counts, limited to what the viewer may see."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Count, Sum

from certdash.accounts.access import Access, Role
from certdash.inventory.models import Cluster, FacetCount, Location, Severity

BADGES = {
    Cluster.Outcome.NONE: "unknown",
    Cluster.Outcome.COMPLETE: "ok",
    Cluster.Outcome.PARTIAL: "warning",
    Cluster.Outcome.FAILED: "critical",
}


@dataclass
class ClusterStatus:
    cluster: Cluster
    # A scan's errors and progress name other namespaces, so they are for those who see them all.
    sees_all: bool
    can_scan: bool
    can_edit: bool
    locations: int = 0
    critical: int = 0
    warning: int = 0

    @property
    def overdue(self) -> bool:
        return self.cluster.scan_outcome != Cluster.Outcome.FAILED and self.cluster.is_overdue()

    @property
    def tone(self) -> str:
        return "critical" if self.overdue else BADGES[Cluster.Outcome(self.cluster.scan_outcome)]

    @property
    def outcome(self) -> str:
        return "Overdue" if self.overdue else self.cluster.get_scan_outcome_display()

    @property
    def reasons(self) -> list[str]:
        return self.cluster.scan_error.splitlines() if self.sees_all else []

    @property
    def progress(self) -> str:
        if not self.cluster.scan_lease:
            return "Waiting for a worker"
        return self.cluster.scan_progress if self.sees_all else ""


def statuses(access: Access, clusters: Iterable[Cluster]) -> list[ClusterStatus]:
    rows = {
        cluster.pk: ClusterStatus(
            cluster,
            sees_all=access.allows(Role.VIEWER, cluster.name),
            can_scan=access.allows_somewhere(Role.OPERATOR, cluster.name),
            can_edit=access.allows(Role.ADMIN, cluster.name),
        )
        for cluster in clusters
    }
    unlimited = [pk for pk, row in rows.items() if row.sees_all]
    precounted = FacetCount.objects.filter(cluster__in=unlimited).values_list("cluster", "severity")
    limited = Location.objects.filter(access.q(), cluster__in=rows.keys() - unlimited)
    # Two queries, since each can then be answered from an index alone.
    for pk, count in limited.values_list("cluster").annotate(Count("pk")):
        rows[pk].locations = count
    at_risk = limited.filter(severity__in=[Severity.WARNING, Severity.CRITICAL])
    counted = at_risk.values_list("cluster", "severity").annotate(Count("pk"))
    for pk, severity, count in (*precounted.annotate(Sum("count")), *counted):
        rows[pk].locations += count * rows[pk].sees_all
        rows[pk].critical += count * (severity == Severity.CRITICAL)
        rows[pk].warning += count * (severity == Severity.WARNING)
    return list(rows.values())
