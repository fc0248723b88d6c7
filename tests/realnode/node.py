"""The lab's control plane with a real scheduler, kubelet, containerd and runc.

Pods have addresses on a bridge, which the tests can reach. There is no kube-proxy and no DNS.
"""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from certdash.lab.api import Api
from certdash.lab.controlplane import CONTROLLERS, controller_manager
from certdash.lab.node import NODE
from certdash.lab.processes import Server
from certdash.runtime.processes.programs import find_program
from tests.labs import LabForTests, control_plane
from tests.realnode import packages
from tests.realnode.image import IMAGE, layer, write_image
from tests.realnode.isolation import API_SERVER_IP, NODE_IP, POD_NETWORK, is_isolated

# Only the node's own mount namespace has this folder.
STATE = Path("/run/lab")
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet")
NODE_CONTROLLERS = "serviceaccount,persistentvolume-binder,pvc-protection"
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    # How soon a running pod sees a changed Secret. The default is a minute.
    "syncFrequency": "2s",
    # Pods make no control groups: they stay in the caller's, and under its limits.
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "oomScoreAdj": 0,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/plugins-volume",
    "evictionHard": {"memory.available": "50Mi"},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}


class RealNode(LabForTests):
    """A client of the running node's cluster. Each test process makes its own."""

    def __init__(self):
        self.state, self.kubeconfig = STATE, STATE / "kubeconfig"
        config = json.loads(self.kubeconfig.read_text())
        (cluster,), (user,) = config["clusters"], config["users"]
        self.name = cluster["name"]
        url, token = cluster["cluster"]["server"], user["user"]["token"]
        Api.__init__(self, url, token, STATE / "serving.crt")

    def log(self, namespace, pod, container=""):
        path = f"{self.path('Pod', namespace, pod)}/log?container={container}"
        return self.http.request("GET", self.url + path).data.decode()


def load_image(archive):
    command = [packages.program("ctr"), "--namespace=k8s.io", "images", "import", archive]
    subprocess.run(command, env={}, check=True, stdout=subprocess.DEVNULL)


def load_program(name, program):
    """As an image of that name."""
    archive = STATE / f"{program.name}.tar"
    write_image(archive, name, layer(program))
    load_image(archive)


def has_condition(obj, name):
    conditions = obj["status"].get("conditions", [])
    return any((each["type"], each["status"]) == (name, "True") for each in conditions)


@contextmanager
def running_node():
    assert is_isolated(), "A kubelet must not run outside the namespaces of isolation.py."
    tools = packages.unpacked()
    env = {"PATH": f"{tools}/usr/bin:{tools}/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin"}
    # For logs and port-forwarding, since the node's name does not resolve.
    flags = ["--kubelet-preferred-address-types=InternalIP"]
    with (
        control_plane(
            STATE, controllers=False, service_ip=API_SERVER_IP, api_server_flags=flags
        ) as lab,
        controller_manager(lab, f"{CONTROLLERS},{NODE_CONTROLLERS}"),
        scheduler(),
        containerd(env),
    ):
        load_program(IMAGE, packages.program("nginx"))
        with kubelet(lab, env):
            yield


def scheduler():
    flags = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
    return Server([find_program("kube-scheduler"), *flags], STATE)


def containerd(env):
    (STATE / "containerd.toml").write_text(f"""
        version = 2
        [plugins."io.containerd.internal.v1.opt"]
        path = "/var/lib/containerd/opt"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        disable_cgroup = true
        cni = {{ bin_dir = "{packages.unpacked()}/usr/lib/cni", conf_dir = "{STATE}/cni" }}
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ BinaryName = "{STATE}/runc" }}
    """)
    # As rootless, runc accepts that it cannot make a control group.
    runc = STATE / "runc"
    runc.write_text(f'#!/bin/sh\nexec "{packages.program("runc")}" --rootless=true "$@"\n')
    runc.chmod(0o755)
    to_api_server = {"dst": f"{API_SERVER_IP}/32", "gw": NODE_IP}
    addresses = {"type": "host-local", "subnet": POD_NETWORK, "routes": [to_api_server]}
    bridge = {"type": "bridge", "bridge": "pods", "ipam": addresses}
    network = {"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]}
    (STATE / "cni").mkdir()
    (STATE / "cni/lab.conflist").write_text(json.dumps(network))
    command = [packages.program("containerd"), "--config=containerd.toml"]
    return Server(command, STATE, env=env, ready=Path("/run/containerd/containerd.sock").exists)


def kubelet(lab, env):
    (STATE / "kubelet.json").write_text(json.dumps(KUBELET))
    flags = f"""--kubeconfig=kubeconfig --config=kubelet.json
        --hostname-override={NODE} --node-ip={NODE_IP}"""
    return Server(
        [find_program("kubelet"), *flags.split()],
        STATE,
        env=env,
        ready=lambda: any(has_condition(node, "Ready") for node in lab.items("Node")),
    )
