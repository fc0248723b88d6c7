import datetime as dt
from collections.abc import Iterator
from typing import Any

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema

from certdash.accounts.access import access_of
from certdash.api.v1.errors import answers
from certdash.api.v1.listing import Page, Paging, documented, filtered, page_of
from certdash.inventory import models
from certdash.inventory.models.findings import Resolution
from certdash.inventory.queries import scope
from certdash.inventory.queries.filters import FindingFilter

router = Router(tags=["findings"])


class Finding(Schema):
    id: int
    code: str
    severity: str = Field(description="info, warning or critical")
    message: str
    cluster: str
    kind: str
    namespace: str
    name: str
    key: str
    location_id: int | None
    certificate: str | None = Field(description="SHA-256 of the certificate at fault")
    deadline: dt.datetime | None = Field(description="When the certificate at fault expires")
    opened_at: dt.datetime
    resolved_at: dt.datetime | None
    resolution: str = Field(description=f"Why it closed: {', '.join(Resolution.values)}")
    resolution_detail: str = Field(description="The same as a sentence, with its dates")
    acknowledged_by: str
    snoozed_until: dt.datetime | None
    snooze_reason: str


class FindingPage(Page):
    items: list[Finding]


def describe(findings: list[models.Finding]) -> Iterator[dict[str, Any]]:
    for finding in findings:
        yield vars(finding) | {
            "cluster": finding.cluster.name,
            "severity": finding.get_severity_display(),
            "certificate": finding.certificate_id,
        }


@router.get(
    "/findings", response=answers({200: FindingPage}), openapi_extra=documented(FindingFilter)
)
def list_findings(request: HttpRequest, paging: Query[Paging]) -> Any:
    """List the open findings. Set `state` to include resolved ones."""
    rows = filtered(request, FindingFilter).select_related("cluster")
    return page_of(request, rows, paging, describe)


@router.get("/findings/{id}", response=answers({200: Finding}, 404))
def get_finding(request: HttpRequest, id: int) -> Any:
    """Get one finding, open or resolved."""
    return next(describe([get_object_or_404(scope.findings(access_of(request)), pk=id)]))
