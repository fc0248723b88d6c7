"""`{% load managed %}` marks what a configuration file manages."""

from collections.abc import Iterable
from typing import Any

from django import template
from django.db.models import Model

from certdash.configuration.models import Declaration
from certdash.inventory.templatetags.ui import badge

register = template.Library()


def declaration_of(context: Any, row: Model) -> Declaration | None:
    """A page makes one query for each kind of row."""
    known = vars(context["request"]).setdefault("declarations", {})
    if type(row) not in known:
        known[type(row)] = Declaration.by_row(type(row))
    return known[type(row)].get(row.pk)


@register.simple_tag(takes_context=True)
def managed_badge(context: Any, row: Model) -> str:
    if not (found := declaration_of(context, row)):
        return ""
    if found.dropped:
        return badge("plain", f"Dropped from file: {found.configuration}")
    return badge("plain", f"Managed by file: {found.configuration}")


@register.inclusion_tag("configuration/notice.html", takes_context=True)
def managed_notice(context: Any, row: Model | None) -> dict[str, Any]:
    if not (row and row.pk):
        return {}
    return {"noun": row._meta.verbose_name, "declaration": declaration_of(context, row)}


@register.inclusion_tag("configuration/list_notice.html", takes_context=True)
def managed_list_notice(context: Any, rows: Iterable[Model]) -> dict[str, Any]:
    """For rows that have no page of their own."""
    return {"has_managed": any(declaration_of(context, row) for row in rows)}
