from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone

from certdash.accounts.access import Access, access_of, admin_required
from certdash.alerts.forms.policies import PolicyForm
from certdash.alerts.views.editing import edit
from certdash.discovery.names import namespace_matches
from certdash.inventory.models import Cluster, Policy
from certdash.inventory.queries import scope


def policies(request: HttpRequest) -> HttpResponse:
    access, now = access_of(request), timezone.now()
    rows = [
        (policy, namespaces, next(policy.windows(now), (None,))[0])
        for policy in Policy.objects.select_related("cluster")
        if (namespaces := namespaces_seen(policy, access)) is not None
    ]
    context = {"rows": rows, "clusters": scope.clusters(access).defer("contacts"), "now": now}
    return render(request, "alerts/policies.html", context)


def namespaces_seen(policy: Policy, access: Access) -> list[str] | None:
    """As much of a policy's assignment as the viewer may know, or None if that is nothing."""
    rights = [r for r in access.rights if not policy.cluster or r.reaches(policy.cluster.name)]
    if not rights:
        return None
    if not policy.namespaces or not all(right.namespaces for right in rights):
        return policy.namespaces
    own = {namespace for right in rights for namespace in right.namespaces}
    return sorted(name for name in own if namespace_matches(name, policy.namespaces)) or None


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
