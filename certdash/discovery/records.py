"""What is kept of an API object once it is parsed. No record holds a Secret value.

Records compare by value, which is how a watch tells a relevant change from noise.
"""

import datetime as dt
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Literal, TypeVar, cast

from msgspec import Struct

from certdash.discovery.selectors import Selector
from certdash.discovery.snapshot import (
    Consumer,
    Declared,
    Endpoint,
    Location,
    Pod,
    Ref,
    UpdateMode,
)

Labels = frozenset[tuple[str, str]]
H = TypeVar("H", bound=Hashable)


class Dependency(Struct, frozen=True, gc=False, cache_hash=True):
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
    selector: Selector | None = None  # in place of the target's name
    is_issued: bool = False  # the consumer's annotation has cert-manager fill the target
    needs_ca: Literal["", "any", "root"] = ""  # without which a proxy rejects every peer
    # The rest say that the target's namespace is not simply the one written there.
    needs_grant: bool = False
    beside_pods: Labels | None = None  # it is that of the pods with these labels
    namespace_flag: str = ""  # it is what a controller's flag says, if any does

    def includes(self, location: Location) -> bool:
        if self.keys is None or location.over_budget:
            return True
        return location.key in self.keys or location.private_key in self.keys


class CertificateObject(Struct, frozen=True, gc=False):
    """An object that stores certificates. Its locations have no consumers yet."""

    ref: Ref
    locations: tuple[Location, ...]
    reloader_ignores: bool = False
    reloader_matches: bool = False
    signer: str = ""  # of a ClusterTrustBundle
    keys: frozenset[str] = frozenset()  # all the data keys of a Secret or ConfigMap


class LoneKey(Struct, frozen=True, gc=False):
    """A private key that is stored without its certificate."""

    ref: Ref
    key: str
    fingerprint: str  # of its public key
    may_link: bool = True  # to a certificate in another object


class ReloadRule(Struct, frozen=True, gc=False):
    """What a workload asks of Reloader for one kind, Secret or ConfigMap."""

    kind: str
    excluded: tuple[str, ...]
    patterns: tuple[str, ...]
    search: bool
    auto: bool


class Use(Struct, frozen=True, gc=False):
    """A dependency, and the consumer that it makes if its target holds a certificate."""

    dep: Dependency
    ref: Ref
    workload: Ref | None = None
    pods: tuple[Pod, ...] = ()
    reload_rules: tuple[ReloadRule, ...] = ()

    def consumer(self, reloader: bool, immutable: bool) -> Consumer:
        dep = self.dep
        return Consumer(
            self.ref,
            dep.via,
            # Nodes stop watching an immutable object, even if it is deleted and made again.
            "start" if immutable and dep.update_mode == "file" else dep.update_mode,
            dep.container,
            dep.mount_path,
            dep.hosts,
            self.workload,
            reloader,
            self.pods,
            dep.sub_path,
        )


class Workload(Struct, frozen=True, gc=False):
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
    template_from: Ref | None = None  # an Argo Rollout's workloadRef
    literals: tuple[Location, ...] = ()  # the certificates in its variables and arguments
    declared: Declared | None = None  # it applies to what is injected into its pods too
    is_listed: bool = True  # else it is known only as the owner of something that is


class Service(Struct, frozen=True, gc=False):
    ref: Ref
    selector: Labels


class WebhookTarget(Struct, frozen=True, gc=False):
    """An endpoint whose Service is not yet followed to its workloads."""

    endpoint: Endpoint
    via: str


ANY_NAMESPACE = "*"
DELEGATED_KINDS = ("HTTPProxy", "Ingress")  # by Contour


def grant_kind(user: Ref) -> str:
    """The kind that can let it use another namespace's object."""
    return "TLSCertificateDelegation" if user.kind in DELEGATED_KINDS else "ReferenceGrant"


class Grant(Struct, frozen=True, gc=False):
    """What one kind in one namespace may use in another. A target with no name means all."""

    from_kind: str
    from_namespace: str
    target: Ref


class SecretWriter(Struct, frozen=True, gc=False):
    """A resource that has a controller write Secrets: a Certificate, an ExternalSecret."""

    ref: Ref
    secrets: tuple[str, ...]
    renews: bool = False
    renewal_due: dt.datetime | None = None
    note: str = ""
    issuer: Ref | None = None


class RenewalSetting(Struct, frozen=True, gc=False):
    """When an operator's resource has it renew. A Kafka has one `part` for each of its CAs."""

    ref: Ref
    part: str
    renews_before: float  # seconds
    generates_ca: bool = True


class Contact(Struct, frozen=True, gc=False):
    namespace: str
    address: str


DATAPLANE_MODE = "istio.io/dataplane-mode"


class AmbientNamespace(Struct, frozen=True, gc=False):
    """Its pods are in Istio's mesh without a sidecar."""

    name: str


# The ConfigMap that says in which namespace the agents report.
REGISTRATION = Ref("ConfigMap", "kube-system", "certdash-agent")


class AgentRegistration(Struct, frozen=True, gc=False):
    namespace: str
    node_selector: Labels
    created_at: dt.datetime | None


class Node(Struct, frozen=True, gc=False):
    name: str
    created_at: dt.datetime | None
    labels: Labels


class NodeReport(Struct, frozen=True, gc=False):
    ref: Ref  # of its ConfigMap
    reported_at: dt.datetime | None = None  # None if it cannot be decoded
    locations: tuple[Location, ...] = ()
    left_out: int = 0


Record = Struct  # one of the above, or a Gap for an object that could not be understood
Records = tuple[Record, ...]


# Gives one copy of a value that repeats, as the dependencies and labels of sibling pods do.
shared = cast(Callable[[H], H], lru_cache(maxsize=4096, typed=True)(lambda value: value))
