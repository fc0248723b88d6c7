"""A key that is marked as compromised is replaced everywhere, and never comes back."""

import pytest
from msgspec.structs import replace

from certdash.discovery.snapshot import Ref
from certdash.inventory import compromised, store
from certdash.inventory.models import Cluster, CompromisedKey, Finding
from certdash.inventory.queries.keys import copies_of
from certdash.kube.reading import read_cluster
from certdash.lab import manifests
from certdash.pki import chains
from certdash.pki.reading import read_value
from certdash.rotation import goals, key_replacement, service
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.errors import Refused
from certdash.rotation.runner import loop
from tests import certs
from tests.fixtures.rotations import Site
from tests.rotation.fake_cluster import FakeClient, FakeCluster
from tests.rotation.scenario import ADMIN

TLS = Ref("Secret", "shop", "tls")


def mark(pair):
    return compromised.mark(ADMIN, pair.pem)[0]


def planned(shop, goal):
    with shop.at_clock_time():
        return service.plan(shop.cluster, goal, ADMIN, connections=shop.connections())


def codes(shop, goal):
    return {each.code for each in planned(shop, goal).planned.plan.problems}


def upload(pair):
    return goals.Replace(TLS, goals.uploaded(pair.chain_pem, pair.key_pem))


class Fleet:
    """The shop's cluster and a second one, as a server has them."""

    def __init__(self, shop, monkeypatch):
        self.shop, self.far = shop, Site(FakeCluster(shop.clock), "shop", None)
        self.far.lab.name, self.far.lab.url = "far", "https://far.invalid"
        self.far.lab.add("namespaces", "", {"metadata": {"name": "shop"}})
        Cluster.objects.create(name="far", server=self.far.lab.url)
        self.labs = {"fake": shop.lab, "far": self.far.lab}
        monkeypatch.setattr(Connections, "target", lambda _, name: self.labs[name])
        monkeypatch.setattr("certdash.rotation.clusters.connections.connect", FakeClient)

    def scan(self):
        self.shop.clock.skip(seconds=2)
        with self.shop.at_clock_time():
            for cluster in Cluster.objects.all():
                store.record(cluster, read_cluster(FakeClient(self.labs[cluster.name])))
        found = Finding.objects.open().filter(code="published-key")
        return {f"{each.cluster}/{each.name}" for each in found}

    def watch(self, step):
        if step.kind == "write":
            self.scan()
            self.shop.clock.skip(seconds=2)

    def replace(self, pair):
        """Runs what one click plans, and returns the plans."""
        key, plans = pair.parsed.key_sha256, []
        for cluster, goal in key_replacement.proposals(copies_of(key, ADMIN), ADMIN):
            with self.shop.at_clock_time():
                rotation = service.save(service.plan(cluster, goal, ADMIN))
                service.start(rotation, ADMIN, accept=["outside-clients"])
            loop.run(rotation.pk, on_step=self.watch, clock=self.shop.clock)
            rotation.refresh_from_db()
            assert (rotation.state, rotation.message) == ("done", "Finished.")
            plans.append(rotation.plan)
        return plans


@pytest.fixture
def fleet(transactional_db, shop, monkeypatch):
    return Fleet(shop, monkeypatch)


def test_one_plan_replaces_every_certificate_and_copy_of_the_key(shop, fleet):
    far, key, far_ca = fleet.far, shop.old.key, certs.authority("Far CA")
    shop.secret("ca", shop.ca)
    shop.secret("own", certs.issue("own.test", 50, key=key))
    shop.lab.create(manifests.secret("shop", "backup", {"old.key": shop.old.key_pem}))
    shop.lab.create(manifests.secret("shop", "java", {"store.p12": shop.old.pkcs12()}))
    two = {f"{n}.crt": certs.issue(f"{n}.test", 50, shop.ca, key=key).pem for n in "ab"}
    shop.lab.create(manifests.secret("shop", "two", two | {"shared.key": shop.old.key_pem}))
    far.secret("ca", far_ca)
    far.secret("api", certs.issue("api.test", 50, far_ca, key=key))
    far.deploy("api", ["api"], replicas=1)
    assert fleet.scan() == set()

    mark(shop.old)
    names = {"fake/tls", "fake/own", "fake/backup", "fake/java", "fake/two", "far/api"}
    assert fleet.scan() == names
    (plan,) = fleet.replace(shop.old)

    assert fleet.scan() == set()
    assert "could have stored a copy" in str(plan.notes)
    assert (far.leaf("api").names, far.restarts("api")) == (("api.test",), 1)
    assert chains.signed_by(far.leaf("api"), far_ca.parsed)
    assert read_value(shop.data("backup")["old.key"]).keys == (shop.leaf().key_sha256,)
    shop.assert_consistent()


@pytest.mark.parametrize("leaked", ["root", "intermediate", "root without its key"])
def test_a_leaked_ca_is_trusted_nowhere_at_the_end(shop, fleet, leaked):
    middle = certs.authority("Middle", 900, shop.ca)
    fleet.far.lab.create(manifests.config_map("shop", "roots", {"ca.crt": shop.ca.pem}))
    fleet.far.secret("api", certs.issue("api.test", 50, shop.ca))
    if leaked != "root without its key":
        shop.secret("ca", shop.ca)
        shop.secret("middle", middle)
    mark(key := middle if leaked == "intermediate" else shop.ca)
    assert fleet.scan()

    assert len(fleet.replace(key)) == 1

    assert fleet.scan() == set()
    shop.assert_wholly_new()
    roots = fleet.far.lab.get("ConfigMap", "shop", "roots")["data"]["ca.crt"].encode()
    (root,) = read_value(roots).certificates
    assert root != shop.ca.parsed and chains.signed_by(fleet.far.leaf("api"), root)


