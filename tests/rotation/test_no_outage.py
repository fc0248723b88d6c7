"""A change of CA breaks no connection, where a plain overwrite does."""

import itertools
import json
import random
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from certdash.lab import manifests, stacks
from certdash.lab.api import LabError
from certdash.lab.certs import issue
from certdash.lab.processes import free_port
from certdash.lab.stacks import allocator, nginx
from certdash.pki.reading import read_value
from tests.fixtures.rotations import in_background
from tests.rotation.mesh import Pods, shake_hands, tls_context

AGONES = allocator.NAMESPACE
CLIENT = "allocator-client.default"


def overwrite(lab, namespace, name, data):
    lab.patch("Secret", namespace, name, {"data": {k: manifests.b64(v) for k, v in data.items()}})


def restart(lab, namespace, name):
    marker = {"spec": {"template": {"metadata": {"annotations": {"restarted": "by hand"}}}}}
    lab.patch("Deployment", namespace, name, marker)
    lab.wait_for_rollout(namespace, name)


class Allocation:
    """Agones's allocator, a matchmaker in the cluster, and one outside that is updated by hand."""

    def __init__(self, lab, stack, monkeypatch, reload_within):
        trust = lab.secret_data(AGONES, "allocator-tls-ca")
        stack.add(manifests.secret("default", "allocator-tls-ca", trust))
        mounts = {CLIENT: "/client", "allocator-tls-ca": "/ca"}
        stack.add(manifests.workload("default", "matchmaker", mounts))
        stack.settled()
        self.lab, self.handshakes, self.failures = lab, 0, []
        self.outsider = {CLIENT: lab.secret_data("default", CLIENT), "allocator-tls-ca": trust}
        self.pods = Pods(lab, monkeypatch, AGONES, "default", reload_within=reload_within)
        self.pods.after_change = self.connect_all

    def connect_all(self):
        with self.pods.lock:
            servers = list(map(self.server, self.pods.of("agones-allocator")))
            clients = map(self.client, [*self.pods.of("matchmaker"), self.outsider])
            for client, server in itertools.product(clients, servers):
                self.handshakes += 1
                try:
                    shake_hands(client, server, allocator.ALLOCATOR_HOST)
                except ssl.SSLError as error:
                    self.failures.append(error.reason)

    def server(self, mounts):
        trusted = b"".join(mounts["allocator-client-ca"].values())
        pair = b"".join(mounts["allocator-tls"].values())
        return tls_context(ssl.PROTOCOL_TLS_SERVER, pair, trusted)

    def client(self, mounts):
        trusted = mounts["allocator-tls-ca"]["tls-ca.crt"]
        return tls_context(ssl.PROTOCOL_TLS_CLIENT, b"".join(mounts[CLIENT].values()), trusted)


@pytest.mark.parametrize("reload_within", [None, 1.0], ids=["holding", "reloading"])
def test_agones_changes_both_its_cas_with_no_failed_handshake(
    lab, install, command, monkeypatch, reload_within
):
    stack = install(stacks.agones)
    mesh = Allocation(lab, stack, monkeypatch, reload_within)

    with in_background(mesh.pods.reload):
        server_change = command("rotate", f"{AGONES}/allocator-tls", "--new-ca", "--yes")
        assert server_change.status == 5
        bundle = command("rotations", server_change.id, "--bundle").output.encode()
        mesh.outsider["allocator-tls-ca"] = {"tls-ca.crt": bundle}
        assert [command("resume", server_change.id).status for _ in range(2)] == [5, 0]

        client_change = command("rotate", f"default/{CLIENT}", "--new-ca", "--yes")
        assert [client_change.status, command("resume", client_change.id).status] == [5, 5]
        mesh.outsider[CLIENT] = lab.secret_data("default", CLIENT)
        assert command("resume", client_change.id).status == 0
    mesh.connect_all()

    assert mesh.failures == []
    assert mesh.handshakes > 100
    secrets = [
        (ns, s["metadata"]["name"]) for ns in (AGONES, "default") for s in lab.items("Secret", ns)
    ]
    values = [value for secret in secrets for value in lab.secret_data(*secret).values()]
    stored = {each.sha256 for value in values for each in read_value(value).certificates}
    assert {role for role, pair in stack.pairs.items() if pair.sha256 in stored} == {"controller"}
    pinned = lab.secret_data(AGONES, "allocator-client-ca")[f"{CLIENT}.crt"]
    assert pinned == lab.secret_data("default", CLIENT)["tls.crt"]


