"""A policy that remediates, on the real control plane."""

import datetime as dt

import pytest
import time_machine
from django.core.cache import cache
from django.db.models import F
from django.utils import timezone

from certdash.accounts.access import Access
from certdash.alerts.models import Notice
from certdash.inventory.models import Finding, Policy
from certdash.lab import manifests
from certdash.rotation import jobs, remediation, service
from certdash.rotation.models import Remediation, Rotation
from tests import certs

HOUR = dt.timedelta(hours=1)
ADMIN = Access.unrestricted("admin@example.com")


@pytest.fixture
def enforce(installation):
    """enforce(site, **limits): a remediating policy whose window opened an hour ago."""

    def make(site, **options):
        window = {"window_days": [*range(7)], "window_hours": 12}
        window["window_start"] = (timezone.now() - HOUR).time()
        settings = {"effect": "remediate", "namespaces": [site.namespace]} | window | options
        policy = Policy.objects.create(name="web", **settings)
        installation.scan()
        return policy

    return make


@pytest.fixture
def tick(installation):
    def run(hours=0):
        with time_machine.travel(timezone.now() + hours * HOUR):
            started = remediation.remediate(installation.cluster.pk)
            installation.work()
        return started and Rotation.objects.get(pk=started.pk)

    return run


def test_the_scheduler_has_a_worker_reissue_to_the_policys_limits(site, enforce, valkey, wait_for):
    enforce(site, max_lifetime_days=90, min_ec_bits=384)
    cache.clear()

    def finished():
        jobs.enqueue_due(timezone.now())
        valkey.run_jobs("rotations")
        return Rotation.objects.filter(state="done").first()

    assert wait_for(finished).started_by == "policy web"
    new = site.leaf()
    assert (new.lifetime.days, new.key_bits, new.names) == (90, 384, ("shop.test",))
    assert site.restarts("web") == 1


def test_it_acts_only_when_told_to_and_inside_the_window(site, enforce, tick, installation):
    policy = enforce(site, effect="audit")
    assert not tick()
    Policy.objects.update(effect="remediate", namespaces=["other"])
    assert not tick()
    Policy.objects.update(namespaces=policy.namespaces)
    assert not tick(hours=12)
    service.freeze(ADMIN)
    assert not tick()
    service.unfreeze(ADMIN)
    Finding.objects.update(snoozed_until=timezone.now() + HOUR)
    assert not tick()
    assert not Rotation.objects.exists()

    assert tick(hours=2).state == "done"
    installation.scan()
    assert not tick(hours=4)


def test_a_plan_that_needs_confirmation_is_left_to_a_person(site, enforce, tick, as_viewer):
    site.deploy("single", spec={"strategy": {"type": "Recreate"}})
    enforce(site)
    before = site.versions()
    assert not tick() and not tick(hours=2)
    assert site.versions() == before
    assert Notice.objects.get().body == "The plan needs confirmation: downtime."
    assert "?since=" in Notice.objects.get().path
    assert "needs confirmation" in as_viewer.get("/rotations/").text


def test_a_self_signed_pair_that_outside_clients_may_pin_keeps_its_key(new_site, enforce, tick):
    site = new_site()
    names = ["internal", "unused", "balanced", "node-port", "served", "passed-through"]
    for name in names:
        site.secret(name, certs.issue(f"{name}.test", 10))
        if name not in ("unused", "served"):
            site.deploy(name, [name], replicas=1)
            kind = {"balanced": "LoadBalancer", "node-port": "NodePort"}.get(name, "ClusterIP")
            spec = {"type": kind, "selector": {"app": name}, "ports": [{"port": 443}]}
            site.lab.create(manifests.manifest("Service", site.namespace, name, {"spec": spec}))
    backend = {"service": {"name": "passed-through", "port": {"number": 443}}}
    spec = {"defaultBackend": backend, "tls": [{"secretName": "served"}]}
    site.lab.create(manifests.manifest("Ingress", site.namespace, "edge", {"spec": spec}))
    enforce(site)

    assert (tick().state, tick()) == ("done", None)

    assert [each.name for each in Rotation.objects.exclude(started_by="")] == ["internal"]
    outcomes = dict(Remediation.objects.exclude(outcome="").values_list("name", "outcome"))
    reasons = ["nothing in", "Service balanced", "Service node-port", "Ingress", "ingresses leads"]
    for name, reason in zip(names[1:], reasons, strict=True):
        assert reason in outcomes[name]