@pytest.mark.parametrize("copy", ["immutable", "in a file"])
def test_a_rotation_that_leaves_a_copy_says_so_when_it_ends(shop, copy):
    data = shop.old.tls() if copy == "immutable" else {"app.conf": b"key:\n" + shop.old.key_pem}
    shop.lab.create(manifests.secret("shop", "left", data) | {"immutable": copy == "immutable"})
    mark(shop.old)
    shop.start_goal(replace(upload(certs.issue("shop.test", 90, shop.ca)), copies=True))
    assert shop.run() == "done" and "not replace every copy" in shop.rotation.message
    kept = [
        each.obj for each in shop.rotation.plan.notes if "keeps the compromised" in each.message
    ]
    assert [each.ref.name for each in kept] == ["left"]


def test_a_self_signed_server_that_claims_to_be_a_ca_keeps_its_name(shop, fleet):
    shop.secret("own", own := certs.authority("own.test"))
    mark(own)
    fleet.scan()
    fleet.replace(own)
    assert (fleet.scan(), shop.leaf("own").subject) == (set(), "CN=own.test")


def test_pods_keep_the_finding_open_until_they_restart(shop, fleet):
    mark(shop.old)
    fleet.scan()
    opened = Finding.objects.get(code="published-key")
    shop.clock.skip(minutes=1)
    new = certs.issue("shop.test", 90, shop.ca).tls()
    shop.lab.patch("Secret", "shop", "tls", {"data": {k: certs.b64(v) for k, v in new.items()}})
    fleet.scan()

    opened.refresh_from_db()
    assert not opened.resolved_at and "1 pod of Deployment shop/web" in opened.message
    assert [each.title for each in fleet.replace(shop.old)] == [f"Restart the stale pods of {TLS}"]
    assert fleet.scan() == set()


def test_no_plan_may_use_the_key_or_rely_on_it(shop):
    shop.secret("ca", shop.ca)
    stranger = certs.authority("Stranger")
    same_key = certs.issue("shop.test", 90, shop.ca, key=shop.old.key)
    # By the fingerprint of a certificate that no scan has stored.
    compromised.mark(ADMIN, shop.old.sha256.encode())
    mark(stranger)
    secret = goals.NewSecret(Ref("Secret", "shop", "new"), {"k": stranger.key_pem})
    trust = goals.EditTrust(Ref("Secret", "shop", "trust"), "ca.crt", (stranger.der,))
    for goal in (upload(same_key), goals.CreateSecrets((secret,), "Create"), trust):
        assert codes(shop, goal) == {"compromised-key"}
    with pytest.raises(Refused, match="marked as compromised"):
        shop.start_goal(upload(same_key), accept=["compromised-key", "published-key"])
    assert codes(shop, goals.Replace(TLS, goals.Reissue())) == set()

    mark(shop.ca)
    assert "compromised-key" in codes(shop, goals.Replace(TLS, goals.Reissue()))
    assert "compromised-key" in codes(shop, goals.Replace(TLS, goals.NewCa(), keep_old_ca=True))
    assert codes(shop, goals.Replace(TLS, goals.NewCa())) == set()


def test_a_root_that_still_vouches_for_a_leaked_intermediate_needs_confirmation(shop):
    shop.secret("ca", shop.ca)
    shop.secret("middle", middle := certs.authority("Middle", 900, shop.ca))
    mark(middle)
    goal = goals.Replace(Ref("Secret", "shop", "middle"), goals.Reissue())
    assert codes(shop, goal) == {"compromised-ca"}


def test_a_plan_from_before_the_mark_neither_starts_nor_runs(shop):
    new = certs.issue("shop.test", 90, shop.ca)
    draft = service.save(planned(shop, upload(new)))
    row = mark(new)
    with pytest.raises(Refused) as refused:
        service.start(draft, ADMIN)
    assert refused.value.problems[0].code == "compromised-key"

    compromised.unmark(ADMIN, row)
    shop.start_upload(new)
    mark(new)
    assert shop.run() == "refused" and "(compromised-key)" in shop.rotation.message
    shop.assert_wholly_old()


def test_a_failed_rollout_waits_with_the_new_key_and_can_be_tried_again(shop):
    mark(shop.old)
    shop.pods_fail = lambda app: True
    shop.start_upload(new := certs.issue("shop.test", 90, shop.ca))

    assert (shop.run(), shop.leaf()) == ("compromised-key", new.parsed)
    assert "Nothing was rolled back" in shop.rotation.message
    with pytest.raises(Refused, match="would bring back"):
        shop.stop(accept=["unsafe-rollback"])

    shop.pods_fail = lambda app: False
    for pod in shop.lab.pods("shop", "web"):
        shop.lab.delete("Pod", "shop", pod["metadata"]["name"])
    shop.confirm()
    assert shop.run() == "done"
    with pytest.raises(Refused, match="would bring back"):
        shop.undo()
    compromised.unmark(ADMIN, CompromisedKey.objects.get())
    shop.undo()
    assert shop.run() == "rolled-back"


def test_a_mark_halts_an_undo_that_has_begun(shop):
    shop.start()
    assert shop.run() == "done"
    new = shop.leaf()
    shop.undo()
    on_step = shop.after_step(0, lambda: mark(shop.old), in_rollback=True)
    assert (shop.run(on_step), shop.leaf()) == ("compromised-key", new)
    shop.confirm(accept=["unsafe-rollback"])
    assert (shop.run(), shop.leaf()) == ("compromised-key", new)


def test_a_failure_before_the_key_is_replaced_still_rolls_back(shop):
    mark(shop.ca)
    shop.fail_nth_pod("client", 1)
    shop.start()
    assert shop.run() == "rolled-back"
    shop.assert_wholly_old()
