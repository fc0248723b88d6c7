"""Whatever goes wrong in a change of CA, it ends wholly new or wholly old, or waits and says why.

These run on the in-memory cluster, with a fake clock. Those marked `database` depend on the
runner's row locks, and run on PostgreSQL too.
"""

import datetime as dt
import itertools
from contextlib import suppress

import pytest
from django.utils import timezone

from certdash.accounts.models import AuditEntry
from certdash.alerts.models import Notice
from certdash.lab import manifests
from certdash.lab.api import LabError
from certdash.rotation import service
from certdash.rotation.actions import locks
from certdash.rotation.goals import Reissue
from certdash.rotation.models import Rotation
from certdash.rotation.runner import concurrency, loop
from certdash.rotation.runner.steps import StepRun
from tests import certs
from tests.rotation.scenario import (
    ADMIN,
    STEPS,
    TIMEOUT,
    Killed,
    kill,
    lock_as_rival,
    no_answer,
    on_content_write,
    once,
)


def restarts(shop):
    return shop.restarts("web"), shop.restarts("client")


def is_rolling_out(step):
    return step.status.get("rolling")


def reply_with(status):
    def reply(request):
        raise LabError("an injected fault", status)

    return reply


# Kills


def run_through_kills(shop, monkeypatch):
    """Kills the runner before and after each write to the cluster, and before a step is saved."""
    points, save = set(), StepRun.save

    def kill_once(*point):
        if point not in points:
            points.add(point)
            raise Killed

    def write_identity(request):
        if request.is_lock:
            return request.path, request.body["metadata"]["annotations"][locks.ANNOTATION] is None
        return request.path, request.changes_content and str(request.body | {"metadata": None})

    def kill_or_save(run, **columns):
        if columns.keys() & {"state", "status"}:
            kill_once(run.step.pk, run.step.state, *columns, *run.status)
        save(run, **columns)

    with monkeypatch.context() as patch:
        patch.setattr(StepRun, "save", kill_or_save)
        patch.setattr(
            shop.lab, "before_request", lambda r: r.is_write and kill_once(0, *write_identity(r))
        )
        patch.setattr(shop.lab, "after_write", lambda r: kill_once(1, *write_identity(r)))
        while len(points) < 500:
            with suppress(Killed):
                outcome = shop.run()
                assert len(points) > 4 * len(STEPS)
                return outcome
    return "never finished"


def test_killed_inside_every_step_of_a_rotation_and_its_undo_it_does_nothing_twice(
    shop, monkeypatch
):
    assert [step.kind for step in shop.start().steps.all()] == STEPS

    assert run_through_kills(shop, monkeypatch) == "done"

    shop.assert_wholly_new()
    assert restarts(shop) == (1, 2)
    assert sum(write.changes_content for write in shop.lab.writes) == len(STEPS)
    actions = ["object.created", "object.written", "workload.restarted"]
    assert AuditEntry.objects.filter(action__in=actions).count() == len(STEPS)

    shop.undo()
    assert run_through_kills(shop, monkeypatch) == "rolled-back"

    shop.assert_wholly_old()
    assert restarts(shop) == (2, 4)


def test_killed_inside_every_step_of_the_rollback_after_a_failure_it_ends_wholly_old(
    shop, monkeypatch
):
    shop.start()
    shop.fail_nth_pod("client", 2)
    with pytest.raises(Killed):
        shop.run(lambda step: step.state == "failed" and kill())

    assert run_through_kills(shop, monkeypatch) == "rolled-back"

    shop.assert_wholly_old()
    assert Notice.objects.count() == 1


@pytest.mark.parametrize(
    ("point", "index"),
    [
        *itertools.product(["before_request"], map(STEPS.index, ["create", "write", "restart"])),
        *itertools.product(["after_write", "after the step"], range(len(STEPS))),
    ],
)
def test_killed_at_any_step_and_then_stopped_it_ends_wholly_old(shop, point, index):
    shop.start()
    if point != "after the step":
        setattr(shop.lab, point, on_content_write(index, kill))
    with pytest.raises(Killed):
        shop.run(shop.after_step(index, kill))
    shop.lab.clear_faults()
    shop.clock.sleep(1)

    shop.stop()

    assert shop.run() == "rolled-back"
    shop.assert_wholly_old()


