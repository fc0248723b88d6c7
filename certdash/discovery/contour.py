"""Contour's HTTPProxies, and the delegations that let them use another namespace's Secret."""

from collections.abc import Iterator

from certdash.discovery.objects import Unstructured, nodes, qualified, text, texts
from certdash.discovery.records import ANY_NAMESPACE, DELEGATED_KINDS, Dependency, Grant, Records
from certdash.discovery.routing import SERVED, TRUSTED, host_names
from certdash.discovery.snapshot import Ref

# Each field that names a Secret, how it is used, and the keys that Contour reads.
FIELDS = {
    "virtualhost.tls.secretName": ("contour", SERVED),
    "virtualhost.tls.clientValidation.caSecret": ("contour-client-ca", TRUSTED),
    "virtualhost.tls.clientValidation.crlSecret": ("contour-crl", ("crl.pem",)),
    "virtualhost.jwtProviders.remoteJWKS.validation.caSecret": ("contour-backend-ca", TRUSTED),
    "routes.services.validation.caSecret": ("contour-backend-ca", TRUSTED),
    "tcpproxy.services.validation.caSecret": ("contour-backend-ca", TRUSTED),
}


def proxy_deps(ref: Ref, proxy: Unstructured) -> Iterator[Dependency]:
    hosts = host_names(texts(proxy.spec, "virtualhost.fqdn"))
    for path, (via, keys) in FIELDS.items():
        for name in dict.fromkeys(texts(proxy.spec, path)):
            target = qualified("Secret", name, ref.namespace)
            yield Dependency(
                target,
                via,
                keys,
                hosts=hosts if keys is SERVED else (),
                needs_ca="any" if keys is TRUSTED else "",
                needs_grant=target.namespace != ref.namespace,
            )


def parse_delegation(ref: Ref, delegation: Unstructured) -> Records:
    grants: list[Grant] = []
    for each in nodes(delegation.spec, "delegations"):
        secret = Ref("Secret", ref.namespace, text(each, "secretName"))
        namespaces = texts(each, "targetNamespaces")
        if len(namespaces) > 1:  # Contour takes a * only by itself
            namespaces = [name for name in namespaces if name != ANY_NAMESPACE]
        if secret.name:
            grants += (Grant(kind, name, secret) for kind in DELEGATED_KINDS for name in namespaces)
    return tuple(grants)
