"""Flux on AKS: sources behind a private CA, and a pair synced from Azure Key Vault."""

from certdash.lab.api import Json
from certdash.lab.certs import Pair
from certdash.lab.cluster import Lab
from certdash.lab.manifests import ingress, manifest, secret, service, workload
from certdash.lab.processes import wait_for
from certdash.lab.stacks.stack import Stack

NAMESPACE = "flux-system"
APP_NAMESPACE = "storefront"
HOST = "storefront.example.com"
SOURCES = "source.toolkit.fluxcd.io/v1"


def reconciled_by(kustomization: str) -> Json:
    prefix = "kustomize.toolkit.fluxcd.io"
    return {"labels": {f"{prefix}/name": kustomization, f"{prefix}/namespace": NAMESPACE}}


def flux(lab: Lab, *, days: float = 200) -> Stack:
    """Pairs: ca, storefront (from Key Vault, with `days` left) and catalog (from Git)."""
    stack = Stack(lab, "kustomize-controller")
    ca = stack.issue("ca", "Example Corporate CA", 2000, ca=True)
    add_sources(stack, ca)
    add_key_vault_app(stack, stack.issue("storefront", HOST, days, ca))
    catalog = stack.issue("catalog", f"catalog.{APP_NAMESPACE}.svc", 250, ca)
    apps = reconciled_by("apps")
    stack.add(secret(APP_NAMESPACE, "catalog-tls", catalog.tls(ca=ca), **apps))
    stack.add(workload(APP_NAMESPACE, "catalog", {"catalog-tls": "/etc/tls"}, **apps))
    return stack.settled()


def add_sources(stack: Stack, ca: Pair) -> None:
    system = reconciled_by("flux-system")
    login = {"username": "git", "password": "not-a-real-password"}
    stack.add(secret(NAMESPACE, "platform-git", {**login, "caFile": ca.pem}, **system))
    stack.add(secret(NAMESPACE, "charts-ca", {"ca.crt": ca.pem}, **system))
    git = {"url": "https://git.example.com/platform", "secretRef": {"name": "platform-git"}}
    charts = {"url": "https://charts.example.com", "certSecretRef": {"name": "charts-ca"}}
    for kind, name, spec in (
        ("GitRepository", "platform", git),
        ("HelmRepository", "charts", charts),
    ):
        stack.add_custom(SOURCES, manifest(kind, NAMESPACE, name, {"spec": spec}, **system))


def add_key_vault_app(stack: Stack, pair: Pair) -> None:
    apps, name = reconciled_by("apps"), "storefront"
    keys = [{"objectName": name, "key": key} for key in ("tls.crt", "tls.key")]
    spec = {
        "provider": "azure",
        "parameters": {
            "keyvaultName": "example-vault",
            "objects": f"array:\n  - |\n    objectName: {name}\n    objectType: secret\n",
        },
        "secretObjects": [{"secretName": f"{name}-tls", "type": "kubernetes.io/tls", "data": keys}],
    }
    provider = manifest("SecretProviderClass", APP_NAMESPACE, "key-vault", {"spec": spec}, **apps)
    stack.add_custom("secrets-store.csi.x-k8s.io/v1", provider)
    synced = {"secrets-store.csi.k8s.io/managed": "true"}
    stack.add(secret(APP_NAMESPACE, f"{name}-tls", pair.tls(), labels=synced), "secrets-store-csi")

    deployment = workload(APP_NAMESPACE, name, **apps)
    pod = deployment["spec"]["template"]["spec"]
    csi = {
        "driver": "secrets-store.csi.k8s.io",
        "readOnly": True,
        "volumeAttributes": {"secretProviderClass": "key-vault"},
    }
    pod["volumes"] = [{"name": "key-vault", "csi": csi}]
    pod["containers"][0]["volumeMounts"] = [{"name": "key-vault", "mountPath": "/mnt/key-vault"}]
    stack.add(deployment)
    stack.add(service(APP_NAMESPACE, name, name, **apps))
    stack.add(ingress(APP_NAMESPACE, name, HOST, f"{name}-tls", **apps))

    # The driver gives the Secret to whatever owns the pod that mounts the volume.
    first_pod = wait_for(lambda: stack.lab.pods(APP_NAMESPACE, name), "the storefront's pods")[0]
    owners = [o | {"controller": None} for o in first_pod["metadata"]["ownerReferences"]]
    change = {"metadata": {"ownerReferences": owners}}
    stack.lab.patch("Secret", APP_NAMESPACE, f"{name}-tls", change, "secrets-store-csi")
