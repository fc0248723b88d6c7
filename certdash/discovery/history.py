"""Joins a fresh snapshot to the one before, so that a partial scan removes nothing."""

import datetime as dt
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from certdash.discovery import versions
from certdash.discovery.node_history import with_earlier_files
from certdash.discovery.owners import WRITER_KINDS
from certdash.discovery.records import grant_kind
from certdash.discovery.snapshot import (
    WEBHOOK_VIAS,
    BrokenReference,
    Consumer,
    Endpoint,
    Gap,
    Location,
    Ref,
    RenewalFault,
    Snapshot,
)

SERVERS = ("Pod", "Deployment", "StatefulSet", "DaemonSet", "Rollout")
# Each `via` that is found through other kinds, and so is unknown when those cannot be listed.
FOLLOWED_THROUGH = {
    **dict.fromkeys(WEBHOOK_VIAS, ("Service", *SERVERS)),
    "service-backend": ("Service",),
    **dict.fromkeys(("istio-gateway", "istio-client-ca"), SERVERS),
    "mesh": ("ConfigMap", *SERVERS),
    "csi": ("SecretProviderClass",),
}


class Unread:
    """What a scan could not read."""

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
    unread, was_unread = Unread(fresh.gaps), Unread(previous.gaps)
    fresh = with_earlier_files(previous, fresh)
    before = {location.identity: location for location in previous.locations if not location.served}
    locations = []
    for location in fresh.locations:
        old = before.pop(location.identity, None)
        read_at = None if was_unread and location.ref in was_unread else previous_read_at
        if old and unread and lost_password(old, location, unread):
            location = replace(old, consumers=location.consumers)
        location = with_history(old, location, read_at, now)
        if old and unread:
            location = with_unread_parts(old, location, unread)
        is_timed = location.earlier and not location.literal
        locations.append(versions.still_held(location) if is_timed else location)
    locations += remains(before.values(), fresh, unread, previous_read_at, now)
    unseen, seen = (k for k in previous.unpaired_keys if k.ref in unread), set(fresh.unpaired_keys)
    contacts = previous.contacts if unread.kind("Namespace", "") else {}
    unlisted = [each for each in previous.issuers if each.ref in unread]
    return replace(
        fresh,
        locations=tuple(locations),
        endpoints=endpoints(previous, fresh, unread),
        broken_references=broken_references(previous, fresh, unread),
        contacts=contacts | fresh.contacts,
        dangling=(),
        running={},
        unpaired_keys=(*(k for k in unseen if k not in seen), *fresh.unpaired_keys),
        renewal_faults=renewal_faults(previous, fresh, unread),
        issuers=tuple({each.ref: each for each in (*unlisted, *fresh.issuers)}.values()),
    )


def remains(
    gone: Collection[Location],
    fresh: Snapshot,
    unread: Unread,
    old_read_at: dt.datetime | None,
    now: dt.datetime,
) -> Iterator[Location]:
    """Those that could not be looked for, and those that running pods have loaded."""
    if not gone:
        return
    present = {location.ref for location in fresh.locations}
    missing = (*fresh.broken_references, *fresh.dangling)
    absent = {broken.target for broken in missing if broken.reason == "absent"}
    refused = {each.ref: each for each in fresh.locations if each.over_budget}
    for old in gone:
        if old.ref in refused:  # it may well be there still
            stub = replace(refused[old.ref], key=old.key, consumers=old.consumers)
            yield with_history(old, stub, old_read_at, now)
            continue
        if old.ref in unread or (old.literal and holders_unread(old, unread)):
            yield old
            continue
        consumers = []
        for consumer in () if old.literal else old.consumers:
            namespace = consumer.ref.namespace
            if not unread.kind("Pod", namespace):
                consumer = versions.still_running(consumer, fresh.running.get(namespace, {}))
            if old.ref in absent:  # a node leaves its files as they were
                consumer = replace(consumer, update_mode="start")
            # A key that is taken out of an object is taken out of a whole volume too.
            if consumer.pods and (consumer.update_mode == "start" or old.ref not in present):
                consumers.append(replace(consumer, reloader=False))
        left = versions.as_removed(old, tuple(consumers), old_read_at, now)
        if left.earlier:
            yield left


def holders_unread(literal: Location, unread: Unread) -> bool:
    return literal.literal != "template" and unread.kind("Pod", literal.ref.namespace)


def lost_password(old: Location, new: Location, unread: Unread) -> bool:
    """Whether a keystore is locked only because this scan could not look for its password."""
    if old.locked or not new.locked:
        return False
    if new.changed_after and old.changed_before and new.changed_after > old.changed_before:
        return False
    elsewhere = [each.ref for each in old.passwords if each.ref not in (None, new.ref)]
    users = (consumer.workload or consumer.ref for consumer in old.consumers)
    way = (new.ref, old.owner.source if old.owner else None, *elsewhere, *users)
    return bool(elsewhere) and any(ref in unread for ref in way)


