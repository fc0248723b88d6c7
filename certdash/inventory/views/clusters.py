"""The clusters pages: how each scan went, and what certdash may do in each cluster."""

from contextlib import closing

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from certdash.accounts.access import Access, Role, access_of
from certdash.errors import CertdashError
from certdash.inventory.jobs import ask_for_scan
from certdash.inventory.models import Cluster
from certdash.inventory.queries import scope
from certdash.inventory.queries.cluster_status import statuses
from certdash.inventory.queries.freshness import freshness_of
from certdash.inventory.views.redirects import return_url
from certdash.kube.client import connect
from certdash.kube.permissions import review_permissions

PAGE_SIZE = 25


def visible_cluster(access: Access, pk: int) -> Cluster:
    return get_object_or_404(scope.clusters(access), pk=pk)


def template_for(request: HttpRequest, name: str) -> str:
    return f"{name}#live" if request.headers.get("HX-Request") else name


@require_GET
def cluster_list(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    freshness = freshness_of(access)
    problems_first = dict.fromkeys([*(d.cluster for d in freshness.problems), *freshness.clusters])
    page = Paginator(list(problems_first), PAGE_SIZE).get_page(request.GET.get("page"))
    context = {"page": page, "rows": statuses(access, page), "busy": bool(freshness.scanning)}
    return render(request, template_for(request, "clusters/list.html"), context)


@require_GET
def detail(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    [row] = statuses(access, [visible_cluster(access, pk)])
    return render(request, template_for(request, "clusters/detail.html"), {"row": row})


@require_GET
def permissions(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    cluster = visible_cluster(access, pk)
    access.require(Role.VIEWER, cluster.name)
    context: dict[str, object] = {"cluster": cluster}
    try:
        with closing(connect(cluster.target(redact_errors=False))) as client:
            context["review"] = review_permissions(client, cluster.namespaces)
    except CertdashError as error:
        context["error"] = str(error)
    return render(request, "clusters/permissions.html", context)


@require_POST
def scan(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    cluster = visible_cluster(access, pk)
    access.require_somewhere(Role.OPERATOR, cluster.name)
    ask_for_scan(access, cluster)
    return redirect(cluster)


@require_POST
def scan_all(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    access.require_somewhere(Role.OPERATOR)
    for cluster in Cluster.objects.filter(access.clusters_q(Role.OPERATOR)):
        ask_for_scan(access, cluster)
    return redirect(return_url(request, reverse("clusters:list")))
