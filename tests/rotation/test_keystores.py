"""Rotations of Java's keystores. Java itself judges every pair of stores that pods ever hold."""

import itertools
from types import SimpleNamespace

import pytest
from django.utils import timezone

from certdash.discovery.snapshot import Ref
from certdash.errors import UsageError
from certdash.lab import manifests, stacks
from certdash.pki.reading import read_value
from certdash.rotation import service
from certdash.rotation.actions.waits import stored_leaf
from certdash.rotation.goals import EditTrust, NewCa, Reissue, Replace, Upload
from certdash.rotation.plan import ClusterObject
from tests import certs
from tests.rotation.fake_cluster import FakeClient
from tests.rotation.scenario import ADMIN, Scenario

PASSWORD = "a-store-password"


class JavaScenario(Scenario):
    """`server` and `caller` each mount a Secret of that name, with the password in their env."""

    def __init__(self, fake_cluster, monkeypatch, java):
        self.java, self.seen = java, set()
        super().__init__(fake_cluster, monkeypatch)
        self.server, self.caller = (certs.issue(f"{n}.test", 2, self.ca) for n in ("a", "b"))
        self.lab.create(manifests.secret("shop", "passwords", {"stores": PASSWORD}))

    def run_with(self, app, kind, keys, trust=None, key_password="", **options):
        data = {"keys": self.java.make(kind, PASSWORD, key_password, **keys)}
        if trust:
            data["trust"] = self.java.make(kind, PASSWORD, **trust)
        self.lab.create(manifests.secret("shop", app, data) | options)
        deployment = manifests.workload("shop", app, {app: "/stores"}, replicas=1)
        source = {"secretKeyRef": {"name": "passwords", "key": "stores"}}
        container = deployment["spec"]["template"]["spec"]["containers"][0]
        container["env"] = [{"name": "KEYSTORE_PASSWORD", "valueFrom": source}]
        self.lab.create(deployment)
        self.lab.wait_for_rollout("shop", app)
        self.old_content = self.content()

    def run_both(self, kind, **options):
        """The caller's one file is both its keystore and its truststore."""
        root = {"root": ("trusted", self.ca)}
        self.run_with("server", kind, {"own": ("key", self.server)}, root, **options)
        self.run_with("caller", kind, {"own": ("key", self.caller), **root})

    def stores(self, app):
        held = [files for pod in self.running.of(app) for files in pod.values()]
        return [(files["keys"], files.get("trust", files["keys"])) for files in held]

    def check_trust(self):
        self.seen.update(itertools.product(self.stores("server"), self.stores("caller")))

    def assert_every_handshake_worked(self, at_least):
        assert len(self.seen) >= at_least
        assert {self.java.handshake(PASSWORD, *sides) for sides in self.seen} == {"accepted"}

    def entries(self, name, key="keys"):
        return self.java.entries(self.data(name)[key], PASSWORD)

    def plan(self, goal):
        with self.at_clock_time():
            return service.plan(self.cluster, goal, ADMIN, connections=self.connections())

    def carry_out(self, goal):
        with self.at_clock_time():
            self.rotation = service.save(self.plan(goal))
            service.start(self.rotation, ADMIN)
        assert self.run() == "done"


@pytest.fixture
def site(monkeypatch, java, db, fake_cluster):
    fake_cluster.clock.time = timezone.now()  # Java judges dates by the real time
    return JavaScenario(fake_cluster, monkeypatch, java)


def upload(pair):
    return Upload(pair.key_pem, (pair.der,))


def replacing(name, source):
    return Replace(Ref("Secret", "shop", name), source)


@pytest.mark.parametrize("kind", ["PKCS12", "JKS"])
def test_a_ca_change_and_its_undo_break_no_handshake(site, kind):
    site.run_both(kind)
    (old_caller,) = site.stores("caller")
    site.carry_out(replacing("server", NewCa()))
    (ca,) = site.certificates("trust", "ca.crt")
    assert ca != site.ca.parsed
    assert site.entries("server", "trust") == {"root": ("trusted", ca.sha256)}
    caller = site.entries("caller")
    assert (caller.keys(), caller["root"][1:], caller["own"][2:]) == (
        {"own", "root"},
        *[(ca.sha256,)] * 2,
    )
    assert "failed" in site.java.handshake(PASSWORD, site.stores("server")[0], old_caller)
    kept = repr(
        [site.rotation.decrypted_values(), site.rotation.plan, *site.rotation.steps.values()]
    )
    assert PASSWORD not in kept

    site.undo()
    assert site.run() == "rolled-back"
    assert site.content() == site.old_content
    site.assert_every_handshake_worked(at_least=6)


def test_a_failure_rolls_the_keystores_back(site):
    site.run_both("PKCS12")
    site.fail_nth_pod("server", 2)
    site.start(secret="server")
    assert site.run() == "rolled-back"
    assert site.content() == site.old_content
    site.assert_every_handshake_worked(at_least=3)


