"""Lists everything that a scan needs. Pages are parsed here while threads fetch the next ones."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from certdash.discovery.annotations import Assignment
from certdash.discovery.collector import Collector
from certdash.discovery.decoding import MALFORMED, decode_document, decode_page
from certdash.discovery.names import NAMESPACE_NAME, OBJECT_NAME, check_namespace
from certdash.discovery.objects import Json, nodes, text, texts
from certdash.discovery.records import CertificateObject, Record
from certdash.discovery.resources import (
    NAMESPACES,
    RESOURCES,
    SECRETS,
    Resource,
    api_path,
    resource_of,
)
from certdash.discovery.snapshot import Gap, Ref, Snapshot
from certdash.discovery.unlocking import Unlocker
from certdash.kube.client import Client
from certdash.kube.errors import Forbidden, KubeError, NotFound, Unauthorized, Unreachable
from certdash.kube.listing import Stream, fetch_all
from certdash.pki.chains import signed_by
from certdash.pki.reading import Reader
from certdash.runtime.processes.memory import trim_heap

# Without cluster-wide rights, this many namespaces are tried one by one.
MOST_NAMESPACES_TRIED = 500

Progress = Callable[[str], None]


def read_cluster(
    client: Client,
    namespaces: Iterable[str] = (),
    progress: Progress | None = None,
    assigned: tuple[Assignment, ...] = (),
) -> Snapshot:
    """Raises KubeError only if nothing at all can be read; any other failure is a gap."""
    reading = ClusterReader(client, namespaces, progress, assigned)
    try:
        reading.start()
        trim_heap()  # of the pages' room
        return reading.snapshot()
    finally:
        reading.collector.unlocker = None  # it refers back, and would keep every record alive


class ClusterReader:
    def __init__(
        self,
        client: Client,
        namespaces: Iterable[str],
        progress: Progress | None = None,
        assigned: tuple[Assignment, ...] = (),
    ) -> None:
        self.client = client
        self.namespaces = sorted(set(map(check_namespace, namespaces)))
        self.progress = progress or (lambda text: None)
        self.collector = Collector(client.name, self.namespaces)
        self.collector.assigned = assigned
        self.reader = Reader()
        self.collector.unlocker = Unlocker(self.fetch_again, self.reader)
        self.versions: dict[Stream, str] = {}  # of each list that was read to its end
        self.failures: dict[Stream, KubeError] = {}
        self._objects = 0

    def start(self) -> None:
        self.progress("Connecting")
        self.list_new()
        if isinstance(self.failures.get(Stream(SECRETS)), Forbidden):
            self._try_each_namespace()
        self._read_misjudged()
        if not self.versions:
            error = next(e for stream, e in self.failures.items() if stream.resource is SECRETS)
            if isinstance(error, Forbidden) and not self.namespaces:
                hint = "If certdash has access to only some namespaces, name them."
                raise Forbidden(f"{error} {hint}", error.status)
            raise error

    def _read_misjudged(self) -> None:
        """An older API server's cache lists in any order, and budgets go by name."""
        while misjudged := self.reader.ledger.misjudged():
            for (kind, namespace), name in misjudged:
                if item := self.fetch_again(Ref(kind, namespace, name)):
                    resource = resource_of(kind)
                    self.collector.put(resource, *decode_document(resource, item, self.reader))

    def list_new(self) -> None:
        """List each kind that is installed and has not been read, or could not be."""
        known = {(stream.resource.name, stream.namespace) for stream in self.versions}
        streams = [
            Stream(resource, namespace)
            for resource in installed_resources(self.client)
            for namespace in (self.namespaces if resource.namespaced else ()) or [""]
            if (resource.name, namespace) not in known
        ]
        self.failures.clear()
        self.collector.retry_keystores()
        self.list(streams)

    def list(self, streams: Iterable[Stream]) -> None:
        listed: dict[Stream, set[Ref]] = defaultdict(set)
        garbled, streams = set(), list(streams)
        for stream in streams:
            self.reader.ledger.clear(stream.resource.kind, stream.namespace)
        with closing(fetch_all(self.client, streams)) as deliveries:
            for stream, delivery in deliveries:
                if delivery is None:
                    listed[stream].clear()
                    self.reader.ledger.clear(stream.resource.kind, stream.namespace)
                elif isinstance(delivery, bytes):
                    try:
                        listed[stream].update(self._parse(stream.resource, delivery))
                    except MALFORMED:
                        garbled.add(stream)
                elif stream in garbled:
                    error = KubeError(f"{stream.path} did not answer with a list.")
                    self._end(stream, error, set())
                else:
                    self._end(stream, delivery, listed.pop(stream, set()))

    def _parse(self, resource: Resource, page: bytes) -> Iterable[Ref]:
        parsed = decode_page(resource, page, self.reader)
        for ref, records in parsed:
            self.collector.put(resource, ref, records)
        check_signatures(record for _, records in parsed for record in records)
        self._objects += len(parsed)
        self.progress(f"Read {self._objects:,} objects, now {resource.plural}")
        return [ref for ref, _ in parsed]

    def _end(self, stream: Stream, outcome: str | Exception, listed: set[Ref]) -> None:
        self.versions.pop(stream, None)
        if isinstance(outcome, str):
            self.versions[stream] = outcome
        elif not isinstance(outcome, KubeError):
            raise outcome
        elif not (isinstance(outcome, NotFound) and stream.resource.optional):
            self.failures[stream] = outcome
        self.collector.keep_only(stream.resource, stream.namespace, listed)

    def _try_each_namespace(self) -> None:
        """Find where a user with rights in only some namespaces has them."""
        refused = [s.resource for s, error in self.failures.items() if isinstance(error, Forbidden)]
        failures = dict(self.failures)
        own = filter(NAMESPACE_NAME.fullmatch, [self.client.namespace])
        candidates = list(dict.fromkeys([*own, *sorted(self.collector.names(NAMESPACES))]))
        self.list(Stream(SECRETS, name) for name in candidates[:MOST_NAMESPACES_TRIED])
        allowed = [name for name in candidates if Stream(SECRETS, name) in self.versions]
        others = [resource for resource in refused if resource.namespaced and resource != SECRETS]
        self.list(Stream(resource, name) for resource in others for name in allowed)
        self.failures = failures  # the cluster-wide refusals already say it all

    def fetch_again(self, ref: Ref, client: Client | None = None) -> Json | None:
        """An object that was listed. It is listed by name, so this takes no further right."""
        listed = {stream.resource for stream in self.versions if stream.resource.kind == ref.kind}
        for resource in listed if OBJECT_NAME.fullmatch(ref.name) else ():
            if self.collector.get(resource, ref) is not None:
                path, selector = resource.path(ref.namespace), f"metadata.name={ref.name}"
                found = (client or self.client).items(path, fieldSelector=selector)
                return next((o for o in found if text(o, "metadata.name") == ref.name), None)
        return None

    def snapshot(self) -> Snapshot:
        return self.collector.snapshot([*self._gaps(), *self._absent_namespaces()])

    def _gaps(self) -> Iterator[Gap]:
        for stream, error in self.failures.items():
            resource = stream.resource
            beyond_scope = bool(self.namespaces) and not resource.namespaced
            readable = [s.namespace for s in self.versions if s.resource == resource]
            yield Gap(
                resource.kind,
                stream.namespace,
                str(error),
                readable_in=() if stream.namespace else tuple(sorted(readable)),
                minor=isinstance(error, Forbidden) and (beyond_scope or resource is NAMESPACES),
            )

    def _absent_namespaces(self) -> Iterator[Gap]:
        """A misspelt namespace lists as empty, which would pass for healthy."""
        if Stream(NAMESPACES) in self.versions:
            for name in set(self.namespaces) - self.collector.names(NAMESPACES):
                yield Gap("Namespace", name, f"Cluster {self.client.name} has no namespace {name}.")


