"""Joins the surveys of all namespaces into a snapshot."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from certdash.discovery.consumers import Survey, Use
from certdash.discovery.history import Hidden, route_of
from certdash.discovery.owners import FOLLOWERS, SUPPLIER_KINDS, with_supplier
from certdash.discovery.records import Callee, Grant, Holder, Labels, Link
from certdash.discovery.reloader import will_restart
from certdash.discovery.snapshot import (
    PAIR_ROUTES,
    BrokenReference,
    Consumer,
    Endpoint,
    Location,
    Owner,
    Ref,
    service_host,
)
from certdash.pki.names import covers


@dataclass(frozen=True)
class Horizon:
    """What a scan saw all of, and so may call absent."""

    hidden: Hidden
    namespaces: frozenset[str]
    from_files: bool

    def includes(self, ref: Ref) -> bool:
        in_scope = not self.namespaces or ref.namespace in self.namespaces
        return in_scope and ref not in self.hidden


@dataclass(frozen=True)
class Mapped:
    """One namespace's share of a snapshot."""

    locations: list[Location]
    broken: list[BrokenReference]
    dangling: list[BrokenReference]


class Crossings:
    """Follows the references that leave their namespace."""

    def __init__(self, surveys: dict[str, Survey], horizon: Horizon) -> None:
        self.surveys, self.horizon = surveys, horizon
        self.uses: dict[str, list[Use]] = defaultdict(list)  # by their target's namespace
        self.refused: list[BrokenReference] = []
        self.endpoints: list[Endpoint] = []
        self.flags = sorted({flag for survey in surveys.values() for flag in survey.flags})
        self._running: dict[Labels, list[str]] = {}
        for survey in surveys.values():
            for use in survey.outward_uses:
                self._follow(use)
            for callee in survey.callees:
                self._follow_service(callee)

    def _add(self, use: Use) -> None:
        self.uses[use.link.target.namespace].append(use)

    def _follow(self, use: Use) -> None:
        link = use.link
        if link.needs_grant and not self._is_granted(use.ref, link.target):
            self.refused.append(BrokenReference(use.ref, link.target, link.via, "not-granted"))
            return
        namespaces = [self._flagged_namespace(link)]
        if link.beside_pods:
            namespaces = self._namespaces_running(link.beside_pods)
        for namespace in namespaces:
            target = replace(link.target, namespace=namespace)
            self._add(replace(use, link=replace(link, target=target)))

    def _flagged_namespace(self, link: Link) -> str:
        """cert-manager's external issuers take the same flag, each with a namespace of its own."""
        usual = link.target.namespace
        given = [value for flag, value in self.flags if flag == link.namespace_flag]
        given.sort(key=lambda namespace: namespace != usual)
        for namespace in given:
            survey = self.surveys.get(namespace)
            if survey and replace(link.target, namespace=namespace) in survey.holders:
                return namespace
        return given[0] if given else usual

    def _namespaces_running(self, selector: Labels) -> list[str]:
        if selector not in self._running:
            surveys = self.surveys.items()
            self._running[selector] = [name for name, each in surveys if each.selected(selector)]
        return self._running[selector]

    def _is_granted(self, source: Ref, target: Ref) -> bool:
        survey = self.surveys.get(target.namespace)
        wanted = {
            Grant(source.kind, source.namespace, t) for t in (target, replace(target, name=""))
        }
        if survey and wanted & survey.grants:
            return True
        # Unless every grant was seen, it is safer to count it as a consumer.
        all_seen = self.horizon.includes(Ref("ReferenceGrant", target.namespace, ""))
        return not all_seen or (
            self.horizon.from_files and not (survey and target in survey.holders)
        )

    def _follow_service(self, callee: Callee) -> None:
        endpoint, service = callee.endpoint, callee.endpoint.service
        survey = self.surveys.get(service.namespace)
        if survey and service in survey.services:
            workloads = survey.selected(survey.services[service])
            taken = sorted(set(pairs_taken(survey, workloads)), key=lambda held: held.identity)
            # Kyverno, Knative and others read their pair through the API.
            serving = taken or (list(pairs_issued_for(survey, service)) if workloads else [])
            for workload in workloads:
                link = Link(endpoint.ref, "service-backend", (endpoint.key,), required=False)
                self._add(survey.use_by(workload, link))
            for pair in likeliest_served(serving, service):
                self._add(Use(Link(pair.ref, callee.via, (pair.key,)), endpoint.ref))
            identities = tuple(pair.identity for pair in serving)
            endpoint = replace(
                endpoint, workloads=tuple(workloads), serving=identities, mounted=serving == taken
            )
        self.endpoints.append(endpoint)


