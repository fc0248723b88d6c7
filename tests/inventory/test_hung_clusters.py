"""As when a VPN goes down."""

import datetime as dt
import socket
import threading
from contextlib import closing

import pytest
from django.utils import timezone

from certdash.discovery.snapshot import Snapshot
from certdash.inventory import jobs
from certdash.inventory.models import Cluster, Finding, Location
from certdash.inventory.registry import adopt
from certdash.inventory.store import record
from certdash.inventory.watching import Watches
from certdash.kube.targets import Target
from certdash.lab import manifests
from certdash.runtime.db.pool import POOL_SIZE
from certdash.runtime.jobs import concurrency, queues
from tests import certs

pytestmark = pytest.mark.django_db(transaction=True)

HUNG = 60


@pytest.fixture(autouse=True)
def read_limit(monkeypatch):
    monkeypatch.setattr(concurrency, "scans", concurrency.ReadLimit())
    monkeypatch.setattr(concurrency, "SLOW_READ_SECONDS", 600)


def test_a_healthy_cluster_is_scanned_while_sixty_hang(
    lab, namespace, valkey, tmp_path, wait_for, monkeypatch
):
    monkeypatch.setenv("CERTDASH_KUBE_TIMEOUT", "600")
    monkeypatch.setattr("certdash.kube.client.CONNECT_SECONDS", 600)
    with socket.create_server(("127.0.0.1", 0), backlog=HUNG) as silent:
        address = f"https://127.0.0.1:{silent.getsockname()[1]}"
        (tmp_path / "hung").write_text(lab.kubeconfig.read_text().replace(lab.url, address))
        for index in range(HUNG):
            Cluster.objects.create(name=f"hung-{index}", kubeconfig=tmp_path / "hung")
        healthy = adopt(Target(str(lab.kubeconfig)), [namespace])
        jobs.enqueue_due(timezone.now())
        valkey.run_jobs("scans")

        wait_for(lambda: Cluster.objects.filter(pk=healthy.pk, scan_outcome="complete").exists())
        hanging = Cluster.objects.filter(scanned_at=None).exclude(scan_lease=None)
        wait_for(lambda: hanging.count() == HUNG)

    wait_for(lambda: not queues.running)
    assert Cluster.objects.filter(scan_outcome="failed").count() == HUNG
    assert Finding.objects.open().filter(code="scan-incomplete").count() == HUNG


@pytest.fixture
def add_clusters(lab, namespace):
    def add(name, count, **columns):
        for index in range(count):
            Cluster.objects.create(
                name=f"{name}-{index}", kubeconfig=lab.kubeconfig, namespaces=[namespace], **columns
            )

    return add


@pytest.fixture
def stalled(monkeypatch, wait_for):
    """Clusters named hung-* answer the first request and then hang. Lists those that do."""
    read, names, answer = jobs.read_cluster, [], threading.Event()
    reading = threading.local()
    scan = jobs.read_and_record

    def note_cluster(cluster, lease):
        reading.name = cluster.name
        return scan(cluster, lease)

    def hang(*arguments):
        if reading.name.startswith("hung"):
            names.append(reading.name)
            answer.wait()
        return read(*arguments)

    monkeypatch.setattr(jobs, "read_and_record", note_cluster)
    monkeypatch.setattr(jobs, "read_cluster", hang)
    yield names
    answer.set()
    wait_for(lambda: not queues.running)


def start_scans(prefix):
    for cluster in Cluster.objects.filter(name__startswith=prefix):
        queues.run("scans", "certdash.inventory.jobs.scan", cluster.pk)


def scanned():
    return [cluster.name for cluster in Cluster.objects.filter(scan_outcome="complete")]


@pytest.mark.parametrize(("count", "outcome"), [(1, ""), (12, "failed")])
def test_clusters_that_hang_in_mid_read_hold_up_no_healthy_one(
    add_clusters, valkey, stalled, wait_for, count, outcome
):
    add_clusters("hung", count, scan_outcome=outcome)
    add_clusters("healthy", 3)
    start_scans("hung")
    waiting = Cluster.objects.filter(scan_progress="Waiting for other scans")
    wait_for(lambda: stalled and waiting.count() == count)
    assert not queues.QUEUE_LIMITS["scans"].is_full()

    start_scans("healthy")
    wait_for(lambda: len(scanned()) == 3)
    assert len(stalled) == 1


def test_two_of_eight_slow_scans_run_and_the_worker_takes_no_more(
    add_clusters, valkey, stalled, wait_for
):
    add_clusters("hung", 8)
    start_scans("hung")
    wait_for(lambda: len(concurrency.scans.waiting) == 6 and len(stalled) == 2)
    assert queues.QUEUE_LIMITS["scans"].is_full()


def test_more_watches_than_database_connections_all_store_a_change(
    add_clusters, lab, namespace, wait_for
):
    count = 2 * POOL_SIZE + 1
    add_clusters("watched", count, last_good_scan_at=timezone.now())
    with closing(Watches()) as watches:
        watches.reconcile()
        wait_for(lambda: Cluster.objects.exclude(read_at=None).count() == count)
        lab.create(manifests.secret(namespace, "new", certs.issue("new.test", 10).tls()))
        wait_for(lambda: Location.objects.filter(name="new", key="tls.crt").count() == count)
    wait_for(lambda: not any(watch.thread.is_alive() for watch in watches.running.values()))


def test_retries_evaluate_a_failing_cluster_again_only_as_often_as_scans(time_machine, monkeypatch):
    time_machine.move_to(dt.datetime(2030, 1, 1, tzinfo=dt.UTC), tick=False)
    cluster, evaluated = Cluster.objects.create(name="prod", kubeconfig="/absent"), []

    def evaluate(*arguments, **options):
        evaluated.append(timezone.now().minute)
        record(*arguments, **options)

    monkeypatch.setattr(jobs, "record", evaluate)

    for _ in range(12):
        jobs.scan_if_due(cluster.pk)
        time_machine.shift(jobs.RETRY_AFTER_FAILURE)
    assert evaluated == [0, 5]

    time_machine.shift(1)
    Cluster.objects.update(scan_due_at=timezone.now())  # as Scan now does
    jobs.scan_if_due(cluster.pk)
    assert evaluated == [0, 5, 6]


def test_a_retry_reports_the_failure_again_if_a_watchs_last_change_resolved_it(time_machine):
    time_machine.move_to(dt.datetime(2030, 1, 1, tzinfo=dt.UTC), tick=False)
    cluster = Cluster.objects.create(name="prod", kubeconfig="/absent")
    reported = Finding.objects.open().filter(code="scan-incomplete")
    jobs.scan_if_due(cluster.pk)
    record(cluster, Snapshot("prod"))
    assert not reported.exists()

    time_machine.shift(jobs.RETRY_AFTER_FAILURE)
    jobs.scan_if_due(cluster.pk)
    assert reported.exists()
