"""Follows the references that leave their namespace."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from certdash.discovery.consumers import NamespaceIndex
from certdash.discovery.history import Unread
from certdash.discovery.records import (
    ANY_NAMESPACE,
    DELEGATED_KINDS,
    Dependency,
    Grant,
    Labels,
    Use,
    WebhookTarget,
    grant_kind,
)
from certdash.discovery.snapshot import (
    EMPTY,
    BrokenReference,
    Endpoint,
    Location,
    Ref,
    service_host,
)
from certdash.pki.names import covered


@dataclass(frozen=True)
class ScanScope:
    """What a scan saw all of, and so may call absent."""

    unread: Unread
    namespaces: frozenset[str]
    from_files: bool

    def includes(self, ref: Ref) -> bool:
        in_scope = not self.namespaces or ref.namespace in self.namespaces
        return in_scope and ref not in self.unread


class CrossNamespaceUses:
    def __init__(self, indexes: dict[str, NamespaceIndex], scope: ScanScope) -> None:
        self.indexes, self.scope = indexes, scope
        self.uses: dict[str, list[Use]] = defaultdict(list)  # by their target's namespace
        self.refused: list[BrokenReference] = []
        self.endpoints: list[Endpoint] = []
        self.flags = sorted({flag for index in indexes.values() for flag in index.flags})
        self._running: dict[Labels, list[str]] = {}
        for index in indexes.values():
            for use in index.outward_uses:
                self._follow(use)
            for webhook in index.webhooks:
                self._follow_service(webhook)

    def holds_despite(self, old: NamespaceIndex, new: NamespaceIndex) -> bool:
        """Whether following the references again, after this change, would give the same."""

        def read(index: NamespaceIndex) -> object:
            selected = [bool(index.selected(selector)) for selector in self._running]
            objects = index.objects.keys() if index.namespace in self._looked_into else None
            return index.outward_uses, index.webhooks, index.flags, index.grants, selected, objects

        is_called = any(each.service.namespace == new.namespace for each in self.endpoints)
        return not (is_called or self.scope.from_files) and read(old) == read(new)

    @cached_property
    def _looked_into(self) -> set[str]:
        return {value for _, value in self.flags}

    def _add(self, use: Use) -> None:
        self.uses[use.dep.target.namespace].append(use)

    def _follow(self, use: Use) -> None:
        dep = use.dep
        if dep.needs_grant and not self._is_granted(use.ref, dep.target):
            self.refused.append(
                BrokenReference(use.ref, dep.target, dep.via, "not-granted", dep.hosts)
            )
            return
        namespaces = [self._flagged_namespace(dep)]
        if dep.beside_pods:
            namespaces = self._namespaces_running(dep.beside_pods)
        for namespace in namespaces:
            target = replace(dep.target, namespace=namespace)
            self._add(replace(use, dep=replace(dep, target=target)))

    def _flagged_namespace(self, dep: Dependency) -> str:
        """cert-manager's external issuers take the same flag, each with a namespace of its own."""
        usual = dep.target.namespace
        given = [value for flag, value in self.flags if flag == dep.namespace_flag]
        given.sort(key=lambda namespace: namespace != usual)
        for namespace in given:
            index = self.indexes.get(namespace)
            if index and replace(dep.target, namespace=namespace) in index.objects:
                return namespace
        return given[0] if given else usual

    def _namespaces_running(self, selector: Labels) -> list[str]:
        if selector not in self._running:
            indexes = self.indexes.items()
            self._running[selector] = [name for name, each in indexes if each.selected(selector)]
        return self._running[selector]

    def _is_granted(self, source: Ref, target: Ref) -> bool:
        index = self.indexes.get(target.namespace)
        wanted = {
            Grant(source.kind, source.namespace, t) for t in (target, replace(target, name=""))
        }
        if source.kind in DELEGATED_KINDS:
            wanted.add(Grant(source.kind, ANY_NAMESPACE, target))
        if index and wanted & index.grants:
            return True
        # Unless every grant was seen, it is safer to count it as a consumer.
        all_seen = self.scope.includes(Ref(grant_kind(source), target.namespace, ""))
        return not all_seen or (self.scope.from_files and not (index and target in index.objects))

    def _follow_service(self, webhook: WebhookTarget) -> None:
        endpoint, service = webhook.endpoint, webhook.endpoint.service
        index = self.indexes.get(service.namespace)
        if index and service in index.services:
            workloads = index.selected(index.services[service])
            mounted = sorted(set(mounted_pairs(index, workloads)), key=lambda loc: loc.identity)
            # Kyverno, Knative and others read their certificate and key through the API.
            serving = mounted or (list(pairs_issued_for(index, service)) if workloads else [])
            for workload in workloads:
                dep = Dependency(endpoint.ref, "service-backend", (endpoint.key,), required=False)
                self._add(index.use_by(workload, dep))
            for pair in likeliest_served(serving, service):
                self._add(Use(Dependency(pair.ref, webhook.via, (pair.key,)), endpoint.ref))
            for each in mounted_values(index, workloads) if self.scope.from_files else ():
                if each.problems == (EMPTY,):  # many webhooks fill the Secret that they mount
                    self._add(Use(Dependency(each.ref, webhook.via, (each.key,)), endpoint.ref))
            identities = tuple(pair.identity for pair in serving)
            endpoint = replace(
                endpoint, workloads=tuple(workloads), serving=identities, mounted=serving == mounted
            )
        self.endpoints.append(endpoint)


def mounted_pairs(index: NamespaceIndex, workloads: list[Ref]) -> Iterator[Location]:
    return (each for each in mounted_values(index, workloads) if each.key_state != "none")


def mounted_values(index: NamespaceIndex, workloads: list[Ref]) -> Iterator[Location]:
    for use in index.local_uses:
        obj = index.objects.get(use.dep.target)
        if obj and use.dep.update_mode != "live" and (use.workload or use.ref) in workloads:
            yield from filter(use.dep.includes, obj.locations)


def pairs_issued_for(index: NamespaceIndex, service: Ref) -> Iterator[Location]:
    host = service_host(service)
    for obj in index.objects.values():
        for location in obj.locations:
            if location.key_state != "none" and host in location.certificates[0].names:
                yield location


def likeliest_served(pairs: list[Location], service: Ref) -> list[Location]:
    host = service_host(service)
    return [pair for pair in pairs if covered(pair.certificates[0].names, host)] or pairs
