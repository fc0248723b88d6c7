"""The part that a watch evaluates gives the verdicts of the whole cluster, and no others change.

After a change to a rule that reads other namespaces, run this with CERTDASH_TEST_SEEDS=200.
"""

import datetime as dt
import os
import random
from collections import defaultdict
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from certdash.discovery.history import carry_over
from certdash.discovery.snapshot import Probe, Ref
from certdash.inventory.models import Cluster
from certdash.inventory.store.cache import StoredInventory
from certdash.inventory.store.evaluation import Inputs, PartialEvaluator, evaluate
from certdash.lab.certs import issue
from certdash.lab.manifests import config_map, secret, workload
from certdash.rules.types import Policy
from tests.certs import revocation_list
from tests.discovery.builders import controlled_by, custom, running_pod
from tests.inventory.changing import CERT_MANAGER, TENANTS, Changing, Offline, parsed

SEEDS, STEPS = range(int(os.environ.get("CERTDASH_TEST_SEEDS", 12))), 48


def verdicts(evaluation):
    _, snapshot, assessment = evaluation
    found = defaultdict(set)
    for each in snapshot.locations:
        verdict = assessment.statuses[each.identity], assessment.outlooks[each.identity]
        found[each.ref.namespace].add((each, verdict))
    for each in assessment.findings:
        found[each.ref.namespace].add(each)
    return found


class Comparison:
    """Keeps the inventory in memory, which is far quicker than SQL."""

    def __init__(self, world):
        self.world, self.probes, self.partial = world, {}, None
        self.stored = StoredInventory(Cluster.objects.get_or_create(name="prod")[0], ())
        self.check()

    def probed(self, namespace, probes):
        self.probes[namespace] = probes
        self.partial.outdated.add(namespace)

    def source(self, namespaces):
        watched, now = self.watched, self.world.now
        fresh = watched.snapshot if namespaces is None else watched.part(namespaces)
        names = sorted(self.probes if namespaces is None else namespaces)
        probes = [each for name in names for each in self.probes.get(name, ())]
        return replace(carry_over(self.stored.snapshot(namespaces), fresh, now, now), probes=probes)

    def check(self, label=None):
        """Returns the namespaces that were left alone."""
        self.watched, now, partial = self.world.watched(), self.world.now, self.partial
        inputs, outside = Inputs((), lambda _: Policy(), (), ()), {}
        whole, facts = evaluate(self.source, None, inputs, now)
        expected, snapshot = verdicts(whole), whole.snapshot
        is_partial = partial and partial.notice(self.watched)
        if part := is_partial and partial.evaluate(self.source, self.stored, now):
            outside = {name: old for name, old in self.known.items() if name not in part.namespaces}
            assert outside | verdicts(part) == expected, (label, part.namespaces)
            partial.settle(set())
        else:
            self.partial = PartialEvaluator(self.watched, inputs, now)
            self.partial.index.fill(facts)
        rows = {each.identity: SimpleNamespace(location=each) for each in snapshot.locations}
        self.stored.put(None, rows)
        self.stored.metadata, self.known = replace(snapshot, locations=(), probes=()), expected
        self.findings = {(each.ref.namespace, each.code) for each in whole.assessment.findings}
        return set(outside)


def test_random_changes(db):
    spared = 0
    for seed in SEEDS:
        world = Changing(random.Random(seed))
        comparison = Comparison(world)
        for step in range(STEPS):
            change = world.change()
            if seed % 3 == 0 and world.maybe(0.4):
                comparison.probed(name := world.pick(TENANTS), world.probes(name))
            spared += bool(comparison.check((seed, step, change)))
    assert spared > len(SEEDS) * STEPS / 2


# Chance seldom brings these about.

ROOT, OTHER = issue("Root", 3000, ca=True), issue("Other", 3000, ca=True)
OLD, NEW = (issue("shop.test", days, ROOT) for days in (100, 300))


@pytest.fixture
def world(db):
    return Offline()


def mounting(namespace, secrets=None, config_maps=None):
    deployment = workload(namespace, "web", secrets, config_maps)
    spec, owners = deployment["spec"]["template"]["spec"], controlled_by("Deployment", "web")
    pod = running_pod("web-0", spec, "2020-01-01T00:00:00Z", namespace, ownerReferences=owners)
    return deployment, pod


def serving(pair, purpose, namespace, at, pod_in=""):
    parent = Ref("Ingress" if purpose == "host" else "Deployment", namespace, "web")
    seen = {"certificates": parsed(pair), "checked_at": at, "served_at": at}
    return [
        Probe(purpose, Ref("Pod", pod_in or namespace, "web-0"), 443, "shop.test", parent, **seen)
    ]


