"""What one tenant can put in the database."""

import datetime as dt

import pytest
from django.utils import timezone

from benchmarks import costly
from benchmarks.tenants import rows
from certdash.discovery.snapshot import Snapshot
from certdash.inventory.models import Certificate, Change, Cluster, Finding, Issuance, Location
from certdash.inventory.store import record
from certdash.pki import budget
from tests.certs import issue
from tests.pages.making import pair, text
from tests.rotation.test_planner import Manifests

HOUR = timezone.now().replace(minute=0, second=0) - dt.timedelta(hours=2)


@pytest.fixture
def cluster(db):
    return Cluster.objects.create(name="test")


def scan(cluster, *documents):
    record(cluster, Manifests([*costly.neighbour(), *documents]).snapshot("test"))


def test_cross_signed_cas_take_a_few_rows_each_and_go_with_their_secret(
    cluster, as_admin, monkeypatch
):
    monkeypatch.setattr(budget, "LARGEST_IN_HISTORY", 20)
    scan(cluster)
    before = rows()
    scan(cluster, *costly.cross_signed(1, each=60))
    assert Issuance.objects.count() == 61 and rows() - before < 60 * 6
    held = Location.objects.get(name="cross-0")
    assert "Also signed by" in text(as_admin.get(held.certificate.get_absolute_url()))
    scan(cluster)
    assert Certificate.objects.count() == 3 and rows() - before < 10
    assert "was deleted" in text(as_admin.get(held.get_absolute_url()))


def test_a_large_bundle_stays_while_another_cluster_has_it(cluster, monkeypatch):
    monkeypatch.setattr(budget, "LARGEST_IN_HISTORY", 2)
    documents = costly.cross_signed(1, each=4)
    scan(cluster, *documents), scan(Cluster.objects.create(name="other"), *documents)
    scan(cluster)
    assert Location.objects.get(name="cross-0").bundle.entries.count() == 4


def test_an_object_that_outgrows_its_budget_is_not_called_deleted(cluster, monkeypatch, as_admin):
    monkeypatch.setattr(budget, "OBJECT_WORK", 30_000)
    (large,) = costly.full_bundles(1, each=40)
    expired = costly.secret(costly.TENANT, "bundle-000", issue("web", -1).tls())["data"]
    scan(cluster, large | {"data": {"web.pem": expired["tls.crt"]}})
    scan(cluster, large | {"data": large["data"] | {"web.pem": expired["tls.crt"]}})
    assert Finding.objects.get(code="expired").resolution == "superseded"
    held = Location.objects.get(key="web.pem")
    assert "did not read this object" in text(as_admin.get(held.get_absolute_url()))


def at(minute):
    return HOUR + dt.timedelta(minutes=minute)


def held_back():
    return set(Finding.objects.open().filter(code="over-budget").values_list("name", flat=True))


def test_a_secret_that_keeps_changing_stops_adding_rows_until_the_next_hour(cluster, monkeypatch):
    monkeypatch.setattr(budget, "HOURLY_CHANGES", 3)
    calm, counts = pair("t/calm", issue()), []
    for minute in range(7):
        record(cluster, Snapshot("test", (pair("t/busy", issue()), calm)), at(minute))
        counts.append(rows())
    assert counts[4] == counts[6] and held_back() == {"busy"}
    last, renewed = issue(), issue()
    snapshot = Snapshot("test", (pair("t/busy", last), pair("t/calm", renewed)))
    record(cluster, snapshot, at(8))
    assert Location.objects.get(name="calm").certificate_id == renewed.sha256
    record(cluster, snapshot, at(60))
    assert Location.objects.get(name="busy").certificate_id == last.sha256 and not held_back()


def test_so_does_a_namespace_that_keeps_making_new_ones(cluster, monkeypatch):
    monkeypatch.setattr(budget, "NAMESPACE_HOURLY", 3)
    for minute in range(7):
        new = pair(f"t/s{minute}", issue(), changed_before=at(minute))
        others = [pair("u/other", issue())] if minute == 6 else []
        record(cluster, Snapshot("test", (new, *others)), at(minute))
    assert held_back() == {"s6"}
    assert (Certificate.objects.count(), Change.objects.count()) == (4, 5)
