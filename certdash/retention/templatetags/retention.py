from typing import Any

from django import template
from django.http import HttpRequest

from certdash.retention.models import Retention

register = template.Library()

# The pages that mail links to, and the list in which to look once one has been pruned.
LISTS = {
    "/alerts/": ("alerts:outbox", "alerts"),
    "/rotations/for/": ("inventory:list", "inventory"),
    "/rotations/": ("rotation:list", "rotations"),
    "/locations/": ("inventory:list", "inventory"),
    "/certificates/": ("inventory:list", "inventory"),
}


@register.simple_tag
def retention_is_undecided() -> bool:
    retention = Retention.objects.filter(is_chosen=False).first()
    return retention is not None and not retention.is_from_environment


@register.simple_tag
def maybe_pruned(request: HttpRequest | None) -> dict[str, Any] | None:
    """For a page that was not found. It says the same of one that the reader may not see."""
    for start, (url_name, label) in LISTS.items():
        if request and request.path.startswith(start) and request.user.is_authenticated:
            retention = Retention.objects.first()
            return {"url_name": url_name, "label": label, "days": retention and retention.kept_days}
    return None
