"""Reissuing several at once. Each is a rotation of its own, planned one request at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import Max
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import urlencode
from django.views.decorators.http import require_http_methods, require_POST

from certdash.accounts.access import Access, Role, access_of
from certdash.errors import CertdashError
from certdash.inventory.models import Location
from certdash.rotation import service
from certdash.rotation.models import Rotation
from certdash.rotation.models.rotations import State
from certdash.rotation.wizard import choosing, methods
from certdash.rotation.wizard.lookups import location_to_change

MOST_AT_ONCE = 100
CHANGES_A_CA = "It changes a CA. Read the plan, and start it from there."


@dataclass
class Row:
    location: Location
    rotation: Rotation | None = None
    obstacle: str = ""

    @property
    def is_ready(self) -> bool:
        rotation = self.rotation
        return bool(rotation and rotation.state == State.DRAFT and not self.obstacle)

    @property
    def is_bundle(self) -> bool:
        return not choosing.holds_pair(self.location)


def numbers(query: QueryDict, name: str) -> list[int]:
    texts = dict.fromkeys(query.getlist(name))
    return [int(text) for text in texts if text.isdecimal() and len(text) < 18]


@require_http_methods(["GET", "POST"])
def review(request: HttpRequest) -> HttpResponse:
    """A POST moves the selection into the address, so that the page survives a reload."""
    access = access_of(request)
    access.require_somewhere(Role.OPERATOR)
    chosen = numbers(request.POST or request.GET, "location")
    if not 0 < len(chosen) <= MOST_AT_ONCE:
        messages.error(request, f"Select from 1 to {MOST_AT_ONCE} certificates to reissue.")
        return redirect("inventory:list")
    visible = Location.objects.filter(access.q(), pk__in=chosen)
    locations = list(visible.select_related("cluster", "certificate").order_by("expires_at", "pk"))
    if not locations:
        raise Http404
    after = numbers(request.GET, "after")
    if not after:
        latest = Rotation.objects.visible_to(access).aggregate(pk=Max("pk", default=0))["pk"]
        query = urlencode({"after": latest, "location": chosen}, doseq=True)
        return redirect(f"{reverse('rotation:bulk')}?{query}")
    listed = sorted(rows(locations, after[0], access), key=lambda row: row.is_bundle)
    is_moving = any(row.rotation and row.rotation.is_moving for row in listed)
    may_start = any(row.is_ready or not (row.rotation or row.obstacle) for row in listed)
    context = {"rows": listed, "is_moving": is_moving, "may_start": may_start}
    return render(request, "rotation/bulk.html", context)


def rows(locations: list[Location], after: int, access: Access) -> Iterator[Row]:
    mine = Rotation.objects.visible_to(access).filter(pk__gt=after, created_by=access.actor)
    named = mine.filter(name__in={location.name for location in locations}).order_by("pk")
    latest = {(each.cluster_id, each.ref, each.key): each for each in named}
    for location in locations:
        if rotation := latest.get((location.cluster_id, location.ref, location.key)):
            yield row_for(location, rotation, access)
        else:
            yield Row(location, obstacle=obstacle(location, access))


def row_for(location: Location, rotation: Rotation, access: Access) -> Row:
    if rotation.state != State.DRAFT:
        return Row(location, rotation)
    plan = rotation.plan_for(access)
    if problems := plan.refusals or plan.problems:
        return Row(location, rotation, problems[0].message)
    # "Select all" must not tick a change of CA, which rewrites all that the CA signed.
    is_ca_change = len(plan.passes) > 1 or any(
        each.is_ca and not each.names for each in plan.old[:1]
    )
    return Row(location, rotation, CHANGES_A_CA if is_ca_change else "")


def obstacle(location: Location, access: Access) -> str:
    if not access.allows(Role.OPERATOR, location.cluster.name, location.namespace):
        return "That needs the operator role here."
    if not choosing.holds_pair(location):
        return "It has no private key, so there is no pair to reissue."
    return ""


@require_POST
def plan_one(request: HttpRequest, pk: int) -> HttpResponse:
    location, access = location_to_change(request, pk), access_of(request)
    subject = methods.Subject(location, access)
    source = subject.obvious_source() if choosing.holds_pair(location) else None
    row = Row(location, obstacle="It cannot be reissued from here; choose a source for it.")
    try:
        if source:
            row = row_for(location, choosing.plan_replacement(location, source, access), access)
    except (CertdashError, PermissionDenied) as error:
        row.obstacle = str(error)
    return render(request, "rotation/bulk_row.html", {"row": row})


@require_POST
def begin(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    access.require_somewhere(Role.OPERATOR)
    mine = Rotation.objects.visible_to(access, Role.OPERATOR).filter(state=State.DRAFT)
    drafts = mine.filter(pk__in=numbers(request.POST, "rotation")[:MOST_AT_ONCE]).order_by("pk")
    if not drafts:
        messages.error(request, "Nothing was started: tick at least one plan that is ready.")
    for rotation in drafts:
        try:
            service.start(rotation, access)
        except CertdashError as error:
            messages.error(request, f"{rotation.ref} was not started. {error}")
    return redirect(f"{reverse('rotation:bulk')}?{request.GET.urlencode()}")
