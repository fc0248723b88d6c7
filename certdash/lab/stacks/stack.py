"""What a stack has put into a lab."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from certdash.lab.api import Json, LabError
from certdash.lab.certs import Pair, issue
from certdash.lab.cluster import Lab
from certdash.lab.manifests import b64, manifest
from certdash.lab.processes import wait_for

ROLLING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")


@dataclass
class Stack:
    lab: Lab
    manager: str = "lab"  # the field manager of what is added
    pairs: dict[str, Pair] = field(default_factory=dict)  # by role, CA keys included
    objects: list[Json] = field(default_factory=list)

    def issue(self, role: str, *arguments: Any, **options: Any) -> Pair:
        self.pairs[role] = issue(*arguments, **options)
        return self.pairs[role]

    def add(self, body: Json, manager: str = "") -> Json:
        if namespace := body["metadata"].get("namespace"):
            self.lab.ensure_namespace(namespace)
        self.objects.append(self.lab.create(body, manager or self.manager))
        return self.objects[-1]

    def add_custom(self, api_version: str, body: Json, manager: str = "") -> Json:
        if self.lab.api_versions.get(body["kind"]) != api_version:
            self.lab.define(api_version, body["kind"])
        return self.add(body | {"apiVersion": api_version}, manager)

    def addresses(self) -> list[tuple[str, str, str]]:
        metas = [(body["kind"], body["metadata"]) for body in self.objects]
        return [(kind, meta.get("namespace", ""), meta["name"]) for kind, meta in metas]

    def settled(self) -> "Stack":
        """Once every workload's pods are Ready."""
        for kind, namespace, name in self.addresses():
            if kind in ROLLING_KINDS:
                self.lab.wait_for_rollout(namespace, name, kind)
        return self

    def remove(self) -> None:
        """Delete it and every Secret in its namespaces, so that it can be installed again."""
        for address in reversed(self.addresses()):
            with suppress(LabError):  # a test may have deleted it
                self.lab.delete(*address)
        namespaces = {namespace for _, namespace, _ in self.addresses() if namespace}
        for namespace in namespaces:
            self.lab.call("DELETE", self.lab.path("Secret", namespace))
        wait_for(lambda: not any(self.lab.items("Pod", n) for n in namespaces), "pods to end")


def webhook_configuration(
    kind: str, name: str, hook: str, service: Json, rule: Json, ca: Pair | None, **meta: Any
) -> Json:
    webhook = {
        "name": hook,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "clientConfig": {"service": service, **({"caBundle": b64(ca.pem)} if ca else {})},
        "rules": [{"apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], **rule}],
    }
    return manifest(f"{kind}WebhookConfiguration", "", name, {"webhooks": [webhook]}, **meta)
