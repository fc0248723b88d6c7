"""Adding, changing and removing clusters in the browser."""

from django.contrib import messages
from django.db import transaction
from django.db.models import ProtectedError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from certdash.accounts import audit
from certdash.accounts.access import Role, access_of, admin_required
from certdash.inventory.forms import CredentialsForm, NewClusterForm, SettingsForm
from certdash.inventory.jobs import request_scan
from certdash.inventory.models import Cluster
from certdash.inventory.views.clusters import visible_cluster

CREDENTIAL_COLUMNS = ["source", "server", "credentials", "kubeconfig", "context"]


def audit_and_scan(
    request: HttpRequest, cluster: Cluster, action: str, **detail: object
) -> HttpResponse:
    audit.record(access_of(request).actor, action, cluster=cluster.name, **detail)
    request_scan(cluster)
    return redirect(cluster)


def warn_if_unverified(request: HttpRequest, credentials: CredentialsForm) -> None:
    if credentials.connection.cluster.get("insecure-skip-tls-verify"):
        messages.warning(request, "This kubeconfig does not verify the API server's certificate.")


@admin_required
@transaction.atomic
def add(request: HttpRequest) -> HttpResponse:
    form = NewClusterForm(request.POST or None)
    credentials = CredentialsForm(request.POST or None, request.FILES or None)
    if all([form.is_valid(), credentials.is_valid()]):
        credentials.apply_to(form.instance)
        cluster = form.save()
        warn_if_unverified(request, credentials)
        return audit_and_scan(
            request, cluster, "cluster.added", server=cluster.server, **form.cleaned_data
        )
    return render(request, "clusters/form.html", {"form": form, "credentials": credentials})


@admin_required
def replace_credentials(request: HttpRequest, pk: int) -> HttpResponse:
    cluster = visible_cluster(access_of(request), pk)
    credentials = CredentialsForm(request.POST or None, request.FILES or None)
    if credentials.is_valid():
        credentials.apply_to(cluster)
        cluster.save(update_fields=CREDENTIAL_COLUMNS)
        warn_if_unverified(request, credentials)
        return audit_and_scan(
            request, cluster, "cluster.credentials-replaced", server=cluster.server
        )
    return render(request, "clusters/form.html", {"cluster": cluster, "credentials": credentials})


def edit(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    cluster = visible_cluster(access, pk)
    access.require(Role.ADMIN, cluster.name)
    form = SettingsForm(request.POST if request.method == "POST" else None, instance=cluster)
    if form.is_valid():
        # Only these columns: a scan may be writing the others.
        cluster.save(update_fields=SettingsForm.Meta.fields)
        return audit_and_scan(request, cluster, "cluster.changed", **form.cleaned_data)
    return render(request, "clusters/form.html", {"cluster": cluster, "form": form})


@admin_required
@require_POST
def remove(request: HttpRequest, pk: int) -> HttpResponse:
    access = access_of(request)
    cluster = visible_cluster(access, pk)
    try:
        with transaction.atomic():
            cluster.delete()
            audit.record(access.actor, "cluster.removed", cluster=cluster.name)
    except ProtectedError:
        messages.error(request, f"{cluster} has an unfinished rotation. Finish or stop it first.")
        return redirect("clusters:detail", pk)
    messages.success(request, f"Removed {cluster}. The cluster itself was not changed.")
    return redirect("clusters:list")
