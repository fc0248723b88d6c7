"""What terminates or originates TLS for traffic: Ingress, Gateway API, Istio and Traefik."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from certdash.discovery.objects import Json, Loose, nodes, qualified, text, texts
from certdash.discovery.records import Facts, Grant, Link
from certdash.discovery.snapshot import Ref

SERVED = ("tls.crt",)
TRUSTED = ("ca.crt",)
# Each annotation that names a Secret, and the keys that the controller reads from it.
INGRESS_ANNOTATIONS = {
    "nginx.ingress.kubernetes.io/auth-tls-secret": TRUSTED,
    "nginx.ingress.kubernetes.io/proxy-ssl-secret": SERVED + TRUSTED,
    "nginx.ingress.kubernetes.io/secure-verify-ca-secret": TRUSTED,
}
# Istio reads a TLS Secret or a generic one.
ISTIO_SERVED = ("tls.crt", "cert")
ISTIO_TRUSTED = ("ca.crt", "cacert")
TRAEFIK_TRUSTED = ("tls.ca", "ca.crt")
TRAEFIK_HOSTS = re.compile(r"(!?)\bHost(?:SNI)?\(([^()]*)\)")


def secret(beside: Ref, name: str) -> Ref:
    return Ref("Secret", beside.namespace, name)


def host_names(hosts: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(host for host in hosts if host != "*"))


def ingress_links(ref: Ref, ingress: Loose) -> Iterator[Link]:
    blocks = nodes(ingress.spec, "tls")
    for tls in blocks:
        if name := text(tls, "secretName"):
            # With several blocks, a controller picks for each rule the certificate that covers it.
            implied = texts(ingress.spec, "rules.host") if len(blocks) == 1 else []
            hosts = host_names(texts(tls, "hosts") or implied)
            yield Link(secret(ref, name), "ingress-tls", SERVED, hosts=hosts)
    annotations = ingress.metadata.annotations()
    for annotation, keys in INGRESS_ANNOTATIONS.items():
        if name := annotations.get(annotation, ""):
            yield Link(qualified("Secret", name, ref.namespace), "ingress-annotation", keys)


def gateway_links(ref: Ref, gateway: Loose) -> Iterator[Link]:
    for listener in nodes(gateway.spec, "listeners"):
        if text(listener, "tls.mode") != "Passthrough":
            references = nodes(listener, "tls.certificateRefs")
            # Several certificates share a listener's names between them.
            hosts = host_names(texts(listener, "hostname")) if len(references) == 1 else ()
            for link in object_links(ref, references, "gateway", SERVED):
                yield replace(link, hosts=hosts)
    authorities = nodes(
        gateway.spec,
        "listeners.tls.frontendValidation.caCertificateRefs",
        "tls.frontend.default.validation.caCertificateRefs",
        "tls.frontend.perPort.tls.validation.caCertificateRefs",
    )
    yield from object_links(ref, authorities, "gateway-client-ca", TRUSTED)
    own = nodes(gateway.spec, "tls.backend.clientCertificateRef", "backendTLS.clientCertificateRef")
    yield from object_links(ref, own, "gateway-backend", SERVED)


def backend_policy_links(ref: Ref, policy: Loose) -> Iterator[Link]:
    authorities = nodes(policy.spec, "validation.caCertificateRefs", "tls.caCertRefs")
    return object_links(ref, authorities, "gateway-backend", TRUSTED)


def object_links(
    ref: Ref, references: list[Json], via: str, keys: tuple[str, ...]
) -> Iterator[Link]:
    for reference in references:
        kind, name = text(reference, "kind") or "Secret", text(reference, "name")
        if name and kind in ("Secret", "ConfigMap") and text(reference, "group") in ("", "core"):
            target = Ref(kind, text(reference, "namespace") or ref.namespace, name)
            yield Link(target, via, keys, needs_grant=target.namespace != ref.namespace)


def digest_grant(ref: Ref, grant: Loose) -> Facts:
    return tuple(
        Grant(
            text(source, "kind"),
            text(source, "namespace"),
            Ref(text(target, "kind"), ref.namespace, text(target, "name")),
        )
        for source in nodes(grant.spec, "from")
        for target in nodes(grant.spec, "to")
        if text(source, "group").startswith("gateway.networking.")
        and text(target, "group") in ("", "core")
    )


def istio_gateway_links(ref: Ref, gateway: Loose) -> Iterator[Link]:
    selector = frozenset(
        (name, str(value))
        for labels in nodes(gateway.spec, "selector")
        for name, value in labels.items()
    )
    for server in nodes(gateway.spec, "servers"):
        for link in istio_server_links(ref, server):
            yield replace(link, beside_pods=selector) if link.target.kind == "Secret" else link


def istio_server_links(ref: Ref, server: Json) -> Iterator[Link]:
    mode = text(server, "tls.mode")
    if mode in ("PASSTHROUGH", "AUTO_PASSTHROUGH", "ISTIO_MUTUAL"):
        return
    hosts = host_names([host.rpartition("/")[2] for host in texts(server, "hosts")])
    authority = text(server, "tls.caCertCredentialName")
    for name in istio_secrets(texts(server, "tls.credentialName", "tls.credentialNames")):
        yield Link(secret(ref, name), "istio-gateway", ISTIO_SERVED, hosts=hosts)
        if mode.endswith("MUTUAL") and not authority:
            for holder in (name, f"{name}-cacert"):
                yield Link(secret(ref, holder), "istio-client-ca", ISTIO_TRUSTED, required=False)
    for name in istio_secrets([authority]):
        yield Link(secret(ref, name), "istio-client-ca", ISTIO_TRUSTED)
    if authority.startswith("configmap://"):
        target = qualified("ConfigMap", authority.removeprefix("configmap://"), ref.namespace)
        yield Link(target, "istio-client-ca", ISTIO_TRUSTED)


def istio_secrets(credentials: list[str]) -> list[str]:
    """With a scheme, a credential is not a plain Secret's name."""
    return [name for name in credentials if name and "://" not in name]