def test_the_time_without_a_runner_does_not_count_against_a_rollout(shop):
    shop.start()
    with pytest.raises(Killed):
        shop.run(once(is_rolling_out, kill))
    shop.clock.skip(hours=1)

    assert shop.run() == "done"


# Rollouts that fail


@pytest.mark.parametrize("wave", [1, 2])
@pytest.mark.parametrize(("phase", "nth_pod"), [(1, 1), (2, 1), (3, 2)])
def test_a_rollout_that_times_out_in_any_phase_and_wave_ends_wholly_old(shop, phase, nth_pod, wave):
    shop.add_workload("worker", "tls" if phase == 2 else "trust")
    step = shop.start().steps.get(phase=phase, wave=wave)
    shop.fail_nth_pod(step.action.obj.ref.name, nth_pod)

    assert shop.run() == "rolled-back"

    shop.assert_wholly_old()
    failed = shop.rotation.steps.get(state="failed")
    assert failed == step
    assert TIMEOUT < (failed.finished_at - failed.started_at).total_seconds() < TIMEOUT + 3
    later = shop.rotation.steps.filter(in_rollback=False, batch__gt=step.batch)
    assert not later.exclude(state="skipped")
    assert "is not ready" in Notice.objects.get().body


def test_a_deployments_own_progress_deadline_fails_it_before_the_timeout(shop):
    shop.add_workload("worker", "tls", spec={"progressDeadlineSeconds": 3})
    shop.start(timeout=600)
    shop.fail_nth_pod("worker", 1)

    assert shop.run() == "rolled-back"

    assert "progressDeadlineSeconds" in shop.rotation.failure
    shop.assert_wholly_old()


def test_a_failed_rollback_waits_with_its_locks_and_can_be_retried(shop):
    shop.start()
    assert shop.run() == "done"
    shop.undo()
    shop.fail_nth_pod("web", 1)

    assert shop.run() == "rollback-failed"

    assert "Deployment shop/web: still rolling out" in shop.rotation.message
    assert shop.lock().until > shop.clock.now() + dt.timedelta(hours=23)
    shop.lab.delete("Pod", "shop", shop.lab.pods("shop", "web")[-1]["metadata"]["name"])
    shop.confirm()
    assert shop.run() == "rolled-back"
    shop.assert_wholly_old()


# Faults of the API server


def test_conflicts_throttling_and_server_errors_are_retried_forward_and_in_undo(shop):
    statuses = itertools.cycle([409, 429, 500, 503, None])

    def fail_four_times_in_five(request):
        if request.changes_content and (status := next(statuses)):
            raise LabError("an injected fault", status)

    shop.start()
    shop.lab.before_request = fail_four_times_in_five

    assert (shop.run(), restarts(shop)) == ("done", (1, 2))
    shop.assert_wholly_new()
    shop.undo()
    assert shop.run() == "rolled-back"
    shop.assert_wholly_old()


def test_a_write_whose_answer_is_lost_is_not_repeated(shop):
    shop.start()
    shop.lab.after_write = lambda request: request.changes_content and no_answer(request)

    assert (shop.run(), restarts(shop)) == ("done", (1, 2))

    assert sum(write.changes_content for write in shop.lab.writes) == len(STEPS)
    assert shop.rotation.troubled_since is None
    shop.assert_wholly_new()


@pytest.mark.parametrize("status", [403, 422, 500])
def test_a_write_that_is_never_accepted_rolls_back(shop, status):
    shop.start()
    refuse = reply_with(status)
    shop.lab.before_request = lambda r: r.changes_content and r.path.endswith("/tls") and refuse(r)

    assert shop.run() == "rolled-back"

    assert f"HTTP {status}" in shop.rotation.failure
    shop.assert_wholly_old()


@pytest.mark.parametrize(("key", "outcome"), [("note", "done"), ("tls.crt", "rolled-back")])
def test_an_edit_between_the_read_and_the_write_is_never_overwritten(shop, key, outcome):
    def edit(request):
        shop.lab.patch("Secret", "shop", "tls", {"data": {key: manifests.b64("theirs")}})

    shop.start()
    shop.lab.before_request = on_content_write(3, edit)

    assert (shop.run(), shop.data()[key]) == (outcome, b"theirs")


