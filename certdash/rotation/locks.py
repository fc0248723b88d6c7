"""The lock on an object: an annotation that lapses, so that every installation respects it.

It needs no right beyond the one to write the object, and serves for cluster-scoped objects too.
"""

import datetime as dt
from typing import TYPE_CHECKING, Annotated

import msgspec

from certdash.discovery.snapshot import Ref
from certdash.kube.errors import Conflict
from certdash.rotation import objects
from certdash.rotation.errors import NeedsPerson
from certdash.rotation.objects import Json

if TYPE_CHECKING:
    from certdash.kube.client import Client

ANNOTATION = "certdash.io/rotation-lock"
# A manager of its own, so that a renewal does not look like a change of content.
FIELD_MANAGER = "certdash-lock"
TRIES = 5


class Lock(msgspec.Struct, frozen=True):
    token: str
    holder: str
    until: Annotated[dt.datetime, msgspec.Meta(tz=True)]

    def explain(self, ref: Ref) -> str:
        return (
            f"Another rotation holds {ref}: {self.holder[:200]}. Wait for it to finish; if it has "
            f"died, its lock lapses at {self.until.astimezone(dt.UTC):%Y-%m-%d %H:%M:%S} UTC."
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


def take(client: "Client", ref: Ref, lock: Lock, now: dt.datetime) -> None:
    """Or renew it."""
    for tries_left in reversed(range(TRIES)):
        if (found := client.find(objects.path_of(ref))) is None:
            return
        if rival := rival_lock(found, lock.token, now):
            raise NeedsPerson("locked", rival.explain(ref))
        try:
            return annotate(client, ref, found, msgspec.json.encode(lock).decode())
        except Conflict:
            if not tries_left:
                raise


def release(client: "Client", ref: Ref, token: str) -> None:
    for _ in range(TRIES):
        found = client.find(objects.path_of(ref))
        if not found or not (lock := lock_on(found)) or lock.token != token:
            return
        try:
            return annotate(client, ref, found, None)
        except Conflict:
            continue


def annotate(client: "Client", ref: Ref, found: Json, value: str | None) -> None:
    body = objects.unless_changed(found)
    body["metadata"]["annotations"] = {ANNOTATION: value}
    client.patch(objects.path_of(ref), body, field_manager=FIELD_MANAGER)
