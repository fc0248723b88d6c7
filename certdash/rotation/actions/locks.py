"""The lock on an object: an annotation with an expiry time, which every installation respects.

It needs no permission beyond patching the object, and works for cluster-scoped objects too.
"""

import datetime as dt
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import msgspec

from certdash.discovery.resources import path_of
from certdash.discovery.snapshot import Ref
from certdash.kube.errors import Conflict
from certdash.rotation.actions import objects
from certdash.rotation.actions.objects import Json
from certdash.rotation.errors import NeedsConfirmation

if TYPE_CHECKING:
    from certdash.kube.client import Client

ANNOTATION = "certdash.io/rotation-lock"
# A separate field manager, so that a renewal does not look like a change of content.
FIELD_MANAGER = "certdash-lock"
MAX_ATTEMPTS = 5


class Lock(msgspec.Struct, frozen=True):
    token: str
    holder: str
    until: Annotated[dt.datetime, msgspec.Meta(tz=True)]

    def explain(self, ref: Ref) -> str:
        until = f"{self.until.astimezone(dt.UTC):%Y-%m-%d %H:%M:%S} UTC"
        return (
            f"Another rotation ({self.holder[:200]}) has locked {ref}. Wait for it to finish. "
            f"If its process has died, the lock expires at {until}."
        )


def lock_on(found: Json) -> Lock | None:
    value = objects.dig(found, "metadata", "annotations").get(ANNOTATION, "")
    try:
        return msgspec.json.decode(value, type=Lock)
    except msgspec.DecodeError:
        return None


def rival_lock(found: Json, token: str, now: dt.datetime) -> Lock | None:
    lock = lock_on(found)
    return lock if lock and lock.token != token and lock.until > now else None


def acquire(client: "Client", ref: Ref, lock: Lock, now: dt.datetime) -> None:
    """Acquires or renews the lock. Raises NeedsConfirmation if another rotation has it."""

    def attempt(found: Json) -> None:
        if rival := rival_lock(found, lock.token, now):
            raise NeedsConfirmation("locked", rival.explain(ref))
        annotate(client, ref, found, msgspec.json.encode(lock).decode())

    retry_on_conflict(client, ref, attempt)


def release(client: "Client", ref: Ref, token: str) -> None:
    def attempt(found: Json) -> None:
        if (lock := lock_on(found)) and lock.token == token:
            annotate(client, ref, found, None)

    retry_on_conflict(client, ref, attempt)


def retry_on_conflict(client: "Client", ref: Ref, attempt: Callable[[Json], None]) -> None:
    for attempts_left in reversed(range(MAX_ATTEMPTS)):
        try:
            if found := client.find(path_of(ref)):
                attempt(found)
            return
        except Conflict:
            if not attempts_left:
                raise


def annotate(client: "Client", ref: Ref, found: Json, value: str | None) -> None:
    body = objects.unless_changed(found)
    body["metadata"]["annotations"] = {ANNOTATION: value}
    client.patch(path_of(ref), body, field_manager=FIELD_MANAGER)
