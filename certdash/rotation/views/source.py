"""The first step: where the new certificate comes from. Nothing here writes to a cluster."""

import datetime as dt

from django.contrib import messages
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST
from msgspec.structs import asdict, replace

from certdash.accounts.access import Access, Role, access_of
from certdash.discovery import owners
from certdash.errors import CertdashError
from certdash.inventory.models import CompromisedKey, Location
from certdash.inventory.queries.deleted import deletion_of, find_location, replaced_since
from certdash.rotation import git_planning, goals
from certdash.rotation.forms import sources
from certdash.rotation.models import PlanRequest, Rotation, SigningRequest
from certdash.rotation.models.rotations import RESERVED, State
from certdash.rotation.sources import origins, signing
from certdash.rotation.views import pending
from certdash.rotation.views.lookups import location_to_change, numbers, refuse_never_rotated

# A link that is opened twice leads to the same plan.
FRESH = dt.timedelta(minutes=2)
OBVIOUS = ("reissue", "renewal")


@require_http_methods(["GET", "POST"])
def start(request: HttpRequest, pk: int) -> HttpResponse:
    """Where a mail leads: to a ready plan if there is an obvious one, else to the choice."""
    access = access_of(request)
    found = find_location(pk, access)
    if deletion_of(pk, access) and (found is None or found.details.removed):
        return redirect("inventory:location", pk)
    if found and (reason := why_not_as_alerted(request, found, access)):
        messages.info(request, reason)
        return redirect(found)
    location = location_to_change(request, pk)
    if location.details.literal:
        advice = owners.explain_location(location.details)
        messages.info(request, f"certdash does not edit variables or arguments. {advice}")
        return redirect(location)
    if known := current_rotation(location, access) or pending_request(location, access):
        return redirect(known)
    if location.never_rotate:
        return refuse_never_rotated(request, location)
    if not holds_pair(location):
        return redirect("rotation:trust", pk)
    if mark := mark_on(location):
        return redirect(mark)
    if source := sources.Replaceable(location, access).obvious_source():
        try:
            return redirect(plan_from(location, source, access))
        except CertdashError as error:
            messages.error(request, str(error))
    return redirect("rotation:source", pk)


def why_not_as_alerted(request: HttpRequest, location: Location, access: Access) -> str:
    """An alert's link carries its time. It may be opened weeks later, and by anyone on the list."""
    if not (since := numbers(request.GET, "since")):
        return ""
    alerted_at = dt.datetime.fromtimestamp(min(since[0], timezone.now().timestamp()), dt.UTC)
    is_rotating = Rotation.objects.filter(about(location), state__in=RESERVED).exists()
    if replaced_since(location, alerted_at, access) and not is_rotating:
        return "The certificate has been replaced since the alert. This page shows the new one."
    if not access.allows(Role.OPERATOR, location.cluster.name, location.namespace):
        return "Rotating this certificate needs the operator role in its namespace."
    return ""


def mark_on(location: Location) -> CompromisedKey | None:
    key = location.certificate.key_sha256 if location.certificate else ""
    return CompromisedKey.objects.filter(fingerprint=key).first()


def holds_pair(location: Location) -> bool:
    """Or is meant to: a damaged or empty tls.crt is fixed by uploading one."""
    has_key = location.details.key_state != "none" or location.key == "tls.crt"
    return (location.details.key_holder or location.ref).kind == "Secret" and has_key


def current_rotation(location: Location, access: Access) -> Rotation | None:
    just_planned = Q(
        state=State.DRAFT,
        method__in=OBVIOUS,
        created_by=access.actor,
        created_at__gt=timezone.now() - FRESH,
    )
    here = Rotation.objects.visible_to(access).filter(about(location))
    latest = here.filter(just_planned, pk__in=here.values("pk")[:1])
    return here.filter(state__in=RESERVED).first() or latest.first()


def pending_request(location: Location, access: Access) -> PlanRequest | None:
    return pending.requests_of(access).open().filter(about(location), method__in=OBVIOUS).last()


def about(location: Location) -> Q:
    return Q(cluster=location.cluster, key=location.key, **asdict(location.ref))


def plan_from(
    location: Location, source: goals.Source, access: Access, slug: str = "", alone: bool = False
) -> Rotation | PlanRequest:
    back = reverse("rotation:source", args=[location.pk, slug] if slug else [location.pk])
    hand_over = slug == sources.HandOverForm.slug
    goal = replace(replacement(location, source), this_secret_only=alone, hand_over=hand_over)
    is_written = goal.method in ("reissue", "upload", "new-ca") and not (alone or hand_over)
    if is_written and mark_on(location):
        goal = replace(goal, copies=True)
    return pending.plan(location.cluster, goal, access, back)


def replacement(location: Location, source: goals.Source) -> goals.Replace:
    return goals.Replace(location.ref, source, key=location.key)


@sensitive_post_parameters()
@require_http_methods(["GET", "POST"])
def source(request: HttpRequest, pk: int, slug: str = "") -> HttpResponse:
    location = location_to_change(request, pk)
    if location.never_rotate:
        return refuse_never_rotated(request, location)
    if not holds_pair(location):
        return redirect("rotation:trust", pk)
    subject = sources.Replaceable(location, access_of(request))
    offered = {m: m.obstacle(subject) for m in sources.SOURCE_FORMS if m.is_offered(subject)}
    chosen = next((m for m in offered if (m.slug == slug if slug else not offered[m])), None)
    if chosen is None:
        raise Http404
    form = chosen(request, subject)
    if form.is_valid():
        with form.showing_errors():
            return redirect(submit(form))
    context = {
        "location": location,
        "subject": subject,
        "form": form,
        "heading": chosen.title_for(subject),
        "obstacle": offered[chosen],
        "choices": [(m.slug, m.title_for(subject), m.summary, why) for m, why in offered.items()],
        "managed_by": owners.explain(subject.owner, location.kind) if subject.owner else "",
        "through_git": git_planning.has_repository(location.cluster.name, location.details),
        "instructions": origins.instructions(location.details),
        "requests": signing.unanswered(signing.requests_for(location.cluster, location.ref)),
    }
    return render(request, f"rotation/sources/{chosen.slug}.html", context)


def submit(form: sources.SourceForm) -> Rotation | PlanRequest | SigningRequest:
    location, access = form.subject.location, form.subject.access
    cluster = location.cluster
    if isinstance(form, sources.RequestForm) and location.certificate:
        old, names = location.certificate.parsed(), form.cleaned_data["names"]
        return signing.open_request(cluster, location.ref, location.key, old, names, access)
    alone = form.cleaned_data.get("this_secret_only", False)
    return plan_from(location, form.source(), access, form.slug, alone)


@require_POST
def restart(request: HttpRequest, pk: int) -> HttpResponse:
    location = location_to_change(request, pk)
    goal, back = goals.RestartStale(location.ref, location.key), location.get_absolute_url()
    try:
        return redirect(pending.plan(location.cluster, goal, access_of(request), back))
    except CertdashError as error:
        messages.error(request, str(error))
        return redirect(location)
