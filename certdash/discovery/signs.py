"""The markers that a tool leaves on an object, and the shape of a row in the table of managers."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from certdash.discovery.objects import OwnerReference, qualified
from certdash.discovery.snapshot import DirectWrite, Location, Owner, Ref


@dataclass(frozen=True, slots=True)
class Markers:
    """Lives only while one object is parsed: its annotations may hold a whole Secret."""

    ref: Ref
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    references: tuple[OwnerReference, ...] = ()
    managers: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()
    locations: Sequence[Location] = ()

    def owned_by(self, kind: str = "", group: str = "") -> Ref | None:
        for owner in self.references:
            if kind in ("", owner.kind) and group in ("", api_group(owner)):
                return Ref(owner.kind, self.ref.namespace, owner.name)
        return None

    def named(self, kind: str, name: str) -> Ref:
        return qualified(kind, name, self.ref.namespace)


def api_group(owner: OwnerReference) -> str:
    return owner.api_version.rpartition("/")[0]


class Sign(NamedTuple):
    """One marker that suggests a manager."""

    field: Literal["label", "annotation", "owner", "writer", "name", "key", "scope"]
    name: str  # of an owner: its kind, its API group, or "*" for any
    value: str | None = None  # None for any


# For a tool that leaves no marker on the caBundles that it fills, so that only their content tells.
CLUSTER_SCOPED = Sign("scope", "cluster")


def label(name: str, value: str | None = None) -> Sign:
    return Sign("label", name, value)


def annotation(name: str, value: str | None = None) -> Sign:
    return Sign("annotation", name, value)


def named(*names: str) -> tuple[Sign, ...]:
    return tuple(Sign("name", name) for name in names)


@dataclass(frozen=True)
class Schedule:
    """When a manager renews by default: a fixed time before expiry, or with a share left."""

    before: dt.timedelta | None = None
    share: float = 1 / 3
    checks_every: dt.timedelta = dt.timedelta(0)  # so it may be this late, and healthy
    jitter: float = 0  # the same, as a share of the lifetime


@dataclass(frozen=True, kw_only=True)
class Manager:
    id: str  # Owner.manager
    part: str = ""  # Owner.part, where one tool treats its objects in different ways
    tool: str
    signs: tuple[Sign, ...]  # any one of them
    kinds: tuple[str, ...] = ()  # empty for any
    # Confirms the sign, and says which resource is behind the object.
    confirm: Callable[[Markers, Owner], Owner | None] = lambda found, owner: owner
    direct_write: DirectWrite = "undone"
    schedule: Schedule | None = None  # None if it renews nothing, or only its resource can tell
    # Which other certificates in its objects stay current: those that follow an original elsewhere
    # in the cluster, or also the CA, which it renews along with all that the CA signed.
    keeps: Literal["", "copies", "ca"] = ""
    copies_input: bool = False  # it also copies a certificate that a user supplies into its own
    reloads: bool = False  # its own pods take up a renewed file without a restart
    origin: str = "is managed by {tool}{by}"  # follows "This Secret"
    advice: str  # what a person should do; it names nothing in another namespace
    never_rotate: str = ""  # why no plan may write it
    on_node: bool = False  # a row of distributions.py, whose advice is its renewal command
