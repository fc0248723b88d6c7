"""Completes locations from those of other namespaces: a mesh's members, and what copies follow."""

from collections.abc import Iterable, Mapping
from itertools import chain, groupby
from operator import attrgetter

from certdash.discovery.consumers import NamespaceIndex
from certdash.discovery.meshes import ambient_members, sidecar_members, with_mesh_members
from certdash.discovery.ownership import ISTIO_CAS, is_copy, with_inherited_renewal
from certdash.discovery.snapshot import Location, Ref

ByNamespace = dict[str, tuple[Location, ...]]


def by_namespace(locations: Iterable[Location]) -> ByNamespace:
    found: ByNamespace = {}
    for namespace, run in groupby(locations, attrgetter("ref.namespace")):
        found[namespace] = (*found.get(namespace, ()), *run)
    return found


def linked(locations: Iterable[Location], indexes: Mapping[str, NamespaceIndex]) -> ByNamespace:
    return by_namespace(with_inherited_renewal(with_mesh_members(list(locations), indexes)))


def followed(locations: Iterable[Location]) -> set[Ref | None]:
    return {each.owner.source for each in locations if each.owner and is_copy(each.owner)}


def given_to_others(
    locations: list[Location], index: NamespaceIndex, cluster_wide: NamespaceIndex | None
) -> object:
    """What a namespace with no origin adds to the linking of the others."""
    indexes = {index.namespace: index} | ({"": cluster_wide} if cluster_wide else {})
    anchors = (each for each in locations if each.mesh)
    sidecars = {(each.mesh, member) for each in anchors for member in sidecar_members([each])}
    return followed(locations), sidecars, set(ambient_members(indexes))


class Origins:
    """The few locations that others are completed from. They suffice to link one namespace."""

    def __init__(self, parts: Iterable[list[Location]]) -> None:
        everything = list(chain.from_iterable(parts))
        self.followed = followed(everything) - {None}
        self.locations = list(filter(self.includes, everything))

    def includes(self, location: Location) -> bool:
        if location.ref.name in ISTIO_CAS or (location.mesh and location.key_state != "none"):
            return True
        owner = location.owner
        if not (owner and owner.renews):
            return False
        is_istios = owner.source is not None and owner.source.name in ISTIO_CAS
        return is_istios or location.ref in self.followed or owner.source in self.followed

    def link(self, namespace: str, locations: list[Location]) -> tuple[Location, ...]:
        return linked((*self.locations, *locations), {})[namespace]
