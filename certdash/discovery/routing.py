"""What terminates or originates TLS for traffic: Ingress, Gateway API, Istio and Traefik."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from certdash.discovery.objects import Json, Unstructured, nodes, qualified, text, texts
from certdash.discovery.records import Dependency, Grant, Records
from certdash.discovery.snapshot import Ref

SERVED = ("tls.crt",)
TRUSTED = ("ca.crt",)
REVOKED = ("ca.crl",)
# Each of ingress-nginx's annotations that names a Secret, and how it uses which keys.
NGINX = "nginx.ingress.kubernetes.io"
INGRESS_ANNOTATIONS = (
    (f"{NGINX}/auth-tls-secret", "ingress-client-ca", TRUSTED + REVOKED),
    (f"{NGINX}/proxy-ssl-secret", "ingress-annotation", SERVED),
    (f"{NGINX}/proxy-ssl-secret", "ingress-backend-ca", TRUSTED),
    (f"{NGINX}/secure-verify-ca-secret", "ingress-backend-ca", TRUSTED),
)
ISSUING_ANNOTATIONS = frozenset(
    {"cert-manager.io/issuer", "cert-manager.io/cluster-issuer", "kubernetes.io/tls-acme"}
)
CONTOUR_SECRET_NAMESPACE = "projectcontour.io/tls-cert-namespace"
# Istio reads a TLS Secret or a generic one.
ISTIO_SERVED = ("tls.crt", "cert")
ISTIO_TRUSTED = ("ca.crt", "cacert", "ca.crl", "crl")
TRAEFIK_TRUSTED = ("tls.ca", "ca.crt")  # it reads only the first of these that is there
TRAEFIK_UNVERIFIED = ("NoClientCert", "RequestClientCert", "RequireAnyClientCert")
# The fields of Traefik's other kinds that name a Secret or ConfigMap, and how it is used.
TRAEFIK_FIELDS = {
    "defaultCertificate.secretName": ("Secret", "traefik", SERVED),
    "certificates.secretName": ("Secret", "traefik", SERVED),
    "clientAuth.secretNames": ("Secret", "traefik-client-ca", TRAEFIK_TRUSTED),
    "forwardAuth.tls.caSecret": ("Secret", "traefik-backend-ca", TRAEFIK_TRUSTED),
    "forwardAuth.tls.certSecret": ("Secret", "traefik-backend", SERVED),
    "rootCAsSecrets": ("Secret", "traefik-backend-ca", TRAEFIK_TRUSTED),
    "rootCAs.secret": ("Secret", "traefik-backend-ca", TRAEFIK_TRUSTED),
    "rootCAs.configMap": ("ConfigMap", "traefik-backend-ca", TRAEFIK_TRUSTED),
    "certificatesSecrets": ("Secret", "traefik-backend", SERVED),
}
TRAEFIK_HOSTS = re.compile(r"(!?)\bHost(?:SNI)?\(([^()]*)\)")


def secret(beside: Ref, name: str) -> Ref:
    return Ref("Secret", beside.namespace, name)


def host_names(hosts: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(host for host in hosts if host != "*"))


def ingress_deps(ref: Ref, ingress: Unstructured) -> Iterator[Dependency]:
    blocks, annotations = nodes(ingress.spec, "tls"), ingress.metadata.annotations()
    namespace = annotations.get(CONTOUR_SECRET_NAMESPACE) or ref.namespace
    is_issued = not ISSUING_ANNOTATIONS.isdisjoint(annotations)
    # The backend then serves its own certificate, and ingress-nginx needs none.
    is_needed = annotations.get(f"{NGINX}/ssl-passthrough") != "true"
    for tls in blocks:
        if name := text(tls, "secretName"):
            # With several blocks, a controller picks for each rule the certificate that covers it.
            implied = texts(ingress.spec, "rules.host") if len(blocks) == 1 else []
            hosts = host_names(texts(tls, "hosts") or implied)
            target, elsewhere = Ref("Secret", namespace, name), namespace != ref.namespace
            yield Dependency(
                target,
                "ingress-tls",
                SERVED,
                hosts=hosts,
                required=is_needed,
                needs_grant=elsewhere,
                is_issued=is_issued,
            )
    for annotation, via, keys in INGRESS_ANNOTATIONS:
        if name := annotations.get(annotation, ""):
            dep = Dependency(qualified("Secret", name, ref.namespace), via, keys)
            verifies = annotations.get(f"{NGINX}/auth-tls-verify-client", "on")
            needs_root = via == "ingress-client-ca" and verifies not in ("off", "optional_no_ca")
            yield replace(dep, needs_ca="root") if needs_root else dep


def gateway_deps(ref: Ref, gateway: Unstructured) -> Iterator[Dependency]:
    is_issued = not ISSUING_ANNOTATIONS.isdisjoint(gateway.metadata.annotations())
    for listener in nodes(gateway.spec, "listeners"):
        if text(listener, "tls.mode") != "Passthrough":
            references = nodes(listener, "tls.certificateRefs")
            # Several certificates share a listener's names between them.
            hosts = host_names(texts(listener, "hostname")) if len(references) == 1 else ()
            for dep in object_deps(ref, references, "gateway", SERVED):
                yield replace(dep, hosts=hosts, is_issued=is_issued)
    authorities = nodes(
        gateway.spec,
        "listeners.tls.frontendValidation.caCertificateRefs",
        "tls.frontend.default.validation.caCertificateRefs",
        "tls.frontend.perPort.tls.validation.caCertificateRefs",
    )
    yield from object_deps(ref, authorities, "gateway-client-ca", TRUSTED)
    own = nodes(gateway.spec, "tls.backend.clientCertificateRef", "backendTLS.clientCertificateRef")
    yield from object_deps(ref, own, "gateway-backend", SERVED)


def backend_policy_deps(ref: Ref, policy: Unstructured) -> Iterator[Dependency]:
    authorities = nodes(policy.spec, "validation.caCertificateRefs", "tls.caCertRefs")
    return object_deps(ref, authorities, "gateway-backend-ca", TRUSTED)


def object_deps(
    ref: Ref, references: list[Json], via: str, keys: tuple[str, ...]
) -> Iterator[Dependency]:
    for reference in references:
        kind, name = text(reference, "kind") or "Secret", text(reference, "name")
        if name and kind in ("Secret", "ConfigMap") and text(reference, "group") in ("", "core"):
            target = Ref(kind, text(reference, "namespace") or ref.namespace, name)
            dep = Dependency(target, via, keys, needs_grant=target.namespace != ref.namespace)
            yield replace(dep, needs_ca="any") if keys == TRUSTED else dep


def parse_grant(ref: Ref, grant: Unstructured) -> Records:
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


def istio_gateway_deps(ref: Ref, gateway: Unstructured) -> Iterator[Dependency]:
    labels = next(iter(nodes(gateway.spec, "selector")), {})
    selector = frozenset((name, str(value)) for name, value in labels.items())
    for server in nodes(gateway.spec, "servers"):
        for dep in istio_server_deps(ref, server):
            yield replace(dep, beside_pods=selector) if dep.target.kind == "Secret" else dep


def istio_server_deps(ref: Ref, server: Json) -> Iterator[Dependency]:
    mode = text(server, "tls.mode")
    if mode in ("PASSTHROUGH", "AUTO_PASSTHROUGH", "ISTIO_MUTUAL"):
        return
    hosts = host_names([host.rpartition("/")[2] for host in texts(server, "hosts")])
    authority = text(server, "tls.caCertCredentialName")
    credentials = texts(server, "tls.credentialName", "tls.credentialNames")
    for name in istio_secrets(credentials):
        served = Dependency(secret(ref, name), "istio-gateway", ISTIO_SERVED)
        # Several certificates share a server's names between them, and the first has the CA.
        yield replace(served, hosts=hosts) if len(credentials) == 1 else served
        if mode.endswith("MUTUAL") and not authority and name == credentials[0]:
            for target in (secret(ref, name), secret(ref, f"{name}-cacert")):
                yield Dependency(
                    target, "istio-client-ca", ISTIO_TRUSTED, required=False, needs_ca="any"
                )
    for name in istio_secrets([authority]):
        dep = Dependency(secret(ref, name), "istio-client-ca", ISTIO_TRUSTED)
        yield replace(dep, needs_ca="any") if mode.endswith("MUTUAL") else dep
    if authority.startswith("configmap://"):
        target = qualified("ConfigMap", authority.removeprefix("configmap://"), ref.namespace)
        yield Dependency(target, "istio-client-ca", ISTIO_TRUSTED)


def istio_secrets(credentials: list[str]) -> list[str]:
    """With a scheme, a credential is not a plain Secret's name."""
    return [name for name in credentials if name and "://" not in name]


