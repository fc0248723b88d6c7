"""What a workload's own fields say about restarting it, and about how far its rollout is."""

import datetime as dt
import math
from typing import Any

import msgspec

from certdash.rotation.actions.objects import Json, dig
from certdash.rotation.plan import digest

RESTARTABLE_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
FLUX_LABELS = ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name")
# How long past its grace period to wait for a pod: on a dead node it never terminates.
TERMINATION_WAIT = dt.timedelta(seconds=30)
# For each kind of object, the fields that hold a reference to one.
REFERENCE_FIELDS = {
    "Secret": ("secret", "secretRef", "secretKeyRef", "nodePublishSecretRef", "tls"),
    "ConfigMap": ("configMap", "configMapRef", "configMapKeyRef"),
}
SELECTOR_TERMS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


class Rename(msgspec.Struct, frozen=True, order=True):
    kind: str
    old: str
    new: str

    def reversed(self) -> "Rename":
        return Rename(self.kind, self.new, self.old)


def renamed(node: Any, renames: tuple[Rename, ...], field: str = "") -> Any:
    """A copy of part of an object, with its references renamed."""
    if isinstance(node, list):
        return [renamed(item, renames, field) for item in node]
    if not isinstance(node, dict):
        return node
    names = {r.old: r.new for r in renames if field in REFERENCE_FIELDS[r.kind]}
    return {
        key: names.get(value, value)
        if key in ("name", "secretName") and isinstance(value, str)
        else renamed(value, renames, key)
        for key, value in node.items()
    }


def field_manager(workload: Json) -> str:
    # Flux strips the fields of other managers, which would restart the workload again.
    is_from_flux = any(label in dig(workload, "metadata", "labels") for label in FLUX_LABELS)
    return "flux-client-side-apply" if is_from_flux else "certdash"


def restart_marker(workload: Json) -> str:
    return dig(workload, "spec", "template", "metadata", "annotations").get(RESTARTED_AT, "")


def template_digest(workload: Json) -> str:
    return digest(msgspec.json.encode(workload["spec"]["template"], order="sorted"))


def replicas(workload: Json) -> int:
    if workload["kind"] == "DaemonSet":
        return dig(workload, "status").get("desiredNumberScheduled", 0)
    return workload["spec"].get("replicas", 1)


def strategy(workload: Json) -> Json:
    return dig(workload, "spec", "strategy") or dig(workload, "spec", "updateStrategy")


def why_it_will_not_roll(workload: Json) -> str:
    if workload["spec"].get("paused"):
        return "it is paused"
    if strategy(workload).get("type") == "OnDelete":
        return "its update strategy is OnDelete"
    if partition := dig(strategy(workload), "rollingUpdate").get("partition"):
        return f"its rolling update partition excludes {partition} of its pods"
    return ""


def why_it_goes_down(workload: Json) -> str:
    """Why it would have no ready pod at some point of a restart."""
    count, rolling = replicas(workload), dig(strategy(workload), "rollingUpdate")
    if not count:
        return ""
    if strategy(workload).get("type") == "Recreate":
        return "its strategy is Recreate, so all its pods stop before the new ones start"
    if workload["kind"] == "DaemonSet":
        return ""  # it replaces its pods node by node, as at any update
    unavailable = pod_count(rolling.get("maxUnavailable", 1), count)
    if not unavailable and not pod_count(rolling.get("maxSurge", 0), count, up=True):
        unavailable = 1
    if unavailable < count:
        return ""
    if count == 1:
        return "it has a single replica, which stops before the new one is ready"
    return "its maxUnavailable lets all its pods stop at once"


def pod_count(amount: int | str, total: int, up: bool = False) -> int:
    if isinstance(amount, int):
        return amount
    share = int(amount.removesuffix("%")) * total / 100
    return math.ceil(share) if up else math.floor(share)


def label_selector(workload: Json) -> str:
    selector = workload["spec"]["selector"]
    terms = [f"{key}={value}" for key, value in dig(selector, "matchLabels").items()]
    for term in selector.get("matchExpressions") or []:
        values = ",".join(term.get("values") or [])
        terms.append(SELECTOR_TERMS[term["operator"]].format(key=term["key"], values=values))
    return ",".join(terms)


def is_controlled_by(pod: Json, workload: Json) -> bool:
    """Selectors overlap, so a pod counts only if the workload controls it."""
    if dig(pod, "status").get("phase") in ("Succeeded", "Failed"):
        return False
    kind, name = workload["kind"], workload["metadata"]["name"]
    if kind == "Deployment":
        revision = dig(pod, "metadata", "labels").get("pod-template-hash", "")
        # Kubernetes shortens the Deployment's name to fit that of its ReplicaSet.
        kind, name = "ReplicaSet", f"{name[: 252 - len(revision)]}-{revision}"
    owners = pod["metadata"].get("ownerReferences") or []
    return any((owner["kind"], owner["name"]) == (kind, name) for owner in owners)


def is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_ready(pod: Json) -> bool:
    conditions = dig(pod, "status").get("conditions") or []
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def container_restarts(pod: Json) -> int:
    return sum(c["restartCount"] for c in dig(pod, "status").get("containerStatuses") or [])


def is_observed(workload: Json) -> bool:
    observed = dig(workload, "status").get("observedGeneration", 0)
    return observed >= workload["metadata"]["generation"]


def available(workload: Json) -> int:
    status = dig(workload, "status")
    return status.get("availableReplicas") or status.get("numberAvailable", 0)


def is_degraded(workload: Json) -> bool:
    return bool(workload.get("status")) and available(workload) < replicas(workload)


def rollout_waits_for(workload: Json, pods: list[Json], now: dt.datetime) -> str:
    """What its rollout still waits for; "" once it has finished."""
    if not is_observed(workload):
        return "its controller has not seen the change yet"
    status, wanted = dig(workload, "status"), replicas(workload)
    updated = status.get("updatedReplicas") or status.get("updatedNumberScheduled", 0)
    ready = available(workload)
    active = [pod for pod in pods if not is_terminating(pod)]
    if unready := [pod for pod in active if not is_ready(pod)]:
        return f"{updated} of {wanted} pods are updated, and {why_unready(unready[0])}"
    if min(updated, ready, len(active)) < wanted or status.get("replicas", 0) > updated:
        return f"{updated} of {wanted} pods are updated, and {ready} available"
    # A pod that is shutting down still answers, with the old certificate.
    for pod in filter(is_terminating, pods):
        if now < dt.datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) + TERMINATION_WAIT:
            return f"pod {pod['metadata']['name']} is still terminating"
    return ""


def why_unready(pod: Json) -> str:
    statuses = dig(pod, "status").get("containerStatuses") or []
    reasons = filter(None, (dig(status, "state", "waiting").get("reason") for status in statuses))
    reason = next(reasons, "")
    return f"pod {pod['metadata']['name']} is not ready" + (f" ({reason})" if reason else "")


def progress_condition(workload: Json) -> Json:
    conditions = dig(workload, "status").get("conditions") or []
    return next((c for c in conditions if c["type"] == "Progressing"), {})