def pairs_taken(survey: Survey, workloads: list[Ref]) -> Iterator[Location]:
    for use in survey.local_uses:
        holder = survey.holders.get(use.link.target)
        if holder and use.link.update_mode != "live" and (use.workload or use.ref) in workloads:
            for location in holder.locations:
                if location.key_state != "none" and use.link.takes(location):
                    yield location


def pairs_issued_for(survey: Survey, service: Ref) -> Iterator[Location]:
    host = service_host(service)
    for holder in survey.holders.values():
        for location in holder.locations:
            if location.key_state != "none" and host in location.certificates[0].names:
                yield location


def likeliest_served(pairs: list[Location], service: Ref) -> list[Location]:
    host = service_host(service)
    named = [
        pair
        for pair in pairs
        if any(covers(name, host) for leaf in pair.certificates[:1] for name in leaf.names)
    ]
    return named or pairs


def map_namespace(survey: Survey, inward: list[Use], secrets: set[str], horizon: Horizon) -> Mapped:
    mapped = Mapped([], [], [])
    uses: dict[Ref, list[Use]] = defaultdict(list)
    for use in (*survey.local_uses, *inward):
        link, target = use.link, use.link.target
        if target in survey.holders:
            uses[target].append(use)
        if not (link.required and target.kind == "Secret" and target.name):
            continue
        if target.name not in secrets:
            note_absence(mapped, use, survey, horizon)
        elif link.via in PAIR_ROUTES and lacks_pair(link, survey, horizon):
            mapped.broken.append(BrokenReference(use.ref, target, link.via, "no-pair"))
    for ref, holder in sorted(survey.holders.items()):
        owner = complete_owner(holder, survey, horizon)
        for location in holder.locations:
            consumers = consumers_of(location, holder, uses[ref])
            mapped.locations.append(replace(location, owner=owner, consumers=consumers))
    return mapped


def lacks_pair(link: Link, survey: Survey, horizon: Horizon) -> bool:
    if holder := survey.holders.get(link.target):
        # A damaged value has a finding of its own.
        taken = filter(link.takes, holder.locations)
        return all(held.key_state == "none" and not held.problems for held in taken)
    # In manifests, it may be a stub for a controller to fill.
    return horizon.includes(link.target) and not horizon.from_files


def note_absence(mapped: Mapped, use: Use, survey: Survey, horizon: Horizon) -> None:
    target = use.link.target
    suppliers = survey.suppliers.get(target.name, [])
    if not horizon.includes(target) or (horizon.from_files and suppliers):
        return
    reference = BrokenReference(
        use.ref, target, use.link.via, "not-in-files" if horizon.from_files else "absent"
    )
    is_tls = use.link.tls or any(supplier.ref.kind == "Certificate" for supplier in suppliers)
    (mapped.broken if is_tls else mapped.dangling).append(reference)


def complete_owner(holder: Holder, survey: Survey, horizon: Horizon) -> Owner | None:
    owner = holder.locations[0].owner
    if not owner or owner.manager not in SUPPLIER_KINDS:
        return owner
    supplier = owner.source or Ref(SUPPLIER_KINDS[owner.manager], survey.namespace, "")
    all_seen = horizon.includes(supplier) and not horizon.from_files
    return with_supplier(owner, survey.suppliers.get(holder.ref.name, []), all_seen)


def consumers_of(location: Location, holder: Holder, uses: list[Use]) -> tuple[Consumer, ...]:
    found: dict[tuple[object, ...], Consumer] = {}
    for use in uses:
        if use.link.takes(location):
            reloader = bool(use.reload_rules) and will_restart(use.reload_rules, holder, use.link)
            consumer = use.consumer(reloader, location.immutable)
            route = route_of(consumer)
            found[route] = merged(found[route], consumer) if route in found else consumer
    return tuple(found[route] for route in sorted(found))


def merged(first: Consumer, second: Consumer) -> Consumer:
    """The same route twice: two listeners, or a certificate and its key as two variables."""
    hosts = tuple(dict.fromkeys(first.hosts + second.hosts))
    pods = sorted({*first.pods, *second.pods}, key=lambda pod: pod.name)
    return replace(first, hosts=hosts, pods=tuple(pods))


def with_inherited_renewal(locations: list[Location]) -> list[Location]:
    """A copy or an injected bundle renews itself if what it follows does."""
    renewing: dict[Ref | None, Owner] = {}
    for location in locations:
        if (owner := location.owner) and owner.renews:
            renewing[location.ref] = renewing[owner.source or location.ref] = owner
    if not renewing:
        return locations
    return [
        replace(location, owner=replace(owner, renews=True, renewal_due=origin.renewal_due))
        if (owner := location.owner)
        and owner.manager in FOLLOWERS
        and (origin := renewing.get(owner.source))
        else location
        for location in locations
    ]
