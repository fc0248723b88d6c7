"""What needs attention now, and what expires in the next twelve months."""

import datetime as dt
from dataclasses import dataclass
from typing import Any

from django.db.models import Count, Q, QuerySet, Value
from django.http import QueryDict
from django.utils import timezone

from certdash.accounts.access import Access
from certdash.inventory.models import Location, Renewal, Severity
from certdash.inventory.queries import periods, scope
from certdash.inventory.queries.filters import LocationFilter
from certdash.inventory.queries.finding_rows import count_findings, list_findings
from certdash.inventory.queries.location_rows import list_locations

FINDING_ROWS = 7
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
    """For each span, how many certificates have manual renewal and how many automatic."""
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


def _upcoming(access: Access, period: str) -> dict[str, Any]:
    """The two lists under the timeline: for the chosen period, or else from now on."""
    query = QueryDict(mutable=True)
    query["expires"] = period
    chosen = LocationFilter(query, access=access)
    locations = chosen.qs
    if not chosen.given:
        locations = scope.locations(access).filter(periods.expiring(timezone.now(), None))
    wanted = slice(UPCOMING_ROWS)
    return {
        "period": chosen.given.get("expires", ""),
        "manual": list_locations(locations.filter(renewal=Renewal.MANUAL), access, wanted),
        "automatic": list_locations(locations.filter(renewal=Renewal.AUTOMATIC), access, wanted),
    }


def summarize(access: Access, period: str) -> dict[str, Any]:
    serious = scope.findings(access).filter(severity__in=[Severity.WARNING, Severity.CRITICAL])
    active = serious.open().filter(Q(snoozed_until=None) | Q(snoozed_until__lte=timezone.now()))
    by_severity, _ = count_findings(active)
    locations = scope.locations(access)
    return {
        "has_locations": locations.exists(),
        "critical": by_severity[Severity.CRITICAL],
        "warnings": by_severity[Severity.WARNING],
        "finding_count": by_severity.total(),
        "snoozed": serious.open().filter(snoozed_until__gt=timezone.now()).count(),
        "unknown": locations.filter(periods.UNKNOWN).count(),
        "findings": list_findings(active, access, slice(FINDING_ROWS)),
        "months": timeline(locations),
        **_upcoming(access, period),
    }
