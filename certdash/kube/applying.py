"""Applies a watch's events to the collector: a quick object at once, a costly one when parsed."""

import datetime as dt
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from certdash.discovery.decoding import decode_json
from certdash.discovery.history import with_history
from certdash.discovery.objects import ApiObject, Shape
from certdash.discovery.records import CertificateObject, Record, Records
from certdash.discovery.snapshot import Ref
from certdash.kube.finding import find_by_list
from certdash.kube.listing import Stream
from certdash.kube.postponing import Backlog
from certdash.kube.reading import ClusterReader
from certdash.pki.budget import Postponed


class Event(Shape):
    type: str
    object: msgspec.Raw


class Subject(ApiObject):
    """What a watch needs of an event's object, which for an error is a Status."""

    code: object = None


@dataclass(eq=False)
class Ticket:
    """Stands for an object for as long as each of its versions is costly."""

    stream: Stream


class Late(NamedTuple):
    ticket: Ticket
    ref: Ref
    records: Records


def utc_now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


class Applier:
    def __init__(
        self,
        reading: ClusterReader,
        ended: threading.Event,
        deliver: Callable[[tuple[Stream, Late | Exception]], object],
    ) -> None:
        """`deliver` is called in another thread, and must lead to `apply_late` in this one."""
        self.reading, self.deliver = reading, deliver
        self.quick_reader = reading.reader.sibling(postpones=True)
        self.backlog = Backlog(ended)
        self.postponed: dict[Ref, Ticket] = {}

    def abandon(self, stream: Stream) -> None:
        """Before it is listed again."""
        self.postponed = {ref: t for ref, t in self.postponed.items() if t.stream != stream}

    def apply(self, stream: Stream, event: Event) -> None:
        resource = stream.resource
        try:
            ref, records = decode_json(resource, event.object, self.quick_reader)
        except Postponed:
            meta = msgspec.json.decode(event.object, type=Subject).metadata
            ref, records = Ref(resource.kind, meta.namespace, meta.name), ()
            if event.type != "DELETED":
                self._postpone(stream, ref, lambda: event.object)
                return
        self.postponed.pop(ref, None)
        self.reading.reader.ledger.forget((ref.kind, ref.namespace), ref.name)
        if event.type == "DELETED":
            self.reading.collector.remove(resource, ref)
            self._read_misjudged()
        else:
            self._put(stream, ref, records)

    def _put(self, stream: Stream, ref: Ref, records: Records) -> None:
        collector, resource = self.reading.collector, stream.resource
        earlier = collector.get(resource, ref) or ()
        collector.put(resource, ref, tuple(with_observed_changes(r, earlier) for r in records))
        self._read_misjudged()

    def _postpone(self, stream: Stream, ref: Ref, get: Callable[[], bytes | msgspec.Raw]) -> None:
        ticket = self.postponed.setdefault(ref, Ticket(stream))

        def parse() -> None:
            result: Late | Exception
            try:
                document = get()
                if not document or self.postponed.get(ref) is not ticket:
                    return
                result = Late(ticket, ref, decode_json(stream.resource, document, reader)[1])
            except Exception as error:
                result = error
            self.deliver((stream, result))

        reader = self.reading.reader.sibling()
        self.backlog.add(ref, parse)

    def apply_late(self, late: Late) -> None:
        """Unless the object has since been deleted, listed again, or replaced by a quick one."""
        ref = late.ref
        if self.postponed.get(ref) is late.ticket:
            self._put(late.ticket.stream, ref, late.records)
        elif ref not in self.postponed:
            self.reading.reader.ledger.forget((ref.kind, ref.namespace), ref.name)

    def _read_misjudged(self) -> None:
        """A change may leave more or less of its namespace's budget to the objects after it."""
        client = self.reading.client

        def fetch(ref: Ref) -> bytes:
            found = find_by_list(client, ref)
            return msgspec.json.encode(found) if found else b""

        for (kind, namespace), name in self.reading.reader.ledger.misjudged():
            ref = Ref(kind, namespace, name)
            for stream in self.reading.versions:
                if stream.resource.kind == kind and stream.namespace in ("", namespace):
                    self._postpone(stream, ref, partial(fetch, ref))


def with_observed_changes(record: Record, earlier: Records) -> Record:
    """A watch sees each write, so it knows which one changed a certificate."""
    if not isinstance(record, CertificateObject):
        return record
    old = {
        loc.key: loc
        for was in earlier
        if isinstance(was, CertificateObject)
        for loc in was.locations
    }
    now = utc_now()
    locations = (with_history(old.get(loc.key), loc, now, now) for loc in record.locations)
    return replace(record, locations=tuple(locations))
