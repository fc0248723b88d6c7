"""The rotation routes. rotation.service checks roles and writes the audit log."""

import datetime as dt
import time
from collections.abc import Callable
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from django.utils import timezone
from msgspec.structs import replace
from ninja import Field, Query, Router, Status

from certdash.accounts import tokens
from certdash.accounts.access import Role, access_of
from certdash.api.v1 import rotation_shapes as shapes
from certdash.api.v1.errors import answers
from certdash.api.v1.listing import Paging, check_parameters, page_of
from certdash.api.v1.rotation_shapes import Confirmation, StartRequest, with_plan
from certdash.discovery.snapshot import Ref
from certdash.errors import UsageError
from certdash.inventory.queries import scope
from certdash.pki.uploads import read_certificates
from certdash.rotation import goals, plan_requests, service
from certdash.rotation.errors import NoWorker
from certdash.rotation.models import PlanRequest, Rotation
from certdash.rotation.models.rotations import State

router = Router(tags=["rotations"])

FAILURES = (403, 404, 409, 413, 502)
CHANGED = answers({200: shapes.RotationWithPlan}, *FAILURES)
SOURCES: dict[str, Callable[[], goals.Source]] = {
    "reissue": goals.Reissue,
    "renewal": goals.Renewal,
}
ONE_METHOD_FIELDS = {"remove_ca": "trust", "ca_secret": "new-ca", "issuer_certificate": "issuer"}
WORKER_SECONDS = 30
OVERDUE = dt.timedelta(seconds=5)
HANGING_FOR = dt.timedelta(minutes=2)


class RotationQuery(Paging):
    cluster: list[str] = Field([], max_length=100, description="Cluster")
    namespace: list[str] = Field([], max_length=100, description="The target's namespace")
    state: list[State] = Field([], max_length=100, description="State")


def visible(request: HttpRequest, id: int) -> Rotation:
    return get_object_or_404(Rotation.objects.visible_to(access_of(request)), pk=id)


def goal_of(body: shapes.PlanRequest) -> goals.Goal:
    ref = Ref(body.kind, body.namespace, body.name)
    for field, method in ONE_METHOD_FIELDS.items():
        if getattr(body, field) and body.method != method:
            raise UsageError(f"{field} goes with the method {method}.")
    if body.method == "trust":
        return trust_goal(ref, body)
    if body.issuer or body.method in ("issuer", "hand-over"):
        return issuer_goal(ref, body)
    if body.method == "upload":
        values = body.certificate.encode(), body.private_key.encode()
        cas = read_certificates(body.ca.encode()) if body.ca else ()
        goal = goals.Replace(ref, goals.uploaded(*values, password=body.password, cas=cas))
        return replace(
            goal, key=body.key, copies=body.copies, this_secret_only=body.this_secret_only
        )
    if body.this_secret_only:
        raise UsageError("this_secret_only goes with the method upload.")
    if body.certificate or body.private_key or body.ca:
        raise UsageError(f"The method {body.method} takes no certificate or key; use upload.")
    if body.method == "restart":
        return goals.RestartStale(ref, body.key)
    if body.method == "new-ca":
        return goals.Replace(ref, goals.NewCa(body.ca_secret), body.key, body.copies)
    return goals.Replace(ref, SOURCES[body.method](), body.key, body.copies)


def issuer_goal(ref: Ref, body: shapes.PlanRequest) -> goals.Replace:
    if not (body.issuer and body.method in ("issuer", "hand-over")):
        raise UsageError("The methods issuer and hand-over need an issuer, and no other takes one.")
    if body.certificate or body.private_key:
        raise UsageError(f"The method {body.method} takes no certificate or key; use upload.")
    cas = goals.as_der(read_certificates(body.ca.encode()) if body.ca else ())
    source = goals.FromIssuer(body.issuer, body.issuer_certificate, cas)
    goal = goals.Replace(ref, source, body.key, body.copies, hand_over=body.method == "hand-over")
    return replace(goal, this_secret_only=body.this_secret_only)


def trust_goal(ref: Ref, body: shapes.PlanRequest) -> goals.EditTrust:
    if body.certificate or body.private_key or body.copies or body.this_secret_only:
        raise UsageError("The method trust changes one bundle; give it ca, remove_ca or both.")
    if not (body.ca or body.remove_ca):
        raise UsageError("Give a CA to add as ca, one to remove in remove_ca, or both.")
    added = read_certificates(body.ca.encode()) if body.ca else ()
    return goals.EditTrust(ref, body.key, goals.as_der(added), tuple(body.remove_ca))


def answer_to(asked: PlanRequest) -> Rotation:
    refuse_if_hanging(asked)
    plan_requests.submit(asked)
    await_answers([asked])
    if asked.rotation is None:
        raise asked.exception()
    return asked.rotation


def await_answers(requests: list[PlanRequest]) -> None:
    """Brings them up to date. Once no worker takes one, the rest are withdrawn with it."""
    rows = PlanRequest.objects.filter(pk__in=[each.pk for each in requests])
    for asked in requests:
        wait_for_worker(asked)
        if asked.is_open:
            break
    rows.open().fail(NoWorker("No worker is taking requests. Check certdash worker."))
    rows.update(encrypted_goal="")
    for asked in requests:
        asked.refresh_from_db()


