"""Hundreds of threads on the few PostgreSQL connections of a process."""

import datetime as dt
import json
import smtplib
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import Mock

import pytest
import requests
import urllib3
from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster
from certdash.inventory.registry import adopt
from certdash.kube.client import connect
from certdash.kube.targets import Target
from certdash.lab.processes import free_port
from certdash.rotation import jobs as rotation_jobs
from certdash.rotation import service
from certdash.rotation.clusters.shared_reads import SharedReads
from certdash.rotation.goals import Reissue, Replace
from certdash.rotation.models import Rotation
from certdash.rotation.runner.clock import Clock
from certdash.runtime.db.pool import POOL_SIZE
from certdash.runtime.jobs import leases, queues
from certdash.runtime.jobs.leases import Lease
from certdash.runtime.jobs.threads import JobThread
from tests import certs
from tests.fixtures.commands import answers

JOBS = 5 * POOL_SIZE


def on_postgresql(test):
    return pytest.mark.postgresql_only(pytest.mark.django_db(transaction=True)(test))


def query(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall()


def connections_open():
    return query("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")[0][0]


def start(count, work):
    threads = [JobThread(work, index) for index in range(count)]
    for thread in threads:
        thread.start()
    return threads


def join(threads):
    for thread in threads:
        thread.join()


class Waits:
    """Each way in which a job waits. All of them last until `end`."""

    def __init__(self, folder):
        self.ended = threading.Event()
        self.silent = socket.create_server(("127.0.0.1", 0), backlog=JOBS)
        self.url = f"http://127.0.0.1:{self.silent.getsockname()[1]}"
        self.folder = folder
        config = {
            "current-context": "hung",
            "clusters": [{"name": "hung", "cluster": {"server": self.url}}],
            "contexts": [{"name": "hung", "context": {"cluster": "hung"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))

    def end(self):
        self.ended.set()
        self.silent.close()
        (self.folder / "ended").touch()

    def cluster(self):
        connect(Target(str(self.folder / "kubeconfig"))).get("/apis")

    def webhook(self):
        requests.post(self.url)

    def mail(self):
        smtplib.SMTP(*self.silent.getsockname())

    def program(self):
        subprocess.run(["sh", "-c", "until [ -e ended ]; do sleep 1; done"], cwd=self.folder)

    def rollout(self):
        while not self.ended.is_set():
            Clock().sleep(0.5)

    def shared_read(self):
        SharedReads().get("prod", lambda: self.ended.wait() and Mock(ended=0), lambda: None)


@on_postgresql
@pytest.mark.parametrize(
    "wait", ["cluster", "webhook", "mail", "program", "rollout", "shared_read"]
)
def test_far_more_waiting_jobs_than_connections_keep_their_leases(
    wait, tmp_path, monkeypatch, wait_for
):
    monkeypatch.setenv("CERTDASH_KUBE_TIMEOUT", "600")
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0)
    Cluster.objects.bulk_create(Cluster(name=str(index)) for index in range(JOBS))
    waits, began = Waits(tmp_path), {}

    def job(index):
        row = Cluster.objects.filter(name=str(index))
        with Lease.take(row, "scan_lease"), suppress(OSError, CertdashError):
            began[index] = row.get().scan_lease
            getattr(waits, wait)()

    threads = start(JOBS, job)
    try:
        wait_for(lambda: len(began) == JOBS)
        renewed = Cluster.objects.filter(scan_lease__gt=max(began.values()))
        wait_for(lambda: renewed.count() == JOBS)
        assert all(thread.is_alive() for thread in threads)
        assert connections_open() <= POOL_SIZE
    finally:
        waits.end()
        join(threads)
    assert not Cluster.objects.exclude(scan_lease=None).exists()


@on_postgresql
def test_more_waiting_rotations_than_connections_keep_their_leases(
    lab, new_site, valkey, tmp_path, monkeypatch, wait_for
):
    """Some wait for their cluster, which hangs, and the others wait for those."""
    site, admin, count = new_site(), Access.unrestricted("admin"), 2 * POOL_SIZE + 1
    cluster = adopt(Target(str(lab.kubeconfig)), [site.namespace])
    site.secret("ca", site.ca)
    for index in range(count):
        site.secret(f"tls-{index}", certs.issue(f"shop-{index}.test", 10, site.ca))
        goal = Replace(Ref("Secret", site.namespace, f"tls-{index}"), Reissue())
        rotation = service.save(service.plan(cluster, goal, admin))
        service.start(rotation, admin, accept=[problem.code for problem in rotation.plan.problems])
    monkeypatch.setenv("CERTDASH_KUBE_TIMEOUT", "600")
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0)
    waits = Waits(tmp_path)
    Cluster.objects.update(kubeconfig=tmp_path / "kubeconfig", context="hung", server=waits.url)

    try:
        rotation_jobs.enqueue_due(timezone.now())
        valkey.run_jobs("rotations")
        wait_for(lambda: not Rotation.objects.filter(lease_until=None).exists())
        later = timezone.now() + leases.DURATION + dt.timedelta(seconds=2)
        wait_for(lambda: Rotation.objects.filter(lease_until__gt=later).count() == count)
        assert connections_open() <= POOL_SIZE
    finally:
        service.freeze(admin)
        waits.end()
        wait_for(lambda: not queues.running)


@on_postgresql
def test_a_transaction_keeps_its_connection_and_a_thread_that_ends_does_not():
    row = Cluster.objects.filter(pk=Cluster.objects.create(name="prod").pk)

    def job(index):
        with transaction.atomic():
            row.update(revision=F("revision") + 1)
            socket.getaddrinfo("127.0.0.1", 1)
            row.update(revision=F("revision") + 1)
            transaction.set_rollback(bool(index % 2))

    join(start(JOBS, job))
    assert row.get().revision == JOBS


@on_postgresql
def test_a_pool_full_of_dead_connections_serves_the_next_query_without_a_pause(monkeypatch):
    pauses, together = [], threading.Barrier(POOL_SIZE - 1)
    monkeypatch.setattr("psycopg_pool.pool.sleep", pauses.append)
    connection.ensure_connection()
    join(start(POOL_SIZE - 1, lambda _: (query("SELECT 1"), together.wait())))
    assert query(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )

    answered = []
    join(start(1, lambda _: answered.extend(query("SELECT 1"))))
    assert (answered, pauses) == ([(1,)], [])


@on_postgresql
def test_a_download_that_is_cut_short_leaves_no_cursor_for_the_next_request(client, admin_user):

    for _ in range(3):
        audit.record("someone", "backup.restore")
    client.force_login(admin_user, "django.contrib.auth.backends.ModelBackend")
    response = client.get("/audit/export.csv")
    chunks = iter(response.streaming_content)
    while not query("SELECT 1 FROM pg_cursors"):
        next(chunks)
    pooled = connection.connection
    response.close()
    assert pooled.execute("SELECT 1 FROM pg_cursors").fetchall() == []


def test_readiness_fails_without_waiting_for_the_pool_and_then_recovers(
    certdash, postgresql, valkey
):
    # The address asks for persistent connections, which Django refuses to combine with a pool.
    database = postgresql.new_database("certdash").replace("@", ":hunter2@") + "?conn_max_age=600"
    env = {"DATABASE_URL": f"{database}&application_name=dash", "REDIS_URL": valkey.url}
    address = f"127.0.0.1:{free_port()}"
    web, url = certdash.start("web", "--bind", address, env=env), f"http://{address}/readyz"
    web.wait_until(lambda: answers(url))
    assert postgresql.query("SELECT 1 FROM pg_stat_activity WHERE application_name = 'dash'")

    def statuses():
        # Half of the pool's timeout.
        ask = urllib3.PoolManager(maxsize=16, retries=False, timeout=30).request
        with ThreadPoolExecutor(16) as pool:
            return {reply.status for reply in pool.map(lambda _: ask("GET", url), range(64))}

    assert statuses() == {200}
    postgresql.stop()
    assert statuses() == {503}
    postgresql.start()
    web.wait_until(lambda: statuses() == {200})
    assert web.stop() == 0
    assert not any(word in web.output() for word in ("psycopg", "hunter2", "Traceback"))
