"""Holds one cluster's facts as objects come and go, and makes snapshots of them.

A list, a watch and a manifest file all feed it. It is for one thread.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from certdash.discovery.assembly import (
    Crossings,
    Horizon,
    Mapped,
    map_namespace,
    with_inherited_renewal,
)
from certdash.discovery.consumers import Survey, Use
from certdash.discovery.history import Hidden
from certdash.discovery.records import Callee, Fact, Facts, Holder
from certdash.discovery.resources import SECRETS, Resource
from certdash.discovery.snapshot import Gap, Ref, Snapshot


class Collector:
    def __init__(self, cluster: str, namespaces: Iterable[str] = (), from_files: bool = False):
        self.cluster = cluster
        self.namespaces = frozenset(namespaces)
        self.from_files = from_files
        # By namespace, resource and name. An object with no facts is still known to exist.
        self._facts: dict[str, dict[str, dict[str, Facts]]] = defaultdict(lambda: defaultdict(dict))
        # A change costs the work of its own namespace; the others' results are kept.
        self._changed: set[str] = set()
        self._surveys: dict[str, Survey] = {}
        self._mapped: dict[str, tuple[Survey, list[Use], Mapped]] = {}
        self._gaps: tuple[Gap, ...] = ()

    @property
    def has_changed(self) -> bool:
        return bool(self._changed)

    def get(self, resource: Resource, ref: Ref) -> Facts | None:
        return self._facts.get(ref.namespace, {}).get(resource.name, {}).get(ref.name)

    def names(self, resource: Resource, namespace: str = "") -> set[str]:
        return set(self._facts.get(namespace, {}).get(resource.name, ()))

    def put(self, resource: Resource, ref: Ref, facts: Facts) -> None:
        if self.namespaces and not self._in_scope(ref, facts):
            self.remove(resource, ref)
            return
        stored = self._facts[ref.namespace][resource.name]
        if stored.get(ref.name) != facts:
            stored[ref.name] = facts
            self._changed.add(ref.namespace)

    def remove(self, resource: Resource, ref: Ref) -> None:
        if self.get(resource, ref) is not None:
            del self._facts[ref.namespace][resource.name][ref.name]
            self._changed.add(ref.namespace)

    def keep_only(self, resource: Resource, namespace: str, listed: set[Ref]) -> None:
        """Forget what a complete list, of one namespace or with "" of all, did not have."""
        for within in [namespace] if namespace else list(self._facts):
            for name in self.names(resource, within):
                if (ref := Ref(resource.kind, within, name)) not in listed:
                    self.remove(resource, ref)

    def _in_scope(self, ref: Ref, facts: Facts) -> bool:
        if ref.namespace:
            return ref.namespace in self.namespaces
        called = {fact.endpoint.service.namespace for fact in facts if isinstance(fact, Callee)}
        if called or any(isinstance(fact, Holder) for fact in facts):
            return not called.isdisjoint(self.namespaces)
        return True

    def snapshot(self, unlisted: Iterable[Gap] = ()) -> Snapshot:
        surveys = self._resurvey()
        gaps = tuple(sorted({*unlisted, *(gap for s in surveys.values() for gap in s.gaps)}))
        if gaps != self._gaps:
            self._gaps, self._mapped = gaps, {}
        horizon = Horizon(Hidden(gaps), self.namespaces, self.from_files)
        crossings = Crossings(surveys, horizon)
        parts = self._remap(crossings.uses, horizon)
        broken = [*crossings.refused, *(each for part in parts for each in part.broken)]
        locations = [location for part in parts for location in part.locations]
        return Snapshot(
            self.cluster,
            tuple(with_inherited_renewal(locations)),
            tuple(sorted(crossings.endpoints, key=lambda endpoint: (endpoint.ref, endpoint.key))),
            tuple(sorted(set(broken))),
            gaps,
            surveys[""].contacts if "" in surveys else {},
            tuple(sorted({each for part in parts for each in part.dangling})),
        )

    def _resurvey(self) -> dict[str, Survey]:
        for namespace in self._changed:
            if any(self._facts[namespace].values()):
                self._surveys[namespace] = Survey(namespace, every_fact(self._facts[namespace]))
            else:
                del self._facts[namespace]
                self._surveys.pop(namespace, None)
        self._changed.clear()
        return dict(sorted(self._surveys.items()))

    def _remap(self, inward_uses: Mapping[str, list[Use]], horizon: Horizon) -> list[Mapped]:
        earlier, self._mapped = self._mapped, {}
        for namespace in sorted(self._surveys.keys() | inward_uses.keys()):
            survey = self._surveys.get(namespace) or Survey(namespace, ())
            inward = inward_uses.get(namespace, [])
            known = earlier.get(namespace)
            if not known or known[:2] != (survey, inward):
                secrets = self.names(SECRETS, namespace)
                known = survey, inward, map_namespace(survey, inward, secrets, horizon)
            self._mapped[namespace] = known
        return [mapped for _, _, mapped in self._mapped.values()]


def every_fact(by_resource: dict[str, dict[str, Facts]]) -> Iterator[Fact]:
    for resource in sorted(by_resource):
        for _, facts in sorted(by_resource[resource].items()):
            yield from facts
