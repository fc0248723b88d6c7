"""Keeps a cluster's snapshot current: one list, then a watch on each kind."""

import datetime as dt
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable
from functools import partial

import msgspec

from certdash.discovery.annotations import Assignment
from certdash.discovery.decoding import MALFORMED
from certdash.discovery.parts import Watched
from certdash.discovery.resources import DEFINITIONS, SECRETS
from certdash.kube.applying import Applier, Event, Late, Subject, utc_now
from certdash.kube.client import Client
from certdash.kube.errors import Expired, Forbidden, NotFound, refusal
from certdash.kube.listing import Stream, put_unless
from certdash.kube.reading import ClusterReader

# Changes come in bursts, as in a rollout; those within this span make one snapshot.
GATHER_SECONDS = 0.2
# How often to look for kinds that were installed, or allowed, since the last look.
RECHECK_SECONDS = 60.0
NEW_KIND_SECONDS = 1.0
STOP_CHECK_SECONDS = 0.5
RECONNECT_SECONDS = 1.0
RECONNECTS = 3
# Changes gather for this many times as long as it took to list the kinds that cannot be watched.
LISTING_REST = 4
EVENTS_IN_WAITING = 1000
MOST_WATCHES = 1000


def follow_cluster(
    client: Client,
    namespaces: Iterable[str],
    stop: threading.Event,
    while_idle: Callable[[], None] = lambda: None,
    assigned: tuple[Assignment, ...] = (),
) -> Generator[tuple[dt.datetime, Watched], None, None]:
    """Yields a snapshot, and another after each relevant change, with the time it is good for.

    Raises KubeError when a watch cannot be kept up, as its kind would silently go stale; and
    Forbidden when trying again is no use until someone changes the RBAC.
    """
    watcher = Watcher(ClusterReader(client, namespaces, assigned=assigned), stop)
    try:
        current_at, last = watcher.start(), None
        while not stop.is_set():
            snapshot = watcher.reading.snapshot()
            if snapshot != last:
                yield current_at, Watched(snapshot, watcher.reading.collector.locations)
            last, current_at = snapshot, watcher.await_change(while_idle)
    finally:
        watcher.ended.set()
        client.close()


class Watcher:
    def __init__(self, reading: ClusterReader, stop: threading.Event) -> None:
        self.reading, self.stop = reading, stop
        self.ended = threading.Event()
        self.events: queue.Queue[tuple[Stream, Event | Late | Exception]] = queue.Queue(
            EVENTS_IN_WAITING
        )
        self.watched: set[Stream] = set()
        self.unwatchable: set[Stream] = set()  # may be listed, but not watched
        self.gather_seconds = GATHER_SECONDS
        self.recheck_at = 0.0
        self.applier = Applier(reading, self.ended, partial(put_unless, self.ended, self.events))

    def start(self) -> dt.datetime:
        began = utc_now()
        self.reading.start()
        self.recheck_at = time.monotonic() + RECHECK_SECONDS
        self._watch_listed()
        return began

    def await_change(self, while_idle: Callable[[], None]) -> dt.datetime:
        reading, unlisted = self.reading, set(self.reading.failures)
        if unlocker := reading.collector.unlocker:  # only the first snapshot has to be whole
            unlocker.patience = GATHER_SECONDS
        while not (reading.collector.has_changed or unlisted != reading.failures.keys()):
            if self.stop.is_set():
                return utc_now()
            while_idle()
            self._take(STOP_CHECK_SECONDS)
            if time.monotonic() >= self.recheck_at:
                self._recheck()
        deadline = time.monotonic() + self.gather_seconds
        while (left := deadline - time.monotonic()) > 0:
            self._take(left)
        current_at = utc_now()
        for _ in range(self.events.qsize()):
            self._take(0)
        if time.monotonic() >= self.recheck_at:  # a busy cluster never idles in the loop above
            self._recheck()
        self._list_unwatchable()
        return current_at

    def _list_unwatchable(self) -> None:
        """Else a snapshot would undo what scans have seen of these kinds since."""
        began = time.monotonic()
        self.reading.list(self.unwatchable & self.reading.versions.keys())
        self.gather_seconds = GATHER_SECONDS + (time.monotonic() - began) * LISTING_REST

    def _recheck(self) -> None:
        self.reading.list_new()
        self._watch_listed()
        self.recheck_at = time.monotonic() + RECHECK_SECONDS

    def _take(self, timeout: float) -> None:
        try:
            stream, message = self.events.get(timeout=timeout)
        except queue.Empty:
            return
        if isinstance(message, Event):
            self.applier.apply(stream, message)
            if stream.resource is DEFINITIONS:
                self.recheck_at = min(self.recheck_at, time.monotonic() + NEW_KIND_SECONDS)
        elif isinstance(message, Late):
            self.applier.apply_late(message)
        elif isinstance(message, Expired | NotFound):
            self.watched.discard(stream)
            self.applier.abandon(stream)
            self.reading.list([stream])
            self._watch_listed()
        elif isinstance(message, Forbidden) and stream.resource.name != SECRETS.name:
            self.unwatchable.add(stream)
            self.reading.list([stream])  # a snapshot may have been made before this was known
        elif not self.stop.is_set():
            raise message

    def _watch_listed(self) -> None:
        versions = self.reading.versions
        if len(versions) > MOST_WATCHES:
            raise Forbidden(
                f"Watching cluster {self.reading.client.name} would take more than "
                f"{MOST_WATCHES:,} watches; give certdash cluster-wide access, or fewer namespaces."
            )
        for stream in versions.keys() - self.watched:
            self.watched.add(stream)
            threading.Thread(
                target=self._watch, args=(stream, versions[stream]), daemon=True
            ).start()

    def _watch(self, stream: Stream, version: str) -> None:
        """Runs in a thread of its own, until it reports why it cannot go on."""
        client, selector, failures = self.reading.client, stream.resource.field_selector, 0
        while not self.ended.is_set():
            try:
                for line in client.watch(stream.path, version, fieldSelector=selector):
                    event, version = self._read(line)
                    failures = 0
                    if event.type == "BOOKMARK":
                        continue
                    if not put_unless(self.ended, self.events, (stream, event)):
                        return
                failures = 0
            except Exception as error:
                failures += 1
                if failures > RECONNECTS or isinstance(error, Expired | NotFound | Forbidden):
                    self.ended.wait(GATHER_SECONDS)
                    put_unless(self.ended, self.events, (stream, error))
                    return
            self.ended.wait(RECONNECT_SECONDS * failures or GATHER_SECONDS)

    def _read(self, line: bytes) -> tuple[Event, str]:
        cluster = self.reading.client.name
        try:
            event = msgspec.json.decode(line, type=Event)
            subject = msgspec.json.decode(event.object, type=Subject)
        except MALFORMED:
            raise Expired(f"Cluster {cluster} sent a watch event that cannot be read.") from None
        if event.type == "ERROR":
            code = subject.code if isinstance(subject.code, int) else 500
            raise refusal(cluster, code, bytes(event.object))
        return event, subject.metadata.resource_version
