"""Sorts one namespace's facts, and rolls its pods up to their top controllers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from certdash.discovery.records import (
    Callee,
    Contact,
    Fact,
    Grant,
    Holder,
    Labels,
    Link,
    Oddity,
    Referrer,
    ReloadRule,
    Service,
    Supplier,
    Workload,
)
from certdash.discovery.snapshot import Consumer, Gap, Pod, Ref

DEEPEST_OWNERSHIP = 16  # ownerReferences can form a loop
CONTROLLER_KINDS = frozenset(
    (
        "Deployment",
        "ReplicaSet",
        "ReplicationController",
        "StatefulSet",
        "DaemonSet",
        "Job",
        "CronJob",
    )
)


class Use(Struct, frozen=True, gc=False):
    """A link, and the consumer that it makes if its target holds a certificate."""

    link: Link
    ref: Ref
    workload: Ref | None = None
    pods: tuple[Pod, ...] = ()
    reload_rules: tuple[ReloadRule, ...] = ()

    def consumer(self, reloader: bool, immutable: bool) -> Consumer:
        link = self.link
        return Consumer(
            self.ref,
            link.via,
            # Nodes stop watching an immutable object, even if it is deleted and made again.
            "start" if immutable and link.update_mode == "file" else link.update_mode,
            link.container,
            link.mount_path,
            link.hosts,
            self.workload,
            reloader,
            self.pods,
            link.sub_path,
        )


class Survey:
    """All that can be said of a namespace without looking at any other."""

    def __init__(self, namespace: str, facts: Iterable[Fact]) -> None:
        self.namespace = namespace
        self.holders: dict[Ref, Holder] = {}
        self.services: dict[Ref, Labels] = {}
        self.suppliers: dict[str, list[Supplier]] = {}  # by the Secret that they write
        self.callees: list[Callee] = []
        self.grants: set[Grant] = set()
        self.gaps: list[Gap] = []
        self.contacts: dict[str, str] = {}
        self.flags: set[tuple[str, str]] = set()
        self.pod_labels: set[tuple[Labels, Ref]] = set()
        self.local_uses: list[Use] = []
        self.outward_uses: list[Use] = []  # their targets are, or may be, in another namespace
        self._workloads: dict[Ref, Workload] = {}
        for fact in facts:
            self._file(fact)
        self._roll_up()

    def selected(self, selector: Labels) -> list[Ref]:
        return sorted({ref for labels, ref in self.pod_labels if selector <= labels})

    def use_by(self, workload: Ref, link: Link) -> Use:
        known = self._workloads[workload]
        return Use(link, known.parent, workload) if known.parent else Use(link, workload)

    def _file(self, fact: Fact) -> None:
        match fact:
            case Workload():
                self._workloads[fact.ref] = fact
            case Holder():
                self.holders[fact.ref] = fact
            case Referrer():
                for link in fact.links:
                    self._add(Use(link, fact.ref))
            case Service():
                self.services[fact.ref] = fact.selector
            case Supplier():
                for secret in fact.secrets:
                    self.suppliers.setdefault(secret, []).append(fact)
            case Callee():
                self.callees.append(fact)
            case Grant():
                self.grants.add(fact)
            case Contact():
                self.contacts[fact.namespace] = fact.address
            case Oddity():
                self.gaps.append(fact.gap)

    def _add(self, use: Use) -> None:
        link = use.link
        is_local = link.target.namespace == self.namespace and not link.beside_pods
        (self.local_uses if is_local else self.outward_uses).append(use)

    def _roll_up(self) -> None:
        """Templates and pods both count: a sidecar is injected, and a CronJob has no pod yet."""
        families: dict[Ref, list[Workload]] = defaultdict(list)
        for member in list(self._workloads.values()):
            families[self._head_of(member).ref].append(member)
        for ref, members in families.items():
            head = self._workloads[ref]
            siblings: dict[tuple[Link, ...], list[Workload]] = defaultdict(list)
            for member in members:
                siblings[member.links + tuple(self._provided_links(member))].append(member)
                self.pod_labels.add((member.labels, ref))
                self.flags.update(member.flags)
            top, below = (head.parent, ref) if head.parent else (ref, None)
            for link, pods in pods_by_link(siblings).items():
                self._add(Use(link, top, below, tuple(pods), head.reload_rules))

    def _head_of(self, member: Workload) -> Workload:
        """The highest controller of one of Kubernetes's own kinds, even if it was not listed."""
        for _ in range(DEEPEST_OWNERSHIP):
            parent = member.parent
            if not parent or parent.kind not in CONTROLLER_KINDS:
                break
            if parent not in self._workloads:
                self._workloads[parent] = Workload(parent, deployment_above(parent, member))
            member = self._workloads[parent]
        return member

    def _provided_links(self, member: Workload) -> Iterator[Link]:
        for mount in member.provider_classes:
            for secret, suppliers in self.suppliers.items():
                if any(supplier.ref == mount.target for supplier in suppliers):
                    yield replace(mount, target=Ref("Secret", self.namespace, secret))


def deployment_above(replica_set: Ref, pod: Workload) -> Ref | None:
    """A Deployment names its ReplicaSets after itself and a label that their pods carry."""
    suffix = dict(pod.labels).get("pod-template-hash")
    if (
        not suffix
        or replica_set.kind != "ReplicaSet"
        or not replica_set.name.endswith(f"-{suffix}")
    ):
        return None
    return Ref("Deployment", replica_set.namespace, replica_set.name.removesuffix(f"-{suffix}"))


def pods_by_link(siblings: dict[tuple[Link, ...], list[Workload]]) -> dict[Link, list[Pod]]:
    pods: dict[Link, list[Pod]] = {}
    for links, members in siblings.items():
        for link in dict.fromkeys(links):
            pods.setdefault(link, []).extend(
                Pod(member.ref.name, started)
                for member in members
                for container, started in member.starts
                if container == link.container and link.update_mode != "live"
            )
    for running in pods.values():
        running.sort(key=lambda pod: pod.name)
    return pods