def istio_destination_links(ref: Ref, rule: Loose) -> Iterator[Link]:
    policies = nodes(rule.spec, "trafficPolicy", "subsets.trafficPolicy")
    credentials = texts(policies, "tls.credentialName", "portLevelSettings.tls.credentialName")
    for name in istio_secrets(credentials):
        # It is read in the namespace of whichever proxy applies the rule, usually the rule's own.
        for holder in (name, f"{name}-cacert"):
            yield Link(secret(ref, holder), "istio-destination", required=False)


def traefik_route_links(ref: Ref, route: Loose) -> Iterator[Link]:
    if name := text(route.spec, "tls.secretName"):
        hosts = [host for rule in texts(route.spec, "routes.match") for host in traefik_hosts(rule)]
        yield Link(secret(ref, name), "traefik", SERVED, hosts=host_names(hosts))


def traefik_hosts(rule: str) -> Iterator[str]:
    for negated, arguments in TRAEFIK_HOSTS.findall(rule):
        if not negated:
            yield from filter(None, (host.strip(' `"') for host in arguments.split(",")))


def traefik_store_links(ref: Ref, store: Loose) -> Iterator[Link]:
    for name in texts(store.spec, "defaultCertificate.secretName", "certificates.secretName"):
        yield Link(secret(ref, name), "traefik", SERVED)


def traefik_option_links(ref: Ref, option: Loose) -> Iterator[Link]:
    for name in texts(option.spec, "clientAuth.secretNames"):
        yield Link(secret(ref, name), "traefik-client-ca", TRAEFIK_TRUSTED)


def traefik_middleware_links(ref: Ref, middleware: Loose) -> Iterator[Link]:
    for field, keys in (("caSecret", TRAEFIK_TRUSTED), ("certSecret", SERVED)):
        for name in texts(middleware.spec, f"forwardAuth.tls.{field}"):
            yield Link(secret(ref, name), "traefik-backend", keys)


def traefik_transport_links(ref: Ref, transport: Loose) -> Iterator[Link]:
    specs = [transport.spec, *nodes(transport.spec, "tls")]  # the TCP kind nests them under tls
    for name in texts(specs, "rootCAsSecrets", "rootCAs.secret"):
        yield Link(secret(ref, name), "traefik-backend", TRAEFIK_TRUSTED)
    for name in texts(specs, "rootCAs.configMap"):
        yield Link(Ref("ConfigMap", ref.namespace, name), "traefik-backend", TRAEFIK_TRUSTED)
    for name in texts(specs, "certificatesSecrets"):
        yield Link(secret(ref, name), "traefik-backend", SERVED)
