"""Makes one namespace's share of a snapshot, from its index and what uses it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from certdash.discovery.annotations import USED_BY
from certdash.discovery.client_cas import lacking_ca
from certdash.discovery.consumers import NamespaceIndex
from certdash.discovery.crossing import ScanScope
from certdash.discovery.history import consumer_key
from certdash.discovery.meshes import with_mesh_marks
from certdash.discovery.owners import WRITER_KINDS
from certdash.discovery.ownership import complete_owner, is_copy, with_inputs
from certdash.discovery.pods import is_for_tls
from certdash.discovery.records import (
    CertificateObject,
    Dependency,
    Use,
)
from certdash.discovery.reloader import will_restart
from certdash.discovery.renewal_faults import find_faults, with_fault_notes
from certdash.discovery.selectors import Selector
from certdash.discovery.snapshot import (
    EMPTY,
    PAIR_VIAS,
    PLACEHOLDER,
    WEBHOOK_VIAS,
    BrokenReference,
    Consumer,
    Location,
    Ref,
    RenewalFault,
    UnpairedKey,
)
from certdash.discovery.split_keys import Link, Uses, link_keys, unpaired, uses_of
from certdash.discovery.trust_bundles import TRUST_BUNDLE_KINDS
from certdash.discovery.vias import ONE_KEY_VIAS
from certdash.text import listed


@dataclass(frozen=True)
class NamespacePart:
    """One namespace's share of a snapshot."""

    locations: list[Location]
    broken: list[BrokenReference]
    dangling: list[BrokenReference]
    faults: list[RenewalFault]
    unpaired_keys: list[UnpairedKey] = field(default_factory=list)


def assemble_namespace(
    index: NamespaceIndex,
    inward: list[Use],
    existing: Mapping[str, set[str]],  # the names of its Secrets and of its ConfigMaps
    cluster_wide: NamespaceIndex | None,
    scope: ScanScope,
) -> NamespacePart:
    part = NamespacePart([], [], [], find_faults(index, cluster_wide, scope))
    uses: dict[Ref, list[Use]] = defaultdict(list)
    selecting: dict[tuple[str, Selector], list[Use]] = defaultdict(list)
    key_holders = {key.ref for key in index.lone_keys}
    for use in (*index.local_uses, *inward):
        dep, target = use.dep, use.dep.target
        if target in index.objects or target in key_holders:
            uses[target].append(use)
        elif dep.selector:
            selecting[target.kind, dep.selector].append(use)
        if dep.keys and dep.required and (obj := index.objects.get(target)):
            part.broken.extend(
                BrokenReference(use.ref, target, dep.via, "no-key", key=key)
                for key in absent_keys(dep, obj.keys)
            )
        if not target.name or (names := existing.get(target.kind)) is None:
            continue
        if target.name not in names:
            if dep.required:
                note_absence(part, use, index, scope)
        elif dep.needs_ca:
            part.broken.extend(lacking_ca(use, index, existing["Secret"], scope))
        elif dep.via in PAIR_VIAS and dep.required and lacks_pair(dep, index, scope):
            part.broken.append(BrokenReference(use.ref, target, dep.via, "no-pair", dep.hosts))
    for ref, obj in sorted(index.objects.items()):
        for (kind, selector), users in selecting.items():
            if kind == ref.kind and selector.matches(dict(obj.locations[0].labels), obj.signer):
                uses[ref] += users
        if scope.namespaces and is_unused_trust_bundle(ref, uses[ref]):
            continue
        owner = complete_owner(obj, index, saw_every_writer(obj, scope), scope.from_files)
        for location in obj.locations:
            if index.absent_users and ref in index.absent_users:
                location = with_absent_users(location, index.absent_users[ref], scope)
            consumers = consumers_of(location, obj, uses[ref])
            part.locations.append(replace(location, owner=owner, consumers=consumers))
    if scope.from_files:
        part.locations[:] = [
            replace(each, problems=(PLACEHOLDER,)) if is_placeholder(each, index, uses) else each
            for each in part.locations
        ]
    if index.lone_keys:
        links = link_keys(index.lone_keys, part.locations, uses)
        part.unpaired_keys.extend(unpaired(index.lone_keys, links.values(), uses))
        part.locations[:] = [
            with_key(each, links[each.identity], uses) if each.identity in links else each
            for each in part.locations
        ]
    part.locations[:] = with_fault_notes(with_mesh_marks(with_inputs(part.locations)), part.faults)
    return part


