"""The Time travel page."""

import datetime as dt
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe

from certdash.accounts.access import access_of
from certdash.inventory.forms import DayForm
from certdash.inventory.queries import periods
from certdash.inventory.queries.freshness import freshness_of
from certdash.inventory.queries.location_rows import LocationRow, list_locations
from certdash.inventory.queries.time_travel import broken_by
from certdash.inventory.views.lists import Page, counts_all, render_list, without_blanks

PRESETS = {"Today": 0, "In a week": 7, "In 30 days": 30, "In 90 days": 90, "In a year": 365}
DEFAULT_DAYS = 30


@require_safe
def time_travel(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    form = DayForm(request.GET)
    today = timezone.localdate()
    freshness = freshness_of(access)
    query = without_blanks(request.GET)
    context: dict[str, Any] = {
        "form": form,
        "query": query,
        "today": today,
        "freshness": freshness,
        "presets": [(label, today + dt.timedelta(days=days)) for label, days in PRESETS.items()],
    }
    if form.is_valid():
        day = form.cleaned_data["date"] or today + dt.timedelta(days=DEFAULT_DAYS)
        broken = broken_by(periods.end_of(day), access, freshness.clusters, counts_all(request))
        page: Page[LocationRow] = Page.asked_for(request)
        page.fill(list_locations(broken["expired"], access, page.wanted))
        context |= {"day": day, "page": page, **broken}
    return render_list(request, "inventory/time_travel.html", context, query)
