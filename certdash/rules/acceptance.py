"""Rules about whether a peer will accept a certificate that loads."""

import re
from collections.abc import Iterator, Sequence, Set

from certdash.discovery.pairing import stem
from certdash.discovery.snapshot import WEBHOOK_VIAS
from certdash.pki import chains
from certdash.pki.certificates import Certificate, printable
from certdash.rules.context import LocationContext
from certdash.rules.model import Identity
from certdash.rules.roles import CLIENT_VIAS, SERVING_VIAS, allows, forbids, names_its_service
from certdash.rules.trust import Authority
from certdash.rules.types import Finding, Severity
from certdash.rules.wording import printable_list, visible_name

# The OIDs of embedded SCTs and of the CA/Browser Forum's policies. No public root signs a leaf.
_PUBLIC_MARKS = (bytes.fromhex("060a2b06010401d679020402"), bytes.fromhex("060667810c0102"))
_INTERMEDIATE_NAME = re.compile(
    r"intermediate|issuing|subordinate|\bsub[ -]?ca\b|O=Let's Encrypt", re.IGNORECASE
)
# A key that signs tokens or documents, and is never in a handshake.
_NOT_FOR_TLS = re.compile(r"saml|jwt|(?<![a-z])signing", re.IGNORECASE)
# The rule for webhooks knows which of a pod's certificates is served, and whether it blocks.
PROXY_VIAS = SERVING_VIAS.difference(WEBHOOK_VIAS)
_STAGING_NAME = re.compile(r"\(STAGING\)|CN=Fake LE |CN=Pebble ")


def wrong_usage(ctx: LocationContext) -> Iterator[Finding]:
    identity = ctx.presented
    if not identity:
        return
    leaf = identity.leaf
    if leaf.key_usages and "digitalSignature" not in leaf.key_usages:
        yield from _may_not_sign_handshakes(ctx, leaf)
    for each in identity.chain:
        if each.usages and not (allows(each, "serverAuth") and allows(each, "clientAuth")):
            yield from _limited_usage(ctx, identity)
            return


def _users(ctx: LocationContext, vias: Set[str]) -> str:
    namespace = ctx.location.ref.namespace
    users = (visible_name(namespace, c.ref) for c in ctx.location.consumers if c.via in vias)
    return printable_list(names) if (names := list(dict.fromkeys(users))) else ""


def _may_not_sign_handshakes(ctx: LocationContext, leaf: Certificate) -> Iterator[Finding]:
    """Go ignores a leaf's key usage, so only what browsers may visit is reported."""
    if users := _users(ctx, PROXY_VIAS):
        message = (
            f"{leaf.label} lacks the key usage digitalSignature, but {users} serves it. Chrome and "
            "Edge reject it. Reissue it with that usage."
        )
        yield ctx.finding("wrong-usage", "warning", message, leaf, about="digitalSignature")


def _limited_usage(ctx: LocationContext, identity: Identity) -> Iterator[Finding]:
    chain, role = identity.chain, ctx.value.role
    for usage, vias in (("serverAuth", PROXY_VIAS), ("clientAuth", CLIENT_VIAS)):
        if not forbids(chain, usage):
            continue
        if users := _users(ctx, vias):
            verb = "serves it" if usage == "serverAuth" else "presents it as a client"
            if usage == "clientAuth" and _is_only_for_its_ca(ctx, identity.leaf):
                yield usage_finding(ctx, chain, usage, f"{users} {verb} if asked to", "info")
            else:
                yield usage_finding(ctx, chain, usage, f"{users} {verb}", "critical")
        elif usage == "serverAuth" and ctx.location.format == "tls":
            yield usage_finding(ctx, chain, usage, "a probe found it served", "warning")
        elif usage == "clientAuth" and role == "client" and _is_for_tls(identity.leaf):
            yield usage_finding(
                ctx, chain, usage, "it is stored as a client's certificate", "warning"
            )
        elif usage == "serverAuth" and stem(ctx.location.key) == "server" and ctx.value.workloads:
            yield usage_finding(
                ctx, chain, usage, "it is stored as a server's certificate", "warning"
            )


