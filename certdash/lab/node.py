"""Does what a scheduler and a kubelet would, without running a container."""

import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime

import urllib3

from certdash.lab.api import Json, LabError
from certdash.lab.cluster import Lab

logger = logging.getLogger(__name__)

NODE = "lab-node"


def timestamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")


def container_status(container: Json, state: Json, ready: bool) -> Json:
    identity = {"name": container["name"], "image": container["image"], "imageID": ""}
    return {**identity, "ready": ready, "restartCount": 0, "state": state}


def ended(at: str, exit_code: int = 0) -> Json:
    return {"terminated": {"exitCode": exit_code, "startedAt": at, "finishedAt": at}}


def running_status(pod_spec: Json, ready: bool, started: datetime | None = None) -> Json:
    at = timestamp(started)
    running = {"running": {"startedAt": at}}
    return {
        "phase": "Running",
        "startTime": at,
        "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": at}],
        "containerStatuses": [container_status(c, running, ready) for c in pod_spec["containers"]],
        "initContainerStatuses": [
            container_status(c, running if c.get("restartPolicy") == "Always" else ended(at), True)
            for c in pod_spec.get("initContainers", [])
        ],
    }


def finished_status(pod_spec: Json, succeeded: bool) -> Json:
    state = ended(timestamp(), exit_code=0 if succeeded else 1)
    return {
        **running_status(pod_spec, ready=False),
        "phase": "Succeeded" if succeeded else "Failed",
        "containerStatuses": [container_status(c, state, False) for c in pod_spec["containers"]],
    }


def belongs_to_job(pod: Json) -> bool:
    return any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", []))


class Node(threading.Thread):
    """Binds, starts and reaps pods. It calls each of the lab's hooks once for a pod."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(name=NODE, daemon=True)
        self.lab = lab
        self.retired = threading.Event()
        self.live: dict[str, tuple[Json, Json]] = {}  # uid -> the pod, and the status it was given

    def run(self) -> None:
        while not self.retired.is_set():
            try:
                self.follow_pods()
            except (LabError, urllib3.exceptions.HTTPError, ValueError):
                self.retired.wait(0.5)  # the API server is away, or cut an event short

    def follow_pods(self) -> None:
        listing = self.lab.call("GET", "/api/v1/pods")
        for uid in self.live.keys() - {pod["metadata"]["uid"] for pod in listing["items"]}:
            self.stop_once(uid)
        for pod in listing["items"]:
            self.settle(pod)
        for event in self.lab.watch("/api/v1/pods", listing["metadata"]["resourceVersion"]):
            if event["type"] == "ERROR":
                return
            meta = event["object"]["metadata"]
            # With no grace period, the API server removes it without being asked again.
            if event["type"] == "DELETED" or meta.get("deletionGracePeriodSeconds") == 0:
                self.stop_once(meta["uid"])
            else:
                self.settle(event["object"])

    def settle(self, pod: Json) -> None:
        meta = pod["metadata"]
        path = self.lab.path("Pod", meta["namespace"], meta["name"])
        # A StatefulSet reuses names, so each write names the very pod that it is meant for.
        identity = {"name": meta["name"], "uid": meta["uid"]}
        try:
            if "deletionTimestamp" in meta:
                self.stop_once(meta["uid"])
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
                self.lab.call("DELETE", path, options)
            elif not pod["spec"].get("nodeName") and (injected := self.injected(pod)):
                self.replace(pod, injected)
            elif not pod["spec"].get("nodeName"):
                binding = {"metadata": identity, "target": {"name": NODE}}
                self.lab.call("POST", f"{path}/binding", binding)
            elif pod["spec"]["nodeName"] == NODE and pod["status"]["phase"] == "Pending":
                update = {"metadata": identity, "status": self.start_once(pod)}
                self.lab.call("PATCH", f"{path}/status", update)
        except LabError as error:
            if error.status not in (404, 409, 422):  # else the pod has moved on; an event follows
                raise

    def injected(self, pod: Json) -> Json | None:
        """Only a ReplicaSet's pod can be swapped for one of another name."""
        owners = pod["metadata"].get("ownerReferences", [])
        return self.lab.injected(pod) if any(o["kind"] == "ReplicaSet" for o in owners) else None

    def replace(self, pod: Json, injected: Json) -> None:
        """A stored pod cannot gain a container, so another takes its place before it starts."""
        meta = pod["metadata"]
        path = self.lab.path("Pod", meta["namespace"], meta["name"])
        self.lab.call("GET", path)  # its ReplicaSet may have deleted it as one too many
        kept = ("namespace", "generateName", "labels", "annotations", "ownerReferences")
        copied = {name: meta[name] for name in kept if name in meta}
        spec = injected["spec"] | {"nodeName": NODE}
        self.lab.create({"kind": "Pod", "metadata": copied, "spec": spec})
        self.lab.call("DELETE", path)

    def start_once(self, pod: Json) -> Json:
        uid = pod["metadata"]["uid"]
        if uid not in self.live:
            status = finished_status if belongs_to_job(pod) else running_status
            self.live[uid] = pod, status(pod["spec"], run_hook(self.lab.start_pod, pod))
            if address := self.lab.address_pod(pod):
                self.live[uid][1].update(podIP=address, podIPs=[{"ip": address}])
        return self.live[uid][1]

    def stop_once(self, uid: str) -> None:
        if uid in self.live:
            run_hook(self.lab.stop_pod, self.live.pop(uid)[0])


def run_hook(hook: Callable[[Json], object], pod: Json) -> bool:
    """A hook that raises is a container that crashed: the node carries on."""
    try:
        return bool(hook(pod))
    except Exception:
        logger.exception("The hook for pod %s failed.", pod["metadata"]["name"])
        return False