@pytest.mark.parametrize(("index", "phase"), [(1, 1), (6, 3)], ids=["midway", "at the end"])
def test_a_write_that_something_reverts_is_not_reported_as_done(shop, index, phase):
    def revert():
        (edit,) = shop.rotation.steps.get(kind="write", phase=phase).edits
        before = manifests.b64(shop.rotation.decrypted_values()[edit.before])
        shop.lab.patch("Secret", "shop", "trust", {"data": {"ca.crt": before}})

    shop.start()

    assert shop.run(shop.after_step(index, revert)) == "rolled-back"

    assert "has overwritten" in shop.rotation.failure
    shop.assert_wholly_old()


@pytest.mark.parametrize("index", [3, 6])
def test_an_unreachable_cluster_is_retried_and_then_waited_for_never_rolled_back(shop, index):
    def cut_off():
        shop.fail_requests(no_answer)
        shop.clock.after_sleep.append(lambda: shop.clock.skip(seconds=20))

    shop.start()

    assert shop.run(shop.after_step(index, cut_off)) == "unreachable"

    retried_for = shop.clock.now() - shop.rotation.troubled_since
    assert 120 < retried_for.total_seconds() < 150
    assert not shop.rotation.in_rollback
    shop.lab.clear_faults()
    shop.clock.after_sleep.pop()
    shop.confirm()
    assert shop.run() == "done"
    shop.assert_wholly_new()


def test_an_outage_longer_than_the_timeout_does_not_fail_a_rollout(shop):
    def hang(request):
        shop.lab.clear_faults()
        shop.clock.skip(seconds=3 * TIMEOUT)
        no_answer(request)

    shop.start()

    assert shop.run(once(is_rolling_out, lambda: shop.fail_requests(hang))) == "done"


def test_a_permission_that_is_withdrawn_between_steps_waits(shop):
    shop.start()

    outcome = shop.run(shop.after_step(2, lambda: shop.fail_requests(reply_with(403))))

    assert outcome == "missing-permission"
    shop.lab.clear_faults()
    shop.confirm()
    assert shop.run() == "done"


# Other runners and rotations


@pytest.mark.parametrize(
    "index", [2, 3, 6], ids=["before a write", "before a restart", "at the end"]
)
@pytest.mark.database
def test_a_runner_that_lost_its_lease_writes_no_more_and_its_successor_finishes(shop, index):
    row, at_loss = Rotation.objects.filter(pk=shop.start().pk), []

    def written():
        content = [write for write in shop.lab.writes if write.changes_content]
        return content, list(row.values()), list(shop.rotation.steps.values())

    def take_over():
        row.update(runner="successor", lease_until=timezone.now() + dt.timedelta(seconds=30))
        at_loss.extend(written())

    assert shop.run(shop.after_step(index, take_over)) == "running"

    assert not loop.run(shop.rotation.pk, shop.connections(), clock=shop.clock)
    assert list(written()) == at_loss
    row.update(lease_until=None)
    assert (shop.run(), restarts(shop)) == ("done", (1, 2))
    shop.assert_wholly_new()


def test_the_locks_are_renewed_through_a_long_rollout(shop):
    remaining = []

    def slow_down():
        remaining.append((shop.lock().until - shop.clock.now()).total_seconds())
        shop.clock.skip(seconds=20)

    shop.start(timeout=600)
    shop.clock.after_sleep.append(slow_down)

    assert shop.run() == "done"
    assert 21 < min(remaining) <= max(remaining) <= 61


@pytest.mark.parametrize(("seconds", "outcome"), [(30, "refused"), (-1, "done")])
def test_a_rivals_lock_refuses_the_start_unless_it_has_expired(shop, seconds, outcome):
    shop.start()
    lock_as_rival(shop, "trust", seconds=seconds)

    assert shop.run() == outcome

    if outcome == "refused":
        assert (shop.content(), shop.lock("trust").token) == (shop.old_content, "rival")
        assert shop.lock("tls") is None


