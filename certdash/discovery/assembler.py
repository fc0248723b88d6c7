"""Joins the namespaces into a snapshot, and keeps what a change leaves as it was."""

import datetime as dt
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any

from certdash.discovery.agents import node_files
from certdash.discovery.assembly import NamespacePart, assemble_namespace
from certdash.discovery.consumers import NamespaceIndex
from certdash.discovery.crossing import CrossNamespaceUses, ScanScope
from certdash.discovery.history import Unread
from certdash.discovery.linking import ByNamespace, Origins, given_to_others, linked
from certdash.discovery.meshes import ISTIO_ROOT
from certdash.discovery.records import REGISTRATION
from certdash.discovery.resources import BUNDLES, CONFIG_MAPS, SECRETS, Resource
from certdash.discovery.snapshot import Gap, Snapshot

Names = Callable[[Resource, str], set[str]]  # of a kind's objects in a namespace
# The control plane makes these ConfigMaps, and makes them again at once if they are deleted.
IN_EVERY_NAMESPACE = {"kube-root-ca.crt", "openshift-service-ca.crt"}


class Lists:
    """Some fields of each namespace's index or part, kept only where they are not empty."""

    def __init__(self, *fields: str) -> None:
        self.by_field: dict[str, dict[str, Any]] = {field: {} for field in fields}

    def put(self, namespace: str, holder: object) -> None:
        for field, by_namespace in self.by_field.items():
            if value := holder and getattr(holder, field):
                by_namespace[namespace] = value.values() if isinstance(value, dict) else value
            else:
                by_namespace.pop(namespace, None)

    def __getitem__(self, field: str) -> Iterable[Any]:
        by_namespace = self.by_field[field]
        return chain.from_iterable(map(by_namespace.__getitem__, sorted(by_namespace)))


