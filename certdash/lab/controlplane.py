"""A real Kubernetes control plane on loopback, with one simulated node.

etcd, kube-apiserver and kube-controller-manager are the real programs, so validation, RBAC,
paging, conflicts and rollouts are real. No container runs: a thread marks pods Ready.
"""

import ipaddress
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import urllib3
from cryptography import x509

from certdash.lab.certs import issue
from certdash.lab.cluster import Lab
from certdash.lab.manifests import manifest
from certdash.lab.node import NODE, Node
from certdash.lab.processes import Server, free_port, listening
from certdash.runtime.processes.programs import find_program

CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,cronjob,disruption,"
    "garbagecollector,namespace,root-ca-cert-publisher,clusterrole-aggregation"
)


@contextmanager
def control_plane(
    state: Path,
    *,
    name: str = "lab",
    controllers: bool = True,
    webhooks: bool = False,
    service_ip: str = "",
    api_server_flags: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    lab_type: type[Lab] = Lab,
) -> Iterator[Lab]:
    """Services get loopback addresses, so with `webhooks` a test can serve one for real.

    Real pods need `service_ip`: the first address of a /24, on which the API server then listens.
    """
    state = state.absolute()
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    host, port = (service_ip, 443) if service_ip else ("127.0.0.1", free_port())
    write_serving_pair(state, host)
    etcd_port = free_port()
    lab = lab_type(name, f"https://{host}:{port}", state)
    (state / "tokens.csv").write_text(f"{lab.token},admin,admin,system:masters\n")
    command = [*api_server_command(port, etcd_port, webhooks, service_ip), *api_server_flags]
    env = {"PATH": os.defpath, **(env or {})}
    lab.api_server = Server(command, state, env=env, ready=lambda: is_ready(lab))

    with ExitStack() as stack:
        stack.callback(shutil.rmtree, state / "etcd", ignore_errors=True)
        stack.enter_context(etcd(state, etcd_port, env))
        stack.enter_context(lab.api_server)
        if controllers:
            stack.enter_context(running_controllers(lab))
        yield lab


def etcd(state: Path, port: int, env: Mapping[str, str]) -> Server:
    flags = f"""--data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8000000000
        --listen-client-urls=http://127.0.0.1:{port} --advertise-client-urls=http://127.0.0.1:{port}
        --listen-peer-urls=http://127.0.0.1:{free_port()}"""
    # Releases before 3.5 start on Arm only when told that it is meant.
    env = {**env, "ETCD_UNSUPPORTED_ARCH": "arm64"}
    command = [str(find_program("etcd")), *flags.split()]
    return Server(command, state, env=env, ready=lambda: listening(port))


def api_server_command(port: int, etcd_port: int, webhooks: bool, service_ip: str) -> list[str]:
    skipped = "TaintNodesByCondition" if service_ip else "ServiceAccount,TaintNodesByCondition"
    host, services = (
        service_ip or "127.0.0.1",
        f"{service_ip}/24" if service_ip else "127.96.0.0/16",
    )
    if not webhooks:
        skipped += ",MutatingAdmissionWebhook,ValidatingAdmissionWebhook"
    flags = f"""--etcd-servers=http://127.0.0.1:{etcd_port} --secure-port={port}
        --bind-address={host} --advertise-address={host} --endpoint-reconciler-type=none
        --tls-cert-file=serving.crt --tls-private-key-file=serving.key
        --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged
        --service-account-issuer=https://lab.invalid --service-account-key-file=serving.crt
        --service-account-signing-key-file=serving.key
        --service-cluster-ip-range={services} --disable-admission-plugins={skipped}"""
    return [str(find_program("kube-apiserver")), *flags.split()]


def is_ready(lab: Lab) -> bool:
    with suppress(urllib3.exceptions.HTTPError):
        ready = lab.http.request("GET", f"{lab.url}/readyz").status == 200
        return ready and lab.find("Namespace", "", "default") is not None
    return False


def controller_manager(lab: Lab, controllers: str = CONTROLLERS) -> Server:
    flags = f"""--kubeconfig=kubeconfig --leader-elect=false --secure-port=0
        --root-ca-file=serving.crt --kube-api-qps=200 --kube-api-burst=400
        --controllers={controllers}"""
    return Server(
        [find_program("kube-controller-manager"), *flags.split()],
        lab.state,
        env=lab.api_server.env,
        ready=lambda: lab.find("ConfigMap", "default", "kube-root-ca.crt"),
    )


@contextmanager
def running_controllers(lab: Lab) -> Iterator[None]:
    lab.create(manifest("Node", "", NODE, {}))
    node = Node(lab)
    with controller_manager(lab):
        node.start()
        try:
            yield
        finally:
            node.retired.set()  # its watch ends with the API server


def write_serving_pair(state: Path, host: str = "127.0.0.1") -> None:
    """Self-signed and without key identifiers, like the CA of many an older cluster."""
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
    extensions = [address, x509.BasicConstraints(ca=True, path_length=None)]
    pair = issue("lab-apiserver", 3650, extensions=extensions)
    (state / "serving.crt").write_bytes(pair.pem)
    (state / "serving.key").write_bytes(pair.key_pem)
