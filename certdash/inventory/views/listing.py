"""The inventory: search, facets and the list."""

from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.views.decorators.http import require_safe

from certdash.accounts.access import Access, access_of
from certdash.inventory.models import SavedView
from certdash.inventory.queries import scope, search
from certdash.inventory.queries.facets import COUNTED, break_down
from certdash.inventory.queries.filters import LocationFilter
from certdash.inventory.queries.freshness import freshness_of
from certdash.inventory.queries.location_rows import SORTS, LocationRow, list_locations
from certdash.inventory.views.paging import Page

PERIODS = {
    "expired": "Already expired",
    "7d": "Within 7 days",
    "30d": "Within 30 days",
    "90d": "Within 90 days",
    "this-month": "This month",
    "next-month": "Next month",
}
NAMED_CERTIFICATES = 6
SUGGESTIONS = 50


def page_filters(request: HttpRequest) -> LocationFilter:
    """Public roots are folded away unless they, or one certificate, are asked for."""
    query = request.GET.copy()
    query["roots"] = query.get("roots") or ("show" if query.get("holds") else "hide")
    return LocationFilter(query, access=access_of(request))


def sort_of(request: HttpRequest) -> str:
    sort = request.GET.get("sort", "")
    return sort if sort.removeprefix("-") in SORTS else "expiry"


def without_blanks(query: QueryDict) -> QueryDict:
    """Without the empty fields that a form sends, and back at the first page."""
    kept = QueryDict(mutable=True)
    for name, values in query.lists():
        if name != "page" and any(values):
            kept.setlist(name, [value for value in values if value])
    return kept


def _namespaces(access: Access, typed: str) -> list[str]:
    """Suggestions for the namespace box."""
    names = scope.locations(access).filter(namespace__gte=typed).exclude(namespace="")
    distinct = names.order_by("namespace").values_list("namespace", flat=True).distinct()
    return list(distinct[:SUGGESTIONS])


def _results(request: HttpRequest, filters: LocationFilter, query: QueryDict) -> dict[str, Any]:
    access, given = filters.access, filters.given
    page: Page[LocationRow] = Page.asked_for(request)
    fold = query.get("copies") != "each"
    visible = scope.certificates(access).defer("der")
    named = search.named_certificates(visible, given["q"]) if "q" in given else visible.none()
    about = [given[name] for name in ("holds", "under") if name in given]
    return {
        "page": page.fill(list_locations(filters.qs, access, page.wanted, sort_of(request), fold)),
        "breakdown": break_down(filters, query),
        "folded_roots": filters.hidden_roots()[: COUNTED + 1].count(),
        "namespaces": _namespaces(access, query.get("namespace", "")),
        "named": named.order_by("label")[:NAMED_CERTIFICATES],
        "about": visible.filter(pk__in=about),
        "fold": fold,
    }


@require_safe
def inventory(request: HttpRequest) -> HttpResponse:
    filters = page_filters(request)
    query = without_blanks(request.GET)
    period = query.get("expires", "")
    context = {
        "filters": filters,
        "query": query,
        "sort": sort_of(request),
        "counted": COUNTED,
        "periods": PERIODS | ({period: PERIODS.get(period, period)} if period else {}),
        "freshness": freshness_of(filters.access),
        "saved_views": SavedView.objects.filter(user=request.user.pk),
        **(_results(request, filters, query) if filters.is_valid() else {}),
    }
    return render_list(request, "inventory/list.html", context, query)


def render_list(
    request: HttpRequest, template: str, context: dict[str, Any], query: QueryDict
) -> HttpResponse:
    """The whole page, or for its own filter form just the results, with the address to show."""
    if request.headers.get("HX-Target") != "results":
        response = render(request, template, context)
    else:
        response = render(request, f"{template}#results", context)
        response["HX-Replace-Url"] = f"{request.path}?{query.urlencode()}".removesuffix("?")
    response["Vary"] = "HX-Target"
    return response
