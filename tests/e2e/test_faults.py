"""docker-compose.yml's processes on PostgreSQL and Valkey, each fault in turn, with no help."""

import json
import secrets
import signal
from collections import Counter

import pytest
from redis import Redis

from certdash.lab.certs import issue
from certdash.lab.manifests import secret
from certdash.lab.processes import wait_for
from tests.deploy.compose import composed
from tests.fixtures.commands import answers
from tests.fixtures.mail import Mailbox
from tests.labs import control_plane


class Installation:
    def __init__(self, lab, mailbox, deployment):
        self.lab, self.mailbox, self.deployment = lab, mailbox, deployment
        self.query, self.processes = deployment.query, deployment.processes
        self.hosts = []

    def add_expiring(self):
        name = f"shop-{secrets.token_hex(4)}"
        self.hosts.append(f"{name}.example.com")
        self.lab.create(secret("default", name, issue(self.hosts[-1], 3).tls()))

    def request_scan(self):
        """As the Scan now button does. Returns a check that a whole scan has followed."""
        ((asked,),) = self.query("UPDATE inventory_cluster SET scan_due_at = now() RETURNING now()")
        return lambda: self.query(
            "SELECT 1 FROM inventory_cluster "
            "WHERE scanned_at > %s AND scan_outcome = 'complete' AND scan_lease IS NULL",
            asked,
        )

    def mentions(self):
        texts = [mail.get_body("plain").get_content() for mail in self.mailbox.messages]
        return Counter(host for host in self.hosts for text in texts if host in text)

    def expect_nothing_lost_or_repeated(self):
        wait_for(self.request_scan(), "a complete scan")
        wait_for(lambda: len(self.mentions()) == len(self.hosts), "a mail about each certificate")
        unsent = "SELECT 1 FROM alerts_message WHERE sent_at IS NULL"
        wait_for(lambda: not self.query(unsent), "the outbox to empty")

        assert self.mentions() == dict.fromkeys(self.hosts, 1)
        stored = self.query("SELECT name FROM inventory_location WHERE name LIKE 'shop-%'")
        assert sorted(f"{name}.example.com" for (name,) in stored) == sorted(self.hosts)
        findings = self.query("SELECT resolved_at FROM inventory_finding WHERE code = 'expiring'")
        assert findings == [(None,)] * len(self.hosts)
        assert [name for name, p in self.processes.items() if p.process.poll() is not None] == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, mailbox = tmp_path_factory.mktemp("compose"), Mailbox()
    mailbox.start()
    settings = {
        "CERTDASH_EMAIL_URL": mailbox.url,
        "CERTDASH_ALERT_TO": "operator@example.com",
        "CERTDASH_DIGEST": "off",
    }
    with (
        control_plane(folder / "lab", controllers=False) as lab,
        composed(folder, f"--kubeconfig={lab.kubeconfig}", **settings) as deployment,
    ):
        yield Installation(lab, mailbox, deployment)
    mailbox.stop()


def test_processes_that_start_together_migrate_scan_and_mail(site):
    site.add_expiring()

    site.expect_nothing_lost_or_repeated()


def test_two_schedulers_send_each_alert_once(site):
    site.processes["second scheduler"] = site.deployment.start("scheduler")
    site.processes["scheduler"].process.send_signal(signal.SIGSTOP)
    try:
        wait_for(site.request_scan(), "the second scheduler to tick")
    finally:
        site.processes["scheduler"].process.send_signal(signal.SIGCONT)

    for _ in range(3):
        site.add_expiring()

    site.expect_nothing_lost_or_repeated()
    assert site.processes.pop("second scheduler").stop() == 0


def test_valkey_is_emptied_with_jobs_in_it_and_then_restarted(site):
    valkey, worker = Redis(unix_socket_path=str(site.deployment.socket)), site.processes["worker"]
    worker.process.send_signal(signal.SIGSTOP)
    try:
        site.add_expiring()
        scanned = site.request_scan()
        # The stopped worker's connection may still swallow one job, so wait for two.
        wait_for(lambda: len(valkey.keys("rq:job:*")) >= 2, "jobs to be queued")
        valkey.flushall()
    finally:
        worker.process.send_signal(signal.SIGCONT)
    wait_for(scanned, "the scan that was queued")

    site.deployment.valkey.stop()
    site.add_expiring()
    assert not site.deployment.is_ready()
    site.deployment.valkey.start()

    site.expect_nothing_lost_or_repeated()


def test_postgresql_is_restarted(site):
    site.deployment.postgresql.stop()
    site.add_expiring()
    assert not site.deployment.is_ready()
    assert answers(f"{site.deployment.url}/healthz")
    assert not site.deployment.is_healthy("web")
    site.deployment.postgresql.start()

    wait_for(site.deployment.is_ready, "readiness")
    wait_for(lambda: site.hosts[-1] in site.mentions(), "the change made during the outage")
    site.expect_nothing_lost_or_repeated()


def test_the_api_server_is_restarted(site):
    site.add_expiring()
    site.expect_nothing_lost_or_repeated()
    stored = site.query("SELECT id FROM inventory_location ORDER BY id")

    site.lab.api_server.stop()
    site.request_scan()
    failed = "SELECT scan_error FROM inventory_cluster WHERE scan_outcome = 'failed'"
    ((reason,),) = wait_for(lambda: site.query(failed), "a scan to fail")
    assert "refused" in reason
    assert site.query("SELECT id FROM inventory_location ORDER BY id") == stored
    site.lab.api_server.start()
    site.lab.http.clear()
    site.add_expiring()

    wait_for(lambda: site.hosts[-1] in site.mentions(), "the change made after the outage")
    site.expect_nothing_lost_or_repeated()


def test_a_worker_is_killed_in_mid_scan(site):
    site.add_expiring()
    site.expect_nothing_lost_or_repeated()
    api_server = site.lab.api_server.process
    api_server.send_signal(signal.SIGSTOP)  # holds the scan open
    try:
        scanned = site.request_scan()
        leased = "SELECT 1 FROM inventory_cluster WHERE scan_lease > now()"
        wait_for(lambda: site.query(leased), "the scan to begin")
        site.processes["worker"].stop(signal.SIGKILL)
    finally:
        api_server.send_signal(signal.SIGCONT)
    assert not scanned()
    site.processes["worker"] = site.deployment.start("worker")  # restart: unless-stopped

    wait_for(scanned, "the lease to lapse, and the scan to run again")
    site.expect_nothing_lost_or_repeated()


def test_the_health_checks_fail_while_processes_are_stuck(site):
    healthy, names = site.deployment.is_healthy, ("worker", "scheduler", "watch")
    assert all(map(healthy, ("web", *names)))

    with site.deployment.postgresql.locked(site.deployment.database, "inventory_cluster"):
        site.deployment.valkey.process.send_signal(signal.SIGSTOP)
        try:
            for name in names:
                wait_for(lambda name=name: not healthy(name, "--within=2"), f"{name} to fail")
        finally:
            site.deployment.valkey.process.send_signal(signal.SIGCONT)

    wait_for(lambda: healthy("scheduler", "--within=2"), "the scheduler to recover")


def test_every_line_that_was_logged_is_json_and_holds_no_secret(site):
    site.expect_nothing_lost_or_repeated()
    logs = "".join(server.output() for server in site.deployment.certdash.started)

    entries = [json.loads(line) for line in logs.splitlines()]
    assert any("Scanned lab" in entry["message"] for entry in entries)
    assert site.lab.token not in logs
