"""The pages that show, scan, add, change and remove clusters."""

from contextlib import closing
from copy import copy

from django.contrib import messages
from django.core.paginator import Paginator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from certdash.accounts.access import Access, Role, access_of, admin_required
from certdash.accounts.views.submissions import showing_errors
from certdash.errors import CertdashError
from certdash.inventory import cluster_changes
from certdash.inventory.forms import CredentialsForm, NewClusterForm, RenamingForm, SettingsForm
from certdash.inventory.jobs import ask_for_scan, request_scan
from certdash.inventory.models import Cluster
from certdash.inventory.queries import scope
from certdash.inventory.queries.cluster_status import freshness_of, statuses
from certdash.inventory.views.redirects import return_url
from certdash.kube.client import connect
from certdash.kube.permissions import review_permissions

PAGE_SIZE = 25


def visible_cluster(access: Access, pk: int) -> Cluster:
    return get_object_or_404(scope.clusters(access), pk=pk)


@require_GET
def cluster_list(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    freshness = freshness_of(access)
    problems_first = dict.fromkeys([*(d.cluster for d in freshness.problems), *freshness.clusters])
    page = Paginator(list(problems_first), PAGE_SIZE).get_page(request.GET.get("page"))
    context = {"page": page, "rows": statuses(access, page)}
    return render(request, "clusters/list.html", context)


@require_GET
def detail(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    cluster = visible_cluster(access, pk)
    context = {
        "row": statuses(access, [cluster])[0],
        "can_scan": access.allows_somewhere(Role.OPERATOR, cluster.name),
        "can_edit": access.allows(Role.ADMIN, cluster.name),
    }
    return render(request, "clusters/detail.html", context)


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


def scan_and_show(cluster: Cluster) -> HttpResponse:
    request_scan(cluster)
    return redirect(cluster)


def warn_if_unverified(request: HttpRequest, credentials: CredentialsForm) -> None:
    if credentials.warning:
        messages.warning(request, credentials.warning)


@admin_required
@transaction.atomic
def add(request: HttpRequest) -> HttpResponse:
    form = NewClusterForm(request.POST or None)
    credentials = CredentialsForm(request.POST or None, request.FILES or None)
    if all([form.is_valid(), credentials.is_valid()]):
        warn_if_unverified(request, credentials)
        return scan_and_show(cluster_changes.add(access_of(request).actor, form, credentials))
    return render(request, "clusters/form.html", {"form": form, "credentials": credentials})


@admin_required
def replace_credentials(request: HttpRequest, pk: int) -> HttpResponse:
    cluster = visible_cluster(access_of(request), pk)
    credentials = CredentialsForm(request.POST or None, request.FILES or None)
    if credentials.is_valid():
        cluster_changes.replace_credentials(access_of(request).actor, cluster, credentials)
        warn_if_unverified(request, credentials)
        return scan_and_show(cluster)
    return render(request, "clusters/form.html", {"cluster": cluster, "credentials": credentials})


def edit(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    cluster = visible_cluster(access, pk)
    access.require(Role.ADMIN, cluster.name)
    # A role names its clusters, so only an admin of all of them may change a name.
    form_class = RenamingForm if access.is_admin else SettingsForm
    changed = copy(cluster)
    form = form_class(request.POST if request.method == "POST" else None, instance=changed)
    if form.is_valid():
        with showing_errors(request, form), transaction.atomic():
            cluster_changes.save_settings(access.actor, cluster, changed)
            return scan_and_show(changed)
    return render(request, "clusters/form.html", {"cluster": cluster, "form": form})


@admin_required
@require_POST
def remove(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    cluster = visible_cluster(access, pk)
    try:
        with transaction.atomic():
            cluster_changes.remove(access.actor, cluster)
    except CertdashError as error:
        messages.error(request, str(error))
        return redirect("clusters:detail", pk)
    messages.success(request, f"Removed {cluster}. The cluster itself was not changed.")
    return redirect("clusters:list")
