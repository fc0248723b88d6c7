"""A watch evaluates and writes only what a change concerns, and stores what a scan would."""

import datetime as dt
import os
import random
from collections import Counter
from contextlib import contextmanager

import pytest
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from certdash.alerts import snoozing
from certdash.inventory import models, store
from certdash.inventory.signals import snapshot_recorded
from certdash.inventory.store import cache, recording
from certdash.inventory.store.loading import load_part
from certdash.inventory.store.probes import save_probes
from certdash.lab import stacks
from certdash.lab.certs import issue
from certdash.lab.manifests import config_map, secret, workload
from certdash.rules.types import Finding
from tests import certs
from tests.inventory.changing import TENANTS, Changing, Offline
from tests.pages import making

STACKS = [(stacks.agones, stacks.argocd), (stacks.istio,), (stacks.linkerd,), (stacks.strimzi,)]
SEEDS = range(int(os.environ.get("CERTDASH_TEST_SEEDS", len(STACKS))))
STEPS = 16
PLACE = ("location__kind", "location__namespace", "location__name", "location__key")
OF_LOCATIONS = ("Finding", "Consumer", "FurtherExpiry", "EarlierBundle", "ServedHost", "SearchText")


@pytest.fixture
def cluster(db):
    return models.Cluster.objects.create(name="prod")


@pytest.fixture
def evaluated():
    """The namespaces of each evaluation that was stored."""
    seen = []

    def note(namespaces, **_):
        seen.append(namespaces)

    snapshot_recorded.connect(note)
    yield seen
    snapshot_recorded.disconnect(note)


def stored_rows():
    """All that is stored of a cluster, without the rows' ids."""
    found = Counter()
    for name in (*OF_LOCATIONS, "Location", "FacetCount", "Change", "SnapshotMetadata"):
        model = getattr(models, name)
        columns = [f.attname for f in model._meta.fields if f.name not in ("id", "location")]
        columns += PLACE if name in OF_LOCATIONS else ()
        # A whole number of seconds is a float once it has been read back from JSON.
        rows = (repr((name, *row)) for row in model.objects.values_list(*columns))
        found.update(row.replace(".0,", ",").replace(".0}", "}") for row in rows)
    return found


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def probe(cluster, world, namespace):
    rows, part = Q(namespace=namespace), load_part(cluster, [namespace])
    save_probes(cluster, part, world.probes(namespace), rows, lambda _: True)


@pytest.mark.parametrize("seed", SEEDS)
def test_after_any_changes_a_watch_stores_what_a_scan_would(cluster, evaluated, seed, monkeypatch):
    monkeypatch.setattr(recording, "FEW_NAMESPACES", 0)
    rng = random.Random(seed)
    world, watch = Changing(rng, *STACKS[seed % len(STACKS)]), store.Recorder(cluster)
    other, is_probed = models.Cluster.objects.get(), seed % 3 == 0
    for _ in range(rng.choice([15, 40])):
        world.change()
    for step in range(STEPS):
        changes = [world.change() for _ in range(rng.choice([1, 1, 1, 3]))]
        if is_probed and world.maybe():
            probe(other, world, rng.choice(TENANTS))
        if world.maybe(0.15):  # a scan comes between the changes, after a moment or after days
            world.now += rng.choice([dt.timedelta(0), dt.timedelta(hours=1), dt.timedelta(days=4)])
            models.Cluster.objects.update(scanned_at=world.now)
            store.record(other, world.scanned(), world.now)
            changes += ["scan", world.change()]
        if world.maybe(0.3):
            watch.prepare(world.now)
        with undone():
            store.record(other, world.scanned(), world.now)
            expected = stored_rows()
        evaluated.pop()
        watch.record_watched(world.watched(), world.now, world.now)
        found = stored_rows()
        wrong = [f"lacks {row}" for row in expected - found]
        wrong += [f"has {row}" for row in found - expected]
        if wrong:
            pytest.fail("\n".join([f"Step {step}, {changes}, in {evaluated[-1]}:", *wrong]))
    assert any(each is not None for each in evaluated)


ROOT = issue("Root", 3000, ca=True)
ISSUING = issue("Issuing CA", 900, ROOT, ca=True)


def renew(fleet, namespace, days=300):
    pair = issue(f"api.{namespace}", days, ISSUING)
    fleet.put(secret(namespace, "api-tls", pair.tls(ISSUING, ca=ROOT)))


@pytest.fixture
def fleet():
    fleet, wildcard = Offline(), issue("*.shop.test", 200, ISSUING)
    for namespace in TENANTS:
        renew(fleet, namespace, 100)
        fleet.put(
            secret(namespace, "web-tls", wildcard.tls(ISSUING, ca=ROOT)),
            config_map(namespace, "kube-root-ca.crt", {"ca.crt": ROOT.pem}),
            workload(namespace, "api", {"api-tls": "/tls", "web-tls": "/web"}),
        )
    return fleet


