"""The lab, with the methods that only tests need."""

import base64
import secrets
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import urllib3

from certdash.lab import controlplane
from certdash.lab.api import Json
from certdash.lab.cluster import Lab
from certdash.lab.manifests import b64, manifest
from certdash.lab.processes import PATIENCE, wait_for

DEFINITIONS = "/registry/apiextensions.k8s.io/customresourcedefinitions"


class LabForTests(Lab):
    def items(self, kind: str, namespace: str = "") -> list[Json]:
        return self.call("GET", self.path(kind, namespace))["items"]

    def delete(self, kind: str, namespace: str, name: str) -> None:
        self.call("DELETE", self.path(kind, namespace, name) + "?propagationPolicy=Background")

    def remove_namespace(self, name: str) -> None:
        """At once, and from etcd. The namespace controller would ask for every kind, twice, which
        costs more than most tests do, and meanwhile the next test would see what is left."""
        if self.find("Namespace", "", name):
            self.delete("Namespace", "", name)  # from now on, nothing is created in it
            self.call("DELETE", self.path("Service", name))  # which frees their addresses
        while keys := [key for key in self.stored_keys() if key.split("/")[-2] == name]:
            folders = {key.rpartition("/")[0] for key in keys}
            for folder in sorted(folders, key=lambda each: each.startswith("/registry/pods/")):
                self.etcd("deleterange", key=f"{folder}/", range_end=f"{folder}0")
        self.etcd("deleterange", key=f"/registry/namespaces/{name}")

    def remove_custom_kinds(self) -> None:
        """With their objects, whose finalizers no controller here would remove."""
        paths = []
        for definition in self.items("CustomResourceDefinition"):
            spec = definition["spec"]
            group, plural = spec["group"], spec["names"]["plural"]
            objects = f"/registry/{group}/{plural}"
            self.etcd("deleterange", key=f"{objects}/", range_end=f"{objects}0")
            self.etcd("deleterange", key=f"{DEFINITIONS}/{plural}.{group}")
            paths += [f"/apis/{group}/{each['name']}/{plural}" for each in spec["versions"]]
        for path in paths:
            wait_for(
                lambda path=path: self.http.request("GET", self.url + path).status == 404, path
            )

    def stored_keys(self) -> list[str]:
        found = self.etcd("range", key="/registry/", range_end="/registry0", keys_only=True)
        return [base64.b64decode(each["key"]).decode() for each in found["kvs"]]

    def etcd(self, method: str, **fields: str | bool) -> Json:
        flags = dict(str(word).partition("=")[::2] for word in self.api_server.command)
        body = {k: b64(v) if isinstance(v, str) else v for k, v in fields.items()}
        url = f"{flags['--etcd-servers']}/v3/kv/{method}"
        reply = urllib3.request("POST", url, json=body, timeout=PATIENCE)
        assert reply.status == 200, reply.data
        return reply.json()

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


# The servers take about a fifth less CPU on one thread, with fewer garbage collections.
GO_RUNTIME = {"GOMAXPROCS": "1", "GOGC": "400"}
control_plane = partial(controlplane.control_plane, env=GO_RUNTIME, lab_type=LabForTests)
