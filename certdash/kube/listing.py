"""Fetches the pages of several lists at once, without parsing them."""

import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from certdash.discovery.objects import ApiObject
from certdash.discovery.resources import Resource
from certdash.kube.client import Client
from certdash.kube.errors import Expired

CONCURRENT_LISTS = 6
# Enough that the server goes on with the long lists while certificates are being parsed.
PAGES_IN_WAITING = 8
LIST_ATTEMPTS = 3


@dataclass(frozen=True)
class Stream:
    """One kind, in one namespace or with "" in all."""

    resource: Resource
    namespace: str = ""

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace)


# A page; or None, when the list starts over; or how it ended: its resourceVersion, or an error.
Delivery = bytes | None | str | Exception


def fetch_all(
    client: Client, streams: Iterable[Stream]
) -> Generator[tuple[Stream, Delivery], None, None]:
    waiting: queue.SimpleQueue[Stream] = queue.SimpleQueue()
    for stream in streams:
        waiting.put(stream)
    unfinished = waiting.qsize()
    # Bounded, so that a fast server cannot fill memory with pages that wait their turn.
    deliveries: queue.Queue[tuple[Stream, Delivery]] = queue.Queue(PAGES_IN_WAITING)
    abandoned = threading.Event()

    def work() -> None:
        with suppress(queue.Empty):
            while stream := waiting.get_nowait():
                for delivery in fetch(client, stream):
                    if not put_unless(abandoned, deliveries, (stream, delivery)):
                        return

    # Daemons, so that Ctrl-C does not wait for a hung request.
    for _ in range(min(CONCURRENT_LISTS, unfinished)):
        threading.Thread(target=work, daemon=True).start()
    try:
        while unfinished:
            stream, delivery = deliveries.get()
            unfinished -= isinstance(delivery, str | Exception)
            yield stream, delivery
    finally:
        abandoned.set()


def put_unless(abandoned: threading.Event, bounded: queue.Queue[Any], item: object) -> bool:
    """Waits for room in the queue, for as long as anyone still reads it."""
    while not abandoned.is_set():
        with suppress(queue.Full):
            bounded.put(item, timeout=0.5)
            return True
    return False


def fetch(client: Client, stream: Stream) -> Iterator[Delivery]:
    resource = stream.resource
    for attempt in range(1, LIST_ATTEMPTS + 1):
        try:
            for page in client.pages(
                stream.path, limit=resource.page_size, fieldSelector=resource.field_selector
            ):
                yield page
            yield msgspec.json.decode(page, type=ApiObject).metadata.resource_version
        except Expired as error:
            yield None if attempt < LIST_ATTEMPTS else error
            continue
        except Exception as error:
            yield error
        return