def test_it_backs_off_after_each_failure(site, enforce, tick, monkeypatch):
    enforce(site)
    # Someone edits the Secret between each plan and its write.
    start = service.start

    def start_late(*arguments):
        start(*arguments)
        site.lab.patch("Secret", site.namespace, "tls", {"stringData": {"at": str(timezone.now())}})

    monkeypatch.setattr(service, "start", start_late)
    outcomes = [getattr(tick(hours), "state", None) for hours in (0, 0.9, 1.1, 5, 5.2, 10)]
    assert outcomes == ["refused", None, "refused", None, "refused", None]
    assert Remediation.objects.get().attempts == 3


def test_a_reissue_that_its_ca_would_cut_short_is_not_made(new_site, enforce, tick):
    site = new_site()
    ca = certs.authority("Ending", 9)
    site.secret("ca", ca)
    site.secret("tls", certs.issue("shop.test", 10, ca))
    enforce(site)
    assert not tick()
    assert "Change the CA" in Remediation.objects.get().outcome


def test_a_certificate_without_its_own_key_is_not_reissued(site, new_site, enforce, tick):
    other = new_site()
    other.secret("tls", site.old, {"tls.key": certs.issue().key_pem})
    enforce(other)
    assert not tick()
    assert not Rotation.objects.exists()


def test_two_workers_start_one_rotation_at_a_time(site, enforce, installation, monkeypatch):
    site.secret("second", certs.issue("second.test", 11, site.ca))
    enforce(site)
    plan = service.plan

    def plan_while_another_worker_runs(*arguments, **options):
        monkeypatch.setattr(service, "plan", plan)
        assert remediation.remediate(installation.cluster.pk).name == "second"
        return plan(*arguments, **options)

    monkeypatch.setattr(service, "plan", plan_while_another_worker_runs)
    assert not remediation.remediate(installation.cluster.pk)
    installation.work()
    assert remediation.remediate(installation.cluster.pk).name == "tls"


def test_what_a_person_undid_is_not_redone(site, enforce, tick, installation):
    enforce(site)
    service.undo(tick(), ADMIN)
    installation.work()
    installation.scan()
    assert not tick(hours=5)
    assert site.leaf() == site.old.parsed


def test_one_that_is_not_approved_inside_the_window_is_cancelled(site, enforce, tick, installation):
    enforce(site)
    installation.cluster.needs_approval = True
    installation.cluster.save(update_fields=["needs_approval"])
    assert tick().state == "awaiting-approval"
    assert not tick(hours=2)
    remediation.cancel_overdue(timezone.now() + 10 * HOUR)
    assert Rotation.objects.get().state == "awaiting-approval"
    Remediation.objects.update(window_ends_at=F("window_ends_at") - 12 * HOUR)
    jobs.enqueue_due(timezone.now())
    assert Rotation.objects.get().state == "cancelled"


def test_a_policy_asks_its_issuer_and_never_changes_the_ca(site, issuers, enforce, tick):
    enforce(site, issuer=issuers.add("other", certs.authority("Other CA")), max_lifetime_days=90)
    before = site.versions()
    assert not tick() and site.versions() == before and not Rotation.objects.exists()
    assert "signs with another CA" in Notice.objects.get().body

    Policy.objects.update(issuer="Issuer/same", min_ec_bits=384)
    Remediation.objects.update(retry_at=timezone.now())
    assert tick().state == "done"
    assert (site.leaf().lifetime.days, site.leaf().key_bits) == (90, 384)
    assert len(issuers.asked) == 2 and site.restarts("web") == 1
