"""Holds one cluster's records as objects come and go, and makes snapshots of them.

A list, a watch and a manifest file all feed it. It is for one thread.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from certdash.discovery.annotations import Assignment, annotate
from certdash.discovery.assembler import Assembler
from certdash.discovery.consumers import NamespaceIndex
from certdash.discovery.linking import ByNamespace
from certdash.discovery.records import CertificateObject, Record, Records, WebhookTarget
from certdash.discovery.resources import Resource
from certdash.discovery.snapshot import Gap, Ref, Snapshot
from certdash.discovery.trust_bundles import TRUST_BUNDLE_KINDS
from certdash.discovery.unlocking import Unlocker


class Collector:
    def __init__(self, cluster: str, namespaces: Iterable[str] = (), from_files: bool = False):
        self.cluster = cluster
        self.namespaces = frozenset(namespaces)
        self.from_files = from_files
        self.assigned: tuple[Assignment, ...] = ()  # set before the first object is put
        self.unlocker: Unlocker | None = None  # set by whoever can fetch objects again
        # By namespace, resource and name. An object with no records is still known to exist.
        self._records: dict[str, dict[str, dict[str, Records]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        self._changed: set[str] = set()
        self._assembler = Assembler(cluster, self.namespaces, from_files)

    @property
    def has_changed(self) -> bool:
        if self.unlocker and (busy := self.unlocker.busy):
            return bool(self._changed - busy) or self.unlocker.has_results
        return bool(self._changed)

    def get(self, resource: Resource, ref: Ref) -> Records | None:
        return self._records.get(ref.namespace, {}).get(resource.name, {}).get(ref.name)

    def names(self, resource: Resource, namespace: str = "") -> set[str]:
        return set(self._records.get(namespace, {}).get(resource.name, ()))

    def put(self, resource: Resource, ref: Ref, records: Records) -> None:
        if self.namespaces and not self._in_scope(ref, records):
            self.remove(resource, ref)
            return
        self._notice(ref)
        if self.assigned and records:
            records = annotate(records, self.assigned)
        stored = self._records[ref.namespace][resource.name]
        if stored.get(ref.name) != records:
            stored[ref.name] = records
            self._changed.add(ref.namespace)

    def remove(self, resource: Resource, ref: Ref) -> None:
        if self.get(resource, ref) is not None:
            self._notice(ref)
            del self._records[ref.namespace][resource.name][ref.name]
            self._changed.add(ref.namespace)

    def _notice(self, ref: Ref) -> None:
        """A password or a locked keystore can change while its object's records do not."""
        if self.unlocker and self.unlocker.is_watching:
            self._changed |= self.unlocker.notice(ref)

    def retry_keystores(self) -> None:
        self._changed |= self.unlocker.unfinished() if self.unlocker else set()

    def keep_only(self, resource: Resource, namespace: str, listed: set[Ref]) -> None:
        """Forget what a complete list, of one namespace or with "" of all, did not have."""
        for within in [namespace] if namespace else list(self._records):
            for name in self.names(resource, within):
                if (ref := Ref(resource.kind, within, name)) not in listed:
                    self.remove(resource, ref)

    def _in_scope(self, ref: Ref, records: Records) -> bool:
        if ref.namespace:
            return ref.namespace in self.namespaces
        if ref.kind in TRUST_BUNDLE_KINDS:
            return True
        called = {r.endpoint.service.namespace for r in records if isinstance(r, WebhookTarget)}
        if called or any(isinstance(record, CertificateObject) for record in records):
            return not called.isdisjoint(self.namespaces)
        return True

    @property
    def locations(self) -> ByNamespace:
        """Those of the last snapshot. A namespace that did not change has the very same tuple."""
        return self._assembler.locations

    def snapshot(self, unlisted: Iterable[Gap] = ()) -> Snapshot:
        changed: dict[str, NamespaceIndex | None] = {}
        busy = self.unlocker.busy if self.unlocker else set()
        for namespace in self._changed - busy:
            by_resource = self._records[namespace]
            if any(by_resource.values()):
                records = every_record(by_resource)
                changed[namespace] = NamespaceIndex(namespace, records, self.assigned)
            else:
                del self._records[namespace]
                changed[namespace] = None
        self._changed &= busy
        if self.unlocker:
            self._changed |= self.unlocker.unlock(changed)
        return self._assembler.snapshot(changed, unlisted, self.names)


def every_record(by_resource: dict[str, dict[str, Records]]) -> Iterator[Record]:
    for resource in sorted(by_resource):
        for _, records in sorted(by_resource[resource].items()):
            yield from records
