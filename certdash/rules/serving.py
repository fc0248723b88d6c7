"""Rules about what clients meet: name-mismatch and untrusted-webhook."""

from collections.abc import Iterator, Sequence

from certdash.discovery.snapshot import Endpoint, Location, Ref, service_host
from certdash.pki import chains, names, roots
from certdash.pki.certificates import Certificate
from certdash.rules.acceptance import usage_finding
from certdash.rules.context import ClusterContext, LocationContext
from certdash.rules.roles import allows, forbids
from certdash.rules.types import Finding, Severity
from certdash.rules.wording import printable_list, visible_name
from certdash.text import count


def name_mismatch(ctx: LocationContext) -> Iterator[Finding]:
    leaf = ctx.layout.leaf
    if leaf is None or ctx.layout.is_further_pair:  # a controller serves only the first
        return
    uncovered: dict[str, Ref] = {}
    valid_for = None
    for consumer in ctx.location.consumers:
        for host in consumer.hosts:
            valid_for = valid_for or names.NameSet(leaf.names)
            if not valid_for.serves(host):
                uncovered.setdefault(host, consumer.ref)
    if uncovered:
        namespace = ctx.location.ref.namespace
        users = list(dict.fromkeys(visible_name(namespace, ref) for ref in uncovered.values()))
        # Whoever reads this may be limited to the Secret's namespace.
        hosts = sorted(host for host, ref in uncovered.items() if ref.namespace == namespace)
        if foreign := len(uncovered) - len(hosts):
            hosts.append(count(foreign, "other host" if hosts else "host"))
        message = (
            f"{leaf.label} is served for {printable_list(hosts)} by {printable_list(users)}, but "
            f"{_its_names(leaf)}. Reissue it with the missing names, or correct the hosts."
        )
        yield ctx.finding("name-mismatch", "warning", message, leaf)


def _its_names(leaf: Certificate) -> str:
    if leaf.names:
        return f"is valid only for {printable_list(leaf.names)}"
    return "has no subject alternative names, and clients ignore the common name"


def endpoint_findings(endpoints: Sequence[Endpoint], cluster: ClusterContext) -> Iterator[Finding]:
    if not endpoints:
        return
    keys = {endpoint.key for endpoint in endpoints}
    keys.update(key for endpoint in endpoints for _, key in endpoint.serving)
    contexts = {c.location.identity: c for c in cluster.contexts if c.location.key in keys}
    unknown = [ctx.location for ctx in cluster.contexts if ctx.location.over_budget]
    unknown_objects = {each.ref for each in unknown}
    unknown_users = {c.workload or c.ref for each in unknown for c in each.consumers}
    for endpoint in endpoints:
        held = contexts.get((endpoint.ref, endpoint.key))
        pairs = [contexts[pair] for pair in endpoint.serving if pair in contexts]
        if endpoint.ref in unknown_objects:
            continue  # over-budget is all that can be said
        # Such an object lists the webhook as a consumer if it once was seen to serve it.
        if not unknown_users.isdisjoint((endpoint.ref, *endpoint.workloads)):
            pairs = [ctx for ctx in pairs if _is_known_to_serve(ctx, endpoint.service)]
        servable = [ctx for ctx in pairs if _can_serve(ctx, endpoint.service)]
        if held:
            servable = [ctx for ctx in servable if not _is_unrelated(ctx, endpoint, held.location)]
        if refused := _lacks_server_usage(endpoint, pairs, servable):
            yield refused
        elif servable:
            yield from _check(endpoint, held.location if held else None, servable)


def _is_known_to_serve(ctx: LocationContext, service: Ref) -> bool:
    """Beside an object that is over its budget, which may hold the certificate that is served."""
    leaf = None if ctx.location.over_budget else ctx.layout.leaf
    return leaf is not None and names.covered(leaf.names, service_host(service))


def _lacks_server_usage(
    endpoint: Endpoint, pairs: list[LocationContext], servable: list[LocationContext]
) -> Finding | None:
    """The only certificate with the Service's name is the one served, whatever its usages."""
    host = service_host(endpoint.service)
    named = [ctx for ctx in pairs if ctx.layout.leaf and names.covered(ctx.layout.leaf.names, host)]
    sent = {ctx: ctx.presented.chain if ctx.presented else _chain(ctx) for ctx in named}
    if not named or any(ctx in servable and not forbids(sent[ctx], "serverAuth") for ctx in named):
        return None
    if not forbids(chain := sent[named[0]], "serverAuth"):
        return None
    severity: Severity = "critical" if endpoint.blocks_requests and endpoint.mounted else "warning"
    use = f"{endpoint.service} serves it to the API server"
    return usage_finding(named[0], chain, "serverAuth", use, severity)


