"""Whether each cluster's inventory is complete and up to date."""

import datetime as dt
from dataclasses import dataclass

from certdash.accounts.access import Access, Role
from certdash.inventory.models import Cluster
from certdash.inventory.queries import scope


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
