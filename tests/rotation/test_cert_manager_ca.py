"""A cert-manager CA changes behind trust-manager, on the real API server, under mutual TLS."""

import ssl
from itertools import product

import pytest

from certdash.inventory import compromised
from certdash.lab import manifests, stacks
from certdash.lab.cert_manager import HOME, CertManager
from certdash.lab.stacks.private_ca import APPS, BUNDLE, CA
from certdash.pki.keys import load_key
from certdash.pki.reading import read_value
from certdash.rotation.models import Step
from tests import certs
from tests.fixtures.rotations import in_background
from tests.rotation.mesh import shake_hands, tls_context
from tests.rotation.scenario import ADMIN

TARGET = f"{HOME}/{CA}"


class Traffic:
    """Shakes hands between all pods, each with its files as it started and as they are now."""

    def __init__(self, lab, monkeypatch):
        self.lab, self.pods, self.tried, self.failures = lab, {}, set(), []
        for app in APPS:
            for pod in lab.pods(app, app):
                self.start(pod)
        monkeypatch.setattr(lab, "start_pod", self.start)
        monkeypatch.setattr(lab, "stop_pod", lambda pod: self.pods.pop(pod["metadata"]["uid"], 0))

    def files(self, app):
        data = self.lab.secret_data(app, f"{app}-tls")
        return app, data["tls.crt"] + data["tls.key"], self.bundle(app)

    def bundle(self, app):
        return self.lab.get("ConfigMap", app, BUNDLE)["data"]["ca.crt"].encode()

    def start(self, pod):
        if (app := pod["metadata"]["namespace"]) in APPS:
            self.pods[pod["metadata"]["uid"]] = self.files(app)
        return True

    def check(self):
        held = {*map(self.files, APPS), *self.pods.copy().values()}
        for client, server in set(product(held, held)) - self.tried:
            self.tried.add((client, server))
            try:
                shake_hands(
                    tls_context(ssl.PROTOCOL_TLS_CLIENT, *client[1:]),
                    tls_context(ssl.PROTOCOL_TLS_SERVER, *server[1:]),
                    f"{server[0]}.{server[0]}.svc",
                )
            except ssl.SSLError as error:
                self.failures.append(f"{client[0]} to {server[0]}: {error}")


class World:
    def __init__(self, lab, stack, monkeypatch):
        self.lab, self.stack, self.traffic = lab, stack, Traffic(lab, monkeypatch)
        self.controllers = CertManager(lab, stack.objects)
        self.old = self.ca()

    def ca(self):
        return read_value(self.lab.secret_data(HOME, CA)["tls.crt"]).certificates[0]

    def sources(self):
        return self.lab.get("Bundle", "", BUNDLE)["spec"]["sources"]

    def act(self):
        self.controllers.reconcile()
        self.traffic.check()

    def trusted(self):
        """By the running pods."""
        return {frozenset(read_value(cas).certificates) for *_, cas in self.traffic.pods.values()}

    def assert_changed_without_outage(self):
        self.traffic.check()
        assert self.traffic.failures == []
        assert self.ca().key_sha256 != self.old.key_sha256
        assert self.trusted() == {frozenset([self.ca()])}


@pytest.fixture
def world(lab, install, monkeypatch):
    yield World(lab, install(stacks.cert_manager), monkeypatch)
    for app in APPS:
        lab.delete("ConfigMap", app, BUNDLE)


def test_the_stack_is_healthy_and_its_ca_changes_with_no_failed_handshake(world, command):
    scopes = [f"--namespace={each}" for each in (HOME, *APPS)]
    assert command("scan", *scopes, "--fail-on", "warning").status == 0
    sources = world.sources()
    with in_background(world.act):
        outcome = command("rotate", TARGET, "--renew", "--yes", "--settle=0")
    assert outcome.status == 0
    world.assert_changed_without_outage()
    assert world.sources() == sources
    copy = world.lab.get("ConfigMap", APPS[0], BUNDLE)
    assert [each["manager"] for each in copy["metadata"]["managedFields"]] == ["trust-manager"]
    assert command("rollback", outcome.id, "--yes").codes == {"no-way-back"}


