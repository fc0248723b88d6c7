"""What the inventory page shows around its rows: facets, suggestions and shortcuts."""

from typing import Any

from django.http import QueryDict

from certdash.accounts.access import Access
from certdash.inventory.queries import scope, search
from certdash.inventory.queries.facets import COUNTED, break_down
from certdash.inventory.queries.filters import LocationFilter

NAMED_CERTIFICATES = 6
SUGGESTIONS = 50


def _namespaces(access: Access, typed: str) -> list[str]:
    """Suggestions for the namespace box."""
    names = scope.locations(access).filter(namespace__gte=typed).exclude(namespace="")
    distinct = names.order_by("namespace").values_list("namespace", flat=True).distinct()
    return list(distinct[:SUGGESTIONS])


def describe_matches(chosen: LocationFilter, query: QueryDict) -> dict[str, Any]:
    given = chosen.given
    visible = scope.certificates(chosen.access).defer("der")
    named = search.named_certificates(visible, given["q"]) if "q" in given else visible.none()
    return {
        "breakdown": break_down(chosen, query),
        "hidden_roots": chosen.hidden_roots()[: COUNTED + 1].count(),
        "namespaces": _namespaces(chosen.access, query.get("namespace", "")),
        "named": named.order_by("label")[:NAMED_CERTIFICATES],
        "about": visible.filter(
            pk__in=[given[name] for name in ("holds", "under") if name in given]
        ),
    }
