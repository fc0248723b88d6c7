"""A private CA in cert-manager, which trust-manager hands to two services that use mutual TLS."""

from certdash.lab.api import Json
from certdash.lab.cert_manager import HOME, CertManager
from certdash.lab.cluster import Lab
from certdash.lab.manifests import manifest, workload
from certdash.lab.stacks.stack import Stack

APPS = ("dispatch", "warehouse")  # each in a namespace of its own name
CA = "services-ca"  # the Certificate, its Secret and its ClusterIssuer
BUNDLE = "services-trust"


def add_resource(stack: Stack, kind: str, namespace: str, name: str, spec: Json) -> Json:
    api = "trust.cert-manager.io/v1alpha1" if kind == "Bundle" else "cert-manager.io/v1"
    return stack.add_custom(api, manifest(kind, namespace, name, {"spec": spec}))


def add_resources(stack: Stack) -> None:
    """What its administrator applies. The controllers make the rest."""
    add_resource(stack, "Issuer", HOME, "self-signed", {"selfSigned": {}})
    ca = {"isCA": True, "commonName": "Example Services CA", "duration": "26280h"}
    ca |= {"secretName": CA, "issuerRef": {"name": "self-signed"}}
    add_resource(stack, "Certificate", HOME, CA, ca)
    add_resource(stack, "ClusterIssuer", "", CA, {"ca": {"secretName": CA}})
    for app in APPS:
        leaf: Json = {"secretName": f"{app}-tls", "dnsNames": [f"{app}.{app}.svc"]}
        leaf["issuerRef"] = {"name": CA, "kind": "ClusterIssuer"}
        add_resource(stack, "Certificate", app, app, leaf)
    selector = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": APPS}
    target = {"configMap": {"key": "ca.crt"}, "namespaceSelector": {"matchExpressions": [selector]}}
    sources = [{"secret": {"name": CA, "key": "ca.crt"}}]
    add_resource(stack, "Bundle", "", BUNDLE, {"sources": sources, "target": target})


def add_workloads(stack: Stack) -> Stack:
    for app in APPS:
        stack.add(workload(app, app, {f"{app}-tls": "/etc/tls"}, {BUNDLE: "/etc/trust"}))
    return stack.settled()


def cert_manager(lab: Lab) -> Stack:
    """To have it act on later changes, call `CertManager(lab, stack.objects).reconcile`."""
    stack = Stack(lab, "kubectl-client-side-apply")
    add_resources(stack)
    lab.define("cert-manager.io/v1", "CertificateRequest")
    CertManager(lab, stack.objects).reconcile()
    return add_workloads(stack)
