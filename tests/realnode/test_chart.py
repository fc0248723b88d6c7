"""The image and the chart on the real node. It is one test, since each start costs CPU seconds."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from certdash.lab import manifests
from certdash.lab.node import NODE
from certdash.lab.processes import wait_for
from certdash.runtime.processes.programs import find_program
from tests import certs
from tests.fixtures.mail import Mailbox
from tests.probes.pods import store
from tests.realnode import peers
from tests.realnode.isolation import NODE_IP
from tests.realnode.release import NAMESPACE, VOLUME, Release

ETCD_USER = 2379
NODE_FILE = Path("/etc/kubernetes/pki/etcd/server.crt")


@pytest.fixture
def mailbox(lab):
    box = Mailbox(NODE_IP)
    box.start()
    yield box
    box.stop()


@pytest.fixture
def release(lab, mailbox):
    routes = {"routes": [{"name": "all", "addresses": ["operator@example.com"]}]}
    release = Release(lab, mail={"url": mailbox.url}, configuration=routes, agent={"enabled": True})
    yield release
    release.describe()
    release.uninstall()


@pytest.mark.timeout(1200)
def test_it_scans_probes_mails_and_rotates_across_restarts(lab, namespace, release, mailbox):
    root = certs.authority(f"Root of {namespace}")
    old = certs.issue("chart.example.com", 3, root)
    start_app(lab, namespace, root, old)
    write_node_file(certs.issue("etcd.example.com", 4, root))

    release.install()
    release.wait_for_pod()
    release.token = release.run("certdash token create test --role operator").strip()

    def mails():
        return [
            m for m in mailbox.messages if "chart.example.com" in m.get_body("plain").get_content()
        ]

    wait_for(mails, "the alert")
    wait_for(
        lambda: served_until(release, namespace) == old.parsed.not_after.timestamp(), "a probe"
    )
    on_node = "/locations?kind=Node&limit=500"
    wait_for(lambda: file_on_node(release.api(on_node)["items"]), "the agent's report")
    assert [cluster["scan"]["outcome"] for cluster in release.api("/clusters")["items"]] == [
        "complete"
    ]
    check_programs(release)
    stop_cleanly(release, lambda: release.install(rotation={"enabled": True}))

    # The token is in the database, so each request also shows that the database has survived.
    target = {"cluster": "in-cluster", "namespace": namespace, "name": "tls", "method": "reissue"}
    path = f"/rotations/{release.api('/rotations', target)['id']}"
    release.api(f"{path}/start", {})
    wait_for(lambda: len(lab.pods(namespace, peers.HOLDING)) == 2, "the restart to begin")
    stop_cleanly(release, lambda: lab.delete("Pod", NAMESPACE, release.name))

    assert release.api(path)["state"] == "running"
    admit_pods(lab, namespace)
    wait_for(lambda: release.api(path)["state"] != "running", "the rotation")
    rotation = release.api(path)
    assert rotation["state"] == "done", rotation["message"]
    assert any("serves the new certificate" in step["message"] for step in rotation["steps"])
    assert lab.secret_data(namespace, "tls")["tls.crt"] != old.chain_pem
    assert (VOLUME / "certdash/db.sqlite3").stat().st_mode & 0o777 == 0o600
    assert "Traceback" not in release.logs() + release.logs("certdash-agent")


def start_app(lab, namespace, root, pair):
    store(lab, namespace, root, "root")
    store(lab, namespace, pair)
    lab.create(manifests.config_map(namespace, "trust", {"ca.crt": root.pem}))
    deployment = peers.deployment(namespace, peers.HOLDING)
    pod = deployment["spec"]["template"]["spec"]
    pod["terminationGracePeriodSeconds"] = 0
    pod["containers"][0]["ports"] = [{"containerPort": 8443}]
    lab.create(deployment)
    wait_for(lambda: lab.pods(namespace, peers.HOLDING), "a pod")
    admit_pods(lab, namespace)
    lab.wait_for_rollout(namespace, peers.HOLDING)


def admit_pods(lab, namespace):
    """Until then a new pod is not ready, so its rollout waits."""
    gate = {"type": peers.READINESS_GATE, "status": "True"}
    for pod in lab.pods(namespace, peers.HOLDING):
        head = {"metadata": {"namespace": namespace, "name": pod["metadata"]["name"]}}
        path = f"{lab.path('Pod', namespace, pod['metadata']['name'])}/status"
        body = {"apiVersion": "v1", "kind": "Pod", **head, "status": {"conditions": [gate]}}
        lab.call("PATCH", f"{path}?fieldManager=test", body)


def write_node_file(pair):
    NODE_FILE.parent.mkdir(parents=True, exist_ok=True)
    NODE_FILE.write_bytes(pair.pem)
    NODE_FILE.chmod(0o600)
    os.chown(NODE_FILE, ETCD_USER, ETCD_USER)


def file_on_node(locations):
    found = (each for each in locations if (each["name"], each["key"]) == (NODE, str(NODE_FILE)))
    return next((each["certificate"] for each in found), None)


def served_until(release, namespace):
    """The chart grants no port-forward, so an answer has come from the pod's own address."""
    series = rf'^probe_ssl_earliest_cert_expiry{{.*namespace="{namespace}".*}} (\S+)'
    found = re.search(series, release.request("/metrics").data.decode(), re.M)
    return found and float(found[1])


def check_programs(release):
    keys = subprocess.run([find_program("age-keygen")], capture_output=True, text=True).stdout
    recipient = re.search(r"age1\w+", keys)[0]
    said = release.run(
        f"""cd /tmp
        SOPS_DISABLE_VERSION_CHECK=true sops encrypt --age {recipient} --filename-override a.yaml
        kubeseal --version
        echo capabilities | git remote-https origin https://127.0.0.1 || true
        id -u; cat /proc/self/status /proc/mounts""",
        "password: clear",
    )
    for expected in (
        "password: ENC[",
        "kubeseal version",
        "\npush\n",
        "\n10001\n",
        " / overlay ro,",
    ):
        assert expected in said
    assert "CapBnd:\t0000000000000000" in said and "NoNewPrivs:\t1\nSeccomp:\t2" in said


def stop_cleanly(release, replace):
    """No container of the old pod has to be killed."""
    lab, old = release.lab, release.name
    assert "Traceback" not in release.logs()
    lab.patch("Pod", NAMESPACE, old, {"metadata": {"finalizers": ["tests.invalid/inspect"]}})
    replace()

    def exit_codes():
        statuses = lab.get("Pod", NAMESPACE, old)["status"]["containerStatuses"]
        ended = {each["name"]: each["state"].get("terminated") for each in statuses}
        return all(ended.values()) and {name: end["exitCode"] for name, end in ended.items()}

    codes = wait_for(exit_codes, "the old pod to stop")
    lab.patch("Pod", NAMESPACE, old, {"metadata": {"finalizers": None}})
    assert set(codes.values()) <= {0, 143}, codes
    release.wait_for_pod(other_than=old)
