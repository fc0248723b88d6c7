"""One location, and one workload."""

from django import forms
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from certdash.accounts.access import Role, access_of
from certdash.discovery.owners import explain
from certdash.discovery.snapshot import Ref
from certdash.inventory.models import BundleEntry
from certdash.inventory.queries import scope
from certdash.inventory.queries.finding_rows import list_findings
from certdash.inventory.queries.freshness import freshness_of
from certdash.inventory.queries.history import history_of
from certdash.inventory.queries.impact import MOST_LOCATIONS
from certdash.inventory.queries.stale import stale_locations

PAGE_SIZE = 50


@require_safe
def location_page(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    visible = scope.locations(access).select_related("cluster", "certificate")
    location = get_object_or_404(visible, pk=pk)
    the_object = Q(
        cluster=location.cluster,
        kind=location.kind,
        namespace=location.namespace,
        name=location.name,
    )
    entries = BundleEntry.objects.filter(bundle=location.bundle_id).order_by("position")
    entries = entries.select_related("certificate").defer("certificate__der")
    consumers = scope.consumers(access).filter(location=location).order_by("pk")
    findings = location.findings.still_open()
    context = {
        "location": location,
        "freshness": freshness_of(access, location.cluster_id),
        "owner": explain(location.details.owner),
        "page": Paginator(entries, PAGE_SIZE).get_page(request.GET.get("page")),
        "consumers": [consumer.details for consumer in consumers[:MOST_LOCATIONS]],
        "siblings": visible.filter(the_object).exclude(pk=pk).order_by("key")[:PAGE_SIZE],
        "tasks": list_findings(findings, access, slice(PAGE_SIZE), fold=False),
        "stale": stale_locations([pk], access),
        "history": history_of(scope.changes(access).filter(the_object, key=location.key)),
        "can_operate": access.allows(Role.OPERATOR, location.cluster.name, location.namespace),
    }
    return render(request, "inventory/location.html", context)


class WorkloadForm(forms.Form):
    cluster = forms.IntegerField()
    kind = forms.CharField()
    namespace = forms.CharField(required=False)
    name = forms.CharField()


@require_safe
def workload_page(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    form = WorkloadForm(request.GET)
    if not form.is_valid():
        raise Http404
    place = form.cleaned_data
    cluster = get_object_or_404(scope.clusters(access), pk=place.pop("cluster"))
    ref = Ref(**place)
    uses = scope.consumers(access).filter(location__cluster=cluster, **place)
    uses = uses.select_related("location__certificate", "location__cluster").defer(
        "location__certificate__der"
    )
    page = Paginator(uses.order_by("location__listing_key", "pk"), PAGE_SIZE).get_page(
        request.GET.get("page")
    )
    # A webhook configuration is itself a location, and a finding may be about a workload alone.
    held = list(scope.locations(access).filter(cluster=cluster, **place).order_by("key"))
    location_ids = [use.location_id for use in page]
    about_it = Q(cluster=cluster, **place) | Q(location__in=location_ids)
    findings = scope.findings(access).filter(about_it).still_open()
    tasks = list_findings(findings, access, slice(PAGE_SIZE), fold=False)
    if not (location_ids or held or tasks):
        raise Http404
    context = {
        "cluster": cluster,
        "ref": ref,
        "freshness": freshness_of(access, cluster.pk),
        "page": page,
        "held": held,
        "tasks": tasks,
        "stale": stale_locations(location_ids, access, only=ref),
    }
    return render(request, "inventory/workload.html", context)