def _is_for_tls(leaf: Certificate) -> bool:
    """As against one that only signs code, mail, timestamps or OCSP responses."""
    return allows(leaf, "serverAuth") or allows(leaf, "clientAuth")


def _is_only_for_its_ca(ctx: LocationContext, leaf: Certificate) -> bool:
    """ingress-nginx takes a backend's CA only with a pair, so people name the backend's own."""
    vias = CLIENT_VIAS.intersection(each.via for each in ctx.location.consumers)
    return vias == {"ingress-annotation"} and names_its_service(ctx.location, leaf)


def usage_finding(
    ctx: LocationContext, chain: Sequence[Certificate], usage: str, use: str, severity: Severity
) -> Finding:
    leaf, limiting = chain[0], forbids(chain, usage) or chain[0]
    usages, fix = printable_list(limiting.usages), "with"
    fault = f"may be used only for {usages}"
    if limiting is not leaf:
        fault, fix = (
            f"has a CA, {limiting.label}, that may sign only for {usages}",
            "from a CA with",
        )
    peers = "A peer that asks rejects" if severity == "info" else "Peers reject"
    message = (
        f"{leaf.label} {fault}, but {use}. {peers} it. Reissue it {fix} the extended key usage "
        f"{usage}."
    )
    return ctx.finding("wrong-usage", severity, message, leaf, about=usage)


def not_a_ca(ctx: LocationContext) -> Iterator[Finding]:
    identity = ctx.presented
    if identity and ctx.location.consumers:
        is_signer = ctx.value.role == "signing-ca"
        yield from (_unfit_signer if is_signer else _unfit_chain)(ctx, identity)


def _unfit_chain(ctx: LocationContext, identity: Identity) -> Iterator[Finding]:
    chain, vias = identity.chain, {consumer.via for consumer in ctx.location.consumers}
    if len(chain) == 1 or not vias.isdisjoint(WEBHOOK_VIAS):
        return  # whether a webhook's one client verifies it is known exactly
    for at, issuer in enumerate(chain[1:], 1):
        is_judged = issuer.subject != issuer.issuer or _is_fenced(ctx, issuer, identity.leaf)
        if is_judged and (fault := why_not_issuer(issuer, chain[:at])):
            message = (
                f"The chain of {identity.leaf.label} leads through {issuer.label}, which {fault}, "
                "so peers reject it. Reissue it from a CA that may sign it."
            )
            is_certain = not vias.isdisjoint(SERVING_VIAS | CLIENT_VIAS)
            severity: Severity = "critical" if is_certain else "warning"
            yield ctx.finding("not-a-ca", severity, message, identity.leaf)
            return


def _is_fenced(ctx: LocationContext, root: Certificate, leaf: Certificate) -> bool:
    """Clients use their own copy of a root, so all of its forms must rule the name out."""
    if not chains.forbidden_names(root, leaf.names):
        return False
    authority = ctx.cluster.graph.authority_of(root)
    forms = authority.certificates if authority else ()
    return all(chains.forbidden_names(c, leaf.names) for c in forms if chains.is_self_signed(c))


def why_not_issuer(issuer: Certificate, below: tuple[Certificate, ...]) -> str:
    if chains.may_issue(issuer, below):
        return ""
    if not issuer.may_sign:
        return "may not sign certificates" if issuer.is_ca else "is not a CA"
    if chains.forbidden_names(issuer, below[0].names):
        return "has name constraints that rule out one of the certificate's names"
    return "has a path length that allows no such chain"


def _unfit_signer(ctx: LocationContext, identity: Identity) -> Iterator[Finding]:
    leaf, namespace = identity.leaf, ctx.location.ref.namespace
    issuers = [
        visible_name(namespace, c.ref) for c in ctx.location.consumers if c.via == "ca-issuer"
    ]
    if not (issuers or ctx.location.mesh):
        return
    if not leaf.may_sign:
        fault = "it may not sign certificates" if leaf.is_ca else "it is not a CA"
    elif above := _forbids_subordinates(identity.chain):
        fault = f"the path length of {above.label} allows no CA below it"
    else:
        return
    signer = printable_list(issuers) if issuers else ctx.location.mesh.capitalize()
    message = (
        f"{signer} signs certificates with {leaf.label} in {printable(str(ctx.location.ref))}, but "
        f"{fault}, so peers reject them. Replace it with a CA that has the key usage keyCertSign."
    )
    yield ctx.finding("not-a-ca", "critical", message, leaf)


