"""What is kept of an API object once it is parsed. No record holds a Secret value.

Records compare by value, which is how a watch tells a relevant change from noise.
"""

import datetime as dt
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar, cast

from msgspec import Struct

from certdash.discovery.snapshot import Endpoint, Gap, Location, Ref, UpdateMode

Labels = frozenset[tuple[str, str]]
H = TypeVar("H", bound=Hashable)


class Record(Struct, frozen=True, gc=False):
    pass


class Dependency(Struct, frozen=True, gc=False):
    """One way in which an object uses a Secret or ConfigMap."""

    target: Ref
    via: str
    keys: tuple[str, ...] | None = None  # None for every key
    update_mode: UpdateMode = "live"
    container: str = ""
    mount_path: str = ""
    sub_path: str = ""
    hosts: tuple[str, ...] = ()
    required: bool = True
    tls: bool = True  # the target is known, or looks, to hold a certificate
    # The rest say that the target's namespace is not simply the one written there.
    needs_grant: bool = False
    beside_pods: Labels | None = None  # it is that of the pods with these labels
    namespace_flag: str = ""  # it is what a controller's flag says, if any does

    def includes(self, location: Location) -> bool:
        return self.keys is None or location.key in self.keys or location.private_key in self.keys


class CertificateObject(Record, frozen=True):
    """An object that stores certificates. Its locations have no consumers yet."""

    ref: Ref
    locations: tuple[Location, ...]
    reloader_ignores: bool = False
    reloader_matches: bool = False


class Dependent(Record, frozen=True):
    ref: Ref
    deps: tuple[Dependency, ...]


class ReloadRule(Struct, frozen=True, gc=False):
    """What a workload asks of Reloader for one kind, Secret or ConfigMap."""

    kind: str
    excluded: tuple[str, ...]
    patterns: tuple[str, ...]
    search: bool
    auto: bool


class Workload(Record, frozen=True):
    """A pod, or anything that makes pods from a template."""

    ref: Ref
    parent: Ref | None
    deps: tuple[Dependency, ...] = ()
    labels: Labels = frozenset()  # of its pods
    reload_rules: tuple[ReloadRule, ...] = ()
    flags: tuple[tuple[str, str], ...] = ()
    provider_classes: tuple[Dependency, ...] = ()  # mounts whose target is a SecretProviderClass
    # Of a running pod: when each container last started, and under "" the pod itself.
    starts: tuple[tuple[str, dt.datetime], ...] = ()


class Service(Record, frozen=True):
    ref: Ref
    selector: Labels


class WebhookTarget(Record, frozen=True):
    """An endpoint whose Service is not yet followed to its workloads."""

    endpoint: Endpoint
    via: str


class Grant(Record, frozen=True):
    """What a ReferenceGrant allows one kind in one namespace. A target with no name means all."""

    from_kind: str
    from_namespace: str
    target: Ref


class SecretWriter(Record, frozen=True):
    """A resource that has a controller write Secrets: a Certificate, an ExternalSecret."""

    ref: Ref
    secrets: tuple[str, ...]
    renews: bool = False
    renewal_due: dt.datetime | None = None
    note: str = ""


class Contact(Record, frozen=True):
    namespace: str
    address: str


class Unparsed(Record, frozen=True):
    """Stands for an object that could not be understood."""

    gap: Gap


Records = tuple[Record, ...]


def itself(value: H) -> H:
    return value


# Gives one copy of a value that repeats, as the dependencies and labels of sibling pods do.
shared = cast(Callable[[H], H], lru_cache(maxsize=4096, typed=True)(itself))
