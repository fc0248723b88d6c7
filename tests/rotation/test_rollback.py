"""Failed rollouts, stopping, undoing, and the waits where there is no safe rollback."""

import datetime as dt
import json
import signal

from django.utils import timezone

from certdash.alerts.models import Notice
from certdash.inventory import jobs as scans
from certdash.inventory.models import Finding
from certdash.rotation import jobs
from certdash.rotation.actions import locks
from certdash.rotation.models import Rotation
from tests import certs


def restore(site, data):
    site.lab.patch(
        "Secret", site.namespace, "tls", {"data": {k: certs.b64(v) for k, v in data.items()}}
    )


def test_a_failed_canary_restores_the_content_and_spares_the_rest(site, command, monkeypatch):
    site.deploy("worker")
    data, pods = site.data(), {app: site.pods(app) for app in ("web", "worker")}
    site.fail_pods(monkeypatch, lambda app: True)

    outcome = command("rotate", site.target, "--reissue", "--yes")

    assert outcome.status == 4
    assert site.data() == data
    assert {app: site.pods(app) for app in pods} == pods
    assert site.restarts("worker") == 0
    assert "is not ready" in Notice.objects.get().body
    assert "annotations" not in site.lab.get("Secret", site.namespace, "tls")["metadata"]


def test_a_stuck_stateful_set_has_its_pod_deleted(site, command, monkeypatch, lab):
    site.deploy("db", kind="StatefulSet")
    site.fail_pods(monkeypatch, lambda app: app == "db" and site.leaf() != site.old.parsed)

    assert command("rotate", site.target, "--reissue", "--yes").status == 4

    assert site.leaf() == site.old.parsed
    assert lab.get("StatefulSet", site.namespace, "db")["status"]["readyReplicas"] == 2
    assert site.restarts("web") == 2


def test_a_failed_rollback_waits_says_what_is_where_and_can_be_retried(
    new_site, command, monkeypatch, lab
):
    site = new_site()
    site.secret("tls", site.old)
    site.deploy("web", spec={"strategy": {"type": "Recreate"}})
    site.fail_pods(monkeypatch, lambda app: True)
    upload = site.upload(certs.issue("shop.test", 90, site.ca))

    outcome = command("rotate", site.target, *upload, "--yes", "--accept=downtime")

    assert outcome.status == 5
    assert f"Secret {site.target}: updated to the old content" in outcome.output
    assert f"Deployment {site.namespace}/web: still rolling out the old content" in outcome.output
    assert Notice.objects.get().get_severity_display() == "critical"
    assert command("resume").status == 5

    site.fail_pods(monkeypatch, lambda app: False)
    for pod in lab.pods(site.namespace, "web"):
        lab.delete("Pod", site.namespace, pod["metadata"]["name"])
    assert command("resume", outcome.id).status == 4


def test_an_expired_or_published_certificate_is_restored_only_on_request(
    new_site, command, monkeypatch, settings
):
    site = new_site()
    expired, new = certs.issue("shop.test", -1, site.ca), certs.issue("shop.test", 90, site.ca)
    site.secret("tls", expired)
    site.deploy("web")
    site.fail_pods(monkeypatch, lambda app: site.leaf() == new.parsed)

    outcome = command("rotate", site.target, *site.upload(new), "--yes")
    assert (outcome.status, site.leaf()) == (5, new.parsed)
    assert "would restore shop.test, which expired" in Notice.objects.get().body
    assert command("rollback", outcome.id).status == 5
    assert command("rollback", outcome.id, "--accept", "unsafe-rollback").status == 0
    assert site.leaf() == expired.parsed

    site.secret("public", site.old)
    settings.CERTDASH_PUBLISHED_KEYS = [site.old.parsed.key_sha256]
    outcome = command("rotate", f"{site.namespace}/public", *site.upload(new), "--yes")
    assert command("rollback", outcome.id).status == 5
    assert command("resume", outcome.id).status == 0
    assert site.leaf("public") == new.parsed


