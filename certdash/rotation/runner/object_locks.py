"""Keeps a running rotation's locks in its clusters."""

import datetime as dt
import logging

from django.utils import timezone

from certdash.errors import CertdashError
from certdash.rotation.actions import locks
from certdash.rotation.plan import Place
from certdash.rotation.runner.steps import Hold

logger = logging.getLogger(__name__)

TERM = dt.timedelta(seconds=60)
# Renewing thousands of locks takes a while itself.
TERM_PER_OBJECT = dt.timedelta(seconds=0.5)
# Nothing renews the locks of a rotation that waits for a person.
WAITING_TERM = dt.timedelta(hours=24)


def keep(hold: Hold, places: list[Place]) -> None:
    term, until = TERM + TERM_PER_OBJECT * len(places), hold.rotation.locked_until
    if until is None or not term / 2 < until - timezone.now() <= term:
        take(hold, places, term)


def take(hold: Hold, places: list[Place], term: dt.timedelta) -> None:
    rotation, now = hold.rotation, timezone.now()
    holder = f"number {rotation.pk}, started by {rotation.started_by}"
    lock = locks.Lock(rotation.lock_token, holder, (now + term).replace(microsecond=0))
    for place in places:
        locks.take(hold.client(place.cluster), place.ref, lock, now)
    if places and rotation.locked_until is None:
        rotation.audit(hold.actor, "objects.locked", rotation.plan.target, count=len(places))
    hold.update(locked_until=lock.until)


def release(hold: Hold, places: list[Place]) -> None:
    rotation = hold.rotation
    for place in places:
        try:
            locks.release(hold.client(place.cluster), place.ref, rotation.lock_token)
        except CertdashError as error:
            logger.warning("The lock on %s is left to lapse. %s", place, error)
    if places and rotation.locked_until:
        rotation.audit(hold.actor, "objects.unlocked", rotation.plan.target, count=len(places))
    hold.update(locked_until=None)
