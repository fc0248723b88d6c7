"""Keeps a running rotation's locks in its clusters."""

import datetime as dt
import logging

from certdash.errors import CertdashError
from certdash.rotation.actions import locks
from certdash.rotation.plan import ClusterObject
from certdash.rotation.runner.lease import RunContext

logger = logging.getLogger(__name__)

TERM = dt.timedelta(seconds=60)
# Renewing thousands of locks takes a while itself.
TERM_PER_OBJECT = dt.timedelta(seconds=0.5)
# Nothing renews the locks of a rotation that waits for a person.
WAITING_TERM = dt.timedelta(hours=24)


def keep(context: RunContext, objs: list[ClusterObject]) -> None:
    term, until = TERM + TERM_PER_OBJECT * len(objs), context.rotation.locked_until
    if until is None or not term / 2 < until - context.clock.now() <= term:
        take(context, objs, term)


def take(context: RunContext, objs: list[ClusterObject], term: dt.timedelta) -> None:
    rotation, now = context.rotation, context.clock.now()
    holder = f"number {rotation.pk}, started by {rotation.started_by}"
    lock = locks.Lock(rotation.lock_token, holder, (now + term).replace(microsecond=0))
    for obj in objs:
        locks.take(context.client(obj.cluster), obj.ref, lock, now)
    if objs and rotation.locked_until is None:
        rotation.audit(context.actor, "objects.locked", rotation.plan.target, count=len(objs))
    context.update(locked_until=lock.until)


def release(context: RunContext, objs: list[ClusterObject]) -> None:
    rotation = context.rotation
    for obj in objs:
        try:
            locks.release(context.client(obj.cluster), obj.ref, rotation.lock_token)
        except CertdashError as error:
            logger.warning("The lock on %s is left to lapse. %s", obj, error)
    if objs and rotation.locked_until:
        rotation.audit(context.actor, "objects.unlocked", rotation.plan.target, count=len(objs))
    context.update(locked_until=None)
