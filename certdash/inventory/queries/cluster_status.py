"""Each cluster's last scan and counts, limited to what the viewer may see."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Count, Sum

from certdash.accounts.access import Access, Role
from certdash.inventory.models import Cluster, FacetCount, Location, Severity
from certdash.inventory.queries import scope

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


@dataclass(frozen=True)
class ScanProblem:
    cluster: Cluster
    state: str  # failed, overdue, partial or unscanned
    reason: str
    as_of: dt.datetime | None


@dataclass(frozen=True)
class Freshness:
    clusters: list[Cluster]
    problems: list[ScanProblem]  # the most severe first

    @property
    def is_complete(self) -> bool:
        return bool(self.clusters) and not self.problems

    @property
    def complete_count(self) -> int:
        return len(self.clusters) - len(self.problems)

    @property
    def oldest(self) -> dt.datetime | None:
        return min(filter(None, map(as_of, self.clusters)), default=None)

    @property
    def scanning(self) -> list[Cluster]:
        return [cluster for cluster in self.clusters if cluster.is_scanning]


STATES = ("failed", "overdue", "partial", "unscanned")


def as_of(cluster: Cluster) -> dt.datetime | None:
    return max(filter(None, (cluster.last_good_scan_at, cluster.read_at)), default=None)


def _state(cluster: Cluster) -> str:
    if cluster.scan_outcome == Cluster.Outcome.FAILED:
        return "failed"
    if cluster.is_overdue():
        return "overdue"
    if cluster.scan_outcome == Cluster.Outcome.PARTIAL:
        return "partial"
    return "" if cluster.scan_outcome else "unscanned"


def freshness_of(access: Access, only: int | None = None) -> Freshness:
    rows = scope.clusters(access).defer("contacts", "credentials")
    clusters = list(rows.filter(pk=only) if only else rows)
    problems = [
        # The reason can name namespaces, so it is for those who see the whole cluster.
        ScanProblem(c, state, c.scan_error if access.allows(Role.VIEWER, c.name) else "", as_of(c))
        for c in clusters
        if (state := _state(c))
    ]
    return Freshness(clusters, sorted(problems, key=lambda problem: STATES.index(problem.state)))
