"""Whatever goes wrong in a change of CA, it ends wholly new or wholly old."""

import itertools

import pytest
from django.utils import timezone

from certdash.accounts.access import Access
from certdash.accounts.models import AuditEntry
from certdash.discovery.snapshot import Ref
from certdash.inventory.registry import register
from certdash.kube.client import Client
from certdash.kube.errors import Unreachable
from certdash.kube.targets import Target
from certdash.lab import manifests
from certdash.pki import chains
from certdash.pki.reading import read_value
from certdash.rotation import jobs, service
from certdash.rotation.goals import NewCa, Replace
from certdash.rotation.models import Rotation
from certdash.rotation.runner import loop
from tests.rotation.mesh import Pods

ADMIN = Access.unrestricted("admin")


class Killed(BaseException):
    """Nothing in the runner catches this, or writes anything on its way out."""


@pytest.fixture
def estate(new_site, lab, transactional_db):
    """`web` serves the pair in `tls`, and `client` trusts it through the Secret `trust`."""
    site = new_site()
    site.secret("tls", site.old)
    lab.create(manifests.secret(site.namespace, "trust", {"ca.crt": site.ca.pem}))
    site.deploy("web", replicas=1)
    site.deploy("client", secrets=["trust"], replicas=1)
    site.at_first = content(site)
    return site


def content(site):
    names = [each["metadata"]["name"] for each in site.lab.items("Secret", site.namespace)]
    return {name: site.data(name) for name in names}


def started(site):
    goal = Replace(Ref("Secret", site.namespace, "tls"), NewCa())
    rotation = service.save(service.plan(register(Target(str(site.lab.kubeconfig))), goal, ADMIN))
    service.start(rotation, ADMIN)
    return rotation


def certificates_in(value):
    return read_value(value).certificates


def state_of(rotation):
    return Rotation.objects.get(pk=rotation.pk).state


def assert_pods_hold_what_is_stored(site, pods):
    assert pods.of("web") == [{"tls": site.data("tls")}]
    assert pods.of("client") == [{"trust": site.data("trust")}]


def assert_wholly_new(site):
    (ca,) = site.certificates("trust", "ca.crt")
    assert ca != site.ca.parsed
    assert chains.signed_by(site.leaf(), ca)


def kill_around_every_write(monkeypatch):
    """Once just before each distinct write, and once when it is made but not yet noted."""
    write, tries = Client._write, {}

    def write_or_die(client, method, path, body, *rest):
        if "accessreviews" in path:
            return write(client, method, path, body, *rest)
        fields = {} if "events" in path else {k: v for k, v in body.items() if k != "metadata"}
        attempt = next(tries.setdefault((path, str(fields)), itertools.count()))
        if attempt == 0:
            raise Killed
        reply = write(client, method, path, body, *rest)
        if attempt == 1:
            raise Killed
        return reply

    monkeypatch.setattr(Client, "_write", write_or_die)


def run_through_kills(rotation):
    seen = set()

    def die_after(step):
        if (step.pk, step.state) not in seen:
            seen.add((step.pk, step.state))
            raise Killed

    for kills in itertools.count():
        try:
            loop.run(rotation.pk, on_step=die_after)
            return kills
        except Killed:
            continue
    return None


def test_killed_around_every_write_and_step_it_restarts_nothing_twice(estate, lab, monkeypatch):
    pods, rotation = Pods(lab, monkeypatch, estate.namespace), started(estate)
    kill_around_every_write(monkeypatch)

    assert run_through_kills(rotation) > 3 * rotation.steps.count()

    assert state_of(rotation) == "done"
    assert_wholly_new(estate)
    assert_pods_hold_what_is_stored(estate, pods)
    assert (estate.restarts("web"), estate.restarts("client")) == (1, 2)
    actions = ["object.created", "object.written", "workload.restarted"]
    assert AuditEntry.objects.filter(action__in=actions).count() == rotation.steps.count()

    service.stop(rotation, ADMIN)
    run_through_kills(rotation)

    assert (state_of(rotation), content(estate)) == ("rolled-back", estate.at_first)
    assert_pods_hold_what_is_stored(estate, pods)
    assert (estate.restarts("web"), estate.restarts("client")) == (2, 4)


