"""A namespace of peers under traffic, and the certdash command pointed at it."""

from contextlib import contextmanager

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from certdash.lab import manifests
from certdash.lab.processes import wait_for
from tests import certs
from tests.fixtures.rotations import Outcome, in_background
from tests.realnode import peers
from tests.realnode.traffic import Traffic, loaded_by, name_of

PLENTY = 50


def presented(chain):
    """What a peer answers to the holder of this chain."""
    return x509.load_pem_x509_certificate(chain).fingerprint(hashes.SHA1()).hex()


class Mesh:
    """Secret `root` holds the CA with its key, and `issuer` the intermediate, if there is one."""

    def __init__(self, lab, namespace, certdash, intermediate=False):
        self.lab, self.namespace, self.certdash = lab, namespace, certdash
        certdash.skip_migrations()
        self.root = self.issuer = certs.authority(f"Root of {namespace}")
        self.add_secret("root", self.root)
        if intermediate:
            self.issuer = certs.authority(f"Issuer of {namespace}", 20, self.root)
            self.add_secret("issuer", self.issuer)
        self.leaf = certs.issue(peers.HOST, 10, self.issuer)
        self.add_secret("tls", self.leaf)
        lab.create(manifests.config_map(namespace, "trust", {"ca.crt": self.root.pem}))
        for app in peers.APPS:
            lab.create(peers.deployment(namespace, app))
        self.traffic = Traffic(lab, namespace)

    def add_secret(self, name, pair):
        data = {"tls.crt": pair.chain_pem, "tls.key": pair.key_pem}
        self.lab.create(manifests.secret(self.namespace, name, data))

    @contextmanager
    def running(self):
        try:
            with in_background(self.traffic.run_round):
                for app in peers.APPS:
                    self.lab.wait_for_rollout(self.namespace, app)
                self.wait_for_calls(6)
                yield self
        finally:
            self.describe()
            for pod in self.traffic.pods():
                self.traffic.drain(pod)

    def describe(self):
        """pytest shows this if the test failed, or with -rP."""
        for number, phase in enumerate(self.traffic.phases):
            print(f"Phase {number}: {len(phase.failures)} of {len(phase.calls)} requests failed.")
        for event in self.lab.items("Event", self.namespace):
            if event["type"] == "Warning":
                print(event["involvedObject"]["name"], event["message"])

    def run(self, *words):
        done = self.certdash(*words, "--kubeconfig", self.lab.kubeconfig, timeout=550)
        print(f"$ certdash {' '.join(map(str, words))}\n{done.stdout}{done.stderr}")
        return Outcome(done.returncode, done.stdout + done.stderr)

    def rotate(self, secret, *words):
        return self.run("rotate", f"{self.namespace}/{secret}", "--yes", *words)

    def upload(self, pair, root=None):
        cert, key = self.certdash.folder / "new.crt", self.certdash.folder / "new.key"
        cert.write_bytes(pair.chain_pem + (root.pem if root else b""))
        key.write_bytes(pair.key_pem)
        return "--cert", cert, "--key", key

    def pods(self, *apps):
        return [pod for app in apps or peers.APPS for pod in self.lab.pods(self.namespace, app)]

    def pod_names(self):
        return set(map(name_of, self.pods()))

    def wait_for_calls(self, count):
        """Returns the next calls, from a round that has not yet begun."""
        begun = self.traffic.rounds
        wait_for(lambda: self.traffic.rounds > begun, "a round of calls")
        before = len(self.calls())
        wait_for(lambda: len(self.calls()) >= before + count, "calls")
        return self.calls()[before:]

    def calls(self):
        return [call for phase in self.traffic.phases for call in phase.calls]

    def assert_no_outage(self, writes):
        """No request failed, plenty followed each write, and the pods use what is stored now."""
        latest = self.wait_for_calls(12)
        _, *phases = self.traffic.phases
        assert [call for call in self.calls() if call.status != 200] == []
        assert len(phases) == writes
        assert min(len(phase.calls) for phase in phases) >= PLENTY
        assert {call.answer for call in latest} == {presented(phases[-1].chain)}
        assert set(map(loaded_by, self.pods())) == {phases[-1].content}
