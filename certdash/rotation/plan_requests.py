"""Plans and undoes for the pages, outside their requests.

An errand is a row, so it outlives a killed worker and an emptied queue. Its job carries only the
name of its batch. It is done with the rights that its person has by then.
"""

import datetime as dt
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial

from django.core.exceptions import PermissionDenied
from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone

from certdash.accounts.access import Access
from certdash.accounts.tokens import current_access
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError, describe
from certdash.inventory.models import Cluster
from certdash.kube.errors import Unreachable
from certdash.rotation import planning, service, store, wishes
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.clusters.shared_reads import SharedReads
from certdash.rotation.errors import Refused
from certdash.rotation.models import PlanRequest, Rotation
from certdash.rotation.planner import method_of, title_of
from certdash.rotation.planner.context import RolloutOptions
from certdash.rotation.runner import rollback
from certdash.rotation.wishes import Wish
from certdash.runtime.jobs.leases import Lease, lapsed
from certdash.runtime.jobs.queues import enqueue
from certdash.text import storable

logger = logging.getLogger(__name__)

# How long a request waits for a cluster that is expected to be quick.
BRIEF = dt.timedelta(seconds=5)
# After this long with no worker, the web process does the job.
UNHEARD = dt.timedelta(seconds=4)
LOOK_SECONDS = 0.05
MOST_ATTEMPTS = 3
MOST_OPEN = 500  # for one person
GAVE_UP = f"It was cut short {MOST_ATTEMPTS} times. See whether the worker runs out of memory."
RESTORED = "It was still waiting when the backup was made. Try again if you still want it."


def to_plan(cluster: Cluster, wish: Wish, access: Access, back: str = "") -> PlanRequest:
    """Not yet saved. What can be refused without asking the cluster is refused here."""
    goal = wish.goal
    assert goal is not None
    planning.check_request(cluster, goal, access, Connections())
    what = {"key": getattr(goal, "key", ""), "method": method_of(goal), "title": title_of(goal)}
    return errand_for(cluster, goal.ref, wish, access, back=back, **what)


def to_undo(rotation: Rotation, access: Access, accept: Iterable[str]) -> PlanRequest:
    service.require_operator(rotation, access)
    wish, back = Wish(rotation=rotation.pk, accept=tuple(accept)), rotation.get_absolute_url()
    what = {"method": "undo", "title": f"Undo: {rotation.title}"}
    return errand_for(rotation.cluster, rotation.ref, wish, access, back=back, **what)


def errand_for(
    cluster: Cluster, ref: Ref, wish: Wish, access: Access, **columns: str
) -> PlanRequest:
    obj = {"cluster": cluster, "kind": ref.kind, "namespace": ref.namespace, "name": ref.name}
    return PlanRequest(**obj, wish=wish.sealed(), created_by=access.actor, **columns)


def save(errands: list[PlanRequest]) -> set[str]:
    """In one batch for each cluster, which it returns."""
    waiting = PlanRequest.objects.open().filter(
        created_by__in={each.created_by for each in errands}
    )
    if waiting.count() + len(errands) > MOST_OPEN:
        raise CertdashError(f"You may wait for {MOST_OPEN} plans at most. Let some finish first.")
    batches = {each.cluster_id: secrets.token_hex(16) for each in errands}
    for each in errands:
        each.batch = batches[each.cluster_id]
    PlanRequest.objects.bulk_create(errands)
    return set(batches.values())


def send(errands: list[PlanRequest]) -> None:
    for batch in save(errands):
        enqueue("rotations", run, batch)


def send_again(errand: PlanRequest) -> None:
    """One that failed, in a batch of its own."""
    batch, failed = (
        secrets.token_hex(16),
        PlanRequest.objects.filter(pk=errand.pk).exclude(error=""),
    )
    anew = {"error": "", "progress": "", "attempts": 0, "lease_until": None}
    if failed.update(batch=batch, created_at=timezone.now(), **anew):
        enqueue("rotations", run, batch)


@transaction.atomic
def discard(errand: PlanRequest) -> bool:
    """False if its answer came first."""
    unanswered = PlanRequest.objects.filter(pk=errand.pk, rotation=None)
    return bool(unanswered.select_for_update().first() and unanswered.delete())