def with_key(location: Location, link: Link, uses: Uses) -> Location:
    """Whatever uses the private key uses the certificate too."""
    key, state = link
    keyed = (use.consumer(False, False) for use in uses_of(key.ref, key.key, uses))
    consumers = {consumer_key(each): each for each in (*keyed, *location.consumers)}
    return replace(
        location,
        key_state=state,
        private_key=key.key,
        key_holder=key.ref,
        consumers=tuple(consumers[each] for each in sorted(consumers)),
    )


def is_unused_trust_bundle(ref: Ref, uses: list[Use]) -> bool:
    """A scan of some namespaces shows it only if something in them uses it."""
    return ref.kind in TRUST_BUNDLE_KINDS and not any(use.ref.namespace for use in uses)


def lacks_pair(dep: Dependency, index: NamespaceIndex, scope: ScanScope) -> bool:
    if dep.target.kind != "Secret":
        return False
    if obj := index.objects.get(dep.target):
        # A damaged value has a finding of its own.
        mounted = filter(dep.includes, obj.locations)
        return all(loc.key_state == "none" and not (loc.problems or loc.locked) for loc in mounted)
    # In manifests, it may be a stub for a controller to fill.
    return scope.includes(dep.target) and not scope.from_files


def is_placeholder(location: Location, index: NamespaceIndex, uses: Uses) -> bool:
    """As against a value that a chart was not given, which stays empty for whatever uses it."""
    if location.problems != (EMPTY,) or location.ref.kind != "Secret":
        return False
    owner, deps = location.owner, [use.dep for use in uses_of(location.ref, location.key, uses)]
    if location.ref.name in index.writers or (owner and (owner.renews or is_copy(owner))):
        return True
    return not deps or any(dep.is_issued or dep.via in WEBHOOK_VIAS for dep in deps)


def absent_keys(dep: Dependency, present: frozenset[str]) -> list[str]:
    """A public issuer writes no ca.crt, and a pod that asks for it never starts."""
    if not present or not dep.keys:
        return []
    if dep.via in ONE_KEY_VIAS:
        return [] if dep.keys[0] in present else [dep.keys[0]]
    # The kubelet makes a folder for an absent subPath, and skips a volume that nothing mounts.
    is_strict = dep.via in ("volume", "projected", "env") and dep.container and not dep.sub_path
    return [key for key in dep.keys if key not in present] if is_strict else []


def note_absence(part: NamespacePart, use: Use, index: NamespaceIndex, scope: ScanScope) -> None:
    dep, target = use.dep, use.dep.target
    is_secret = target.kind == "Secret"
    writers = index.writers.get(target.name, []) if is_secret else []
    if not scope.includes(target) or (scope.from_files and writers):
        return
    if dep.via in ("volume", "projected") and not dep.container:
        return  # the kubelet skips a volume that nothing mounts
    reference = BrokenReference(
        use.ref, target, dep.via, "not-in-files" if scope.from_files else "absent", dep.hosts
    )
    is_tls = dep.tls if is_secret else is_for_tls(dep)
    is_tls = is_tls or any(writer.ref.kind == "Certificate" for writer in writers)
    (part.broken if is_tls else part.dangling).append(reference)


def saw_every_writer(obj: CertificateObject, scope: ScanScope) -> bool:
    owner = obj.locations[0].owner
    if not owner or owner.manager not in WRITER_KINDS or scope.from_files:
        return False
    return scope.includes(owner.source or Ref(WRITER_KINDS[owner.manager], obj.ref.namespace, ""))


def with_absent_users(location: Location, absent: list[Ref], scope: ScanScope) -> Location:
    # Manifests are seldom the whole cluster.
    names = [f"{ref.kind}/{ref.name}" for ref in absent if scope.includes(ref)]
    if not location.declared or not names or scope.from_files:
        return location
    problem = USED_BY, f"names {listed(names)}, which this namespace does not have. Correct it."
    declared = replace(location.declared, problems=(*location.declared.problems, problem))
    return replace(location, declared=declared)


def consumers_of(
    location: Location, obj: CertificateObject, uses: list[Use]
) -> tuple[Consumer, ...]:
    found: dict[tuple[object, ...], Consumer] = {}
    for use in uses:
        if use.dep.includes(location):
            reloader = bool(use.reload_rules) and will_restart(use.reload_rules, obj, use.dep)
            consumer = use.consumer(reloader, location.immutable)
            key = consumer_key(consumer)
            found[key] = merged(found[key], consumer) if key in found else consumer
    return tuple(found[key] for key in sorted(found))


def merged(first: Consumer, second: Consumer) -> Consumer:
    """The same consumer twice: two listeners, or a certificate and its key as two variables."""
    hosts = tuple(dict.fromkeys(first.hosts + second.hosts))
    pods = sorted({*first.pods, *second.pods}, key=lambda pod: pod.name)
    return replace(first, hosts=hosts, pods=tuple(pods))