def check_signatures(records: Iterable[Record]) -> None:
    """Fills the signature cache for the rules. A page's checks are quicker in one run."""
    for record in records:
        for loc in record.locations if isinstance(record, CertificateObject) else ():
            if len(loc.certificates) > 1:
                signed_by(*loc.certificates[:2])


def installed_resources(client: Client) -> list[Resource]:
    """Asks first, since a kind that is not installed is as forbidden as one that is."""
    try:
        groups = {text(group, "name"): group for group in nodes(client.get("/apis"), "groups")}
    except (Unreachable, Unauthorized):
        raise
    except KubeError as error:
        if not error.status:
            raise
        return list(RESOURCES)
    versions: dict[str, str] = {}
    for name in dict.fromkeys(r.group for r in RESOURCES if r.optional and r.group in groups):
        versions |= served_versions(client, name, texts(groups[name], "versions.version"))
    return [
        replace(resource, version=versions[resource.name]) if resource.optional else resource
        for resource in RESOURCES
        if not resource.optional or resource.name in versions
    ]


def served_versions(client: Client, group: str, preferred_first: list[str]) -> dict[str, str]:
    wanted = {resource.plural: resource.name for resource in RESOURCES if resource.group == group}
    versions: dict[str, str] = {}
    for version in preferred_first:
        try:
            plurals = texts(client.find(api_path(group, version)), "resources.name")
        except KubeError:
            plurals = list(wanted)  # their own lists will then say what is wrong
        versions |= {wanted.pop(plural): version for plural in plurals if plural in wanted}
        if not wanted:
            break
    return versions
