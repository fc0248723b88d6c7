import datetime as dt
from collections.abc import Iterator
from functools import partial
from typing import Any

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema, Status

from certdash.accounts.access import Access, Role, access_of
from certdash.api.v1.errors import answers
from certdash.api.v1.listing import Page, Paging, check_parameters, page_of
from certdash.inventory import models
from certdash.inventory.jobs import ask_for_scan
from certdash.inventory.queries import scope
from certdash.inventory.queries.cluster_status import statuses

router = Router(tags=["clusters"])


class Scan(Schema):
    running: bool = Field(description="A scan is running, or is about to start")
    outcome: str | None = Field(description="How the last scan ended: complete, partial or failed")
    errors: list[str] = Field(
        description="What could not be read. Empty if the token is limited to namespaces"
    )
    finished_at: dt.datetime | None
    seconds: float | None
    last_good_at: dt.datetime | None = Field(
        description="Time of the last complete or partial scan"
    )
    overdue: bool


class Cluster(Schema):
    id: int
    name: str
    needs_approval: bool = Field(description="A second person must approve each rotation")
    locations: int = Field(description="How many keys and caBundles hold certificates")
    scan: Scan


class ClusterPage(Page):
    items: list[Cluster]


def describe(access: Access, clusters: list[models.Cluster]) -> Iterator[Cluster]:
    for status in statuses(access, clusters):
        cluster = status.cluster
        scan = Scan(
            running=cluster.is_scanning,
            outcome=cluster.scan_outcome or None,
            errors=status.reasons,
            finished_at=cluster.scanned_at,
            seconds=cluster.scan_seconds,
            last_good_at=cluster.last_good_scan_at,
            overdue=cluster.is_overdue(),
        )
        yield Cluster(
            id=cluster.pk,
            name=cluster.name,
            needs_approval=cluster.needs_approval,
            locations=status.locations,
            scan=scan,
        )


@router.get("/clusters", response=answers({200: ClusterPage}))
def list_clusters(request: HttpRequest, paging: Query[Paging]) -> Any:
    """List the clusters, with the result of each one's last scan."""
    check_parameters(request, ())
    access = access_of(request)
    return page_of(request, scope.clusters(access), paging, partial(describe, access))


@router.get("/clusters/{id}", response=answers({200: Cluster}, 404))
def get_cluster(request: HttpRequest, id: int) -> Cluster:
    """Get one cluster."""
    access = access_of(request)
    return next(describe(access, [get_object_or_404(scope.clusters(access), pk=id)]))


@router.post("/clusters/{id}/scan", response=answers({202: Cluster}, 403, 404))
def scan_cluster(request: HttpRequest, id: int) -> Any:
    """Start a scan. Poll the cluster until `scan.running` is false."""
    access = access_of(request)
    cluster = get_object_or_404(scope.clusters(access), pk=id)
    access.require_somewhere(Role.OPERATOR, cluster.name)
    ask_for_scan(access, cluster)
    return Status(202, next(describe(access, [cluster])))
