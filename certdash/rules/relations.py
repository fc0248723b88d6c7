"""Trust relations: which bundle is meant to verify which identity, and the evidence for it.

That a bundle verifies an identity is evidence enough of a relation that works. This module finds
the relations that do not, for which it needs other evidence.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from certdash.discovery.vias import CLIENT_CA_VIAS, SERVER_CA_VIAS
from certdash.pki import chains, roots
from certdash.pki.certificates import Certificate
from certdash.rules.layouts import ca_lineage, differ_by_timestamp
from certdash.rules.model import Identity, TrustModel, Value
from certdash.rules.roles import allows
from certdash.rules.trust_index import (
    MOST_COMPARED,
    ClusterTrust,
    NamespaceTrust,
    release_members,
    verifies,
)

Evidence = Literal[
    "stored-together",  # one object holds both, and the bundle names the issuer or is a CA's own
    "mounted-together",  # one workload mounts both, and the bundle names the issuer
    "verified-before",  # they are mounted together or share a CA's name, and it held until a change
    "names-issuer",  # a bundle in use names the issuer of a certificate that no other verifies
    "same-release",  # the other workloads of its Helm release trust another CA of that name
    "mesh",  # a mesh's proxies verify by this bundle what that CA signs
    "unchecked",  # its namespace has compared too many certificates with large bundles
]

# So many unrelated CAs have these names that, between namespaces, a name is no evidence.
_COMMON_NAME = re.compile(
    r"(cn=|o=)?((root|cluster|test)[ -]?)?(ca|root|kubernetes|localhost|cluster\.local)?"
)
# A pod may mount dozens of bundles that lack one CA.
MOST_REPORTED = 3


class TrustRelation(NamedTuple):
    identity: Identity
    bundle: Value
    evidence: Evidence
    namesake: Certificate | None = None  # the entry that has the issuer's name, but not its key


def broken_relations(model: TrustModel) -> Iterator[TrustRelation]:
    by_namespace: dict[str, NamespaceTrust] = defaultdict(NamespaceTrust)
    for value in model.bundles:
        if may_relate(value):
            by_namespace[value.ref.namespace].bundles.append(value)
    cluster = ClusterTrust(model, by_namespace)
    strays = _strays(by_namespace, cluster)
    for value, identity in model.identities.items():
        if not _is_kubeconfig(value):
            near = by_namespace[value.ref.namespace]
            if near.large and not near.affords(identity):
                yield TrustRelation(identity, value, "unchecked")
                continue
            found = _in_mesh(identity, cluster) or _beside(identity, near, cluster)
            yield from (
                found[:MOST_REPORTED]
                or _elsewhere(identity, near, cluster)
                or strays.get(value, [])
            )


def may_relate(bundle: Value) -> bool:
    # Every pod mounts the cluster's CA, which says nothing about its other certificates.
    return bundle.ref.name != "kube-root-ca.crt" and not _is_kubeconfig(bundle)


def _is_kubeconfig(value: Value) -> bool:
    return value.location.format.endswith("kubeconfig")


def _in_mesh(identity: Identity, cluster: ClusterTrust) -> list[TrustRelation]:
    """One for each distinct content: a mesh has a copy of its anchors in every namespace."""
    members = {c.workload or c.ref for c in identity.value.location.consumers if c.via == "mesh"}
    distinct = {
        bundle.layout: bundle
        for bundle in (reversed(cluster.bundles) if members else ())
        if bundle.location.mesh == identity.value.location.mesh and bundle.workloads & members
    }
    return [
        TrustRelation(identity, b, "mesh") for b in distinct.values() if not verifies(b, identity)
    ]


def _beside(identity: Identity, near: NamespaceTrust, cluster: ClusterTrust) -> list[TrustRelation]:
    value, top = identity.value, identity.chain[-1]
    if not near.bundles:
        return []
    stored = [each for each in near.stored_with(value) if not _is_for_clients(each, identity)]
    has_own_ca = any(verifies(bundle, identity) for bundle in stored)
    if not has_own_ca:
        for bundle in stored:
            namesake = _namesake(top, bundle.anchors)
            is_own_root = value.role == "signing-ca" and _is_root_of(bundle, identity)
            if namesake or is_own_root:
                return [TrustRelation(identity, bundle, "stored-together", namesake)]
    mounted = [each for each in near.mounted_with(value) if not _is_for_clients(each, identity)]
    if not mounted or any(verifies(bundle, identity) for bundle in mounted):
        return []
    found = []
    for bundle in mounted:
        if has_own_ca and cluster.verified_beside(bundle):
            continue  # two whole sets, as when Prometheus scrapes two releases of a chart
        namesake = _namesake(top, bundle.anchors)
        if namesake and not _is_another_ca(top, namesake, cluster):
            found.append(TrustRelation(identity, bundle, "mounted-together", namesake))
        elif _verified_before(identity, bundle):
            found.append(TrustRelation(identity, bundle, "verified-before"))
    return found


def _is_for_clients(bundle: Value, identity: Identity) -> bool:
    """A server's client-ca.crt is not there to verify the server."""
    is_named = identity.value.role == "served" and "client" in bundle.location.key.lower()
    return is_named and not verifies(bundle, identity)


