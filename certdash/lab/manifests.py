"""Short ways to write the Kubernetes objects that labs are filled with.

Further keyword arguments (labels, annotations, ownerReferences) go into the metadata.
"""

import base64
from collections.abc import Mapping
from typing import Any

from certdash.lab.api import API_VERSIONS, Json


def b64(value: bytes | str) -> str:
    return base64.b64encode(value.encode() if isinstance(value, str) else value).decode()


def manifest(kind: str, namespace: str, name: str, fields: Json, **meta: Any) -> Json:
    scope = {"namespace": namespace} if namespace else {}
    head = {"apiVersion": API_VERSIONS.get(kind, "v1"), "kind": kind}
    return {**head, "metadata": {"name": name, **scope, **meta}, **fields}


def secret(namespace: str, name: str, data: Mapping[str, bytes | str], **meta: Any) -> Json:
    """Of type kubernetes.io/tls if it has that type's two keys, else Opaque."""
    kind = "kubernetes.io/tls" if {"tls.crt", "tls.key"} <= data.keys() else "Opaque"
    fields = {"type": kind, "data": {key: b64(value) for key, value in data.items()}}
    return manifest("Secret", namespace, name, fields, **meta)


def config_map(namespace: str, name: str, data: Mapping[str, bytes | str], **meta: Any) -> Json:
    text = {k: v.decode() if isinstance(v, bytes) else v for k, v in data.items()}
    return manifest("ConfigMap", namespace, name, {"data": text}, **meta)


def pod_template(
    app: str,
    secrets: Mapping[str, str] | None = None,
    config_maps: Mapping[str, str] | None = None,
) -> Json:
    """One container, which mounts each named Secret and ConfigMap whole at the given path."""
    sources: list[tuple[Json, str]] = [
        *(({"secret": {"secretName": name}}, at) for name, at in (secrets or {}).items()),
        *(({"configMap": {"name": name}}, at) for name, at in (config_maps or {}).items()),
    ]
    mounts = [{"name": f"volume-{n}", "mountPath": at} for n, (_, at) in enumerate(sources)]
    volumes = [{"name": f"volume-{n}", **source} for n, (source, _) in enumerate(sources)]
    container = {"name": app, "image": f"images.invalid/{app}:1.0", "volumeMounts": mounts}
    spec = {"containers": [container], "volumes": volumes}
    return {"metadata": {"labels": {"app": app}}, "spec": spec}


def workload(
    namespace: str,
    name: str,
    secrets: Mapping[str, str] | None = None,
    config_maps: Mapping[str, str] | None = None,
    *,
    kind: str = "Deployment",
    replicas: int = 2,
    spec: Json | None = None,
    **meta: Any,
) -> Json:
    """A Deployment, StatefulSet or DaemonSet whose pods have the label app=NAME."""
    fields = {
        "selector": {"matchLabels": {"app": name}},
        "template": pod_template(name, secrets, config_maps),
        **({} if kind == "DaemonSet" else {"replicas": replicas}),
        **(spec or {}),
    }
    return manifest(kind, namespace, name, {"spec": fields}, **meta)


def service(
    namespace: str, name: str, app: str, *, port: int = 443, type: str = "ClusterIP", **meta: Any
) -> Json:
    spec = {"type": type, "selector": {"app": app}, "ports": [{"name": "https", "port": port}]}
    return manifest("Service", namespace, name, {"spec": spec}, **meta)


def ingress(namespace: str, name: str, host: str, secret_name: str, **meta: Any) -> Json:
    backend = {"service": {"name": name, "port": {"number": 443}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    spec = {
        "tls": [{"hosts": [host], "secretName": secret_name}],
        "rules": [{"host": host, "http": {"paths": paths}}],
    }
    return manifest("Ingress", namespace, name, {"spec": spec}, **meta)


def owned_by(owner: Json) -> list[Json]:
    """The ownerReferences that make a created object the controller."""
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    kind = {key: owner[key] for key in ("apiVersion", "kind")}
    return [{**kind, **identity, "controller": True}]
