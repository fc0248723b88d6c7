import datetime as dt
import json
import socket
from contextlib import closing
from unittest.mock import Mock

import pytest
from django.db import InterfaceError, OperationalError, connections
from django.db.backends.signals import connection_created
from django.db.models import F
from django.utils import timezone

from certdash.inventory import jobs
from certdash.inventory.models import Cluster, Finding
from certdash.inventory.registry import adopt, register
from certdash.inventory.store import recording
from certdash.inventory.store.cache import StoredInventory
from certdash.inventory.watching import Watches, catching_up
from certdash.kube.client import connect
from certdash.kube.errors import KubeconfigError
from certdash.kube.targets import Target
from certdash.lab import manifests
from tests import certs

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def cluster(lab, namespace):
    pair = certs.issue("shop.test", 10)
    lab.create(manifests.secret(namespace, "tls", {"tls.crt": pair.pem, "tls.key": pair.key_pem}))
    kubeconfig = lab.write_kubeconfig(lab.state / f"{namespace}.kubeconfig", lab.token)
    return adopt(Target(str(kubeconfig)), [namespace])


def scanned(cluster):
    jobs.scan(cluster.pk)
    cluster.refresh_from_db()
    return cluster


def test_the_scheduler_scans_a_due_cluster_once(cluster, valkey, wait_for):
    for _ in range(3):
        jobs.enqueue_due(timezone.now())
    assert valkey.client.llen("rq:queue:scans") == 1
    valkey.run_jobs("scans")
    wait_for(lambda: not Cluster.objects.get().is_scanning)
    assert Cluster.objects.get().scan_outcome == "complete"
    assert Finding.objects.open().filter(code="expiring", name="tls").exists()
    jobs.enqueue_due(timezone.now())
    assert valkey.client.llen("rq:queue:scans") == 0


def test_a_scan_waits_for_a_lease_to_lapse(cluster):
    Cluster.objects.update(scan_lease=timezone.now() + dt.timedelta(seconds=30))
    assert scanned(cluster).scanned_at is None
    Cluster.objects.update(scan_lease=timezone.now())
    assert (scanned(cluster).scan_outcome, cluster.scan_lease) == ("complete", None)


def test_a_failed_scan_keeps_the_inventory_and_says_why(cluster, lab, namespace):
    good_at, count = scanned(cluster).last_good_scan_at, cluster.locations.count()
    lab.write_kubeconfig(lab.state / f"{namespace}.kubeconfig", "revoked")
    assert scanned(cluster).scan_outcome == "failed"
    assert "rejected the credentials" in cluster.scan_error
    assert (cluster.last_good_scan_at, cluster.locations.count()) == (good_at, count)


def test_a_hung_cluster_holds_up_no_other(cluster, lab, valkey, tmp_path, wait_for):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"https://127.0.0.1:{silent.getsockname()[1]}"
        (tmp_path / "hung").write_text(lab.kubeconfig.read_text().replace(lab.url, address))
        hung = adopt(Target(str(tmp_path / "hung")))
        jobs.request_scan(hung)
        jobs.request_scan(cluster)
        valkey.run_jobs("scans")
        wait_for(lambda: not Cluster.objects.get(pk=cluster.pk).is_scanning)
        assert Cluster.objects.get(pk=hung.pk).scanned_at is None
    wait_for(lambda: not Cluster.objects.get(pk=hung.pk).is_scanning)


def test_a_watch_stores_changes_without_a_scan(cluster, lab, namespace, wait_for):
    scanned_at, watches = scanned(cluster).scanned_at, Watches()
    watches.reconcile()
    try:
        wait_for(lambda: Cluster.objects.get().is_watched)
        lab.create(manifests.workload(namespace, "web", {"tls": "/tls"}))
        wait_for(lambda: cluster.locations.filter(consumers__name="web").exists())
        lab.delete("Secret", namespace, "tls")
        wait_for(lambda: not cluster.findings.filter(code="expiring", resolved_at=None).exists())
    finally:
        watches.close()
    wait_for(lambda: not Cluster.objects.get().is_watched)
    assert Cluster.objects.get().scanned_at == scanned_at


def test_a_command_with_other_credentials_leaves_the_workers_theirs(cluster, lab):
    assert register(Target(str(lab.kubeconfig))).kubeconfig == cluster.kubeconfig
    assert adopt(Target(str(lab.kubeconfig))).kubeconfig == str(lab.kubeconfig)
    assert Cluster.objects.get().namespaces == cluster.namespaces


def test_two_clusters_with_one_context_name_stay_apart(cluster, lab, tmp_path):
    (tmp_path / "k").write_text(lab.kubeconfig.read_text().replace(lab.url, "https://127.0.0.1:1"))
    assert register(Target(str(tmp_path / "k"))).name == "lab@127.0.0.1:1"