def _is_root_of(bundle: Value, signer: Identity) -> bool:
    """A CA is stored with its own root, unless it is a root and the bundle serves another end."""
    if bundle.role != "trust-anchors":
        return False
    return not chains.is_self_signed(signer.leaf) or "root" in bundle.location.key.lower()


def _namesake(top: Certificate, entries: Iterable[Certificate]) -> Certificate | None:
    """An entry that passes for the issuer of `top`, or for `top` itself, and is neither."""
    for entry in entries:
        if entry.may_sign:
            if ca_lineage(entry.subject) == ca_lineage(top.issuer) and not roots.is_public_root(
                entry
            ):
                return entry
        elif entry.subject == top.issuer and chains.issued_by(top, entry):
            return entry  # it did sign, but is no CA
        elif top.subject and (entry.subject, entry.names) == (top.subject, top.names):
            return entry
    return None


def _is_another_ca(top: Certificate, namesake: Certificate, cluster: ClusterTrust) -> bool:
    if cluster.are_both_signers(top, namesake) or differ_by_timestamp(top.issuer, namesake.subject):
        return True
    if not namesake.may_sign and namesake.subject == top.subject:
        # A pinned certificate may as well be a peer's.
        return is_common(namesake.subject) or namesake in cluster.leaves_in_use
    return (
        is_common(namesake.subject)
        and cluster.has_issued(namesake)
        and not cluster.signers.get(namesake.subject)
    )


def is_common(subject: str) -> bool:
    return _COMMON_NAME.fullmatch(subject.casefold()) is not None


def _verified_before(identity: Identity, bundle: Value) -> bool:
    if chains.is_trusted(identity.chain, _previous(bundle), None):
        return True
    earlier = _previous(identity.value)
    if not earlier or not chains.is_trusted(chains.order_chain(earlier), bundle.anchors, None):
        return False
    # A server that moves to a public CA keeps its private bundle for its clients or upstreams.
    return not chains.is_trusted(identity.chain, roots.public_roots(), None)


def _previous(value: Value) -> tuple[Certificate, ...]:
    earlier = value.location.earlier
    return earlier[0].certificates if earlier and not value.location.literal else ()