@pytest.mark.parametrize("reload_within", [None, 1.0], ids=["holding", "reloading"])
def test_a_plain_overwrite_of_agones_fails_the_same_check(lab, install, monkeypatch, reload_within):
    mesh = Allocation(lab, install(stacks.agones), monkeypatch, reload_within)
    mesh.connect_all()
    assert mesh.failures == []
    ca = issue("another-ca", 900, ca=True)
    # The client outside is given every help, so that only pods can fail.
    mesh.outsider["allocator-tls-ca"]["tls-ca.crt"] += ca.pem

    with in_background(mesh.pods.reload):
        overwrite(lab, AGONES, "allocator-tls", issue(allocator.ALLOCATOR_HOST, 90, ca).tls())
        for namespace in (AGONES, "default"):
            overwrite(lab, namespace, "allocator-tls-ca", {"tls-ca.crt": ca.pem})
        restart(lab, AGONES, "agones-allocator")
        restart(lab, "default", "matchmaker")

    assert "CERTIFICATE_VERIFY_FAILED" in mesh.failures


class Admission(BaseHTTPRequestHandler):
    """Closes each connection, so that every request takes a handshake with some live pod."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = {"uid": review.pop("request")["uid"], "allowed": True}
        body = json.dumps(review | {"response": answer}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.server.reviews += 1
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def webhook_server(address, pods):
    class Server(ThreadingHTTPServer):
        reviews = 0

        def get_request(self):
            plain, peer = super().get_request()
            files = random.choice(pods.of(nginx.CONTROLLER))[nginx.ADMISSION]
            context = tls_context(ssl.PROTOCOL_TLS_SERVER, files["cert"] + files["key"])
            return context.wrap_socket(plain, server_side=True), peer

    with Server(address, Admission) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_ingress_nginx_changes_its_ca_while_ingresses_are_admitted(
    fresh_lab, command, monkeypatch, wait_for
):
    lab, port = fresh_lab(webhooks=True), free_port()
    stack = stacks.ingress_nginx(lab, port=port)
    address = lab.get("Service", nginx.NAMESPACE, nginx.SERVICE)["spec"]["clusterIP"], port
    numbers, rejected = itertools.count(), []

    def create_ingress():
        try:
            lab.create(manifests.ingress("default", f"site-{next(numbers)}", "a.test", "a-tls"))
        except LabError as error:
            rejected.append(str(error))

    def bundle():
        (hook,) = lab.get("ValidatingWebhookConfiguration", "", nginx.ADMISSION)["webhooks"]
        return hook["clientConfig"]["caBundle"]

    with webhook_server(address, Pods(lab, monkeypatch, nginx.NAMESPACE)) as server:
        wait_for(lambda: create_ingress() or server.reviews, "the first review")
        rejected.clear()
        with in_background(create_ingress):
            words = ["--new-ca", "--yes", "--accept=outside-clients", "--settle=2"]
            target = f"{nginx.NAMESPACE}/{nginx.ADMISSION}"
            assert command("rotate", target, *words, kubeconfig=lab.kubeconfig).status == 0
            reviews = server.reviews
            wait_for(lambda: server.reviews > reviews + 10, "reviews under the new CA alone")
        assert rejected == []
        ca = lab.secret_data(nginx.NAMESPACE, nginx.ADMISSION)["ca"]
        assert bundle() == manifests.b64(ca)
        assert stack.pairs["ca"].pem not in ca

        # The control: the old certificate and key, written back with no overlap.
        old = stack.pairs["server"]
        overwrite(lab, nginx.NAMESPACE, nginx.ADMISSION, {"cert": old.pem, "key": old.key_pem})
        restart(lab, nginx.NAMESPACE, nginx.CONTROLLER)
        wait_for(lambda: create_ingress() or rejected, "a rejection")
        assert "unknown authority" in rejected[0]
