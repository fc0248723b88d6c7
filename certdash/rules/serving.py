"""Rules about what clients meet: name-mismatch and untrusted-webhook."""

from collections.abc import Iterator

from certdash.discovery.snapshot import Endpoint, Location, Ref, Snapshot, service_host
from certdash.pki import chains, names, roots
from certdash.pki.certificates import Certificate
from certdash.rules.cases import Case, Scene
from certdash.rules.types import Finding, Severity
from certdash.rules.wording import seen_from, some
from certdash.text import count


def name_mismatch(case: Case) -> Iterator[Finding]:
    leaf = case.holding.leaf
    if leaf is None:
        return
    uncovered: dict[str, Ref] = {}
    for consumer in case.location.consumers:
        for host in consumer.hosts:
            if not _serves(leaf, host):
                uncovered.setdefault(host, consumer.ref)
    if uncovered:
        namespace = case.location.ref.namespace
        users = list(dict.fromkeys(seen_from(namespace, ref) for ref in uncovered.values()))
        # Whoever reads this may be limited to the Secret's namespace.
        hosts = sorted(host for host, ref in uncovered.items() if ref.namespace == namespace)
        if foreign := len(uncovered) - len(hosts):
            hosts.append(count(foreign, "other host" if hosts else "host"))
        message = (
            f"{leaf.label} is served for {some(hosts)} by {some(users)}, but "
            f"{_its_names(leaf)}. Reissue it with the missing names, or correct the hosts."
        )
        yield case.finding("name-mismatch", "warning", message, leaf)


def _serves(leaf: Certificate, host: str) -> bool:
    if host in leaf.names or names.covered(leaf.names, host):
        return True
    # A route for *.example.com may be meant for just the names that the certificate has.
    return host.startswith("*.") and any(name.lower().endswith(host[1:]) for name in leaf.names)


def _its_names(leaf: Certificate) -> str:
    if leaf.names:
        return f"names only {some(leaf.names)}"
    return "has no subject alternative names, and clients ignore the common name"


def endpoint_findings(snapshot: Snapshot, scene: Scene) -> Iterator[Finding]:
    if not snapshot.endpoints:
        return
    wanted = {(endpoint.ref, endpoint.key) for endpoint in snapshot.endpoints}
    wanted.update(pair for endpoint in snapshot.endpoints for pair in endpoint.serving)
    keys = {key for _, key in wanted}
    cases = {c.location.identity: c for c in scene.cases if c.location.key in keys}
    for endpoint in snapshot.endpoints:
        held = cases.get((endpoint.ref, endpoint.key))
        pairs = [cases[pair] for pair in endpoint.serving if pair in cases]
        pairs = [case for case in pairs if _can_serve(case, endpoint.service)]
        yield from _check(endpoint, held.location if held else None, pairs)


def _can_serve(case: Case, service: Ref) -> bool:
    """Not a client's pair, nor a CA from which the server issues itself a certificate in memory."""
    leaf = case.holding.leaf
    if leaf is None:
        return False
    if case.is_authority(leaf) and f"CN={service.name}." not in leaf.subject:
        return False
    return not leaf.usages or bool({"serverAuth", "anyExtendedKeyUsage"} & set(leaf.usages))


def _check(endpoint: Endpoint, bundle: Location | None, pairs: list[Case]) -> Iterator[Finding]:
    if not pairs:
        return
    host = service_host(endpoint.service)
    anchors = bundle.certificates if bundle else roots.public_roots()
    named = [case for case in pairs if names.covered(_chain(case)[0].names, host)]
    trusted = [case for case in named or pairs if chains.is_trusted(_chain(case), anchors, None)]
    if not (named or trusted) and (other := _fitting_pair(endpoint, anchors, pairs[0].scene)):
        message = (
            f"No certificate that the pods behind {endpoint.service} mount fits this caBundle, but "
            f"the one in {other.location.ref} does. Mount it, unless they read it through the API."
        )
        yield Finding("untrusted-webhook", "info", message, endpoint.ref, endpoint.key)
        return
    # Among several pairs, none with the name and none trusted, the one served is a guess.
    is_sure = bool(named or trusted) or len(pairs) == 1
    severity: Severity = (
        "critical" if endpoint.blocks_requests and endpoint.mounted and is_sure else "warning"
    )
    served = (trusted or named or pairs)[0]
    if not named and is_sure:
        leaf = _chain(served)[0]
        message = (
            f"The API server calls {host} and expects that name, but {leaf.label} "
            f"{_its_names(leaf)}. Reissue it with that name."
        )
        yield served.finding("name-mismatch", severity, message, leaf, about=host)
    if not trusted:
        yield _untrusted(endpoint, bundle, served, severity, "does not verify")
    elif bundle and not any(_verifies_now(case, anchors) for case in trusted):
        yield _untrusted(endpoint, bundle, served, severity, "no longer verifies")


def _fitting_pair(
    endpoint: Endpoint, anchors: tuple[Certificate, ...], scene: Scene
) -> Case | None:
    """What a pod mounts may be only for its metrics, while it serves this pair."""
    host = service_host(endpoint.service)
    for case in scene.cases:
        location, leaf = case.location, case.holding.leaf
        is_beside = location.ref.namespace == endpoint.service.namespace
        is_pair = is_beside and location.key_state != "none"
        if (
            is_pair
            and leaf
            and host in leaf.names
            and chains.is_trusted(_chain(case), anchors, None)
        ):
            return case
    return None


def _chain(case: Case) -> tuple[Certificate, ...]:
    return chains.order_chain(case.holding.certificates, case.holding.leaf)


def _verifies_now(case: Case, anchors: tuple[Certificate, ...]) -> bool:
    """A leaf that is out of date has its own finding."""
    chain, now = _chain(case), case.scene.now
    return not chain[0].valid_at(now) or chains.is_trusted(chain, anchors, now)


def _untrusted(
    endpoint: Endpoint, bundle: Location | None, served: Case, severity: Severity, fails: str
) -> Finding:
    leaf = _chain(served)[0]
    subject = "The caBundle" if bundle else "The caBundle is empty, so it"
    effect = "refuses the requests that need it" if endpoint.blocks_requests else "skips it"
    message = (
        f"{subject} {fails} {leaf.label} in {served.location.ref}, the certificate behind "
        f"{endpoint.service}. The API server cannot call it, and {effect}. "
        "Put a valid CA of that certificate in the caBundle."
    )
    return Finding(
        "untrusted-webhook", severity, message, endpoint.ref, endpoint.key, "", leaf.sha256
    )
