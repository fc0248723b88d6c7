"""The rule untrusted-certificate: a bundle that is meant to verify a certificate does not."""

from collections.abc import Iterator

from certdash.discovery.snapshot import WEBHOOK_VIAS
from certdash.pki import chains
from certdash.pki.certificates import printable
from certdash.rules.acceptance import why_not_issuer
from certdash.rules.context import ClusterContext
from certdash.rules.model import Value
from certdash.rules.relations import TrustRelation, broken_relations
from certdash.rules.types import Finding, Severity


def untrusted_certificates(cluster: ClusterContext) -> Iterator[Finding]:
    for relation in broken_relations(cluster.model):
        own, bundle = relation.identity.value, relation.bundle
        if relation.evidence == "unchecked":
            leaf = relation.identity.leaf
            message = (
                f"Whether the bundles beside {leaf.label} verify it was not checked: they hold "
                "too many CAs, or too many of one name. Remove those that are not needed."
            )
            ref, key = own.location.identity
            yield Finding("chain-unchecked", "warning", message, ref, key, "bundles", leaf.sha256)
            continue
        if any(consumer.via in WEBHOOK_VIAS for consumer in bundle.location.consumers):
            continue  # untrusted-webhook
        if own.location.over_budget or bundle.location.over_budget:
            continue  # what is stored of it is out of date
        yield _untrusted(relation, own, bundle)
        # Neither namespace's viewers may learn the other's names, so each side gets its own.
        if bundle.ref.namespace != own.ref.namespace:
            yield _untrusted(relation, bundle, own)


def _untrusted(relation: TrustRelation, at: Value, other: Value) -> Finding:
    identity, bundle, evidence, namesake = relation

    def named(value: Value) -> str:
        is_visible = value.ref.namespace == at.ref.namespace
        return printable(str(value)) if is_visible else f"a {value.ref.kind} outside this namespace"

    issuer = identity.chain[-1].issuer or "an unnamed CA"
    signed = namesake and chains.issued_by(identity.chain[-1], namesake)
    if namesake and signed and (fault := why_not_issuer(namesake, identity.chain)):
        cause = f"its issuer {namesake.label} {fault}"
    elif namesake and signed:
        cause = "a CA in its chain may not sign it"
    elif namesake and not namesake.may_sign:
        cause = "it has another certificate of that name"
    elif namesake:
        cause = f"its CA {namesake.label} has another key than the one that signed the certificate"
    elif evidence == "verified-before":
        cause = "it did until one of them changed"
    else:
        cause = f"the chain ends at {issuer}, which the bundle lacks"
    effect = "what it signs" if identity.value.role == "signing-ca" else "it"
    message = (
        f"The bundle in {named(bundle)} does not verify {identity.leaf.label} in "
        f"{named(identity.value)}: {cause}. Peers that use that bundle reject {effect}. Reissue "
        "the certificate from the bundle's CA, or add the certificate's CA to the bundle."
    )
    severity: Severity = "critical" if evidence == "mesh" else "warning"
    if bundle.ref.namespace != identity.value.ref.namespace and evidence == "names-issuer":
        # The bundle may as well be for a server outside the cluster, from the same chart.
        severity = "warning" if identity.value.role == "client" else "info"
    ref, key = at.location.identity
    sha256 = identity.leaf.sha256 if at is identity.value else ""
    about = other.layout.certificates[0].sha256
    return Finding("untrusted-certificate", severity, message, ref, key, about, sha256)


def rejected_routes(cluster: ClusterContext) -> Iterator[Finding]:
    """OpenShift's router admits a Route only if its caCertificate has the certificate's issuer."""
    routes = [ctx for ctx in cluster.contexts if ctx.location.ref.kind == "Route"]
    cas = {c.location.ref: c.location for c in routes if c.location.key == "caCertificate"}
    for ctx in routes:
        location, given = ctx.location, cas.get(ctx.location.ref)
        if location.key != "certificate" or not given or given.problems:
            continue
        first = location.certificates[:1]  # it verifies that one without those that follow it
        if first and given.certificates and not chains.is_trusted(first, given.certificates, None):
            message = (
                f"The Route's caCertificate does not verify {first[0].label}, so the router "
                f"rejects the Route. Store its issuer, {first[0].issuer}, in caCertificate."
            )
            yield ctx.finding("untrusted-certificate", "critical", message, first[0], about="route")
