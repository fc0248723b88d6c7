"""Planning and undoing outside the request: on a large cluster, a hung one, and after a kill."""

import datetime as dt
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import django_rq
import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from certdash.accounts.models import AuditEntry, Grant
from certdash.inventory.models import Cluster
from certdash.kube.reading import ClusterReader
from certdash.pki.uploads import read_pair
from certdash.rotation import jobs, plan_requests, service
from certdash.rotation.clusters import shared_reads
from certdash.rotation.models import PlanRequest, Rotation
from certdash.rotation.runner import rollback
from certdash.rotation.sources import issuers
from certdash.rotation.sources.issuer import Issuer
from certdash.rotation.views import pending
from tests import certs
from tests.sources.test_pages import url, words

POLL = {"HX-Request": "true", "HX-Target": "request-progress"}


@pytest.fixture
def location(site, installation):
    installation.scan()
    return installation.location(site)


@pytest.fixture
def large(monkeypatch):
    """Every cluster counts as large, so that no page waits for its plan."""
    monkeypatch.setattr(pending, "is_large", lambda *_: True)


@pytest.fixture
def reads(monkeypatch):
    begun, start = [], ClusterReader.start
    monkeypatch.setattr(ClusterReader, "start", lambda self: (begun.append(self), start(self)))
    return begun


