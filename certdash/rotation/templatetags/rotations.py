"""Rotations on other apps' pages: `{% load rotations %}`."""

from typing import Any

from django import template
from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import IsNull

from certdash.accounts.access import access_of
from certdash.inventory.models import Certificate, Change, CompromisedKey, Location
from certdash.inventory.templatetags.ui import badge
from certdash.rotation.models import Freeze, Rotation, RotationObject
from certdash.rotation.models.rotations import NEVER_STARTED, WAITS_FOR_SOMEONE, State
from certdash.rotation.runner import compromised
from certdash.rotation.views.partial import titled_for

register = template.Library()

FEW_LOCATIONS = 200
MOST_SHOWN = 10
TONES = {
    State.DRAFT: "info",
    State.AWAITING_APPROVAL: "warning",
    State.SCHEDULED: "info",
    State.RUNNING: "busy",
    State.ROLLING_BACK: "busy",
    State.WAITING: "warning",
    State.DONE: "ok",
    State.REFUSED: "critical",
}


@register.filter
def state_badge(rotation: Rotation) -> str:
    tone = "critical" if rotation.failure else TONES.get(State(rotation.state), "unknown")
    return badge(tone, rotation.get_state_display())


@register.inclusion_tag("rotation/history.html", takes_context=True)
def rotations_of(context: template.Context, subject: Location | Certificate) -> dict[str, Any]:
    """A card of the latest rotations that touched a location, or any copy of a certificate."""
    access = access_of(context["request"])
    visible = Rotation.objects.partly_visible_to(access).exclude(NEVER_STARTED)
    if isinstance(subject, Location):
        found = visible.touching(subject.cluster, subject.ref)
    else:
        found = visible.filter(_wrote_where_stored(subject))
    return {"rotations": titled_for(found.for_lists()[:MOST_SHOWN], access)}


@register.inclusion_tag("rotation/waiting.html", takes_context=True)
def waiting_for_someone(context: template.Context) -> dict[str, Any]:
    """The freeze, and the rotations that someone must approve, confirm or release."""
    access = access_of(context["request"])
    waiting = Rotation.objects.partly_visible_to(access).filter(WAITS_FOR_SOMEONE).for_lists()
    rotations = titled_for(waiting[:MOST_SHOWN], access)
    return {"rotations": rotations, "freeze": Freeze.current(), "access": access}


@register.simple_tag
def mark_on(certificate: Certificate) -> CompromisedKey | None:
    return CompromisedKey.objects.filter(fingerprint=certificate.key_sha256).first()


@register.filter
def replaces_marked_key(rotation: Rotation) -> bool:
    return compromised.rules_out_rollback(rotation)


def _wrote_where_stored(certificate: Certificate) -> Q:
    """Few copies are looked up by namespace. With many, the latest rotations soon fill the card."""
    holding = Location.objects.filter(bundle__entries__certificate=certificate)
    replaced = Change.objects.filter(before__entries__certificate=certificate)
    namespaces = [
        *holding.values_list("namespace", flat=True)[: FEW_LOCATIONS + 1],
        *replaced.values_list("namespace", flat=True)[: FEW_LOCATIONS + 1],
    ]
    writes = writes_where_stored(certificate)
    if len(namespaces) <= FEW_LOCATIONS:
        return Q(pk__in=writes.filter(namespace__in=namespaces).values("rotation"))
    return _any(writes.filter(rotation=OuterRef("pk")))


def writes_where_stored(certificate: Certificate) -> QuerySet[RotationObject]:
    same_object = {column: OuterRef(column) for column in ("cluster", "kind", "namespace", "name")}
    holds_it = Location.objects.filter(bundle__entries__certificate=certificate, **same_object)
    held_it = Change.objects.filter(before__entries__certificate=certificate, **same_object)
    return RotationObject.objects.filter(_any(holds_it) | _any(held_it))


def _any(rows: QuerySet[Any]) -> Q:
    """EXISTS, but asked row by row: PostgreSQL would first gather every copy of a CA."""
    return Q(IsNull(Subquery(rows.values("pk")[:1]), False))