def _forbids_subordinates(chain: tuple[Certificate, ...]) -> Certificate | None:
    too_long = (
        c for below, c in enumerate(chain) if c.path_length is not None and c.path_length < below
    )
    return next(too_long, None)


def missing_intermediate(ctx: LocationContext) -> Iterator[Finding]:
    identity, location = ctx.identity, ctx.location
    if not identity or not location.consumers or ctx.value.role == "client":
        return
    if location.mesh == "istio":
        yield from _istio_chain(ctx, identity.leaf)
    top, graph = identity.chain[-1], ctx.cluster.graph
    if top.subject == top.issuer or (ctx.layout.entries and not ctx.layout.issuers):
        return  # complete, or stored with the wrong issuers, which is chain-order
    if issuer := graph.issuer(top):
        if issuer.is_anchor:
            return
    elif top is not identity.leaf or not comes_from_an_intermediate(top):
        return
    vias = {consumer.via for consumer in location.consumers}
    if not vias.isdisjoint(WEBHOOK_VIAS):
        return  # whether its one client verifies it is known exactly
    # Only a proxy is known to send just this value, and to have clients that trust only roots.
    if vias.isdisjoint(SERVING_VIAS) and (
        ctx.value.role == "signing-ca"
        or _is_in_use(issuer, ctx)
        or ctx.cluster.model.longest_chains.get((location.ref, identity.leaf), 0)
        > len(identity.chain)
        or _NOT_FOR_TLS.search(f"{location.ref.name} {location.key}")
    ):
        return
    message = (
        f"{identity.leaf.label} is stored without the intermediate CA {top.issuer}, so clients "
        f"that trust only the root reject it. Append the intermediate to {printable(location.key)}."
    )
    yield ctx.finding("missing-intermediate", "warning", message, identity.leaf)


def _istio_chain(ctx: LocationContext, signer: Certificate) -> Iterator[Finding]:
    """istiod sends cert-chain.pem, and not ca-cert.pem, with each certificate that it signs."""
    if ctx.location.key != "ca-cert.pem" or signer.subject == signer.issuer:
        return
    siblings = (
        each.location for each in ctx.cluster.contexts if each.location.ref == ctx.location.ref
    )
    if not any(each.key == "cert-chain.pem" and signer in each.certificates for each in siblings):
        message = (
            f"cert-chain.pem lacks {signer.label}, which signs the mesh's certificates, so their "
            "chains do not lead to root-cert.pem. Store that CA and its issuers in cert-chain.pem."
        )
        yield ctx.finding("missing-intermediate", "critical", message, signer)


def comes_from_an_intermediate(leaf: Certificate) -> bool:
    """For a leaf whose issuer is not at hand."""
    is_public = any(mark in leaf.der for mark in _PUBLIC_MARKS)
    return is_public or _INTERMEDIATE_NAME.search(leaf.issuer) is not None


def _is_in_use(issuer: Authority | None, ctx: LocationContext) -> bool:
    """A pod may append it from another file, and its peers may trust it directly."""
    return issuer is not None and issuer.id in ctx.cluster.mounted_cas


def is_staging(leaf: Certificate) -> bool:
    return _STAGING_NAME.search(leaf.issuer) is not None


def staging_certificate(ctx: LocationContext) -> Iterator[Finding]:
    identity = ctx.presented
    if identity and ctx.location.consumers and is_staging(identity.leaf):
        message = (
            f"{identity.leaf.label} was issued by {identity.leaf.issuer}, an ACME test server "
            "that no client trusts. Reissue it from the production server."
        )
        yield ctx.finding("staging-certificate", "warning", message, identity.leaf)
