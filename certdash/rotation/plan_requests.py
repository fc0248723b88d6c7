"""Plans and undos for the pages and the API. Both read the cluster, so a worker does them.

A request is a row, so it outlives a killed worker and an emptied queue. Its job carries only the
name of its batch, and acts with the rights that the requester has by then.
"""

import datetime as dt
import logging
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import Error as DatabaseError
from django.db import OperationalError, transaction
from django.db.models import F
from django.utils import timezone
from msgspec.structs import asdict

from certdash.accounts.access import Access
from certdash.accounts.tokens import current_access
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster
from certdash.kube.errors import Unreachable
from certdash.rotation import planning, service
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.clusters.shared_reads import SharedReads
from certdash.rotation.errors import NoWorker, Refused, WrongState
from certdash.rotation.goals import Goal, title_of
from certdash.rotation.models import PlanRequest, Rotation
from certdash.rotation.models.rotations import decrypt_goal, encrypt_goal
from certdash.rotation.plan import ACCEPTABLE
from certdash.rotation.runner.rollback import check_undo_window
from certdash.runtime.clock import erasure_time
from certdash.runtime.db.connection import release_connection
from certdash.runtime.jobs.leases import Lease, lapsed
from certdash.runtime.jobs.queues import enqueue

logger = logging.getLogger(__name__)

MOST_ATTEMPTS = 3
MOST_OPEN = 500  # for one person
QUICKEST_POLL, SLOWEST_POLL = 0.05, 0.5
GAVE_UP = f"Its worker stopped {MOST_ATTEMPTS} times. Check whether the worker runs out of memory."
RESTORED = "It was still waiting when the backup was made. Try again if you still want it."


class Withdrawn(Exception):
    """The request was cancelled, or answered by a job that took over."""


def for_plan(cluster: Cluster, goal: Goal, access: Access, back: str = "") -> PlanRequest:
    """Like the next two, it is not saved until it is submitted."""
    planning.check_goal(cluster, goal, access, Connections())
    what = {"key": goal.key, "method": goal.method, "title": title_of(goal), "back": back}
    return new_request(cluster, goal.ref, access, encrypted_goal=encrypt_goal(goal), **what)


def for_replan(rotation: Rotation, access: Access, **changes: object) -> PlanRequest:
    return about(rotation, access, rotation.method, rotation.title, changes)


def for_undo(rotation: Rotation, access: Access, accept: Iterable[str] = ()) -> PlanRequest:
    check_undo_window(rotation)
    codes = sorted(ACCEPTABLE.intersection(accept))
    return about(rotation, access, "undo", f"Undo: {rotation.title}", {"accept": codes})


def about(
    rotation: Rotation, access: Access, method: str, title: str, arguments: dict[str, Any]
) -> PlanRequest:
    rotation.require_operator(access)
    what = {"key": rotation.key, "method": method, "title": title, "arguments": arguments}
    back = rotation.get_absolute_url()
    return new_request(rotation.cluster, rotation.ref, access, subject=rotation, back=back, **what)


def new_request(cluster: Cluster, ref: Ref, access: Access, **columns: Any) -> PlanRequest:
    columns |= {"created_by": access.actor, "token_id": access.token_id, **asdict(ref)}
    return PlanRequest(cluster=cluster, **columns)


def submit(*requests: PlanRequest) -> None:
    """In one batch for each cluster, so that they share a read."""
    own = PlanRequest.objects.open().filter(created_by__in={each.created_by for each in requests})
    if own.count() + len(requests) > MOST_OPEN:
        raise CertdashError(f"You can wait for {MOST_OPEN} plans at most. Let some finish first.")
    batches = {each.cluster_id: secrets.token_hex(16) for each in requests}
    for each in requests:
        each.batch = batches[each.cluster_id]
    PlanRequest.objects.bulk_create(requests)
    for batch in batches.values():
        enqueue("rotations", run, batch)