def test_the_control_a_bare_renewal_of_the_ca_breaks_handshakes(world):
    issuing = {"type": "Issuing", "status": "True", "observedGeneration": 1}
    world.lab.patch("Certificate", HOME, f"{CA}/status", {"status": {"conditions": [issuing]}})
    world.act()
    assert world.traffic.failures


def test_a_failed_issuance_waits_with_both_cas_trusted_and_can_go_on(world, command, monkeypatch):
    lab, issue = world.lab, world.controllers.issue
    roots = manifests.config_map(HOME, "roots", {"ca.crt": world.old.pem})
    world.stack.add(roots)
    sources = [{"configMap": {"name": "roots", "key": "ca.crt"}}]
    lab.patch("Bundle", "", BUNDLE, {"spec": {"sources": sources}})
    world.act()

    def deny_one(certificate):
        status = certificate["status"]
        if certificate["metadata"]["name"] != APPS[1]:
            issue(certificate)
        elif status["conditions"][-1]["type"] == "Issuing":
            status["conditions"][-1] |= {"status": "False", "reason": "Denied", "message": "No."}
            world.controllers.set_status(certificate, status, "cert-manager-certificates-issuing")

    world.controllers.issue = deny_one
    with in_background(world.act):
        outcome = command("rotate", TARGET, "--renew", "--yes", "--settle=0")
        assert (outcome.status, "Denied: No." in outcome.output) == (5, True)
        assert world.trusted() == {frozenset([world.old, world.ca()])}
        stopped = command("rollback", outcome.id, "--yes")
        assert (stopped.status, "cannot roll back" in stopped.output) == (5, True)
        world.controllers.issue = issue
        assert command("resume", outcome.id).status == 0
    world.assert_changed_without_outage()
    assert read_value(world.traffic.bundle(APPS[0])).certificates == (world.ca(),)


def test_a_workload_that_appears_after_the_plan_holds_back_the_renewal(world, command):
    def act():
        if len(world.sources()) > 1 and not world.lab.find("Deployment", APPS[0], "late"):
            world.stack.add(manifests.workload(APPS[0], "late", None, {BUNDLE: "/etc/trust"}))
            world.stack.settled()
        world.act()

    with in_background(act):
        outcome = command("rotate", TARGET, "--renew", "--yes", "--settle=0")
    assert (outcome.status, f"Deployment {APPS[0]}/late" in outcome.output) == (5, True)
    assert (world.ca(), world.traffic.failures) == (world.old, [])


def test_a_leaked_ca_is_renewed_only_with_a_new_key(world, command):
    def set_policy(policy):
        world.lab.patch(
            "Certificate", HOME, CA, {"spec": {"privateKey": {"rotationPolicy": policy}}}
        )

    compromised.mark(ADMIN, world.old.pem)
    leaf = f"{APPS[0]}/{APPS[0]}-tls"
    assert command("rotate", leaf, "--renew", "--yes").codes == {"compromised-key"}
    set_policy("Never")
    assert command("rotate", TARGET, "--renew", "--yes").codes == {"compromised-key"}

    set_policy(None)
    with in_background(world.act):
        assert command("rotate", TARGET, "--renew", "--yes", "--settle=0").status == 0
    world.assert_changed_without_outage()


def test_a_renewal_that_keeps_a_leaked_key_after_all_restarts_nothing(world, command):
    app, name = APPS[0], f"{APPS[0]}-tls"
    data = world.lab.secret_data(app, name)
    compromised.mark(ADMIN, data["tls.crt"])
    same_key = {"tls.crt": certs.b64(certs.issue(app, key=load_key(data["tls.key"])).pem)}

    def as_before_1_18():
        if "ManuallyTriggered" in str(world.lab.get("Certificate", app, app).get("status")):
            world.lab.patch("Secret", app, name, {"data": same_key})

    with in_background(as_before_1_18):
        outcome = command("rotate", f"{app}/{name}", "--renew", "--yes", "--timeout=90")
    assert outcome.status == 5 and "(compromised-key)" in outcome.output
    assert not Step.objects.filter(kind="restart").exclude(state="pending").exists()
