"""`{% load alerts %}`, for pages in the apps below this one."""

from typing import Any

from django import template
from django.conf import settings

from certdash.accounts.access import access_of
from certdash.alerts import compliance as figures
from certdash.alerts.models import Channel
from certdash.inventory.models import Cluster

register = template.Library()


@register.inclusion_tag("alerts/compliance.html", takes_context=True)
def compliance(context: template.Context, cluster: Cluster) -> dict[str, Any]:
    request = context["request"]
    # Computed once for all clusters, so that a list of them makes a fixed number of queries.
    if not hasattr(request, "compliance"):
        request.compliance = figures.compliance(access_of(request))
    return {"cluster": cluster, "figure": request.compliance.get(cluster.pk)}


@register.inclusion_tag("alerts/no_delivery.html", takes_context=True)
def no_delivery_notice(context: template.Context) -> dict[str, Any]:
    """Tells an admin that there is no mail server or channel to send alerts to."""
    needs_channel = access_of(context["request"]).is_admin and not settings.CERTDASH_EMAIL_URL
    return {"has_no_delivery": needs_channel and not Channel.objects.exists()}
