"""Service meshes: every meshed workload gets its certificate from the mesh's CA, unnamed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from certdash.discovery.consumers import NamespaceIndex
from certdash.discovery.history import consumer_key
from certdash.discovery.records import DATAPLANE_MODE, Dependency
from certdash.discovery.snapshot import Consumer, Location, Ref

MESH = "mesh"
# The Secrets that sign, in the order in which the control plane prefers them.
SIGNERS = {"cacerts": "istio", "istio-ca-secret": "istio", "linkerd-identity-issuer": "linkerd"}
SIGNER_KEYS = ("ca-cert.pem", "crt.pem", "tls.crt")
# The objects that hand the anchors to the proxies.
ISTIO_ROOT, LINKERD_ROOTS = "istio-ca-root-cert", "linkerd-identity-trust-roots"
ANCHORS = {ISTIO_ROOT: "istio", LINKERD_ROOTS: "linkerd"}
# The keys beside its CA that istiod takes the anchors from.
ISTIO_ROOT_KEYS = ("root-cert.pem", "ca.crt")
LINKERD_VARIABLE = "/LINKERD2_PROXY_IDENTITY_TRUST_ANCHORS"


def mesh_of(location: Location) -> str:
    """The mesh whose CA or anchors this is, if any."""
    ref = location.ref
    if location.literal:
        return "linkerd" if location.key.endswith(LINKERD_VARIABLE) else ""
    if ref.kind == "ConfigMap":
        return ANCHORS.get(ref.name, "")
    if ref.name in SIGNERS and location.key in SIGNER_KEYS and location.key_state != "none":
        # Anyone may call a Secret cacerts, but only Istio's has these keys or is mounted there.
        paths = {consumer.mount_path for consumer in location.consumers}
        if ref.name != "cacerts" or location.key == "ca-cert.pem" or "/etc/cacerts" in paths:
            return SIGNERS[ref.name]
    return ""


def is_linkerd_settings(location: Location) -> bool:
    """They repeat the issuer for the next `linkerd upgrade`. Nothing verifies or signs with it."""
    return location.ref.name in ("linkerd-config", "linkerd-config-overrides")


def is_istio_chain(location: Location) -> bool:
    """It is sent with each workload's certificate, even where it holds only the root."""
    return location.key == "cert-chain.pem" and location.ref.name in SIGNERS


def with_mesh_marks(locations: list[Location]) -> list[Location]:
    return [replace(each, mesh=mesh) if (mesh := mesh_of(each)) else each for each in locations]


def is_reloaded(location: Location, consumer: Consumer) -> bool:
    """Whether a new issuer in this mounted value needs no restart. linkerd-identity watches it."""
    is_issuer = location.mesh == "linkerd" and location.key_state != "none"
    is_linkerds = consumer.ref.name.startswith("linkerd-") and consumer.update_mode == "file"
    return is_linkerds and (is_issuer or is_linkerd_settings(location))


def with_reloads(location: Location) -> Location:
    consumers = (
        replace(each, update_mode="live", pods=()) if is_reloaded(location, each) else each
        for each in location.consumers
    )
    return replace(location, consumers=tuple(consumers))


def with_mesh_members(
    locations: list[Location], indexes: Mapping[str, NamespaceIndex]
) -> list[Location]:
    """Makes each meshed workload a consumer of the CA that signs its certificates."""
    marked = [(at, location) for at, location in enumerate(locations) if location.mesh]
    signers: dict[str, list[tuple[int, Location]]] = defaultdict(list)
    for at, location in marked:
        if location.key_state != "none":
            signers[location.mesh].append((at, location))
    for mesh, candidates in signers.items():
        anchors = [each for _, each in marked if each.mesh == mesh and each.key_state == "none"]
        members = sidecar_members(anchors)
        if mesh == "istio":
            members.update(ambient_members(indexes))
        at, signer = min(candidates, key=lambda candidate: preference(candidate[1]))
        consumers = sorted((*signer.consumers, *members), key=consumer_key)
        locations[at] = replace(signer, consumers=tuple(consumers))
    if "linkerd" not in signers:
        return locations
    return [with_reloads(e) if e.ref.name.startswith("linkerd-") else e for e in locations]


def sidecar_members(anchors: list[Location]) -> set[Consumer]:
    return {
        Consumer(consumer.ref, MESH, workload=consumer.workload)
        for location in anchors
        for consumer in location.consumers
        if consumer.update_mode != "live"
    }


def ambient_members(indexes: Mapping[str, NamespaceIndex]) -> Iterator[Consumer]:
    """They mount nothing, since their node's ztunnel holds their certificates."""
    enrolled = indexes[""].ambient_namespaces if "" in indexes else ()
    opted_in, opted_out = (DATAPLANE_MODE, "ambient"), (DATAPLANE_MODE, "none")
    for namespace, index in indexes.items():
        for labels, workload in index.pod_labels:
            # A ReplicaSet that is scaled to 0 has no labels here.
            if opted_in in labels or (namespace in enrolled and labels and opted_out not in labels):
                yield index.use_by(workload, Dependency(workload, MESH)).consumer(False, False)


def preference(signer: Location) -> tuple[bool, int, bool, Ref]:
    """A tenant's Secret of the same name must not take the place of the control plane's."""
    is_usual = signer.ref.namespace in ("istio-system", "linkerd")
    return not is_usual, list(SIGNERS).index(signer.ref.name), not signer.consumers, signer.ref