def test_two_clusters_at_one_address_behind_different_proxies_stay_apart(tmp_path):
    def target(name, port):
        entry = {"server": "https://127.0.0.1:1", "proxy-url": f"http://127.0.0.1:{port}"}
        document = {
            "current-context": name,
            "clusters": [{"name": name, "cluster": entry}],
            "contexts": [{"name": name, "context": {"cluster": name}}],
        }
        (tmp_path / name).write_text(json.dumps(document))
        return Target(str(tmp_path / name))

    adopt(target("east", 2))
    assert register(target("west", 3)).name == "west"
    assert register(target("east-admin", 2)).name == "east"


def test_only_a_scan_names_the_servers_files():
    cluster = Cluster.objects.create(name="prod", kubeconfig="/absent/prod.yaml", context="prod")
    assert "/absent/prod.yaml" in scanned(cluster).scan_error
    with pytest.raises(KubeconfigError, match="no usable credentials for cluster prod") as caught:
        connect(cluster.target())
    assert "absent" not in str(caught.value)


def test_a_scan_that_cannot_be_stored_fails_and_is_not_retried_at_once(cluster, monkeypatch):
    monkeypatch.setattr(jobs, "record", lambda *args, **options: 1 / 0)
    assert (scanned(cluster).scan_outcome, cluster.is_scanning) == ("failed", False)


@pytest.mark.parametrize("outage", [OperationalError, InterfaceError])
def test_a_scan_cut_short_by_the_database_blames_the_database(cluster, monkeypatch, outage):
    monkeypatch.setattr(jobs, "record", Mock(side_effect=outage("quotes a row")))
    assert scanned(cluster).scan_error.startswith("certdash's own database failed")
    assert "quotes a row" not in cluster.scan_error


@pytest.mark.parametrize("change", [{"server": "https://127.0.0.1:1"}, {"scan_outcome": "failed"}])
def test_a_watch_ends_when_scans_no_longer_read_what_it_does(cluster, wait_for, change):
    scanned(cluster)
    with closing(Watches()) as watches:
        watches.reconcile()
        wait_for(lambda: Cluster.objects.get().is_watched)
        watch = watches.running[cluster.pk]
        Cluster.objects.update(**change)
        watches.reconcile()
        assert watch.stop.is_set()
        wait_for(lambda: not watch.thread.is_alive())


def test_an_idle_watch_loads_what_another_process_wrote_ahead_of_the_next_change(
    cluster, lab, namespace, wait_for, monkeypatch
):
    read_at, load, used = scanned(cluster).read_at, StoredInventory.catch_up, []

    def noted_load(*arguments):
        stored = load(*arguments)
        used.append(connections["default"])
        return stored

    monkeypatch.setattr(StoredInventory, "catch_up", noted_load)
    with closing(Watches()) as watches:
        watches.reconcile()
        wait_for(lambda: Cluster.objects.get().read_at > read_at)
        Cluster.objects.update(revision=F("revision") + 1)
        watches.reconcile()
        wait_for(lambda: used and not used[0].connection)
        lab.create(manifests.secret(namespace, "new", certs.issue("new.test", 10).tls()))
        wait_for(cluster.locations.filter(name="new").exists)
    assert len(used) == 1


def test_a_watch_neither_joins_nor_waits_for_another_that_is_catching_up(
    cluster, lab, namespace, wait_for, monkeypatch
):
    read_at, is_behind = scanned(cluster).read_at, Mock(return_value=True)
    catch_up = Mock(wraps=recording.Recorder.catch_up)
    monkeypatch.setattr(recording.Recorder, "catch_up", lambda *args: catch_up(*args))
    monkeypatch.setattr(recording.Recorder, "is_behind", is_behind)
    with catching_up, closing(Watches()) as watches:
        watches.reconcile()
        wait_for(lambda: Cluster.objects.get().read_at > read_at and is_behind.called)
        lab.create(manifests.secret(namespace, "new", certs.issue("new.test", 10).tls()))
        wait_for(cluster.locations.filter(name="new").exists)
        assert all(len(call.args) == 2 for call in catch_up.call_args_list)  # each for a change


def test_an_idle_watch_holds_no_database_connection(cluster, wait_for, monkeypatch):
    monkeypatch.setattr("certdash.runtime.jobs.leases.RENEW_SECONDS", 0)
    read_at, others = scanned(cluster).read_at, set()

    def note(connection, **_):
        others.add(connection)

    connection_created.connect(note)
    with closing(Watches()) as watches:
        watches.reconcile()
        wait_for(lambda: Cluster.objects.get().read_at > read_at)
        others.discard(connections["default"])
        wait_for(lambda: len(others) == 2 and not any(each.connection for each in others))
