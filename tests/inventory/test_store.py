import datetime as dt
import gc
import re

import pytest
from django.db import connection
from django.dispatch import Signal
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from msgspec.structs import replace

from certdash.discovery.snapshot import Consumer, Gap, Location, Owner, Pod, Ref, Snapshot
from certdash.inventory import models, store
from certdash.inventory.store.recording import failed_snapshot
from certdash.rules.context import LocationContext
from certdash.rules.types import Finding
from tests import certs

CA = certs.authority()
SOON, LATER = certs.issue("shop.test", 10, CA), certs.issue("shop.test", 300, CA)
WEB = Ref("Deployment", "shop", "web")


@pytest.fixture
def cluster(db):
    return models.Cluster.objects.create(name="prod")


def held(issued, namespace="shop", name="tls", **fields):
    ref = Ref("Secret", namespace, name)
    return Location(ref, "tls.crt", (issued.parsed,), key_state="matches", **fields)


def snapshot(*locations, **fields):
    return Snapshot("prod", locations, **fields)


def open_codes():
    return sorted(models.Finding.objects.open().values_list("code", flat=True))


def writes(queries):
    return [query["sql"] for query in queries if re.search("INSERT|UPDATE|DELETE", query["sql"])]


def test_an_evaluation_is_freed_without_the_garbage_collector(cluster):
    gc.collect()
    store.record(cluster, snapshot(held(SOON)))
    assert not any(type(each) is LocationContext for each in gc.get_objects())


def test_a_snapshot_is_read_back_whole(cluster):
    pod = Pod("web-1", dt.datetime(2026, 1, 2, tzinfo=dt.UTC))
    consumers = (Consumer(WEB, "env", "start", pods=(pod,)), Consumer(WEB, "volume", "file"))
    chain = replace(held(LATER), certificates=(LATER.parsed, CA.parsed), consumers=consumers)
    damaged = Location(Ref("Secret", "shop", "z"), "ca.crt", problems=("x",), owner=Owner("helm"))
    extras = {"contacts": {"shop": "a@example.com"}, "gaps": (Gap("Pod", "other", "forbidden"),)}
    recorded = store.record(cluster, snapshot(chain, damaged, **extras))
    assert store.load_snapshot(cluster) == recorded
    assert recorded.locations[0].consumers == consumers


def test_copies_share_one_certificate_and_one_bundle(cluster):
    store.record(cluster, snapshot(*(held(LATER, f"team-{n}") for n in range(600))))
    assert models.Location.objects.count() == 600
    assert models.Certificate.objects.count() == models.Bundle.objects.count() == 1


def test_an_unchanged_rescan_writes_no_inventory_row(cluster):
    fresh = snapshot(held(SOON, consumers=(Consumer(WEB, "volume"),)), held(CA, name="ca"))
    store.record(cluster, fresh)
    revision = cluster.revision
    with CaptureQueriesContext(connection) as queries:
        store.record(cluster, fresh, timezone.now() + dt.timedelta(days=1))
    [only] = writes(queries)
    assert only.startswith('UPDATE "inventory_cluster"')
    assert cluster.revision == revision


def test_a_renewal_resolves_the_finding_and_is_remembered(cluster):
    store.record(cluster, snapshot(held(SOON)))
    assert open_codes() == ["expiring"]
    row = models.Location.objects.get()
    store.record(cluster, snapshot(held(LATER)))
    assert open_codes() == []
    renewed, change = models.Location.objects.get(), models.Change.objects.get()
    assert (renewed.pk, renewed.severity) == (row.pk, 0)
    assert (change.before_id, change.after_id) == (SOON.sha256, LATER.sha256)


def test_a_finding_that_comes_back_is_a_new_occurrence(cluster):
    for locations in ([held(SOON)], [], [held(SOON)]):
        store.record(cluster, snapshot(*locations))
    first, second = models.Finding.objects.order_by("pk")
    assert first.resolved_at and not second.resolved_at
    assert second.location == models.Location.objects.get()


