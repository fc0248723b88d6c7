"""The chart, installed on the real node with the image that the Dockerfile builds."""

import subprocess
from pathlib import Path

import urllib3

from certdash.lab.manifests import manifest
from certdash.lab.node import NODE
from certdash.lab.processes import PATIENCE, wait_for
from certdash.runtime.processes.programs import find_program
from tests.deploy import chart
from tests.realnode import building, node

NAMESPACE = "certdash"
VALKEY = "lab.invalid/valkey:1"
VOLUME = Path("/var/lib/certdash-volume")
# Four processes start and migrate, beside the other tests.
START_SECONDS = 4 * PATIENCE


class Release:
    def __init__(self, lab, **values):
        self.lab, self.token = lab, ""
        self.values = values | {
            "image": {
                "repository": building.REPOSITORY,
                "tag": building.TAG,
                "pullPolicy": "Never",
            },
            "valkey": {"image": VALKEY},
        }
        node.load_image(building.built_image())
        node.load_program(VALKEY, find_program("valkey-server"))
        self.add_volume()

    def add_volume(self):
        """A local one, since the kubelet applies fsGroup to it as to a cloud's disk."""
        VOLUME.mkdir()
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
        spec = {
            "capacity": {"storage": "2Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(VOLUME)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        self.lab.create(manifest("PersistentVolume", "", "certdash", {"spec": spec}))

    def install(self, **values):
        """Or upgrade. Its namespace enforces the Pod Security level `restricted`."""
        chart.install(self.lab, NAMESPACE, **self.values, **values)

    def uninstall(self):
        chart.helm(self.lab.state, "uninstall", "certdash", "--namespace", NAMESPACE)

    def wait_for_pod(self, other_than=""):
        def ready():
            pods = self.lab.items("Pod", NAMESPACE)
            for pod in pods:
                statuses = pod["status"].get("containerStatuses", [])
                assert not any(each["restartCount"] for each in statuses), statuses
            new = (pod for pod in pods if pod["metadata"]["name"] != other_than)
            return next((pod for pod in new if node.has_condition(pod, "Ready")), None)

        self.pod = wait_for(ready, "certdash's pod", START_SECONDS)
        self.name = self.pod["metadata"]["name"]

    def run(self, script, given=""):
        command = [find_program("kubectl"), f"--kubeconfig={self.lab.kubeconfig}", "exec", "-i"]
        command += ["-n", NAMESPACE, self.name, "-c", "worker", "--", "sh", "-ec", script]
        env = {"HOME": str(self.lab.state)}
        done = subprocess.run(command, input=given, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def request(self, path, body=None):
        reply = urllib3.request(
            "GET" if body is None else "POST",
            f"http://{self.pod['status']['podIP']}:8000{path}",
            json=body,
            headers={"Host": "localhost", "Authorization": f"Bearer {self.token}"},
            retries=False,
            timeout=PATIENCE,
        )
        assert reply.status < 300, reply.data
        return reply

    def api(self, path, body=None):
        return self.request(f"/api/v1{path}", body).json()

    def logs(self, namespace=NAMESPACE):
        return "".join(
            self.lab.log(namespace, pod["metadata"]["name"], container["name"])
            for pod in self.lab.items("Pod", namespace)
            for container in pod["spec"]["containers"]
        )

    def describe(self):
        """pytest shows this if the test failed, or with -rP."""
        for namespace in (NAMESPACE, "certdash-agent"):
            print(self.logs(namespace))
            for event in self.lab.items("Event", namespace):
                if event["type"] == "Warning":
                    print(event["involvedObject"]["name"], event["message"])
