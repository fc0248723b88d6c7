"""The first step: where the new certificate comes from. Nothing here writes to a cluster."""

import datetime as dt

from django.contrib import messages
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST

from certdash.accounts.access import Access, access_of
from certdash.discovery import owners
from certdash.errors import CertdashError
from certdash.inventory.models import Location
from certdash.rotation import goals, service
from certdash.rotation.models import Rotation, SigningRequest
from certdash.rotation.models.rotations import UNDER_WAY, State
from certdash.rotation.sources import origins, signing
from certdash.rotation.wizard import methods
from certdash.rotation.wizard.lookups import location_to_change

# A link that is opened twice leads to the same plan.
FRESH = dt.timedelta(minutes=2)
BEGUN = (*UNDER_WAY, State.AWAITING_APPROVAL, State.SCHEDULED)
# From this many locations, a fresh read takes long enough to need a page that says so.
SLOW_TO_READ = 500


@require_http_methods(["GET", "POST"])
def start(request: HttpRequest, pk: int) -> HttpResponse:
    """Where a mail leads: to a ready plan if there is an obvious one, else to the choice."""
    location, access = location_to_change(request, pk), access_of(request)
    if known := rotation_in_hand(location, access):
        return redirect(known)
    if not holds_pair(location):
        return redirect("rotation:trust", pk)
    source = methods.Subject(location, access).obvious_source()
    if source is None:
        return redirect("rotation:source", pk)
    if request.method == "GET" and location.cluster.locations.all()[SLOW_TO_READ:].exists():
        return render(request, "rotation/planning.html", {"location": location})
    try:
        return redirect(plan_replacement(location, source, access))
    except CertdashError as error:
        messages.error(request, str(error))
        return redirect("rotation:source", pk)


def holds_pair(location: Location) -> bool:
    """Or is meant to: a damaged or empty tls.crt is mended by uploading one."""
    has_key = location.details.key_state != "none" or location.key == "tls.crt"
    return location.kind == "Secret" and has_key


def rotation_in_hand(location: Location, access: Access) -> Rotation | None:
    just_planned = Q(
        state=State.DRAFT,
        method__in=("reissue", "renewal"),
        created_by=access.actor,
        created_at__gt=timezone.now() - FRESH,
    )
    visible = Rotation.objects.visible_to(access)
    here = visible.filter(
        cluster=location.cluster,
        kind=location.kind,
        namespace=location.namespace,
        name=location.name,
        key=location.key,
    )
    latest = here.first()
    return here.filter(state__in=BEGUN).first() or (
        here.filter(just_planned, pk=latest.pk).first() if latest else None
    )


def plan_replacement(location: Location, source: goals.Source, access: Access) -> Rotation:
    goal = goals.Replace(location.ref, source, key=location.key)
    return service.prepare(location.cluster, goal, access)


@sensitive_post_parameters()
@require_http_methods(["GET", "POST"])
def source(request: HttpRequest, pk: int, slug: str = "") -> HttpResponse:
    location = location_to_change(request, pk)
    if not holds_pair(location):
        return redirect("rotation:trust", pk)
    subject = methods.Subject(location, access_of(request))
    offered = {m: m.obstacle(subject) for m in methods.METHODS if m.is_offered(subject)}
    chosen = next((m for m in offered if (m.slug == slug if slug else not offered[m])), None)
    if chosen is None:
        raise Http404
    form = chosen(request, subject)
    if form.is_valid():
        with form.showing_errors():
            return redirect(act_on(form))
    context = {
        "location": location,
        "subject": subject,
        "form": form,
        "obstacle": offered[chosen],
        "choices": [(m.slug, m.title, m.summary, obstacle) for m, obstacle in offered.items()],
        "owner_words": owners.explain(subject.owner) if subject.owner else "",
        "instructions": origins.instructions(location.details),
        "requests": signing.unanswered(signing.requests_for(location.cluster, location.ref)),
    }
    return render(request, f"rotation/sources/{chosen.slug}.html", context)


def act_on(form: methods.Method) -> Rotation | SigningRequest:
    location, access = form.subject.location, form.subject.access
    if isinstance(form, methods.Request) and location.certificate:
        old, names = location.certificate.parsed(), form.cleaned_data["names"]
        return signing.open_request(
            location.cluster, location.ref, location.key, old, names, access
        )
    return plan_replacement(location, form.source(), access)


@require_POST
def restart(request: HttpRequest, pk: int) -> HttpResponse:
    location = location_to_change(request, pk)
    goal = goals.RestartStale(location.ref, location.key)
    try:
        return redirect(service.prepare(location.cluster, goal, access_of(request)))
    except CertdashError as error:
        messages.error(request, str(error))
        return redirect(location)
