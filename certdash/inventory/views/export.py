"""The filtered inventory as CSV: one line for each location, with nothing folded."""

from collections.abc import Iterator, Sequence

from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from certdash.inventory.models import Finding, Location
from certdash.inventory.queries import scope
from certdash.inventory.queries.facets import STATUS_NAMES
from certdash.inventory.queries.filters import LocationFilter
from certdash.inventory.queries.location_rows import ordering
from certdash.inventory.views.listing import page_filters, sort_of
from certdash.spreadsheet import csv_lines

HEADER = (
    *("cluster", "kind", "namespace", "name", "key", "status", "findings", "expires_at"),
    *("renewal", "owner", "consumers", "subject", "issuer", "names", "not_after", "serial"),
    "sha256",
)


def _cells(location: Location) -> list[str]:
    consumers = dict.fromkeys(str(consumer.ref) for consumer in location.consumers.all())
    cells = [
        *(location.cluster.name, location.kind, location.namespace, location.name, location.key),
        STATUS_NAMES[location.severity],
        " ".join(sorted({finding.code for finding in location.findings.all()})),
        location.expires_at.isoformat() if location.expires_at else "unknown",
        location.renewal,
        location.manager,
        "; ".join(consumers) or "no consumer found",
    ]
    if primary := location.certificate:
        cells += [
            primary.subject,
            primary.issuer,
            " ".join(primary.names),
            primary.not_after.isoformat(),
        ]
        cells += [primary.serial, primary.sha256]
    return cells + [""] * (len(HEADER) - len(cells))


def _table(filters: LocationFilter, sort: str) -> Iterator[Sequence[str]]:
    yield HEADER
    locations = (
        filters.qs.select_related("certificate")
        .defer("details_json", "certificate__der")
        .prefetch_related(
            "cluster",
            Prefetch(
                "consumers", scope.consumers(filters.access).defer("details_json").order_by("pk")
            ),
            Prefetch("findings", Finding.objects.still_open().only("code", "location")),
        )
        .order_by(*ordering(sort, fold=False))
    )
    yield from map(_cells, locations.iterator(chunk_size=900))


@require_safe
def export(request: HttpRequest) -> HttpResponseBase:
    filters = page_filters(request)
    if not filters.is_valid():
        return render(request, "inventory/bad_filter.html", {"filters": filters}, status=400)
    return StreamingHttpResponse(
        csv_lines(_table(filters, sort_of(request))),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": 'attachment; filename="certdash-inventory.csv"'},
    )