def test_killed_after_any_step_and_then_stopped_it_ends_wholly_old(estate, lab, monkeypatch):
    pods = Pods(lab, monkeypatch, estate.namespace)
    for position in range(7):
        rotation = started(estate)
        last = rotation.steps.all()[position]

        def die_after(step, last=last):
            if (step.pk, step.state) == (last.pk, "done"):
                raise Killed

        with pytest.raises(Killed):
            loop.run(rotation.pk, on_step=die_after)
        service.stop(rotation, ADMIN)
        loop.run(rotation.pk)

        assert (state_of(rotation), content(estate)) == ("rolled-back", estate.at_first)
        assert_pods_hold_what_is_stored(estate, pods)
    assert rotation.steps.filter(in_rollback=False).count() == 7


@pytest.mark.parametrize("failing_pass", [1, 2, 3])
def test_a_failed_rollout_in_any_pass_ends_wholly_old(estate, command, monkeypatch, failing_pass):
    pods, starts = Pods(estate.lab, monkeypatch, estate.namespace), itertools.count(1)
    estate.fail_pods(monkeypatch, lambda app: next(starts) == failing_pass)
    verdict = estate.lab.start_pod
    monkeypatch.setattr(estate.lab, "start_pod", lambda pod: pods.start(pod) and verdict(pod))
    distrust = []

    def check_trust():
        for server, client in itertools.product(pods.of("web"), pods.of("client")):
            chain, bundle = server["tls"]["tls.crt"], client["trust"]["ca.crt"]
            if not chains.is_trusted(
                certificates_in(chain), certificates_in(bundle), timezone.now()
            ):
                distrust.append(chain)

    pods.after_change = check_trust

    outcome = command("rotate", estate.target, "--new-ca", "--yes")

    assert outcome.status == 4
    assert Rotation.objects.get().steps.get(state="failed").phase == failing_pass
    assert content(estate) == estate.at_first
    assert_pods_hold_what_is_stored(estate, pods)
    assert distrust == []


def test_a_cluster_that_stays_away_is_waited_for_not_rolled_back(estate, monkeypatch):
    rotation = started(estate)

    def refuse(*arguments, **options):
        raise Unreachable("Cluster lab cannot be reached.")

    with monkeypatch.context() as outage:
        outage.setattr(loop, "MIN_RETRY_SECONDS", 0)
        Rotation.objects.update(timeout=1)
        loop.run(rotation.pk, on_step=lambda step: outage.setattr(Client, "request", refuse))
    rotation.refresh_from_db()
    assert (rotation.waiting_for, rotation.in_rollback) == ("unreachable", False)

    Rotation.objects.update(timeout=600)
    service.confirm(rotation, ADMIN)
    loop.run(rotation.pk)
    assert_wholly_new(estate)


def test_the_tick_finishes_it_after_an_emptied_queue_and_lost_answers(
    estate, valkey, monkeypatch, wait_for
):
    rotation, write, calls = started(estate), Client._write, itertools.count()

    def lose_some_answers(*arguments):
        reply = write(*arguments)
        if next(calls) in (1, 4, 5, 6):
            raise Unreachable("The connection broke.")
        return reply

    monkeypatch.setattr(Client, "_write", lose_some_answers)
    jobs.enqueue_due(timezone.now())
    valkey.client.flushall()
    jobs.enqueue_due(timezone.now())
    valkey.run_jobs("rotations")

    wait_for(lambda: state_of(rotation) == "done", "the rotation")
    assert_wholly_new(estate)
    assert (estate.restarts("web"), estate.restarts("client")) == (1, 2)
