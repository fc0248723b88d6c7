"""Rotations as background jobs."""

import datetime as dt

from certdash.rotation import plan_requests, remediation
from certdash.rotation.models import Rotation
from certdash.rotation.models.rotations import RESERVED, State
from certdash.rotation.runner import authority, loop
from certdash.rotation.sources import signing
from certdash.runtime import clock
from certdash.runtime.jobs.leases import lapsed
from certdash.runtime.jobs.queues import enqueue

AUTHORITY_CHECK_SECONDS = 10


def enqueue_due(now: dt.datetime) -> None:
    """Building a query costs more than running it, so each long one follows a short `exists`."""
    jumps = clock.recent_jumps(now)
    is_any_open = Rotation.objects.filter(state__in=(State.DRAFT, *RESERVED)).exists()
    if is_any_open:
        enqueue_unattended(now, jumps)
    if clock.once_in(AUTHORITY_CHECK_SECONDS, "rotation-authority"):
        authority.hold_scheduled(now)
    plan_requests.enqueue_due(now)
    erase_keys(clock.erasure_time(now))
    if not jumps:  # a policy would reissue too early, and date the certificate in the future
        if is_any_open:
            remediation.cancel_overdue(now)
        remediation.enqueue_due(now)


def enqueue_unattended(now: dt.datetime, jumps: list[clock.Gap]) -> None:
    unattended = Rotation.objects.due(now).filter(lapsed("lease_until", now))
    # Until the clock is trusted again, a start time that it skipped may really be still to come.
    for jump in jumps:
        skipped = [dt.datetime.fromtimestamp(at, dt.UTC) for at in (jump.start, jump.end)]
        unattended = unattended.exclude(state=State.SCHEDULED, not_before__range=skipped)
    for rotation_id in unattended.values_list("pk", flat=True):
        enqueue("rotations", run, rotation_id)


def run(rotation_id: int) -> None:
    loop.run(rotation_id)


def erase_keys(now: dt.datetime) -> None:
    """Erases the keys whose undo window has closed, and deletes old drafts."""
    signing.erase_spent(now)
    past = Rotation.objects.filter(keys_kept_until__lte=now)
    if past.exists() and (closed := past.exclude(state__in=RESERVED)).exists():
        closed.filter(state=State.DRAFT).delete()
        closed.erase_keys()