def hold_restored() -> None:
    """They may have been cancelled or done since the backup, so each person decides anew."""
    PlanRequest.objects.open().update(error=RESTORED)


def send_and_wait(errand: PlanRequest) -> None:
    """For a small cluster: it is done in this process, and waited for briefly.

    Not while another errand there is overdue, or a hung cluster would hold a request each time.
    """
    overdue = PlanRequest.objects.open().filter(created_at__lt=timezone.now() - BRIEF)
    if overdue.filter(cluster=errand.cluster).exists():
        return send([errand])
    save([errand])
    return transaction.on_commit(partial(wait_briefly, errand))


def wait_briefly(errand: PlanRequest) -> None:
    run_here(errand.batch)
    deadline = time.monotonic() + BRIEF.total_seconds()
    while PlanRequest.objects.open().filter(pk=errand.pk).exists() and time.monotonic() < deadline:
        time.sleep(LOOK_SECONDS)
    errand.rotation_id, errand.error = PlanRequest.objects.filter(pk=errand.pk).values_list(
        "rotation", "error"
    ).first() or (None, "")


def stand_in(errands: Iterable[PlanRequest]) -> None:
    """Does those that no worker has taken, so that planning does not need the queue."""
    cutoff = timezone.now() - UNHEARD
    for batch in {
        e.batch for e in errands if e.is_open and not e.attempts and e.created_at < cutoff
    }:
        run_here(batch)


def run_here(batch: str) -> None:
    def job() -> None:
        with closing(connection):
            run(batch)

    threading.Thread(target=job, daemon=True).start()


def enqueue_due(now: dt.datetime) -> None:
    if (old := PlanRequest.objects.filter(created_at__lte=now - PlanRequest.KEPT_FOR)).exists():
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
        remaining.filter(attempts__gt=MOST_ATTEMPTS).update(error=GAVE_UP)
        while errand := remaining.select_related("cluster").first():
            try:
                fulfil(errand, connections, shared, lambda text: lease.report(progress=text))
            except Unreachable as error:
                # Each of the rest would wait as long, for the same answer.
                remaining.update(error=in_words(error))
            except DatabaseError:
                raise
            except Exception as error:
                remaining.filter(pk=errand.pk).update(error=in_words(error))


def in_words(error: Exception) -> str:
    if isinstance(error, PermissionDenied):
        return str(error)
    if not isinstance(error, CertdashError):
        logger.error("An errand hit an error.", exc_info=error)
    return storable(describe(error))


def fulfil(
    errand: PlanRequest,
    connections: Connections,
    shared: SharedReads,
    progress: Callable[[str], None],
) -> None:
    wish, access = wishes.unsealed(errand.wish), current_access(errand.created_by, None)
    if wish.goal is None:
        return undo(errand, wish, access, connections)
    cluster = errand.cluster
    planned = planning.plan(
        cluster, wish.goal, access, connections, RolloutOptions(), progress, shared
    )
    with transaction.atomic():
        if is_still_wanted(errand):
            rotation = store.store(cluster, wish.goal, planned, access.actor, shared.oldest)
            answer(errand, rotation)
            if wish.rotation:
                store.supersede(wish.rotation, rotation)
    return None


def undo(errand: PlanRequest, wish: Wish, access: Access, connections: Connections) -> None:
    """One that is no longer done has been undone meanwhile, and its page says by whom."""
    assert wish.rotation
    rotation = Rotation.objects.get(pk=wish.rotation)
    still_done = Rotation.objects.filter(pk=rotation.pk, state=Rotation.State.DONE)
    service.require_operator(rotation, access)
    try:
        rollback.check_undo(rotation, connections)
    except Refused:
        if still_done.exists():
            raise
    with transaction.atomic():
        if is_still_wanted(errand):
            if still_done.select_for_update().first():
                # The check may have taken minutes, so the rights are read once more.
                service.begin_rollback(rotation, current_access(access.actor, None), wish.accept)
            answer(errand, rotation)


def is_still_wanted(errand: PlanRequest) -> bool:
    """Holds its row. It may have been discarded, or answered by a job that took over."""
    return bool(PlanRequest.objects.open().filter(pk=errand.pk).select_for_update().first())


def answer(errand: PlanRequest, rotation: Rotation) -> None:
    PlanRequest.objects.filter(pk=errand.pk).update(rotation=rotation, wish="")
