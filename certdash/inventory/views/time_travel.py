"""What will be broken by a given day if nobody acts."""

import datetime as dt
from typing import Any

from django import forms
from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe

from certdash.accounts.access import Access, access_of
from certdash.inventory.models import BundleEntry, Certificate, Cluster, Finding, Location, Renewal
from certdash.inventory.queries import lineage, periods, scope
from certdash.inventory.queries.filters import DAYS
from certdash.inventory.queries.freshness import freshness_of
from certdash.inventory.queries.impact import Impact, counts_all, summarize_locations
from certdash.inventory.queries.location_rows import LocationRow, list_locations
from certdash.inventory.views.listing import render_list, without_blanks
from certdash.inventory.views.paging import Page

PRESETS = {"Today": 0, "In a week": 7, "In 30 days": 30, "In 90 days": 90, "In a year": 365}
DEFAULT_DAYS = 30


class DayForm(forms.Form):
    date = forms.DateField(required=False, validators=DAYS)


def _doomed_issuers(locations: QuerySet[Location], end: dt.datetime) -> set[str]:
    """The CAs that run out by `end` with nothing to renew them, and those below them."""
    expired = Certificate.objects.authorities().filter(not_after__lt=end)
    copies = locations.filter(certificate=OuterRef("pk"))
    expired = expired.filter(
        Exists(copies.filter(renewal=Renewal.MANUAL)),
        ~Exists(copies.filter(renewal=Renewal.AUTOMATIC, has_key=True)),
    )
    return lineage.with_subordinates(expired.values_list("pk", flat=True))


def _left_behind(access: Access, end: dt.datetime) -> QuerySet[Finding]:
    """Pods that may still hold a replaced certificate, which runs out by `end`."""
    in_place = BundleEntry.objects.filter(
        bundle=OuterRef(OuterRef("location__bundle")), certificate=OuterRef("certificate")
    )
    ending = BundleEntry.objects.filter(
        ~Exists(in_place), bundle=OuterRef("location__previous"), certificate__not_after__lt=end
    )
    return scope.findings(access).still_open().filter(Exists(ending), code="stale-pods")


def _outlook(
    access: Access, end: dt.datetime, clusters: list[Cluster], everything: bool
) -> dict[str, Any]:
    locations = scope.locations(access)
    due = locations.filter(periods.expiring(None, end))
    expired = due.filter(renewal=Renewal.MANUAL)
    # A leaf that renews itself still stops when its CA does.
    stranded = due.filter(
        renewal=Renewal.AUTOMATIC,
        certificate__issued_by__issuer__in=_doomed_issuers(locations, end),
    )
    places, whole = summarize_locations(
        expired.order_by("listing_key"), access, clusters, everything
    )
    under, all_under = summarize_locations(stranded, access, clusters, everything)
    return {
        "expired": expired,
        "stranded": Impact(under, all_under),
        "impact": Impact(places + under, whole and all_under),
        "left_behind": _left_behind(access, end).count(),
        "unknown": locations.filter(periods.UNKNOWN).count(),
        **due.aggregate(
            certificates=Count("listing_key", distinct=True, filter=Q(renewal=Renewal.MANUAL)),
            renewing=Count("listing_key", distinct=True, filter=Q(renewal=Renewal.AUTOMATIC)),
        ),
    }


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
        outlook = _outlook(access, periods.end_of(day), freshness.clusters, counts_all(request))
        page: Page[LocationRow] = Page.asked_for(request)
        page.fill(list_locations(outlook["expired"], access, page.wanted))
        context |= {"day": day, "page": page, **outlook}
    return render_list(request, "inventory/time_travel.html", context, query)