def test_a_meshs_anchors_change_to_a_ca_that_is_in_use_already(world):
    world.put(
        secret("istio-system", "cacerts", {"ca-cert.pem": ROOT.pem, "ca-key.pem": ROOT.key_pem})
    )
    for namespace, name, ca in (
        ("z", "trust", OTHER),
        *((n, "istio-ca-root-cert", ROOT) for n in "ab"),
    ):
        world.put(config_map(namespace, name, {"root-cert.pem": ca.pem}))
        world.put(*mounting(namespace, None, {name: "/trust"}))
    comparison = Comparison(world)
    world.put(config_map("a", "istio-ca-root-cert", {"root-cert.pem": OTHER.pem}))
    comparison.check()
    assert ("istio-system", "untrusted-certificate") in comparison.findings


@pytest.mark.parametrize("minutes", [0, 10])
def test_a_host_serves_what_another_namespace_has_just_replaced(world, minutes):
    world.put(secret("edge", "tls", OLD.tls()), *mounting("edge", {"tls": "/tls"}))
    comparison, at = Comparison(world), world.now + dt.timedelta(minutes=minutes)
    world.put(secret("edge", "tls", NEW.tls()))
    comparison.probed("edge", serving(OLD, "pod", "edge", at) if minutes else [])
    comparison.check()
    comparison.probed("shop", serving(OLD, "host", "shop", at, pod_in="edge"))
    comparison.check()
    assert "shop" not in comparison.known


def test_a_pod_serves_its_own_certificate_and_uses_a_key_in_another_namespace(world):
    world.put(config_map("shop", "istio-ca-root-cert", {"root-cert.pem": OTHER.pem}))
    world.put(*mounting("shop", None, {"istio-ca-root-cert": "/trust"}))
    world.put(
        secret("istio-system", "cacerts", {"ca-cert.pem": ROOT.pem, "ca-key.pem": ROOT.key_pem})
    )
    comparison = Comparison(world)
    comparison.probed("shop", serving(issue("own.test", 3), "pod", "shop", world.now))
    comparison.check()
    assert ("shop", "expiring") in comparison.findings


def test_a_copy_stops_renewing_when_its_original_has_been_issuing_for_too_long(world):
    managed = {"cert-manager.io/certificate-name": "tls"}
    since = {"type": "Issuing", "status": "True", "lastTransitionTime": f"{world.now:%FT%TZ}"}
    world.put(
        custom(
            CERT_MANAGER, "Certificate", "a", "tls", {"secretName": "tls"}, {"conditions": [since]}
        ),
        secret("a", "tls", NEW.tls(), annotations=managed),
        *(
            secret(name, "tls", NEW.tls(), annotations={"certdash.io/renews-at-days": "9"})
            for name in "bcd"
        ),
    )
    comparison = Comparison(world)
    assert all(status.renews for _, (status, _) in comparison.known["c"])
    world.now += dt.timedelta(hours=1)
    comparison.partial.outdated.add("a")
    comparison.check()
    assert not any(status.renews for _, (status, _) in comparison.known["c"])


def test_a_pod_takes_up_the_key_of_a_ca_that_seemed_left_over(world):
    former = issue("Root 2020", 2000, ca=True, lifetime=3000)
    world.put(secret("pki", "ca", ROOT.tls()), secret("former", "ca", former.tls()))
    world.put(secret("shop", "tls", NEW.tls()), config_map("shop", "trust", {"ca.crt": former.pem}))
    world.put(*mounting("shop", {"tls": "/tls"}, {"trust": "/trust"}))
    comparison = Comparison(world)
    assert ("shop", "untrusted-certificate") in comparison.findings
    world.put(*mounting("former", {"ca": "/ca"}))
    comparison.check()
    assert ("shop", "untrusted-certificate") not in comparison.findings


def test_a_server_is_reinstalled_under_a_ca_of_the_same_name(world):
    def install(ca):
        world.put(secret("db", "tls", issue("db", 90, ca).tls(ca=ca)))

    first, second = (issue("db-ca", 900, ca=True) for _ in range(2))
    client = issue("shop", 90, first, usages=["clientAuth"])
    world.put(secret("shop", "tls", client.tls(ca=first)), *mounting("shop", {"tls": "/tls"}))
    world.put(*mounting("db", {"tls": "/tls"}))
    install(first)
    comparison = Comparison(world)
    install(second)
    comparison.check()
    assert ("shop", "untrusted-certificate") in comparison.findings
    install(issue("db-ca", 900, ca=True, key=second.key))
    comparison.check()


@pytest.mark.parametrize("last", ["client", "list", "CA"])
def test_a_list_revokes_a_certificate_in_another_namespace(world, last):
    crl = revocation_list(ROOT, 25, revoked=[NEW.cert.serial_number])
    objects = {
        "client": secret("shop", "tls", NEW.tls()),
        "list": secret("edge", "lists", {"ca.crl": crl}),
        "CA": config_map("pki", "trust", {"ca.crt": ROOT.pem}),
    }
    world.put(*(each for name, each in objects.items() if name != last))
    comparison = Comparison(world)
    assert ("shop", "revoked") not in comparison.findings
    world.put(objects[last])
    comparison.check()
    assert ("shop", "revoked") in comparison.findings
    world.put(secret("edge", "lists", {"ca.crl": revocation_list(ROOT, 26)}))
    comparison.check()
    assert ("shop", "revoked") not in comparison.findings