def with_history(
    old: Location | None, new: Location, old_read_at: dt.datetime | None, now: dt.datetime
) -> Location:
    """Narrows when `new` last changed, given that `old` was still there at `old_read_at`."""
    after, before, earlier = new.changed_after, new.changed_before, new.earlier
    is_same = old and old.certificates == new.certificates and not old.removed
    if old and is_same and (new.certificates or old.revocation_lists == new.revocation_lists):
        after, before, earlier = old.changed_after, old.changed_before, old.earlier
    elif old:
        if old_read_at and old.locked == new.locked:  # else perhaps only a password came or went
            seen = old_read_at.replace(microsecond=0)
            after = min(max(after or seen, seen), before or now)
        earlier = versions.retired(old, before or now.replace(microsecond=0))
    if new.literal:  # its pods show what they hold
        earlier = new.earlier
    before = before or now.replace(microsecond=0)
    if (after, before, earlier) == (new.changed_after, new.changed_before, new.earlier):
        return new
    return replace(new, changed_after=after, changed_before=before, earlier=earlier)


def with_unread_parts(old: Location, new: Location, unread: Unread) -> Location:
    if new.literal and unread.kind("Pod", new.ref.namespace):
        new = replace(new, earlier=versions.last_seen_in_pods(old, new))
    if old.key_holder in unread and old.certificates == new.certificates:
        new = replace(
            new, key_state=old.key_state, private_key=old.private_key, key_holder=old.key_holder
        )
    owner = new.owner
    if owner and old.owner and owner.manager == old.owner.manager:
        writer = WRITER_KINDS.get(owner.manager)
        if owner.source in unread or (writer and unread.kind(writer, new.ref.namespace)):
            owner = old.owner
    consumers = {consumer_key(consumer): consumer for consumer in new.consumers}
    for consumer in old.consumers:
        key = consumer_key(consumer)
        current = consumers.get(key)
        pods_unread = bool(consumer.pods) and unread.kind("Pod", consumer.ref.namespace)
        if current is None:
            if pods_unread or is_unread(consumer, new.ref.namespace, unread):
                consumers[key] = consumer
        elif pods_unread:
            consumers[key] = replace(current, pods=consumer.pods)
        elif (consumer.workload or consumer.ref) in unread:  # seen now only through its pods
            consumers[key] = replace(consumer, pods=current.pods)
    return replace(new, owner=owner, consumers=tuple(sorted(consumers.values(), key=consumer_key)))


def consumer_key(consumer: Consumer) -> tuple[object, ...]:
    """What tells a location's consumers apart, and the order in which they are listed."""
    return (
        consumer.workload or consumer.ref,
        consumer.via,
        consumer.container,
        consumer.mount_path,
        consumer.sub_path,
    )


def is_unread(consumer: Consumer, namespace: str, unread: Unread) -> bool:
    ref = consumer.workload or consumer.ref
    through = FOLLOWED_THROUGH.get(consumer.via, ())
    return ref in unread or any(unread.kind(kind, namespace or ref.namespace) for kind in through)


def endpoints(previous: Snapshot, fresh: Snapshot, unread: Unread) -> tuple[Endpoint, ...]:
    known = {(endpoint.ref, endpoint.key): endpoint for endpoint in fresh.endpoints}
    for old in previous.endpoints:
        new = known.get((old.ref, old.key))
        behind = (old.service, *old.workloads, *(ref for ref, _ in old.serving))
        if new is None and old.ref in unread:
            known[old.ref, old.key] = old
        elif new and new.service == old.service and any(ref in unread for ref in behind):
            known[old.ref, old.key] = replace(
                new, workloads=old.workloads, serving=old.serving, mounted=old.mounted
            )
    return tuple(known.values())


def renewal_faults(previous: Snapshot, fresh: Snapshot, unread: Unread) -> tuple[RenewalFault, ...]:
    unverified = (f for f in previous.renewal_faults if f.ref in unread or f.issuer in unread)
    return tuple(dict.fromkeys([*fresh.renewal_faults, *unverified]))


def broken_references(
    previous: Snapshot, fresh: Snapshot, unread: Unread
) -> tuple[BrokenReference, ...]:
    held_certificates = {location.ref for location in previous.locations}
    held_certificates |= {broken.target for broken in previous.broken_references}
    lost = [broken for broken in fresh.dangling if broken.target in held_certificates]
    unverified = [
        broken
        for broken in previous.broken_references
        if broken.consumer in unread
        or broken.target in unread
        or (
            broken.reason == "not-granted"
            and unread.kind(grant_kind(broken.consumer), broken.target.namespace)
        )
    ]
    return tuple(dict.fromkeys([*fresh.broken_references, *lost, *unverified]))
