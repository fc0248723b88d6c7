"""`{% load compliance %}{% compliance cluster %}`, for pages in the apps below this one."""

from typing import Any

from django import template

from certdash.accounts.access import access_of
from certdash.alerts import compliance as figures
from certdash.inventory.models import Cluster
from certdash.inventory.queries import scope

register = template.Library()


@register.inclusion_tag("alerts/compliance.html", takes_context=True)
def compliance(context: template.Context, cluster: Cluster) -> dict[str, Any]:
    request = context["request"]
    # Computed once for all clusters, so that a list of them makes a fixed number of queries.
    if not hasattr(request, "compliance"):
        access, policies = access_of(request), figures.auditing_policies()
        clusters = list(scope.clusters(access).defer("contacts")) if policies else []
        request.compliance = figures.compliance(clusters, policies, access)
    return {"cluster": cluster, "figure": request.compliance.get(cluster.pk)}