def test_a_rollback_sees_that_a_keystores_old_certificate_has_expired(site):
    site.run_both("PKCS12")
    site.carry_out(replacing("server", upload(certs.issue("a.test", 90, site.ca))))
    site.clock.skip(days=3)
    site.undo()
    assert site.run() == "unsafe-rollback"
    assert "a.test, which expired" in site.rotation.message


def test_a_reissue_takes_the_cas_key_from_a_keystore_and_follows_a_pin(site):
    site.run_with("signer", "PKCS12", {"ca": ("key", site.ca)})
    site.run_with("server", "PKCS12", {"own": ("key", site.server)}, {"root": ("trusted", site.ca)})
    site.run_with(
        "caller", "JKS", {"own": ("key", site.caller)}, {"peer": ("trusted", site.server)}
    )
    site.carry_out(replacing("server", Reissue()))
    _, leaf, issuer = site.entries("server")["own"]
    assert leaf != site.server.sha256 and issuer == site.ca.sha256
    assert site.entries("caller", "trust") == {"peer": ("trusted", leaf)}
    site.assert_every_handshake_worked(at_least=3)


def test_an_immutable_keystore_moves_to_a_new_name(site):
    site.run_both("PKCS12", immutable=True)
    site.carry_out(replacing("server", NewCa()))
    assert site.stores("server")[0][0] != site.old_content["server"]["keys"]
    site.assert_every_handshake_worked(at_least=6)


def test_an_upload_replaces_the_entry_with_its_names(site):
    site.run_with("server", "PKCS12", {"a": ("key", site.server), "b": ("key", site.caller)})
    with pytest.raises(UsageError, match="holds several private keys"):
        site.plan(replacing("server", upload(certs.issue("c.test", 90, site.ca))))
    new = certs.issue("b.test", 90, site.ca)
    site.carry_out(replacing("server", upload(new)))
    leaves = {alias: entry[1] for alias, entry in site.entries("server").items()}
    assert leaves == {"a": site.server.sha256, "b": new.sha256}


def test_a_ca_change_replaces_every_entry_under_it(site):
    site.run_with("server", "PKCS12", {"a": ("key", site.server), "b": ("key", site.caller)})
    site.carry_out(replacing("server", NewCa()))
    leaves = {entry[1] for entry in site.entries("server").values()}
    assert len(leaves - {site.server.sha256, site.caller.sha256}) == 2


def test_a_trust_edit(site):
    other, new = certs.authority("Other"), certs.authority("New")
    trust = {"root": ("trusted", site.ca), "partner": ("trusted", other)}
    site.run_with("server", "PKCS12", {"own": ("key", site.server)}, trust)
    site.carry_out(EditTrust(Ref("Secret", "shop", "server"), "", (new.der,), (other.sha256,)))
    expected = {"root": ("trusted", site.ca.sha256), "partner": ("trusted", new.sha256)}
    assert site.entries("server", "trust") == expected


def test_a_key_whose_password_is_unknown_is_refused_or_confirmed(site):
    site.run_with("server", "JKS", {"own": ("key", site.server)}, key_password="nowhere")
    assert read_value(site.data("server")["keys"]).certificates[0] == site.server.parsed
    (problem,) = site.plan(replacing("server", NewCa())).planned.plan.problems
    assert problem.code == "not-editable" and "certdash.io/password-from" in problem.message
    plan = site.plan(replacing("tls", NewCa())).planned.plan
    assert "stale-keystore" in {problem.code for problem in plan.problems}


def test_the_java_stack_on_a_real_control_plane(install, lab, command, java):
    stack = install(stacks.java_service)
    before = lab.secret_data("orders", "orders-stores")
    outcome = command("rotate", "orders/orders-stores", "--new-ca", "--yes")
    assert outcome.status == 0
    after = lab.secret_data("orders", "orders-stores")
    password = lab.secret_data("orders", "orders-passwords")["tls"].decode()
    _, _, root = java.entries(after["keystore.p12"], password)["server"]
    trusted = java.entries(after["truststore.p12"], after["truststore.password"].decode().strip())
    assert trusted == {"ca": ("trusted", root)} and root != stack.pairs["ca"].sha256
    assert password not in outcome.output
    assert command("rollback", outcome.id).status == 0
    assert lab.secret_data("orders", "orders-stores") == before


def test_a_wait_for_a_renewal_can_open_the_keystore(site):
    site.run_with("server", "PKCS12", {"own": ("key", site.server)})
    run = SimpleNamespace(client=FakeClient(site.lab))
    target = ClusterObject(site.lab.name, Ref("Secret", "shop", "server"))
    assert stored_leaf(run, target, "keys") == site.server.sha256
