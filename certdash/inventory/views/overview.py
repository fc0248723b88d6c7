"""Is anything on fire, what is next, and can this data be trusted."""

import datetime as dt
import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

from django.db.models import Count, Q, QuerySet, Value
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from certdash.accounts.access import Access, access_of
from certdash.inventory.models import Location, Renewal, Severity
from certdash.inventory.queries import periods, scope
from certdash.inventory.queries.filters import LocationFilter, unsnoozed
from certdash.inventory.queries.finding_rows import count_findings, list_findings
from certdash.inventory.queries.freshness import Freshness, freshness_of
from certdash.inventory.queries.location_rows import list_locations

WORK_ROWS = 7
UPCOMING_ROWS = 6
BAR_HEIGHT = 72
THINNEST_BAR = 3


@dataclass
class Month:
    start: dt.date
    manual: int
    automatic: int
    tallest: int = 1

    @property
    def total(self) -> int:
        return self.manual + self.automatic

    @property
    def period(self) -> str:
        return f"{self.start:%Y-%m}"

    @property
    def bars(self) -> list[tuple[str, int, int]]:
        """The name, top and height of each part of the stack."""
        bars, top = [], BAR_HEIGHT + THINNEST_BAR
        for name, count in (("manual", self.manual), ("automatic", self.automatic)):
            if count:
                height = max(THINNEST_BAR, BAR_HEIGHT * count // self.tallest)
                top -= height
                bars.append((name, top, height))
        return bars


def _certificates_by(locations: QuerySet[Location], spans: list[Q]) -> list[tuple[int, int]]:
    """For each span, the certificates that need a person and those that renew themselves."""
    counts = {
        renewal.value: Count("listing_key", distinct=True, filter=Q(renewal=renewal))
        for renewal in (Renewal.MANUAL, Renewal.AUTOMATIC)
    }
    first, *rest = [
        locations.filter(span).annotate(span=Value(n)).values_list("span").annotate(**counts)
        for n, span in enumerate(spans)
    ]
    return [counts[1:] for counts in sorted(first.union(*rest, all=True))]


def timeline(locations: QuerySet[Location]) -> list[Month]:
    starts = [periods.month_after(timezone.localdate(), n) for n in range(12)]
    spans = [periods.expiring(*periods.month_span(start)) for start in starts]
    counts = _certificates_by(locations, spans)
    tallest = max(map(sum, counts))
    return [Month(start, *count, tallest) for start, count in zip(starts, counts, strict=True)]


def _upcoming(request: HttpRequest, access: Access) -> dict[str, Any]:
    """The two lists under the timeline: for the chosen month, or else from now on."""
    query = QueryDict(mutable=True)
    query["expires"] = request.GET.get("expires", "")
    filters = LocationFilter(query, access=access)
    locations = filters.qs
    if not filters.given:
        locations = scope.locations(access).filter(periods.expiring(timezone.now(), None))
    wanted = slice(UPCOMING_ROWS)
    return {
        "period": filters.given.get("expires", ""),
        "manual": list_locations(locations.filter(renewal=Renewal.MANUAL), access, wanted),
        "automatic": list_locations(locations.filter(renewal=Renewal.AUTOMATIC), access, wanted),
    }


def _stamp(freshness: Freshness, address: str) -> str:
    """Changes when the page would: on a write, a scan, a new doubt, or the next minute."""
    clusters = [(c.pk, c.revision, c.scanned_at, c.scan_progress) for c in freshness.clusters]
    state = (clusters, len(freshness.problems), len(freshness.scanning), f"{timezone.now():%H%M}")
    return hashlib.sha256(repr((address, state)).encode()).hexdigest()[:16]


@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    freshness = freshness_of(access)
    stamp = _stamp(freshness, request.get_full_path())
    if request.headers.get("X-Shown") == stamp:
        return HttpResponse(status=204)

    serious = scope.findings(access).filter(severity__in=[Severity.WARNING, Severity.CRITICAL])
    work = serious.filter(unsnoozed())
    counts: Counter[int] = Counter()
    for severity, _, rows in count_findings(work):
        counts[severity] += rows
    locations = scope.locations(access)
    context = {
        "freshness": freshness,
        "stamp": stamp,
        "has_locations": locations.exists(),
        "critical": counts[Severity.CRITICAL],
        "warnings": counts[Severity.WARNING],
        "task_count": counts.total(),
        "snoozed": serious.filter(resolved_at=None, snoozed_until__gt=timezone.now()).count(),
        "unknown": locations.filter(periods.UNKNOWN).count(),
        "tasks": list_findings(work, access, slice(WORK_ROWS)),
        "months": timeline(locations),
        **_upcoming(request, access),
    }
    return render(request, "inventory/overview.html", context)
