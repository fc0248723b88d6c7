"""As when a VPN goes down."""

import datetime as dt
import socket
import threading

import pytest
from django.utils import timezone

from certdash.discovery.snapshot import Snapshot
from certdash.inventory import jobs
from certdash.inventory.models import Cluster, Finding
from certdash.inventory.registry import adopt
from certdash.inventory.store import record
from certdash.kube.targets import Target
from certdash.runtime.jobs import concurrency, queues

pytestmark = pytest.mark.django_db(transaction=True)

HUNG = 60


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
def two_clusters(lab, namespace):
    for name in ("first", "second"):
        Cluster.objects.create(name=name, kubeconfig=lab.kubeconfig, namespaces=[namespace])


def scanned():
    return [cluster.name for cluster in Cluster.objects.filter(scan_outcome="complete")]


def test_a_scan_that_hangs_in_mid_read_loses_its_turn(two_clusters, valkey, monkeypatch, wait_for):
    read, readers, answer = jobs.read_cluster, [], threading.Event()

    def hang_once(*arguments):
        readers.append(arguments)
        if len(readers) == 1:
            answer.wait()
        return read(*arguments)

    monkeypatch.setattr(jobs, "read_cluster", hang_once)
    jobs.enqueue_due(timezone.now())
    valkey.run_jobs("scans")

    wait_for(lambda: len(scanned()) == 1)
    answer.set()
    wait_for(lambda: not queues.running)
    assert len(scanned()) == 2


def test_a_worker_that_is_busy_reading_takes_no_more_scans(
    two_clusters, valkey, monkeypatch, wait_for
):
    monkeypatch.setattr(concurrency.Holder, "is_busy", lambda self: True)
    with concurrency.scans.take():
        queues.run("scans", "certdash.inventory.jobs.scan", Cluster.objects.first().pk)
        wait_for(queues.QUEUE_LIMITS["scans"].is_full)
        assert not scanned()

    wait_for(lambda: not queues.running)
    assert (scanned(), queues.QUEUE_LIMITS["scans"].is_full()) == (["first"], False)


def test_retries_judge_a_failing_cluster_again_only_as_often_as_scans(time_machine, monkeypatch):
    time_machine.move_to(dt.datetime(2030, 1, 1, tzinfo=dt.UTC), tick=False)
    cluster, judged = Cluster.objects.create(name="prod", kubeconfig="/absent"), []

    def judge(*arguments, **options):
        judged.append(timezone.now().minute)
        record(*arguments, **options)

    monkeypatch.setattr(jobs, "record", judge)

    for _ in range(12):
        jobs.scan_if_due(cluster.pk)
        time_machine.shift(jobs.RETRY_AFTER_FAILURE)
    assert judged == [0, 5]

    time_machine.shift(1)
    Cluster.objects.update(scan_due_at=timezone.now())  # as Scan now does
    jobs.scan_if_due(cluster.pk)
    assert judged == [0, 5, 6]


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