@pytest.fixture
def hang(lab, tmp_path, monkeypatch):
    """hang() points the cluster at a port that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as silent:

        def point():
            server = Cluster.objects.get().server
            address = f"https://127.0.0.1:{silent.getsockname()[1]}"
            (tmp_path / "hung").write_text(lab.kubeconfig.read_text().replace(server, address))
            Cluster.objects.update(kubeconfig=str(tmp_path / "hung"), server=address)
            monkeypatch.setenv("CERTDASH_KUBE_TIMEOUT", "2")
            return lambda: Cluster.objects.update(kubeconfig=str(lab.kubeconfig), server=server)

        yield point


def work():
    for batch in set(PlanRequest.objects.open().values_list("batch", flat=True)):
        plan_requests.run(batch)


@pytest.mark.database
def test_an_upload_waits_encrypted_and_outlives_its_worker_and_the_queue(
    site, location, large, reads, valkey, as_operator, as_admin, wait_for
):
    new = certs.issue("shop.test", 90, site.ca)
    form = {"certificate": new.pem.decode(), "key": new.key_pem.decode()}
    page = as_operator.post(url("source", location, "upload"), form).url
    assert "Waiting for a worker" in words(as_operator.get(page)) and not reads
    assert page in as_operator.get(url("list")).text
    assert as_admin.get(page).status_code == 404
    assert new.key_pem.decode().splitlines()[1] not in str(PlanRequest.objects.values().get())
    (job,) = django_rq.get_queue("rotations").jobs
    assert list(job.args) == [
        "rotations",
        "certdash.rotation.plan_requests.run",
        PlanRequest.objects.get().batch,
    ]

    valkey.client.flushall()
    PlanRequest.objects.update(attempts=1, lease_until=timezone.now())
    assert "Its worker stopped" in words(as_operator.get(page, headers=POLL))
    jobs.enqueue_due(timezone.now())
    valkey.run_jobs("rotations")
    wait_for(lambda: as_operator.get(page, headers=POLL).has_header("HX-Refresh"))
    rotation = as_operator.get(page, follow=True).context["rotation"]
    assert (rotation.plan.new[0], rotation.created_by) == (new.parsed, "operator@example.com")
    assert PlanRequest.objects.get().encrypted_goal == ""


@pytest.mark.database
def test_a_bulk_reissue_reads_once_and_misses_no_consumer(
    site, installation, large, reads, as_operator
):
    for name in ("second", "third"):
        site.secret(name, certs.issue(f"{name}.test", 11, site.ca))
    site.deploy("other", secrets=["second"])
    installation.scan()
    reads.clear()
    chosen = [installation.location(site, name).pk for name in ("tls", "second", "third")]
    # Numbers from another database, as after a restore.
    query = "?after=9999&since=9999&" + "&".join(f"location={pk}" for pk in chosen)
    page = as_operator.post(url("bulk_plan_all") + query).url
    as_operator.post(page.replace(url("bulk"), url("bulk_plan_all")))
    assert "3 plans still to make" in words(as_operator.get(page))
    work()
    assert words(as_operator.get(page)).count("Ready") == 3 and len(reads) == 1
    restarted = {
        each.name: [step.action.obj.ref.name for step in each.steps.filter(kind="restart")]
        for each in Rotation.objects.all()
    }
    assert restarted == {"tls": ["web"], "second": ["other"], "third": []}
    # The runner reads again if a plan's read is old, however lately the plan was stored.
    (read_at,) = {each.checked_at for each in Rotation.objects.all()}
    assert read_at < Rotation.objects.last().created_at

    Rotation.objects.get(name="second").touched.filter(name="other").update(namespace="elsewhere")
    Grant.objects.update(namespaces=[site.namespace])
    shown = words(as_operator.get(page))
    assert shown.count("Ready") == 2 and "where you are not an operator" in shown


def test_a_hung_cluster_gets_a_page_then_an_error_and_a_second_try(
    location, hang, worker, as_operator, monkeypatch, wait_for
):
    monkeypatch.setattr(pending, "BRIEF", dt.timedelta(seconds=0.1))
    repair = hang()
    page = as_operator.get(url("start", location)).url
    assert "Making the plan" in words(as_operator.get(page))
    assert as_operator.get(url("start", location)).url == page
    wait_for(lambda: "No plan could be made" in words(as_operator.get(page)))
    assert "answer" in PlanRequest.objects.get().error
    repair()
    as_operator.post(page)
    wait_for(lambda: "Start rotation" in words(as_operator.get(page, follow=True)))


@pytest.mark.database
def test_an_undo_that_waits_is_done_only_if_it_is_still_wanted_and_allowed(
    site, location, installation, large, as_operator, as_admin, monkeypatch
):
    page = as_operator.post(url("start", location)).url
    work()
    rotation = Rotation.objects.get()
    as_operator.post(url("begin", rotation))
    installation.work()
    check, undone = (
        rollback.check_undo,
        AuditEntry.objects.filter(action="rotation.undone"),
    )

    def while_checking(act):
        page = as_operator.post(url("rollback", rotation)).url
        with monkeypatch.context() as patch:
            patch.setattr(rollback, "check_undo", lambda *a: (check(*a), act(page)))
            work()
        assert Rotation.objects.get().state == "done" and not undone.exists()
        return page

    page = while_checking(lambda page: as_operator.post(page, {"discard": ""}))
    assert as_operator.post(page, {"discard": ""}).url == url("list")  # a double click

    grant = Grant.objects.filter(user__username="operator@example.com")
    page = while_checking(lambda _: grant.update(namespaces=["elsewhere"]))
    grant.update(namespaces=[])
    assert "Your undo has failed" in words(as_operator.get(rotation.get_absolute_url()))

    as_operator.post(page)
    assert as_operator.post(url("rollback", rotation)).url == page
    plan_requests.hold_restored()
    work()
    assert "when the backup was made" in words(as_operator.get(page)) and not undone.exists()

    as_operator.post(page)
    as_admin.post(page, {"discard": ""})
    as_admin.post(url("rollback", rotation))
    work()
    assert not PlanRequest.objects.filter(rotation=None).exists()
    assert "had already begun" in words(as_operator.post(page, {"discard": ""}, follow=True))
    assert len(undone) == 1 and not AuditEntry.objects.filter(action="rotation.stopped").exists()


def test_a_plan_is_not_made_for_someone_who_has_been_disabled_since(
    location, large, reads, as_operator
):
    as_operator.post(url("start", location))
    User.objects.update(is_active=False)
    work()
    assert "outside the clusters" in PlanRequest.objects.get().error and not reads


def test_an_undo_stores_only_codes_that_exist(location, installation, large, as_operator):
    as_operator.post(url("start", location))
    work()
    rotation = Rotation.objects.get()
    as_operator.post(url("begin", rotation))
    installation.work()

    # PostgreSQL cannot store NUL in JSON.
    as_operator.post(url("rollback", rotation), {"accept": ["unsafe-rollback", "a\0b"]})

    assert PlanRequest.objects.get(method="undo").arguments == {"accept": ["unsafe-rollback"]}


def test_an_undo_that_is_slow_to_check_does_not_hold_its_request(
    site, location, installation, worker, as_operator, monkeypatch, wait_for
):
    rotation = as_operator.get(url("start", location), follow=True).context["rotation"]
    as_operator.post(url("begin", rotation))
    installation.work()
    monkeypatch.setattr(pending, "BRIEF", dt.timedelta(seconds=0.1))
    with monkeypatch.context() as patch:
        release, check = threading.Event(), rollback.check_undo
        patch.setattr(rollback, "check_undo", lambda *a: (release.wait(60), check(*a)))
        page = as_operator.post(url("rollback", rotation)).url
        assert "Checking the undo" in words(as_operator.get(page))
        release.set()
        wait_for(lambda: as_operator.get(page).status_code == 302)
    installation.work()
    assert site.leaf() == site.old.parsed


@pytest.mark.database
def test_one_that_is_cancelled_kills_its_workers_or_is_forgotten_leaves_no_plan(
    location, large, as_operator, monkeypatch
):
    page = as_operator.post(url("restart", location)).url
    plan = service.plan

    def cancel_meanwhile(*arguments, **options):
        assert as_operator.post(page, {"discard": ""}).url == location.get_absolute_url()
        return plan(*arguments, **options)

    monkeypatch.setattr(service, "plan", cancel_meanwhile)
    work()
    assert not PlanRequest.objects.exists()

    page = as_operator.post(url("restart", location)).url
    PlanRequest.objects.update(attempts=plan_requests.MOST_ATTEMPTS)
    work()
    assert "stopped 3 times" in words(as_operator.get(page))
    plan_requests.enqueue_due(timezone.now() + PlanRequest.KEPT_FOR)
    assert not PlanRequest.objects.exists() and not Rotation.objects.exists()


def test_a_new_issuer_is_one_class_and_one_line(
    site, location, worker, as_operator, issuers_file, monkeypatch
):
    new = certs.issue("shop.test", 90, site.ca)

    class Shelf(Issuer, frozen=True, tag="shelf"):
        title = "The shelf"

        def obtain(self, old, certificate_name):
            return read_pair(new.pem, new.key_pem)

    monkeypatch.setattr(issuers, "ISSUER_TYPES", [*issuers.ISSUER_TYPES, Shelf])
    issuers_file(corner={"type": "shelf", "address": "https://shelf.test"})
    address = url("source", location, "issuer")
    assert "corner (The shelf)" in words(as_operator.get(address))
    plan = as_operator.post(address, {"issuer": "corner"}, follow=True).context["plan"]
    assert (plan.new[0], plan.source) == (new.parsed, "The shelf corner")


def test_a_read_serves_only_those_who_asked_before_it_began():
    begun, release, made = threading.Event(), threading.Event(), []

    def read():
        made.append(len(made))
        begun.set()
        release.wait(60)
        return shared_reads.Read(None, made[-1], timezone.now())

    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(shared_reads.SharedReads().get, "prod", read, lambda: None)
        begun.wait(60)
        askers = [shared_reads.SharedReads() for _ in range(3)]
        later = [pool.submit(each.get, "prod", read, lambda: None) for each in askers]
        release.set()
        assert [each.result().snapshot for each in (first, *later)] == [0, 1, 1, 1]
    del askers
    assert "prod" not in shared_reads.in_use
