"""Makes a location of each certificate that is served, and stored nowhere in the cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from certdash.discovery.distributions import owner_of
from certdash.discovery.recognition import VAULT_INJECTOR_CA
from certdash.discovery.served import (
    SURE,
    WAS_STORED,
    is_from_a_mesh,
    is_too_early,
    likeness,
    servable_leaves,
    with_checks,
)
from certdash.discovery.snapshot import Consumer, Location, Owner, Probe, Ref, Snapshot
from certdash.pki import names
from certdash.pki.certificates import Certificate

# What ingress-nginx and Traefik make at each start, for the names that they do not know.
FALLBACK_NAMES = ("Kubernetes Ingress Controller Fake Certificate", "TRAEFIK DEFAULT CERT")


def with_probes(snapshot: Snapshot, probes: Iterable[Probe]) -> Snapshot:
    """The snapshot with these results in place of any that it had."""
    probes = tuple(probes)
    stored = with_checks([each for each in snapshot.locations if not each.served], probes)
    return replace(snapshot, locations=(*stored, *served_only(stored, probes)), probes=probes)


class StoredCertificates:
    """Finds where a served certificate is stored, or was."""

    def __init__(self, locations: Iterable[Location]) -> None:
        self.current: dict[Certificate, list[Location]] = defaultdict(list)
        self.earlier: dict[Certificate, list[Location]] = defaultdict(list)
        self.by_object: dict[Ref, Location] = {}
        self.by_workload: dict[Ref, list[Location]] = defaultdict(list)
        for location in locations:
            if location.served or (location.key_state == "none" and not location.removed):
                continue
            for certificate in location.certificates:
                self.current[certificate].append(location)
            for certificate in (c for version in location.earlier for c in version.certificates):
                self.earlier[certificate].append(location)
            if location.key == "tls.crt" or location.ref not in self.by_object:
                self.by_object[location.ref] = location
            for consumer in location.consumers:
                self.by_workload[consumer.workload or consumer.ref].append(location)

    def is_just_replaced(self, probe: Probe) -> bool:
        leaf = probe.leaf
        return bool(leaf and any(is_too_early(probe, e, leaf) for e in self.earlier.get(leaf, ())))

    def replacement_for(self, probe: Probe) -> Location | None:
        """The host's Secret, if the host serves an older issue of its certificate."""
        leaf = probe.leaf
        location = self.by_object.get(probe.secret) if probe.secret else None
        if not leaf or not location or leaf in self.current:
            return None
        is_older = any(
            each.issuer == leaf.issuer and each.not_after > leaf.not_after
            for each in servable_leaves(location)
        )
        return location if likeness(leaf, location) >= (SURE if is_older else WAS_STORED) else None


def served_only(locations: Sequence[Location], probes: Sequence[Probe]) -> Iterator[Location]:
    if not probes:
        return
    stored = StoredCertificates(locations)
    known_old = {
        (consumer.ref.namespace, pod.name, pod.check.sha256)
        for location in locations
        for consumer in location.consumers
        for pod in consumer.pods
        if pod.check and pod.check.sha256
    }
    # A webhook's pod may also have been probed for what it mounts.
    hooked = {(p.ref, p.leaf) for p in probes if p.purpose == "webhook"}
    groups: dict[tuple[Ref, str], list[Probe]] = defaultdict(list)
    for probe in probes:
        if (
            not (leaf := probe.leaf)
            or (probe.ref.namespace, probe.ref.name, leaf.sha256) in known_old
        ):
            continue
        is_repeat = probe.purpose == "pod" and (probe.ref, leaf) in hooked
        if not is_repeat and is_of_its_own(probe, leaf, stored):
            groups[place_of(probe)].append(probe)
    for (ref, key), group in sorted(groups.items()):
        first = min(group, key=lambda p: (p.certificates[0].not_after, p.certificates[0].sha256))
        yield location_of(ref, key, first)


def is_of_its_own(probe: Probe, leaf: Certificate, stored: StoredCertificates) -> bool:
    if probe.purpose not in ("pod", "webhook", "host"):
        return True
    if leaf in stored.current or leaf.label in FALLBACK_NAMES or stored.is_just_replaced(probe):
        return False
    if probe.purpose == "host":
        return names.covered(leaf.names, probe.server_name) and not stored.replacement_for(probe)
    if is_from_a_mesh(leaf):
        return False
    mounted = stored.by_workload.get(probe.parent, ()) if probe.parent else ()
    if probe.purpose == "pod" and not mounted:
        return False  # its workload is gone, or no longer uses a certificate
    return all(likeness(leaf, location) < SURE for location in mounted)


def place_of(probe: Probe) -> tuple[Ref, str]:
    """The object and key under which what a probe saw is listed."""
    ref, port = probe.parent or probe.ref, probe.service_port or probe.port
    if probe.purpose == "kubeconfig":
        return ref, "client-certificate"
    is_named = probe.purpose in ("host", "listed") and probe.server_name not in ("", ref.name)
    return ref, f"{probe.server_name}:{port}" if is_named else f"port {port}"


def location_of(ref: Ref, key: str, probe: Probe) -> Location:
    hosts = (
        (probe.server_name,) if probe.server_name and probe.purpose in ("host", "listed") else ()
    )
    return Location(
        ref,
        key,
        probe.certificates,
        format="pem" if probe.purpose == "kubeconfig" else "tls",
        key_state="matches",  # the handshake was signed with it
        consumers=(Consumer(ref, "served", hosts=hosts),),
        served=probe.purpose,
        owner=_renewer(probe),
    )


def _renewer(probe: Probe) -> Owner | None:
    leaf = probe.certificates[0]
    if probe.purpose in ("api-server", "kubelet", "kubeconfig"):
        return owner_of(leaf, is_kubelets=probe.purpose == "kubelet")
    # With one replica, it stores its certificate in no Secret.
    is_injectors = leaf.issuer == f"CN={VAULT_INJECTOR_CA}"
    return Owner("vault-injector", renews=True) if is_injectors else None