def test_a_lock_that_expired_and_went_to_a_rival_stops_the_rotation_until_it_is_free(shop):
    shop.start()
    with pytest.raises(Killed):
        shop.run(shop.after_step(2, kill))
    shop.clock.skip(minutes=2)
    lock_as_rival(shop, "tls", minutes=1)

    assert (shop.run(), shop.lock().token, shop.leaf()) == ("locked", "rival", shop.old.parsed)

    shop.clock.skip(minutes=1)
    shop.confirm()
    assert shop.run() == "done"
    shop.assert_wholly_new()


@pytest.mark.parametrize(
    ("share_a_workload", "most", "reason"),
    [(True, 2, "for rotation {}, which restarts"), (False, 1, "in this cluster"), (False, 2, "")],
)
@pytest.mark.database
def test_a_rotation_queues_only_behind_one_with_the_same_workload_or_a_full_cluster(
    shop, monkeypatch, share_a_workload, most, reason
):
    shop.secret("ca", shop.ca)
    shop.secret("other", certs.issue("other.test", 10, shop.ca))
    shop.add_workload("worker", "other", *["tls"] * share_a_workload)
    monkeypatch.setattr(concurrency, "MAX_PER_CLUSTER", most)
    first = shop.start(Reissue(), "other")
    with pytest.raises(Killed):
        shop.run(kill)
    lease_end = shop.clock.now() + dt.timedelta(seconds=5)
    Rotation.objects.filter(pk=first.pk).update(lease_until=lease_end)
    second, messages = shop.start(Reissue()), []

    assert shop.run(lambda step: messages.append(step.message)) == "done"

    assert (second.started_at > lease_end) == bool(reason)
    assert reason.format(first.pk) in messages[0]
    Rotation.objects.update(lease_until=None)
    shop.rotation = first
    assert shop.run() == "done"
    shop.assert_consistent()


# What users do meanwhile


@pytest.mark.parametrize("index", [2, 4, 6], ids=["phase 1", "phase 2", "phase 3"])
def test_a_stop_during_a_rollout_ends_wholly_old_with_no_alert(shop, index):
    restart = shop.start().steps.all()[index]

    assert shop.run(once(lambda step: step == restart and step.message, shop.stop)) == "rolled-back"

    shop.assert_wholly_old()
    assert not Notice.objects.exists()


@pytest.mark.database
def test_a_stop_that_arrives_as_the_rotation_finishes_is_not_lost(shop):
    shop.start()
    shop.lab.after_write = once(lambda request: request.path.endswith("/events"), shop.stop)

    assert shop.run() == "rolled-back"
    shop.assert_wholly_old()


@pytest.mark.parametrize("in_undo", [False, True])
def test_a_freeze_stops_all_writes_until_it_is_lifted(shop, in_undo):
    def freeze():
        service.freeze(ADMIN, "incident")
        shop.lab.writes.clear()

    shop.start()
    if in_undo:
        shop.run()
        shop.undo()

    assert (shop.run(shop.after_step(2, freeze, in_undo)), shop.lab.writes) == ("frozen", [])

    service.unfreeze(ADMIN)
    assert shop.run() == ("rolled-back" if in_undo else "done")
    if in_undo:
        shop.assert_wholly_old()
    else:
        shop.assert_wholly_new()


# Time passing


def test_a_phase_waits_for_what_has_appeared_since_the_plan(shop):
    def add_bundle():
        shop.lab.create(manifests.config_map("shop", "late", {"ca.pem": shop.ca.pem}))
        shop.clock.skip(seconds=60)

    shop.start()

    assert shop.run(shop.after_step(2, add_bundle)) == "plan-outdated"

    assert "ConfigMap shop/late" in shop.rotation.message
    assert shop.leaf() == shop.old.parsed
    shop.stop()
    assert shop.run() == "rolled-back"
    shop.assert_wholly_old()


def test_a_failure_does_not_restore_a_certificate_that_has_expired_meanwhile(shop):
    shop.start()
    shop.fail_nth_pod("web", 1)

    outcome = shop.run(shop.after_step(3, lambda: shop.clock.skip(days=10)))

    assert outcome == "unsafe-rollback"
    assert shop.leaf() != shop.old.parsed
    shop.stop(accept=["unsafe-rollback"])
    assert (shop.run(), shop.content()) == ("rolled-back", shop.old_content)
