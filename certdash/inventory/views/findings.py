"""The list of findings."""

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from certdash.accounts.access import access_of
from certdash.inventory.models.findings import STATUS_NAMES
from certdash.inventory.queries.facets import Dimension, facet
from certdash.inventory.queries.filters import FindingFilter
from certdash.inventory.queries.finding_rows import FindingRow, count_findings, list_findings
from certdash.inventory.queries.freshness import freshness_of
from certdash.inventory.views.lists import Page, render_list, without_blanks
from certdash.rules.titles import title_of

SEVERITY = Dimension("Severity", "severity", "severity", STATUS_NAMES.__getitem__, str.capitalize)
CODE = Dimension("Finding", "code", "code", label=title_of)
STATES = {"": "Open", "snoozed": "Snoozed", "resolved": "Resolved", "all": "All"}


@require_safe
def findings(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    filters = FindingFilter(request.GET, access=access)
    query = without_blanks(request.GET)
    # One row must not stand for both open and resolved findings.
    fold = "certificate" not in filters.given and filters.given.get("state") != "all"
    by_severity, by_code = count_findings(filters.qs, fold)
    page: Page[FindingRow] = Page.asked_for(request)
    context = {
        "filters": filters,
        "query": query,
        "states": STATES,
        "freshness": freshness_of(access),
        "total": by_code.total(),
        "facets": [facet(SEVERITY, by_severity, True, query), facet(CODE, by_code, True, query)],
        "page": page.fill(list_findings(filters.qs, access, page.wanted, fold)),
    }
    return render_list(request, "inventory/findings.html", context, query)
