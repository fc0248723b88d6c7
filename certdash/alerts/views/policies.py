"""The Policies page, and the admin's form for one policy."""

from django.forms import ModelForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from certdash.accounts.access import access_of, admin_required
from certdash.alerts.forms.policies import PolicyForm
from certdash.alerts.views.editing import edit
from certdash.inventory.models import Cluster, Policy
from certdash.inventory.queries import scope


def policies(request: HttpRequest) -> HttpResponse:
    access, now = access_of(request), timezone.now()
    rows = []
    for policy in Policy.objects.select_related("cluster"):
        cluster_name = policy.cluster.name if policy.cluster else None
        namespaces = access.visible_namespaces(cluster_name, policy.namespaces)
        if namespaces is not None:
            next_window, _ = next(policy.windows(now), (None, None))
            rows.append((policy, namespaces, next_window))
    context = {"rows": rows, "clusters": scope.clusters(access).defer("contacts"), "now": now}
    return render(request, "alerts/policies.html", context)


@admin_required
def policy(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    return edit(request, PolicyForm, pk, "alerts:policies", scan_again, "alerts/policy.html")


def scan_again(form: ModelForm) -> None:
    """The clusters that the policy covers or used to cover. None stands for every cluster."""
    ids = {form.instance.cluster_id, form.initial.get("cluster", form.instance.cluster_id)}
    clusters = Cluster.objects.all() if None in ids else Cluster.objects.filter(pk__in=ids)
    clusters.update(scan_due_at=timezone.now())
