"""Hands a plan or an undo to the background, and the page that waits for it."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh

from certdash.accounts.access import Access, Role, access_of
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster
from certdash.rotation import plan_requests
from certdash.rotation.goals import Goal
from certdash.rotation.models import PlanRequest, Rotation
from certdash.rotation.models.plan_requests import PlanRequestQuerySet
from certdash.rotation.views.lookups import numbers
from certdash.rotation.wishes import Wish

# From this many locations, a fresh read is too long to wait for, and too heavy for a web process.
SLOW_TO_READ = 500
TRAIL = [("Source", "done"), ("Checks", "current"), ("Plan", "ahead"), ("Progress", "ahead")]


def is_large(cluster: Cluster, limit: int = SLOW_TO_READ) -> bool:
    return cluster.locations.all()[limit:].exists()


def plan(cluster: Cluster, goal: Goal, access: Access, back: str = "") -> Rotation | PlanRequest:
    return outcome_of(plan_requests.to_plan(cluster, Wish(goal), access, back))


def outcome_of(errand: PlanRequest) -> Rotation | PlanRequest:
    """The rotation, or the error, if it comes quickly; else the errand, whose page waits."""
    if is_large(errand.cluster):
        plan_requests.send([errand])
    else:
        plan_requests.send_and_wait(errand)
    if errand.error:
        PlanRequest.objects.filter(pk=errand.pk).delete()
        raise CertdashError(errand.error)
    return errand.rotation or errand


def errands_of(access: Access) -> PlanRequestQuerySet:
    """Only who asked may see one: its error can name whatever they may see."""
    own = PlanRequest.objects.filter(access.q(Role.OPERATOR), created_by=access.actor)
    return own.select_related("cluster").defer("wish")


def undo_of(rotation: Rotation, access: Access) -> PlanRequest | None:
    """This person's last one, if it still waits or has failed."""
    if not rotation.can_undo:
        return None
    undos = errands_of(access).filter(method="undo", back=rotation.get_absolute_url())
    return undos.filter(rotation=None).last()


@require_http_methods(["GET", "POST"])
def show(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    access.require_somewhere(Role.OPERATOR)
    if not (wanted := numbers(request.GET, "id")):
        return redirect("rotation:list")
    if not (errand := errands_of(access).filter(pk=wanted[0]).first()):
        if "discard" in request.POST:
            return redirect("rotation:list")  # a second click
        raise Http404
    is_poll = request.headers.get("HX-Target") == "errand-progress"
    if is_poll and not errand.is_open:
        # A reload, so that the history holds the plan in place of this page.
        return HttpResponseClientRefresh()
    if "discard" in request.POST:
        if plan_requests.discard(errand):
            return redirect(errand.back or "rotation:list")
        late = "The undo had already begun." if errand.is_undo else "The plan was already made."
        messages.warning(request, f"Nothing was cancelled. {late}")
        return redirect(errand)
    if errand.rotation:
        return redirect(errand.rotation)
    if request.method == "POST":
        plan_requests.send_again(errand)
        return redirect(errand)
    plan_requests.stand_in([errand])
    context = {
        "errand": errand,
        "trail": TRAIL,
        "seconds": int((timezone.now() - errand.created_at).total_seconds()),
        # It counts the objects of the whole cluster.
        "progress": errand.progress if access.allows(Role.VIEWER, errand.cluster.name) else "",
    }
    return render(request, f"rotation/{'parts/progress' if is_poll else 'waiting'}.html", context)
