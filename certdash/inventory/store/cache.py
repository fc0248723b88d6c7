"""A cluster's stored inventory in memory, by namespace."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain

from django.db.models import Q
from msgspec.structs import replace

from certdash.discovery.parts import Namespaces, differing
from certdash.discovery.snapshot import Location, Probe, Snapshot
from certdash.inventory import models
from certdash.inventory.store.batches import BATCH
from certdash.inventory.store.content import CertificateCache
from certdash.inventory.store.journal import written_since
from certdash.inventory.store.loading import StoredRows, load, load_rows, snapshot_of
from certdash.inventory.store.probes import load_probes


class StoredInventory:
    def __init__(self, cluster: models.Cluster, similar: Iterable[Location]) -> None:
        """The certificates in `similar` are not parsed again."""
        self.revision, snapshot, rows = load(cluster, parsed(similar))
        self.metadata = replace(snapshot, locations=(), probes=())
        self._rows: dict[str, StoredRows] = {}
        self._probes: dict[str, list[Probe]] = {}
        self.size = 0
        self.put(None, dict(sorted(rows.items())))
        self._put_probes(snapshot.probes)

    def rows(self, namespaces: Namespaces) -> StoredRows:
        found: StoredRows = {}
        for name in sorted(self._rows if namespaces is None else namespaces):
            found |= self._rows.get(name, ())
        return found

    def size_of(self, namespaces: Iterable[str]) -> int:
        return sum(len(self._rows.get(name, ())) for name in namespaces)

    def snapshot(self, namespaces: Namespaces) -> Snapshot:
        """With the locations and probes of these namespaces, and all of the rest."""
        names = sorted({*self._rows, *self._probes} if namespaces is None else namespaces)
        rows = chain.from_iterable(self._rows.get(name, {}).values() for name in names)
        probes = chain.from_iterable(self._probes.get(name, ()) for name in names)
        locations = tuple([row.location for row in rows])
        return replace(self.metadata, locations=locations, probes=tuple(probes))

    def put(self, namespaces: Namespaces, rows: StoredRows) -> None:
        for name in list(self._rows) if namespaces is None else namespaces:
            self.size -= len(self._rows.pop(name, ()))
        grouped: dict[str, StoredRows] = defaultdict(dict)
        for identity, row in rows.items():
            grouped[identity[0].namespace][identity] = row
        self._rows |= grouped
        self.size += len(rows)

    def _put_probes(self, probes: Iterable[Probe]) -> None:
        for probe in probes:
            self._probes.setdefault(probe.namespace, []).append(probe)

    def catch_up(self, cluster: models.Cluster) -> Collection[str] | None:
        """Loads what others wrote, and returns the namespaces that it concerns. With None, it is
        too much, and nothing was loaded."""
        # The revision is read first: a write that lands meanwhile then shows as a lost race.
        revision = models.Cluster.objects.values_list("revision", flat=True).get(pk=cluster.pk)
        written = written_since(cluster, self.revision)
        if written is None or len(written) > BATCH or revision < self.revision:
            return None
        metadata = snapshot_of(cluster, {})
        if (concerned := differing(self.metadata, metadata)) is None:
            return None
        if written:
            cache, within = parsed(self.snapshot(written).locations), Q(namespace__in=written)
            rows = load_rows(cluster.locations.filter(within), cache)
            probes = load_probes(cluster, cache, within)
            self.put(written, dict(sorted(rows.items())))
            for name in written:
                self._probes.pop(name, None)
            self._put_probes(probes.values())
        self.revision, self.metadata = revision, metadata
        return written | concerned


def parsed(locations: Iterable[Location]) -> CertificateCache:
    distinct = {id(each.certificates): each.certificates for each in locations}
    return CertificateCache(chain.from_iterable(distinct.values()))