def wait(request: PlanRequest, seconds: float) -> None:
    """Until it is answered, or for so long. `request` is brought up to date."""
    deadline, pause = time.monotonic() + seconds, QUICKEST_POLL
    try:
        while request.is_open and time.monotonic() < deadline:
            release_connection()
            time.sleep(pause)
            pause = min(pause * 1.2, SLOWEST_POLL)
            with suppress(OperationalError):  # the worker outlasts a restart, so its caller must
                request.refresh_from_db()
    except PlanRequest.DoesNotExist:
        raise WrongState("The request was cancelled, or its cluster was removed.") from None


def retry(request: PlanRequest) -> None:
    batch, failed = secrets.token_hex(16), request.row.exclude(error="")
    reset = {"error": "", "progress": "", "attempts": 0, "lease_until": None, "answered_at": None}
    if failed.update(batch=batch, created_at=timezone.now(), **reset):
        enqueue("rotations", run, batch)


@transaction.atomic
def discard(request: PlanRequest) -> bool:
    """False if its answer came first."""
    unanswered = request.row.filter(rotation=None)
    return bool(unanswered.select_for_update().first() and unanswered.delete())


def hold_restored() -> None:
    """They may have been cancelled or done since the backup, so each person decides anew."""
    PlanRequest.objects.open().fail(NoWorker(RESTORED))


def enqueue_due(now: dt.datetime) -> None:
    if not PlanRequest.objects.exists():
        return
    oldest = erasure_time(now) - PlanRequest.KEPT_FOR
    if (old := PlanRequest.objects.filter(created_at__lte=oldest)).exists():
        old.delete()
    unattended = PlanRequest.objects.open().filter(lapsed("lease_until", now))
    for batch in set(unattended.values_list("batch", flat=True)):
        enqueue("rotations", run, batch)


def run(batch: str) -> None:
    remaining = PlanRequest.objects.open().filter(batch=batch)
    if not (lease := Lease.take(remaining, "lease_until", attempts=F("attempts") + 1)):
        return
    shared = SharedReads()
    with lease, closing(Connections()) as connections:
        remaining.filter(attempts__gt=MOST_ATTEMPTS).fail(NoWorker(GAVE_UP))
        while request := remaining.select_related("cluster").first():
            try:
                with suppress(Withdrawn):
                    process(request, connections, shared, lambda text: lease.report(progress=text))
            except Unreachable as error:
                # Each of the rest would wait as long, for the same answer.
                remaining.fail(error)
            except DatabaseError:
                raise
            except Exception as error:
                if not isinstance(error, CertdashError | PermissionDenied):
                    logger.exception("A plan request hit an error.")
                remaining.filter(pk=request.pk).fail(error)


def process(
    request: PlanRequest,
    connections: Connections,
    shared: SharedReads,
    progress: Callable[[str], None],
) -> None:
    access, subject = current_access(request.created_by, request.token_id), request.subject
    if subject and request.is_undo:
        return undo(request, subject, access, connections)
    how: dict[str, Any] = {"connections": connections, "shared": shared, "progress": progress}
    if subject:
        unsaved = service.replan(subject, access, request.arguments, **how)
    else:
        goal = decrypt_goal(request.encrypted_goal)
        unsaved = service.plan(request.cluster, goal, access, **how)
    with transaction.atomic():
        return answer(request, service.save(unsaved))


def undo(
    request: PlanRequest, rotation: Rotation, access: Access, connections: Connections
) -> None:
    def before_commit() -> None:
        # The check may have taken minutes, so the rights are read once more.
        rotation.require_operator(current_access(request.created_by, request.token_id))
        answer(request, rotation)

    try:
        service.undo(rotation, access, request.arguments["accept"], connections, before_commit)
    except (Refused, WrongState):
        if Rotation.objects.filter(pk=rotation.pk, state=Rotation.State.DONE).exists():
            raise
        answer(request, rotation)  # someone else has undone it, and its page says who


def answer(request: PlanRequest, rotation: Rotation) -> None:
    still_open = request.row.open()
    if not still_open.update(rotation=rotation, encrypted_goal="", answered_at=timezone.now()):
        raise Withdrawn
