"""Joins a fresh snapshot to the one before, so that a partial scan removes nothing."""

import datetime as dt
from collections.abc import Iterable

from msgspec.structs import replace

from certdash.discovery.owners import SUPPLIER_KINDS
from certdash.discovery.snapshot import (
    BrokenReference,
    Consumer,
    Endpoint,
    Gap,
    Location,
    Ref,
    Snapshot,
)

SERVERS = ("Pod", "Deployment", "StatefulSet", "DaemonSet")
# Routes that are followed through other kinds, and so are lost from view along with those.
FOLLOWED_THROUGH = {
    **dict.fromkeys(("webhook", "api-service", "conversion"), ("Service", *SERVERS)),
    "service-backend": ("Service",),
    **dict.fromkeys(("istio-gateway", "istio-client-ca"), SERVERS),
    "csi": ("SecretProviderClass",),
}


class Hidden:
    """What a scan's gaps kept from view."""

    def __init__(self, gaps: Iterable[Gap]) -> None:
        self.by_namespace: dict[str, list[Gap]] = {}
        for gap in gaps:
            self.by_namespace.setdefault(gap.namespace, []).append(gap)

    def __bool__(self) -> bool:
        return bool(self.by_namespace)

    def __contains__(self, ref: Ref | None) -> bool:
        return ref is not None and any(
            gap.covers(ref)
            for namespace in ("", ref.namespace)
            for gap in self.by_namespace.get(namespace, ())
        )

    def kind(self, kind: str, namespace: str) -> bool:
        return Ref(kind, namespace, "") in self


def carry_over(
    previous: Snapshot | None,
    fresh: Snapshot,
    previous_read_at: dt.datetime | None,
    now: dt.datetime,
) -> Snapshot:
    previous = previous or Snapshot(fresh.cluster)
    hidden, was_hidden = Hidden(fresh.gaps), Hidden(previous.gaps)
    before = {location.identity: location for location in previous.locations}
    locations = []
    for location in fresh.locations:
        old = before.pop(location.identity, None)
        read_at = None if was_hidden and location.ref in was_hidden else previous_read_at
        location = dated(old, location, read_at, now)
        locations.append(with_hidden_parts(old, location, hidden) if old and hidden else location)
    locations += [old for old in before.values() if old.ref in hidden]
    contacts = previous.contacts if hidden.kind("Namespace", "") else {}
    return replace(
        fresh,
        locations=tuple(locations),
        endpoints=endpoints(previous, fresh, hidden),
        broken_references=broken_references(previous, fresh, hidden),
        contacts=contacts | fresh.contacts,
        dangling=(),
    )


def dated(
    old: Location | None, new: Location, old_read_at: dt.datetime | None, now: dt.datetime
) -> Location:
    """Narrows when `new` last changed, given that `old` was still there at `old_read_at`."""
    after, before, previous = new.changed_after, new.changed_before, new.previous
    if old and old.certificates == new.certificates:
        after, before, previous = old.changed_after, old.changed_before, old.previous
    elif old:
        # A spell with nothing readable does not make running pods forget what they loaded.
        previous = old.certificates or old.previous
        if old_read_at:
            seen = old_read_at.replace(microsecond=0)
            after = min(max(after or seen, seen), before or now)
    before = before or now.replace(microsecond=0)
    if (after, before, previous) == (new.changed_after, new.changed_before, new.previous):
        return new
    return replace(new, changed_after=after, changed_before=before, previous=previous)


def with_hidden_parts(old: Location, new: Location, hidden: Hidden) -> Location:
    owner = new.owner
    if owner and old.owner and owner.manager == old.owner.manager:
        supplier = SUPPLIER_KINDS.get(owner.manager)
        if owner.source in hidden or (supplier and hidden.kind(supplier, new.ref.namespace)):
            owner = old.owner
    consumers = {route_of(consumer): consumer for consumer in new.consumers}
    for consumer in old.consumers:
        route = route_of(consumer)
        current = consumers.get(route)
        pods_hidden = bool(consumer.pods) and hidden.kind("Pod", consumer.ref.namespace)
        if current is None:
            if pods_hidden or is_hidden(consumer, new.ref.namespace, hidden):
                consumers[route] = consumer
        elif pods_hidden:
            consumers[route] = replace(current, pods=consumer.pods)
        elif (consumer.workload or consumer.ref) in hidden:  # seen now only through its pods
            consumers[route] = replace(consumer, pods=current.pods)
    return replace(new, owner=owner, consumers=tuple(sorted(consumers.values(), key=route_of)))


def route_of(consumer: Consumer) -> tuple[object, ...]:
    """What tells a location's consumers apart, and the order in which they are listed."""
    return (
        consumer.workload or consumer.ref,
        consumer.via,
        consumer.container,
        consumer.mount_path,
        consumer.sub_path,
    )


def is_hidden(consumer: Consumer, namespace: str, hidden: Hidden) -> bool:
    ref = consumer.workload or consumer.ref
    through = FOLLOWED_THROUGH.get(consumer.via, ())
    return ref in hidden or any(hidden.kind(kind, namespace or ref.namespace) for kind in through)


def endpoints(previous: Snapshot, fresh: Snapshot, hidden: Hidden) -> tuple[Endpoint, ...]:
    known = {(endpoint.ref, endpoint.key): endpoint for endpoint in fresh.endpoints}
    for old in previous.endpoints:
        new = known.get((old.ref, old.key))
        behind = (old.service, *old.workloads, *(ref for ref, _ in old.serving))
        if new is None and old.ref in hidden:
            known[old.ref, old.key] = old
        elif new and new.service == old.service and any(ref in hidden for ref in behind):
            known[old.ref, old.key] = replace(
                new, workloads=old.workloads, serving=old.serving, mounted=old.mounted
            )
    return tuple(known.values())


def broken_references(
    previous: Snapshot, fresh: Snapshot, hidden: Hidden
) -> tuple[BrokenReference, ...]:
    held_certificates = {location.ref for location in previous.locations}
    held_certificates |= {broken.target for broken in previous.broken_references}
    lost = [broken for broken in fresh.dangling if broken.target in held_certificates]
    unverified = [
        broken
        for broken in previous.broken_references
        if broken.consumer in hidden
        or broken.target in hidden
        or (
            broken.reason == "not-granted"
            and hidden.kind("ReferenceGrant", broken.target.namespace)
        )
    ]
    return tuple(dict.fromkeys([*fresh.broken_references, *lost, *unverified]))