class Assembler:
    def __init__(self, cluster: str, namespaces: frozenset[str], from_files: bool) -> None:
        self.cluster, self.namespaces, self.from_files = cluster, namespaces, from_files
        self.locations: ByNamespace = {}
        self._indexes: dict[str, NamespaceIndex] = {}  # sorted, as the parts are
        self._running: dict[str, dict[str, dt.datetime]] = {}
        self._gaps: tuple[Gap, ...] = ()
        self._crossing: CrossNamespaceUses | None = None
        self._parts: dict[str, NamespacePart] = {}
        self._of_indexes = Lists("gaps", "issuers", "node_reports")
        self._of_parts = Lists("broken", "dangling", "faults", "unpaired_keys")
        self._linked: ByNamespace = {}
        self._origins: Origins | None = None

    def snapshot(
        self,
        changed: Mapping[str, NamespaceIndex | None],
        unlisted: Iterable[Gap],
        names: Names,
    ) -> Snapshot:
        """`changed` has the new index of each namespace that changed, or None if it is gone."""
        before = self._reindex(changed)
        indexes = self._indexes
        gaps = tuple(sorted({*unlisted, *self._of_indexes["gaps"]}))
        reporting = sorted({"", REGISTRATION.namespace, *self._of_indexes.by_field["node_reports"]})
        of_agents = {name: indexes[name] for name in reporting if name in indexes}
        on_nodes = node_files(of_agents, gaps, not (self.namespaces or self.from_files))
        gaps = tuple(sorted(on_nodes.gaps))
        if gaps != self._gaps:
            self._gaps, self._crossing = gaps, None
        crossing = self._reassemble(before, names)
        self.locations = dict(self._linked)
        if on_nodes.locations:
            self.locations[""] = (*self._linked.get("", ()), *on_nodes.locations)
        return Snapshot(
            self.cluster,
            (*chain.from_iterable(self._linked.values()), *on_nodes.locations),
            tuple(sorted(crossing.endpoints, key=lambda endpoint: (endpoint.ref, endpoint.key))),
            tuple(sorted({*crossing.refused, *self._of_parts["broken"]})),
            gaps,
            indexes[""].contacts if "" in indexes else {},
            tuple(sorted(set(self._of_parts["dangling"]))),
            renewal_faults=tuple(self._of_parts["faults"]),
            issuers=tuple(self._of_indexes["issuers"]),
            unpaired_keys=tuple(self._of_parts["unpaired_keys"]),
            agents=tuple(on_nodes.agents),
            running=dict(self._running),
        )

    def _reindex(self, changed: Mapping[str, NamespaceIndex | None]) -> dict[str, NamespaceIndex]:
        """Returns the indexes that were replaced."""
        has_new = any(name not in self._indexes for name in changed)
        before = {name: self._index(name) for name in changed}
        for name, index in changed.items():
            self._running.pop(name, None)
            self._of_indexes.put(name, index)
            if index is None:
                self._indexes.pop(name, None)
                continue
            self._indexes[name] = index
            if index.running:
                self._running[name] = index.running
        if has_new:
            self._indexes = dict(sorted(self._indexes.items()))
        return before

    def _index(self, namespace: str) -> NamespaceIndex:
        return self._indexes.get(namespace) or NamespaceIndex(namespace, ())

    def _reassemble(self, before: Mapping[str, NamespaceIndex], names: Names) -> CrossNamespaceUses:
        old = crossing = self._crossing
        outdated, cluster_wide = set(before), self._indexes.get("")
        if not crossing or not all(
            crossing.holds_despite(before[n], self._index(n)) for n in before
        ):
            scope = ScanScope(Unread(self._gaps), self.namespaces, self.from_files)
            self._crossing = crossing = CrossNamespaceUses(self._indexes, scope)
            uses, earlier = crossing.uses, old.uses if old else {}
            outdated.update(n for n in uses.keys() | earlier if uses.get(n) != earlier.get(n))
        if not old or ("" in before and before[""].issuers != self._index("").issuers):
            outdated.update(self._indexes, self._parts)
        replaced = {name: self._parts.get(name) for name in outdated}
        for name in outdated:
            if name in self._indexes or name in crossing.uses:
                self._parts[name] = assemble_namespace(
                    self._index(name),
                    crossing.uses.get(name, []),
                    {"Secret": names(SECRETS, name), "ConfigMap": self._config_maps(names, name)},
                    cluster_wide,
                    crossing.scope,
                )
            else:
                self._parts.pop(name, None)
            self._of_parts.put(name, self._parts.get(name))
        if not all(replaced.values()):
            self._parts = dict(sorted(self._parts.items()))
        if not (old and self._link_alone(replaced, before)):
            locations = chain.from_iterable(part.locations for part in self._parts.values())
            fresh = linked(locations, self._indexes)
            kept, self._origins = self._linked, None
            self._linked = {n: kept[n] if kept.get(n) == new else new for n, new in fresh.items()}
        return crossing

    def _config_maps(self, names: Names, namespace: str) -> set[str]:
        """Those that exist, and those that a controller can be relied on to make."""
        found = names(CONFIG_MAPS, namespace) | IN_EVERY_NAMESPACE
        # trust-manager gives each ConfigMap the name of its Bundle.
        return found | {ISTIO_ROOT, *names(BUNDLES, "")} if self.from_files else found

    def _link_alone(
        self, replaced: Mapping[str, NamespacePart | None], before: Mapping[str, NamespaceIndex]
    ) -> bool:
        """Links just the parts that were replaced, unless others may change with them."""
        cluster_wide = self._indexes.get("")
        if "" in before and before[""].ambient_namespaces != self._index("").ambient_namespaces:
            return False
        origins = self._origins or Origins(part.locations for part in self._parts.values())
        self._origins, found = origins, {}
        for name, old in replaced.items():
            new, index = self._parts.get(name), self._index(name)
            if not (old and new) or bool(old.locations) != bool(new.locations):
                return False
            if any(map(origins.includes, (*old.locations, *new.locations))):
                return False
            gave = given_to_others(old.locations, before.get(name, index), cluster_wide)
            if gave != given_to_others(new.locations, index, cluster_wide):
                return False
            if new.locations:
                found[name] = origins.link(name, new.locations)
        self._linked |= found
        return True