def test_undo_goes_in_order_and_ends_with_its_window(site, command):
    data = site.data()
    first = command("rotate", site.target, "--reissue", "--yes").id
    second = command("rotate", site.target, "--reissue", "--yes").id
    stored = str(list(Rotation.objects.values())) + str(
        list(Rotation.objects.values("steps__spec"))
    )
    assert site.data()["tls.key"].splitlines()[1].decode() not in stored

    assert command("rollback", first).codes == {"changed"}
    assert command("rollback", second).status == 0
    pods = site.pods("web")
    assert command("rollback", first).status == 0
    assert site.data() == data
    assert site.pods("web").isdisjoint(pods)
    assert command("rollback", first).status == 0

    third = command("rotate", site.target, "--reissue", "--yes").id
    jobs.erase_keys(timezone.now() + dt.timedelta(days=6))
    assert Rotation.objects.get(pk=third).encrypted_values
    jobs.erase_keys(timezone.now() + dt.timedelta(days=7, minutes=1))
    assert not Rotation.objects.exclude(encrypted_values="").exists()
    assert command("rollback", third).codes == {"undo-closed"}


def test_a_secret_that_flux_manages_needs_confirmation_and_a_revert_is_found(site, command, lab):
    flux = {"kustomize.toolkit.fluxcd.io/name": "apps"}
    lab.patch("Secret", site.namespace, "tls", {"metadata": {"labels": flux}})
    data, words = site.data(), ["rotate", site.target, "--reissue", "--yes"]

    def findings_after_scan():
        cluster = Rotation.objects.get().cluster
        cluster.namespaces = [site.namespace]
        cluster.save()
        scans.scan(cluster.pk)
        return [f.name for f in Finding.objects.open().filter(code="rotation-reverted")]

    refused = command(*words)
    assert refused.codes == {"owner-will-undo"}
    assert "Change it in Git" in refused.output
    assert command(*words, "--accept", "owner-will-undo").status == 0
    new = site.data()
    assert findings_after_scan() == []
    restore(site, data)
    assert findings_after_scan() == ["tls"]
    restore(site, new)
    assert findings_after_scan() == []


def test_processes_share_a_lock_stop_each_other_and_outlive_a_kill(
    site, certdash, command, lab, monkeypatch, wait_for
):
    """`certdash` and `command` are two installations, with a database each."""
    certdash.skip_migrations()
    cluster = ["--kubeconfig", lab.kubeconfig]
    site.fail_pods(monkeypatch, lambda app: True)

    def start():
        restarts = site.restarts("web")
        process = certdash.start("rotate", site.target, "--reissue", "--yes", *cluster).process
        wait_for(lambda: site.restarts("web") > restarts, "the restart")
        return process

    running = start()
    assert command("rotate", site.target, "--reissue", "--yes").codes == {"locked"}
    assert certdash("rollback", 1, *cluster).returncode == 0
    assert (running.wait(60), site.leaf()) == (4, site.old.parsed)

    running = start()
    running.send_signal(signal.SIGKILL)
    running.wait()
    restarts, secret = site.restarts("web"), lab.get("Secret", site.namespace, "tls")
    lock = locks.lock_on(secret)
    assert not locks.rival_lock(secret, "", lock.until)
    assert lock.until < timezone.now() + dt.timedelta(minutes=2)
    site.fail_pods(monkeypatch, lambda app: False)
    for pod in lab.pods(site.namespace, "web"):
        lab.delete("Pod", site.namespace, pod["metadata"]["name"])
    assert certdash("resume", *cluster).returncode == 0
    assert site.leaf() != site.old.parsed
    assert site.restarts("web") == restarts

    def reverted():
        scan = certdash("scan", "--namespace", site.namespace, "--format", "json", *cluster)
        findings = json.loads(scan.stdout)["findings"]
        return [each["name"] for each in findings if each["code"] == "rotation-reverted"]

    assert reverted() == []
    restore(site, {"tls.crt": site.old.chain_pem, "tls.key": site.old.key_pem})
    assert reverted() == ["tls"]
