"""The Policies page, and the admin's form for one policy."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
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
    instance = None if pk is None else get_object_or_404(Policy, pk=pk)
    before = instance.cluster_id if instance else 0

    def scan_again() -> None:
        clusters = Cluster.objects.all()
        after = request.POST.get("cluster") if "delete" not in request.POST else before
        if before is not None and after:
            clusters = clusters.filter(pk__in=[before, after])
        clusters.update(scan_due_at=timezone.now())

    return edit(request, PolicyForm, instance, "alerts:policies", scan_again, "alerts/policy.html")