def _can_serve(ctx: LocationContext, service: Ref) -> bool:
    """Not a client certificate, nor a CA from which the server issues its own in memory."""
    leaf = ctx.layout.leaf
    if leaf is None or (ctx.acts_as_ca(leaf) and f"CN={service.name}." not in leaf.subject):
        return False
    return allows(leaf, "serverAuth")


def _is_unrelated(ctx: LocationContext, endpoint: Endpoint, bundle: Location) -> bool:
    """A server that makes its certificate in memory may still mount one, to sign in elsewhere."""
    leaf = ctx.layout.leaf
    if not leaf or any(map(names.is_host, leaf.names)) or leaf.subject == leaf.issuer:
        return False
    issuers = {each.issuer for each in ctx.layout.certificates}
    is_known = any(each.subject in issuers or each == leaf for each in bundle.certificates)
    return not is_known and endpoint.service.name not in leaf.subject


def _is_for_metrics(ctx: LocationContext, service: Ref) -> bool:
    """Unless the Service has that word too, or it is mounted where webhooks keep their own."""
    paths = [each.mount_path for each in ctx.location.consumers if each.mount_path]
    if "metrics" in service_host(service) or any("/serving-certs" in each for each in paths):
        return False
    words = (ctx.location.ref.name, *paths, *_chain(ctx)[0].names)
    return any("metrics" in each for each in words)


def _check(
    endpoint: Endpoint, bundle: Location | None, pairs: list[LocationContext]
) -> Iterator[Finding]:
    ref, key, host = endpoint.ref, endpoint.key, service_host(endpoint.service)
    anchors = bundle.certificates if bundle else roots.public_roots()
    named = [ctx for ctx in pairs if names.covered(_chain(ctx)[0].names, host)]
    trusted = [ctx for ctx in named or pairs if chains.is_trusted(_chain(ctx), anchors, None)]
    if not (named or trusted) and (other := _fitting_pair(endpoint, anchors, pairs[0].cluster)):
        message = (
            f"This caBundle verifies none of the certificates that the pods behind "
            f"{endpoint.service} mount, but it verifies the one in {other.location.ref}. Mount "
            "that one, unless the pods read it through the Kubernetes API."
        )
        yield Finding("untrusted-webhook", "info", message, ref, key)
        return
    if bundle and not named and all(_is_for_metrics(ctx, endpoint.service) for ctx in pairs):
        message = (
            f"The pods behind {endpoint.service} mount only a certificate for their metrics, so "
            "this caBundle was not checked. A probe shows which certificate they serve."
        )
        yield Finding("untrusted-webhook", "info", message, ref, key)
        return
    # If none of several certificates has the name or is trusted, the one served is a guess.
    is_sure = bool(named or trusted) or len(pairs) == 1
    is_outage = endpoint.blocks_requests and endpoint.mounted and is_sure
    severity: Severity = "critical" if is_outage else "warning"
    served = (trusted or named or pairs)[0]
    leaf = _chain(served)[0]
    if not named and is_sure:
        message = (
            f"The API server calls {host} and expects that name, but {leaf.label} "
            f"{_its_names(leaf)}. Reissue it with that name."
        )
        yield served.finding("name-mismatch", severity, message, leaf, about=host)
    if not trusted or (bundle and not any(_verifies_now(ctx, anchors) for ctx in trusted)):
        subject = "The caBundle" if bundle else "The caBundle is empty, so it"
        fails = "no longer verifies" if trusted else "does not verify"
        effect = "rejects the requests that need it" if endpoint.blocks_requests else "skips it"
        message = (
            f"{subject} {fails} {leaf.label} in {served.location.ref}, the certificate of "
            f"{endpoint.service}. The API server cannot call that Service, and {effect}. Put the "
            "CA that issued the certificate in the caBundle, and check that it has not expired."
        )
        yield Finding("untrusted-webhook", severity, message, ref, key, sha256=leaf.sha256)


def _fitting_pair(
    endpoint: Endpoint, anchors: tuple[Certificate, ...], cluster: ClusterContext
) -> LocationContext | None:
    """What a pod mounts may be only for its metrics, while it serves this certificate."""
    host = service_host(endpoint.service)
    for ctx in cluster.contexts:
        location, leaf = ctx.location, ctx.layout.leaf
        is_beside = location.ref.namespace == endpoint.service.namespace
        is_named = is_beside and location.key_state != "none" and leaf and host in leaf.names
        if is_named and chains.is_trusted(_chain(ctx), anchors, None):
            return ctx
    return None


def _chain(ctx: LocationContext) -> tuple[Certificate, ...]:
    return chains.order_chain(ctx.layout.certificates, ctx.layout.leaf)


def _verifies_now(ctx: LocationContext, anchors: tuple[Certificate, ...]) -> bool:
    """A leaf that is out of date has its own finding."""
    chain, now = _chain(ctx), ctx.cluster.now
    return not chain[0].valid_at(now) or chains.is_trusted(chain, anchors, now)