def test_a_failed_scan_removes_nothing_and_expiry_still_advances(cluster):
    store.record(cluster, snapshot(held(SOON, consumers=(Consumer(WEB, "volume"),))))
    read_at = cluster.read_at
    later = timezone.now() + dt.timedelta(days=11)
    store.record(cluster, failed_snapshot(cluster, "It cannot be reached."), later)
    assert open_codes() == ["expired", "scan-incomplete"]
    assert models.Consumer.objects.count() == 1
    assert models.Cluster.objects.get().read_at == read_at


def test_a_slow_scan_does_not_undo_what_a_watch_saw_since(cluster):
    began = timezone.now()
    store.record(cluster, snapshot(held(LATER)))
    store.record(cluster, snapshot(held(SOON)), read_at=began)
    assert models.Location.objects.get().certificate_id == LATER.sha256


def test_a_recorder_notices_what_another_wrote(cluster):
    watch = store.Recorder(cluster)
    watch.record(snapshot(held(LATER)))
    store.record(models.Cluster.objects.get(), snapshot(held(SOON), held(SOON, name="other")))
    watch.record(snapshot(held(LATER)))
    assert list(models.Location.objects.values_list("certificate", flat=True)) == [LATER.sha256]


def test_a_write_that_lands_while_evaluating_is_not_overwritten_blindly(cluster, monkeypatch):
    rivals = [snapshot(held(SOON))]

    def policy_lookup(_, real=store.recording.policy_lookup):
        if rivals:
            store.record(models.Cluster.objects.get(), rivals.pop(), read_at=began)
        return real(cluster)

    began = timezone.now()
    monkeypatch.setattr(store.recording, "policy_lookup", policy_lookup)
    store.record(cluster, snapshot(held(LATER)))
    assert models.Location.objects.get().certificate_id == LATER.sha256
    assert models.Change.objects.count() == 1


def test_an_issuer_in_another_cluster_limits_the_expiry(cluster):
    ca = certs.authority("Short CA", 20)
    leaf = certs.issue("api.test", 300, ca)
    store.record(models.Cluster.objects.create(name="hub"), Snapshot("hub", (held(ca),)))
    store.record(cluster, snapshot(held(leaf)))
    assert cluster.locations.get().expires_at == ca.parsed.not_after
    assert (
        models.Issuance.objects.get().issuer == models.Certificate.objects.get(pk=ca.sha256).ca_id
    )


def test_an_external_finding_outlives_scans_until_its_app_resolves_it(cluster, monkeypatch):
    monkeypatch.setattr(store.recording, "snapshot_recorded", Signal())  # its app stays silent
    fresh = snapshot(held(LATER))
    store.record(cluster, fresh)
    reverted = Finding("rotation-reverted", "critical", "Undone.", held(LATER).ref, "tls.crt")
    store.sync_findings(cluster, reverted.code, [reverted])
    store.record(cluster, fresh)
    assert (open_codes(), cluster.locations.get().severity) == (["rotation-reverted"], 3)
    store.sync_findings(cluster, reverted.code, [])
    assert (open_codes(), cluster.locations.get().severity) == ([], 0)


def test_a_read_from_a_fast_clock_does_not_shut_out_later_scans(cluster):
    store.record(cluster, snapshot(held(LATER)), timezone.now() + dt.timedelta(days=1))
    store.record(cluster, snapshot(held(SOON)))
    assert open_codes() == ["expiring"]


@pytest.mark.postgresql_only
def test_a_large_write_leaves_the_planner_knowing_of_it(cluster):
    store.record(cluster, snapshot(*(held(LATER, name=f"tls-{n}") for n in range(500))))
    with connection.cursor() as cursor:
        cursor.execute("SELECT reltuples FROM pg_class WHERE relname = 'inventory_location'")
        assert cursor.fetchone() == (500,)


def test_awkward_text_and_extreme_dates_are_stored_as_they_are(cluster):
    last_day = dt.datetime(9999, 12, 30, tzinfo=dt.UTC)
    odd = certs.issue('é "%s" \\ 😀', 1, now=last_day, names=["a.test", "b.test"])
    store.record(cluster, snapshot(held(odd)))
    row = models.Certificate.objects.get()
    assert (bytes(row.der), row.subject) == (odd.der, odd.parsed.subject)
    assert (row.names, row.not_after) == (["a.test", "b.test"], odd.parsed.not_after)