def wait_for_worker(asked: PlanRequest) -> None:
    """For as long as one is at it. With none, only the oldest request keeps its web thread."""
    untaken = PlanRequest.objects.open().filter(pk__lt=asked.pk, attempts=0).exclude(token_id=None)
    deadline = time.monotonic() + WORKER_SECONDS
    while asked.is_open and time.monotonic() < deadline:
        plan_requests.wait(asked, 1)
        if asked.is_taken:
            deadline = time.monotonic() + WORKER_SECONDS
        elif untaken.filter(created_at__lt=timezone.now() - OVERDUE).exists():
            return


def refuse_if_hanging(asked: PlanRequest) -> None:
    """After a timeout one request at a time tries again, or retries would take every web thread."""
    others = PlanRequest.objects.filter(cluster=asked.cluster)
    recent = others.filter(answered_at__gt=timezone.now() - HANGING_FOR)
    last = recent.order_by("answered_at").last()
    if last and last.timed_out and others.open().exists():
        raise last.exception()


@router.get("/rotations", response=answers({200: shapes.RotationPage}))
def list_rotations(request: HttpRequest, query: Query[RotationQuery]) -> Any:
    """The rotations that touch nothing outside this token's limits."""
    check_parameters(request, RotationQuery.model_fields)
    wanted = {"cluster__name": query.cluster, "namespace": query.namespace, "state": query.state}
    rows = Rotation.objects.visible_to(access_of(request))
    rows = rows.select_related("cluster").defer("encrypted_goal", "spec")
    rows = rows.filter(**{f"{column}__in": values for column, values in wanted.items() if values})
    return page_of(request, rows, query, lambda found: map(shapes.summary, found))


@router.post("/rotations", response=answers({201: shapes.RotationWithPlan}, *FAILURES, 503))
def plan_rotation(request: HttpRequest, body: shapes.PlanRequest) -> Any:
    """Make a plan from a fresh read. It writes nothing to the cluster; read `problems`."""
    access = access_of(request)
    cluster = get_object_or_404(scope.clusters(access), name=body.cluster)
    access.require(Role.OPERATOR, cluster.name, body.namespace)
    goal = goals.with_options(goal_of(body), body.skip, body.only_stale)
    if body.keep_old_ca:
        if not isinstance(goal, goals.Replace):
            raise UsageError("keep_old_ca goes with a method that replaces a certificate.")
        goal = replace(goal, keep_old_ca=True)
    if body.git:
        if not isinstance(goal, goals.Editing):
            raise UsageError("A restart changes no file, so it cannot go through Git.")
        goal = replace(goal, git=True)
    rotation = answer_to(plan_requests.for_plan(cluster, goal, access))
    return Status(201, with_plan(rotation, access))


@router.get("/rotations/{id}", response=answers({200: shapes.RotationWithPlan}, 404))
def get_rotation(request: HttpRequest, id: int) -> Any:
    """One rotation, with its plan and the state of each step."""
    return with_plan(visible(request, id), access_of(request))


@router.post("/rotations/{id}/start", response=CHANGED)
def start_rotation(request: HttpRequest, id: int, body: StartRequest | None = None) -> Any:
    """Hand a plan to the workers, or to a second person where the cluster needs approval."""
    service.start(visible(request, id), access_of(request), **dict(body or {}))
    return get_rotation(request, id)


@router.post("/rotations/{id}/approve", response=CHANGED)
def approve_rotation(request: HttpRequest, id: int) -> Any:
    """Approve somebody else's plan. The token must have an owner."""
    rotation, access = visible(request, id), access_of(request)
    if access.actor.startswith(tokens.OWNERLESS):
        raise PermissionDenied("A token with no owner cannot approve a rotation.")
    service.approve(rotation, access)
    return get_rotation(request, id)


@router.post("/rotations/{id}/confirm", response=CHANGED)
def confirm_rotation(request: HttpRequest, id: int, body: Confirmation | None = None) -> Any:
    """Let a waiting rotation continue."""
    accept, wait = (body.accept, body.wait_id) if body else ([], "")
    service.confirm(visible(request, id), access_of(request), accept, wait)
    return get_rotation(request, id)


@router.post("/rotations/{id}/rollback", response=CHANGED | answers({}, 503))
def roll_back_rotation(request: HttpRequest, id: int, body: Confirmation | None = None) -> Any:
    """Roll back a rotation that is under way, or undo one that is done."""
    rotation, access, accept = visible(request, id), access_of(request), body.accept if body else []
    if not service.stop(rotation, access, accept, body.wait_id if body else ""):
        answer_to(plan_requests.for_undo(rotation, access, accept))
    return get_rotation(request, id)


@router.post("/rotations/{id}/cancel", response=CHANGED)
def cancel_rotation(request: HttpRequest, id: int) -> Any:
    """Drop a rotation that has not begun."""
    service.cancel(visible(request, id), access_of(request))
    return get_rotation(request, id)


@router.post("/rotations/{id}/abandon", response=CHANGED)
def abandon_rotation(request: HttpRequest, id: int) -> Any:
    """End a waiting rotation, and leave everything as it is."""
    service.abandon(visible(request, id), access_of(request))
    return get_rotation(request, id)
