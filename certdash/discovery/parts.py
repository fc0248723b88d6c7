"""Takes the part of a snapshot that concerns some namespaces, and finds those that differ."""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain, compress
from operator import is_not
from typing import Any, NamedTuple

from msgspec.structs import replace

from certdash.discovery.linking import ByNamespace
from certdash.discovery.snapshot import Snapshot

Namespaces = Collection[str] | None  # None for the whole cluster

# For an entry in each of a snapshot's other fields, the namespaces whose findings depend on it.
# A change to a field that is not here, such as the gaps, concerns the whole cluster.
CONCERNS: dict[str, Callable[[Any], Iterable[str]]] = {
    "endpoints": lambda each: (each.ref.namespace, each.service.namespace),
    "broken_references": lambda each: (each.consumer.namespace,),
    "dangling": lambda each: (each.target.namespace,),
    "renewal_faults": lambda each: (each.ref.namespace,),
    "agents": lambda each: ("",),
    "unpaired_keys": lambda each: (each.ref.namespace,),
    "issuers": lambda each: (),
}
NOT_COMPARED = ("cluster", "locations", "probes", "running", "contacts")


def differing(old: Snapshot, new: Snapshot) -> set[str] | None:
    """The namespaces that the differences concern, apart from those in locations and probes."""
    found: set[str] = set()
    for field in Snapshot.__struct_fields__:
        if field in NOT_COMPARED or getattr(old, field) == getattr(new, field):
            continue
        if field not in CONCERNS:
            return None
        changed = set(getattr(old, field)).symmetric_difference(getattr(new, field))
        found.update(chain.from_iterable(map(CONCERNS[field], changed)))
    if old.renewal_faults != new.renewal_faults:  # a Secret is not missing while it is being issued
        waiting = (each for each in new.broken_references if each.target.namespace in found)
        found |= {each.consumer.namespace for each in waiting}
    return found


def for_rules(snapshot: Snapshot, namespaces: Collection[str]) -> Snapshot:
    """Without what could only make findings in other namespaces."""
    broken = [each for each in snapshot.broken_references if each.consumer.namespace in namespaces]
    homes = {*namespaces, *(each.target.namespace for each in broken)}
    return replace(
        snapshot,
        broken_references=tuple(broken),
        renewal_faults=tuple([f for f in snapshot.renewal_faults if f.ref.namespace in homes]),
        agents=snapshot.agents if "" in namespaces else (),
    )


class Watched(NamedTuple):
    """A watch's snapshot, with its locations by namespace as the collector keeps them."""

    snapshot: Snapshot
    locations: ByNamespace

    def part(self, namespaces: Collection[str]) -> Snapshot:
        locations = chain.from_iterable(self.locations.get(n, ()) for n in sorted(namespaces))
        return replace(self.snapshot, locations=tuple(locations))

    def changed_since(self, old: "Watched") -> set[str] | None:
        if (found := differing(old.snapshot, self.snapshot)) is None:
            return None
        running = changed_keys(old.snapshot.running, self.snapshot.running)
        return found | running | changed_keys(old.locations, self.locations)


def changed_keys(old: Mapping[str, object], new: Mapping[str, object]) -> set[str]:
    # Nearly all values are the very same objects.
    suspects = compress(new, map(is_not, new.values(), map(old.get, new)))
    return {key for key in suspects if old.get(key) != new[key]} | (old.keys() - new.keys())