def istio_destination_deps(ref: Ref, rule: Unstructured) -> Iterator[Dependency]:
    policies = nodes(rule.spec, "trafficPolicy", "subsets.trafficPolicy")
    for tls in nodes(policies, "tls", "portLevelSettings.tls"):
        # It is read in the namespace of whichever proxy applies the rule, usually the rule's own.
        for name in istio_secrets(texts(tls, "credentialName")):
            if text(tls, "mode") != "SIMPLE":
                yield Dependency(
                    secret(ref, name), "istio-destination", ISTIO_SERVED, required=False
                )
            for target in (secret(ref, name), secret(ref, f"{name}-cacert")):
                yield Dependency(target, "istio-destination-ca", ISTIO_TRUSTED, required=False)


def traefik_route_deps(ref: Ref, route: Unstructured) -> Iterator[Dependency]:
    if name := text(route.spec, "tls.secretName"):
        hosts = [host for rule in texts(route.spec, "routes.match") for host in traefik_hosts(rule)]
        yield Dependency(secret(ref, name), "traefik", SERVED, hosts=host_names(hosts))


def traefik_hosts(rule: str) -> Iterator[str]:
    for negated, arguments in TRAEFIK_HOSTS.findall(rule):
        if not negated:
            yield from filter(None, (host.strip(' `"') for host in arguments.split(",")))


def traefik_deps(ref: Ref, item: Unstructured) -> Iterator[Dependency]:
    verifies = text(item.spec, "clientAuth.clientAuthType") not in TRAEFIK_UNVERIFIED
    for path, (kind, via, keys) in TRAEFIK_FIELDS.items():
        for name in texts(item.spec, path, f"tls.{path}"):  # a TCP transport nests them under tls
            dep = Dependency(Ref(kind, ref.namespace, name), via, keys)
            yield replace(dep, needs_ca="any") if verifies and keys is TRAEFIK_TRUSTED else dep
