"""The inventory page, and its CSV."""

from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from certdash.inventory.models import SavedView
from certdash.inventory.queries.export import csv_rows
from certdash.inventory.queries.facets import COUNTED
from certdash.inventory.queries.freshness import freshness_of
from certdash.inventory.queries.listing import describe_matches
from certdash.inventory.queries.location_rows import LocationRow, list_locations
from certdash.inventory.views.lists import Page, page_filters, render_list, sort_of, without_blanks
from certdash.spreadsheet import csv_lines

PERIODS = {
    "expired": "Already expired",
    "7d": "Within 7 days",
    "30d": "Within 30 days",
    "90d": "Within 90 days",
    "this-month": "This month",
    "next-month": "Next month",
}


@require_safe
def inventory(request: HttpRequest) -> HttpResponse:
    filters = page_filters(request)
    query = without_blanks(request.GET)
    period = query.get("expires", "")
    context: dict[str, Any] = {
        "filters": filters,
        "query": query,
        "sort": sort_of(request),
        "counted": COUNTED,
        "periods": PERIODS | ({period: PERIODS.get(period, period)} if period else {}),
        "freshness": freshness_of(filters.access),
        "saved_views": SavedView.objects.filter(user=request.user.pk),
    }
    if filters.is_valid():
        page: Page[LocationRow] = Page.asked_for(request)
        fold = query.get("copies") != "each"
        page.fill(list_locations(filters.qs, filters.access, page.wanted, sort_of(request), fold))
        context |= {"page": page, **describe_matches(filters, query)}
    return render_list(request, "inventory/list.html", context, query)


@require_safe
def export(request: HttpRequest) -> HttpResponseBase:
    filters = page_filters(request)
    if not filters.is_valid():
        return render(request, "inventory/bad_filter.html", {"filters": filters}, status=400)
    return StreamingHttpResponse(
        csv_lines(csv_rows(filters, sort_of(request))),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": 'attachment; filename="certdash-inventory.csv"'},
    )
