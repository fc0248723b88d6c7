"""The page of one key of a Secret or ConfigMap, and the page of one workload."""

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from certdash.accounts.access import access_of
from certdash.discovery.snapshot import Ref
from certdash.inventory.forms import WorkloadForm
from certdash.inventory.queries import scope
from certdash.inventory.queries.freshness import freshness_of
from certdash.inventory.queries.location_details import location_details, workload_details


@require_safe
def location_page(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    visible = scope.locations(access).select_related("cluster", "certificate")
    location = get_object_or_404(visible, pk=pk)
    context = {
        "location": location,
        "freshness": freshness_of(access, location.cluster_id),
        **location_details(location, access, request.GET.get("page")),
    }
    return render(request, "inventory/location.html", context)


@require_safe
def workload_page(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    form = WorkloadForm(request.GET)
    if not form.is_valid():
        raise Http404
    cluster = get_object_or_404(scope.clusters(access), pk=form.cleaned_data.pop("cluster"))
    ref = Ref(**form.cleaned_data)
    details = workload_details(cluster, ref, access, request.GET.get("page"))
    if not details:
        raise Http404
    context = {"cluster": cluster, "ref": ref, "freshness": freshness_of(access, cluster.pk)}
    return render(request, "inventory/workload.html", context | details)
