"""A running lab cluster, and the chores that tests and the demo do in one."""

import base64
import json
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path

from certdash.lab.api import Api, Json, plural
from certdash.lab.manifests import manifest
from certdash.lab.processes import Server, wait_for


class Lab(Api):
    api_server: Server

    def __init__(self, name: str, url: str, state: Path) -> None:
        super().__init__(url, secrets.token_hex(16), state / "serving.crt")
        self.name, self.state = name, state
        self.kubeconfig = self.write_kubeconfig(state / "kubeconfig", self.token)
        # Whether a pod becomes Ready or, if it belongs to a Job, succeeds.
        self.start_pod: Callable[[Json], bool] = lambda pod: True
        self.stop_pod: Callable[[Json], object] = lambda pod: None

    def write_kubeconfig(self, path: Path, token: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.name,
            "clusters": [{"name": self.name, "cluster": cluster}],
            "users": [{"name": self.name, "user": {"token": token}}],
            "contexts": [{"name": self.name, "context": {"cluster": self.name, "user": self.name}}],
        }
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def restart_api_server(self) -> None:
        """Kill it and wait for it to be back. For a longer outage use api_server.stop and start."""
        self.api_server.stop()
        self.api_server.start()
        self.http.clear()

    def ensure_namespace(self, name: str, **meta: object) -> str:
        if not self.find("Namespace", "", name):
            self.create(manifest("Namespace", "", name, {}, **meta))
        return name

    def secret_data(self, namespace: str, name: str) -> dict[str, bytes]:
        data = self.get("Secret", namespace, name).get("data", {})
        return {key: base64.b64decode(value) for key, value in data.items()}

    def pods(self, namespace: str, app: str) -> list[Json]:
        """The pods labelled app=APP that are not being deleted."""
        listing = self.call("GET", f"{self.path('Pod', namespace)}?labelSelector=app%3D{app}")
        return [pod for pod in listing["items"] if "deletionTimestamp" not in pod["metadata"]]

    def wait_for_rollout(self, namespace: str, name: str, kind: str = "Deployment") -> None:
        wait_for(lambda: rolled_out(self.get(kind, namespace, name)), f"{kind} {namespace}/{name}")

    def token_of(self, namespace: str, service_account: str) -> str:
        path = self.path("ServiceAccount", namespace, service_account)
        return self.call("POST", f"{path}/token", {"spec": {}})["status"]["token"]

    def limited_kubeconfig(self, rules: list[Json], namespaces: Sequence[str] = ()) -> Path:
        """A new ServiceAccount's, with these RBAC rules in the namespaces, or else everywhere."""
        name, home = f"limited-{secrets.token_hex(4)}", self.ensure_namespace("default")
        self.create(manifest("ServiceAccount", home, name, {}))
        self.create(manifest("ClusterRole", "", name, {"rules": rules}))
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": name}],
        }
        for namespace in namespaces or [""]:
            kind = "RoleBinding" if namespace else "ClusterRoleBinding"
            self.create(manifest(kind, namespace, name, binding))
            if rules:
                self.wait_until_allowed(home, name, rules[0], namespace)
        return self.write_kubeconfig(self.state / f"{name}.kubeconfig", self.token_of(home, name))

    def wait_until_allowed(self, home: str, account: str, rule: Json, namespace: str = "") -> None:
        """The authorizer learns of a binding a moment after it is stored."""
        resource, _, subresource = rule["resources"][0].partition("/")
        attributes = {
            "verb": rule["verbs"][0],
            "group": rule["apiGroups"][0],
            "resource": resource,
            "subresource": subresource,
            "namespace": namespace,
            "name": rule.get("resourceNames", [""])[0],
        }
        spec = {"user": f"system:serviceaccount:{home}:{account}", "resourceAttributes": attributes}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_for(lambda: self.call("POST", path, {"spec": spec})["status"]["allowed"], "RBAC")

    def define(self, api_version: str, kind: str, *, namespaced: bool = True) -> None:
        """Install a custom kind that takes any fields and has a status subresource."""
        group, version = api_version.split("/")
        name = f"{plural(kind)}.{group}"
        self.api_versions[kind] = api_version
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
        spec = {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": plural(kind)},
            "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
        }
        # Groups under k8s.io, such as the Gateway API's, are refused without this.
        approval = {"api-approved.kubernetes.io": "unapproved, for a lab"}
        definition = "CustomResourceDefinition"
        if not self.find(definition, "", name):
            self.create(manifest(definition, "", name, {"spec": spec}, annotations=approval))
        wait_for(lambda: self.find(kind, "", ""), f"the kind {kind}")


def rolled_out(workload: Json) -> bool:
    status = workload["status"]
    if workload["kind"] == "DaemonSet":
        wanted, counts = 1, ("currentNumberScheduled", "updatedNumberScheduled", "numberReady")
    else:
        wanted = workload["spec"]["replicas"]
        counts = ("replicas", "updatedReplicas", "readyReplicas")
    observed = status.get("observedGeneration") == workload["metadata"]["generation"]
    return observed and all(status.get(count, 0) == wanted for count in counts)
