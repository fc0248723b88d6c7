"""Agones: installed by Helm, with mutual TLS and clients outside the cluster."""

from certdash.lab.api import Json
from certdash.lab.cluster import Lab
from certdash.lab.manifests import b64, manifest, secret, service, workload
from certdash.lab.stacks.stack import Stack, webhook_configuration

NAMESPACE = "agones-system"
ALLOCATOR_HOST = "allocator.example.com"
CONTROLLER_SERVICE = "agones-controller-service"
HELM: Json = {
    "labels": {"app.kubernetes.io/managed-by": "Helm"},
    "annotations": {
        "meta.helm.sh/release-name": "agones",
        "meta.helm.sh/release-namespace": NAMESPACE,
    },
}
WEBHOOKS = (
    ("Validating", "agones-validation-webhook", "validations.agones.dev", "/validate"),
    ("Mutating", "agones-mutation-webhook", "mutations.agones.dev", "/mutate"),
    ("Mutating", "zzz-agones-mutation-webhook", "mutations.agones.dev", "/mutate"),
)


def agones(lab: Lab, *, days: float = 300) -> Stack:
    """Pairs: server-ca, server, client-ca, client, controller-ca, controller.

    `days` is the life left to the allocator's server certificate. No CA key is in the cluster.
    """
    stack = Stack(lab, "helm")
    add_allocator(stack, days)
    add_controller(stack)
    return stack.settled()


def add_allocator(stack: Stack, days: float) -> None:
    names = [ALLOCATOR_HOST, f"agones-allocator.{NAMESPACE}.svc"]
    server_ca = stack.issue("server-ca", "allocation-ca", 3000, ca=True)
    server = stack.issue("server", ALLOCATOR_HOST, days, server_ca, names=names)
    client_ca = stack.issue("client-ca", "allocation-client-ca", 3000, ca=True)
    client = stack.issue("client", "allocator-client.default", 300, client_ca)
    trusted = {"client-ca.crt": client_ca.pem, "allocator-client.default.crt": client.pem}
    stack.add(secret(NAMESPACE, "allocator-tls", server.tls(), **HELM))
    stack.add(secret(NAMESPACE, "allocator-tls-ca", {"tls-ca.crt": server_ca.pem}, **HELM))
    stack.add(secret(NAMESPACE, "allocator-client-ca", trusted, **HELM))
    stack.add(secret("default", "allocator-client.default", client.tls(), **HELM))
    mounts = {
        "allocator-tls": "/home/allocator/tls",
        "allocator-client-ca": "/home/allocator/client-ca",
    }
    stack.add(workload(NAMESPACE, "agones-allocator", mounts, replicas=3, **HELM))
    stack.add(
        service(NAMESPACE, "agones-allocator", "agones-allocator", type="LoadBalancer", **HELM)
    )


def add_controller(stack: Stack) -> None:
    names = [f"{CONTROLLER_SERVICE}.{NAMESPACE}", f"{CONTROLLER_SERVICE}.{NAMESPACE}.svc"]
    ca = stack.issue("controller-ca", "admission-controller-ca", 3000, ca=True)
    pair = stack.issue("controller", CONTROLLER_SERVICE, 300, ca, names=names)
    data = {"server.crt": pair.pem, "server.key": pair.key_pem}
    stack.add(secret(NAMESPACE, "agones-cert", data, **HELM))
    for name in ("agones-controller", "agones-extensions"):
        mounts, recreate = {"agones-cert": "/home/agones/certs"}, {"strategy": {"type": "Recreate"}}
        stack.add(workload(NAMESPACE, name, mounts, spec=recreate, **HELM))
    stack.add(service(NAMESPACE, CONTROLLER_SERVICE, "agones-extensions", **HELM))

    backend = {"namespace": NAMESPACE, "name": CONTROLLER_SERVICE}
    rule = {"apiGroups": ["agones.dev"], "resources": ["gameservers", "fleets"]}
    for kind, name, hook, path in WEBHOOKS:
        stack.add(
            webhook_configuration(kind, name, hook, backend | {"path": path}, rule, ca, **HELM)
        )
    api = {
        "group": "allocation.agones.dev",
        "version": "v1",
        "groupPriorityMinimum": 1000,
        "versionPriority": 15,
        "service": backend,
        "caBundle": b64(ca.pem),
    }
    stack.add(manifest("APIService", "", "v1.allocation.agones.dev", {"spec": api}, **HELM))
