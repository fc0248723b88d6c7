"""Indexes one namespace's records, and rolls its pods up to their top controllers."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from certdash.discovery.annotations import Assignment, annotate
from certdash.discovery.literal_rollup import LiteralRollup
from certdash.discovery.records import (
    AgentRegistration,
    AmbientNamespace,
    CertificateObject,
    Contact,
    Dependency,
    Grant,
    Labels,
    LoneKey,
    Node,
    NodeReport,
    Record,
    RenewalSetting,
    SecretWriter,
    Service,
    Use,
    WebhookTarget,
    Workload,
)
from certdash.discovery.resources import RESOURCES
from certdash.discovery.snapshot import Gap, Issuer, Pod, Ref, RenewalFault
from certdash.discovery.workloads import Controller, CronJob, PodSet
from certdash.pki import budget

DEEPEST_OWNERSHIP = 16  # ownerReferences can form a loop
CONTROLLER_KINDS = {r.kind for r in RESOURCES if issubclass(r.shape, Controller | CronJob | PodSet)}
# Each names its ReplicaSets after itself and a label that their pods carry.
HASH_LABELS = {"Rollout": "rollouts-pod-template-hash", "Deployment": "pod-template-hash"}


class NamespaceIndex:
    """All that can be said of a namespace without looking at any other."""

    def __init__(
        self, namespace: str, records: Iterable[Record], assigned: tuple[Assignment, ...] = ()
    ) -> None:
        self.namespace = namespace
        self.objects: dict[Ref, CertificateObject] = {}
        self.services: dict[Ref, Labels] = {}
        self.writers: dict[str, list[SecretWriter]] = {}  # by the Secret that they write
        self.issuers: dict[Ref, Issuer] = {}
        self.renewal_faults: list[RenewalFault] = []
        self.renewal_settings: dict[tuple[Ref, str], RenewalSetting] = {}
        self.absent_users: dict[Ref, list[Ref]] = {}  # by the object whose used-by names them
        self.webhooks: list[WebhookTarget] = []
        self.lone_keys: list[LoneKey] = []
        self.grants: set[Grant] = set()
        self.nodes: dict[str, Node] = {}
        self.node_reports: dict[str, NodeReport] = {}
        self.agent_registration: AgentRegistration | None = None
        self.gaps: list[Gap] = []
        self.contacts: dict[str, str] = {}
        self.ambient_namespaces: set[str] = set()
        self.flags: set[tuple[str, str]] = set()
        self.pod_labels: set[tuple[Labels, Ref]] = set()
        self.local_uses: list[Use] = []
        self.outward_uses: list[Use] = []  # their targets are, or may be, in another namespace
        self.running: dict[str, dt.datetime] = {}  # when each pod started
        self._workloads: dict[Ref, Workload] = {}
        for record in records:
            self._add_record(record)
        if len(self.objects) > budget.NAMESPACE_OBJECTS:
            self._drop_newest()
        self._roll_up(assigned)

    def _drop_newest(self) -> None:
        def age(ref: Ref) -> tuple[float, Ref]:
            created = self.objects[ref].locations[0].created_at
            return created.timestamp() if created else 0, ref

        dropped = sorted(self.objects, key=age)[budget.NAMESPACE_OBJECTS :]
        reason = f"it has more than {budget.NAMESPACE_OBJECTS:,} objects with certificates"
        self.gaps += [Gap(kind, self.namespace, reason) for kind in {r.kind for r in dropped}]
        for ref in dropped:
            del self.objects[ref]

    def selected(self, selector: Labels) -> list[Ref]:
        return sorted({ref for labels, ref in self.pod_labels if selector <= labels})

    def use_by(self, workload: Ref, dep: Dependency) -> Use:
        known = self._workloads[workload]
        return Use(dep, known.parent, workload) if known.parent else Use(dep, workload)

    def _add_record(self, record: Record) -> None:
        match record:
            case Workload():
                self._workloads[record.ref] = record
            case CertificateObject():
                self.objects[record.ref] = record
            case LoneKey():
                self.lone_keys.append(record)
            case Use():
                self._add(record)
            case Service():
                self.services[record.ref] = record.selector
            case SecretWriter():
                for secret in record.secrets:
                    self.writers.setdefault(secret, []).append(record)
            case Issuer():
                self.issuers[record.ref] = record
            case RenewalFault():
                self.renewal_faults.append(record)
            case RenewalSetting():
                self.renewal_settings[record.ref, record.part] = record
            case WebhookTarget():
                self.webhooks.append(record)
            case Grant():
                self.grants.add(record)
            case Contact():
                self.contacts[record.namespace] = record.address
            case AmbientNamespace():
                self.ambient_namespaces.add(record.name)
            case Node():
                self.nodes[record.name] = record
            case NodeReport():
                self.node_reports[record.ref.name] = record
            case AgentRegistration():
                self.agent_registration = record
            case Gap():
                self.gaps.append(record)

    def _add(self, use: Use) -> None:
        dep = use.dep
        is_local = dep.target.namespace == self.namespace and not dep.beside_pods
        (self.local_uses if is_local else self.outward_uses).append(use)

    def _roll_up(self, assigned: tuple[Assignment, ...]) -> None:
        """Templates and pods both count: a sidecar is injected, and a CronJob has no pod yet."""
        families: dict[Ref, list[Workload]] = defaultdict(list)
        for member in list(self._workloads.values()):
            families[self._head_of(member).ref].append(member)
            if member.starts:
                self.running[member.ref.name] = member.starts[0][1]
        literals = LiteralRollup(self._workloads)
        for ref, members in families.items():
            head = self._workloads[ref]
            if head.template_from and (template := self._workloads.get(head.template_from)):
                members.append(template)
            if any(member.literals for member in members):
                literals.add(head, members)
            siblings: dict[tuple[Dependency, ...], list[Workload]] = defaultdict(list)
            for member in members:
                siblings[member.deps + tuple(self._provided_deps(member))].append(member)
                self.pod_labels.add((member.labels, ref))
                self.flags.update(member.flags)
            top, below = (head.parent, ref) if head.parent else (ref, None)
            for dep, pods in pods_by_dep(siblings).items():
                self._add(Use(dep, top, below, tuple(pods), head.reload_rules))
        for record in annotate(tuple(literals.records()), assigned):
            self._add_record(record)
        self._add_declared_uses(families)

    def _add_declared_uses(self, families: dict[Ref, list[Workload]]) -> None:
        """certdash.io/used-by, which is looked up in this namespace alone."""
        for obj in self.objects.values():
            declared = obj.locations[0].declared if obj.locations else None
            for kind, name in declared.used_by if declared else ():
                ref = Ref(kind, self.namespace, name)
                if ref not in families:
                    self.absent_users.setdefault(obj.ref, []).append(ref)
                    continue
                dep = Dependency(obj.ref, "declared", update_mode="file", required=False)
                pods = pods_by_dep({(dep,): families[ref]})[dep]
                self._add(replace(self.use_by(ref, dep), pods=tuple(pods)))

    def _head_of(self, member: Workload) -> Workload:
        """The highest controller of a kind that scans list, even if it was not listed."""
        for _ in range(DEEPEST_OWNERSHIP):
            parent = member.parent
            if not parent or parent.kind not in CONTROLLER_KINDS:
                break
            if parent not in self._workloads:
                above = controller_above(parent, member)
                self._workloads[parent] = Workload(parent, above, is_listed=False)
            member = self._workloads[parent]
        return member

    def _provided_deps(self, member: Workload) -> Iterator[Dependency]:
        for mount in member.provider_classes:
            for secret, writers in self.writers.items():
                if any(writer.ref == mount.target for writer in writers):
                    yield replace(mount, target=Ref("Secret", self.namespace, secret))


def controller_above(replica_set: Ref, pod: Workload) -> Ref | None:
    labels = dict(pod.labels) if replica_set.kind == "ReplicaSet" else {}
    for kind, label in HASH_LABELS.items():
        if label in labels and replica_set.name.endswith(suffix := f"-{labels[label]}"):
            return Ref(kind, replica_set.namespace, replica_set.name.removesuffix(suffix))
    return None


def pods_by_dep(
    siblings: dict[tuple[Dependency, ...], list[Workload]],
) -> dict[Dependency, list[Pod]]:
    pods: dict[Dependency, list[Pod]] = {}
    for deps, members in siblings.items():
        for dep in dict.fromkeys(deps):
            pods.setdefault(dep, []).extend(
                Pod(member.ref.name, started)
                for member in members
                for container, started in member.starts
                if container == dep.container and dep.update_mode != "live"
            )
    for running in pods.values():
        running.sort(key=lambda pod: pod.name)
    return pods