def _elsewhere(
    identity: Identity, near: NamespaceTrust, cluster: ClusterTrust
) -> list[TrustRelation]:
    """A client and its server have nothing in common but the name of a CA."""
    value, top = identity.value, identity.chain[-1]
    named = cluster.in_use_by_name.get(top.issuer)
    if not named or len(named) > MOST_COMPARED or value.role == "signing-ca":
        return []
    if all(chains.signed_by(top, entry) and entry.may_sign for entry in named):
        return []  # as usual, the name stands for one key
    is_client = value.role == "client" and allows(identity.leaf, "clientAuth")
    if not (is_client or value.workloads):
        return []
    others = {
        entry: outside
        for entry, bundles in named.items()
        if (outside := [each for each in bundles[:MOST_COMPARED] if each.ref != value.ref])
    }
    own_cas = [entry for entry in others if chains.is_trusted(identity.chain, [entry], None)]
    if own_cas and not is_client:
        return _left_behind(identity, own_cas[0], near, cluster)
    # That a fellow client trusts the same CA says nothing of their server.
    if any(_is_for(bundle, identity, cluster) for entry in own_cas for bundle in others[entry]):
        return []
    # With several releases, nothing says which of them a bundle was copied from.
    is_alone = len(cluster.namespaces_by_issuer.get(top.issuer, ())) == 1
    for entry, bundles in others.items():
        if not entry.may_sign or any(verifies(b, identity) for b in bundles):
            continue
        is_idle = not cluster.has_issued(entry)
        # A CA that has signed something else may be trusted for that server.
        for bundle in bundles if value.location.consumers and (is_client or is_idle) else ():
            if _verified_before(identity, bundle) and _is_for(bundle, identity, cluster):
                return [TrustRelation(identity, bundle, "verified-before", entry)]
        if cluster.are_both_signers(top, entry):
            continue
        for bundle in bundles:
            if not _is_for(bundle, identity, cluster):
                continue
            if bundle.ref.namespace == value.ref.namespace:
                is_meant = is_client or is_idle
            elif is_client:
                is_meant = not is_common(entry.subject) and (is_idle or not value.workloads)
            else:
                is_meant = not is_common(entry.subject) and is_idle and is_alone
            if is_meant:
                return [TrustRelation(identity, bundle, "names-issuer", entry)]
    return []


def _left_behind(
    identity: Identity, ca: Certificate, near: NamespaceTrust, cluster: ClusterTrust
) -> list[TrustRelation]:
    """Others in the namespace have the server's CA, and one workload has only the one before."""
    if "O=io.strimzi" in ca.subject:
        return []  # Strimzi numbers a CA's keys in its name, so a namesake is another Kafka's
    for entry, bundle in near.mounted_by_name.get(ca.subject, ())[:MOST_COMPARED]:
        if near.reports[bundle] >= MOST_REPORTED or not cluster.is_left_over(entry, [ca]):
            continue
        held = (bundle, *near.stored_with(bundle), *near.mounted_with(bundle))
        is_meant = not (_is_for_clients(bundle, identity) or is_common(entry.subject))
        if is_meant and not any(verifies(each, identity) for each in held):
            near.reports[bundle] += 1
            return [TrustRelation(identity, bundle, "names-issuer", entry)]
    return []


def _is_for(bundle: Value, identity: Identity, cluster: ClusterTrust) -> bool:
    """Whether it may verify that side of a connection."""
    vias = {consumer.via for consumer in bundle.location.consumers}
    if identity.value.role != "client":
        return allows(identity.leaf, "clientAuth") or not vias <= CLIENT_CA_VIAS
    beside = cluster.verified_beside(bundle)
    return not (vias <= SERVER_CA_VIAS or (beside and beside.value.role == "client"))


def _strays(
    namespaces: dict[str, NamespaceTrust], cluster: ClusterTrust
) -> dict[Value, list[TrustRelation]]:
    """A chart makes a new CA at each run, and so for any one Secret that it has to make again."""
    found = {}
    for members in release_members(namespaces, cluster):
        by_ca = Counter(bundle.layout for _, bundle in members)
        usual, bundle = max(members, key=lambda member: by_ca[member[1].layout])
        for identity, _ in members:
            if identity.value.workloads & usual.value.workloads or verifies(bundle, identity):
                continue
            top = identity.chain[-1]
            namesake = _namesake(top, bundle.anchors)
            if namesake and namesake.may_sign and not cluster.are_both_signers(top, namesake):
                found[identity.value] = [TrustRelation(identity, bundle, "same-release", namesake)]
    return found
