"""`{% load delivery %}{% no_delivery_notice %}`, for pages in the apps below this one."""

from typing import Any

from django import template
from django.conf import settings

from certdash.accounts.access import access_of
from certdash.alerts.models import Channel

register = template.Library()


@register.inclusion_tag("alerts/no_delivery.html", takes_context=True)
def no_delivery_notice(context: template.Context) -> dict[str, Any]:
    """Tells an admin that there is no mail server or channel to send alerts to."""
    is_admin = access_of(context["request"]).is_admin
    return {
        "has_no_delivery": is_admin
        and not (settings.CERTDASH_EMAIL_URL or Channel.objects.exists())
    }