@pytest.fixture
def follow(cluster, fleet):
    watch = store.Recorder(cluster)

    def follow(now=None):
        watch.record_watched(fleet.watched(), now or timezone.now(), now)

    follow()
    return follow


def expiring():
    found = models.Finding.objects.open().filter(code="expiring", name="api-tls")
    return sorted(found.values_list("namespace", flat=True))


def test_a_renewal_or_a_new_workload_concerns_its_own_namespace(fleet, follow, evaluated):
    renew(fleet, "t2", days=3)
    follow()
    fleet.put(workload("t4", "web", {"web-tls": "/tls"}))
    follow()
    assert (evaluated, expiring()) == ([{"t2"}, {"t4"}], ["t2"])


def test_a_renewed_ca_concerns_all_that_rely_on_it(fleet, follow, evaluated):
    fleet.put(secret("pki", "root", issue("Root", 5000, ca=True, key=ROOT.key).tls()))
    follow()
    assert evaluated == [{"pki", *TENANTS}]


def test_another_clusters_ca_concerns_only_what_it_may_have_signed(fleet, follow, evaluated):
    outside = certs.authority("Outside", 3)
    fleet.put(secret("t3", "web-tls", issue("web", 300, outside).tls()))
    follow()
    making.store("other", making.bundle("pki/cas", outside, certs.authority("Unrelated")))
    renew(fleet, "t1")
    follow()
    assert evaluated[-1] == {"t1", "t3"}
    assert models.Finding.objects.get(code="chain-expires-first").namespace == "t3"


def test_after_another_writer_only_what_it_wrote_is_loaded(fleet, follow, evaluated, monkeypatch):
    other = models.Cluster.objects.get()
    renew(fleet, "t1", days=3)
    store.record(other, fleet.scanned())
    snoozing.write(list(models.Finding.objects.all()), snooze_reason="It is known.")
    held = other.locations.filter(namespace="t5").first()
    reverted = Finding("rotation-reverted", "critical", "It is back.", held.ref, held.key)
    store.sync_findings(other, reverted.code, [reverted])
    monkeypatch.setattr(cache, "load", None)
    renew(fleet, "t3")
    follow()
    assert evaluated[-1] == {"t1", "t3", "t5"}


def test_an_idle_watch_does_ahead_what_a_wide_write_calls_for(
    cluster, fleet, evaluated, monkeypatch
):
    monkeypatch.setattr(recording, "FEW_NAMESPACES", 2)
    watch = store.Recorder(cluster)
    watch.record_watched(fleet.watched(), timezone.now())
    models.Policy.objects.create(name="early", warning_days=110)
    renew(fleet, "t0")  # the scan sees this before the watch does
    store.record(models.Cluster.objects.get(), fleet.scanned())
    before = stored_rows()
    watch.prepare()
    assert stored_rows() == before
    renew(fleet, "t1")
    watch.record_watched(fleet.watched(), timezone.now())
    assert (evaluated[-1], expiring()) == ({"t0", "t1"}, TENANTS[2:])


def test_a_watch_that_is_further_behind_than_the_journal_loads_all(fleet, follow, monkeypatch):
    monkeypatch.setattr(store.journal, "KEPT", 2)
    stale, other = dict(fleet.objects), models.Cluster.objects.get()
    for namespace in TENANTS[:4]:
        renew(fleet, namespace, days=3)
        store.record(other, fleet.scanned())
    for key, records in stale.items():
        fleet.collector.put(*key, records)
    follow()
    assert expiring() == []


def test_a_new_policy_reaches_every_namespace(fleet, follow):
    models.Policy.objects.create(name="early", warning_days=110)
    renew(fleet, "t0")
    follow()
    assert expiring() == TENANTS[1:]


def test_without_scans_a_watch_notices_that_time_has_passed(fleet, follow):
    renew(fleet, "t0")
    follow(timezone.now() + dt.timedelta(days=95))
    assert expiring() == TENANTS[1:]


def test_a_busy_watch_does_not_keep_a_scan_from_noticing_it(fleet, follow, monkeypatch):
    began, real, busy = timezone.now(), recording.Write, []

    def overtaken(*arguments):
        write = real(*arguments)
        if write.namespaces is None:
            renew(fleet, "t0")
            busy.append(follow())
        return write

    monkeypatch.setattr(recording, "Write", overtaken)
    later = began + dt.timedelta(days=95)
    store.record(models.Cluster.objects.get(), fleet.scanned(), later, began)
    assert (expiring(), len(busy)) == (TENANTS[1:], 2)
    newest = fleet.scanned().locations[2].certificates[0]
    assert models.Location.objects.filter(certificate=newest.sha256, name="api-tls").exists()
    rows = models.FacetCount.objects.values_list("count", flat=True)
    assert sum(rows) == models.Location.objects.count()
