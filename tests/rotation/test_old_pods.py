"""No phase ends while a pod holds the content from before it. On the in-memory cluster."""

import pytest

from certdash.errors import UsageError
from certdash.lab import manifests
from certdash.lab.node import running_status
from certdash.rotation.goals import Reissue
from tests.rotation.scenario import Scenario


@pytest.fixture
def scenario(db, fake_cluster, monkeypatch):
    return Scenario(fake_cluster, monkeypatch)


def add_job(scenario, name, secret="trust", owner=None):
    """With one running pod, whose name is returned."""
    lab, template = scenario.lab, manifests.pod_template(name, {secret: "/mnt"})
    meta = {"ownerReferences": manifests.owned_by(owner)} if owner else {}
    body = manifests.manifest("Job", "shop", name, {"spec": {"template": template}}, **meta)
    owners = manifests.owned_by(lab.create(body))
    pod = {
        "spec": template["spec"],
        "status": running_status(template["spec"], True, lab.clock.now()),
    }
    lab.create(manifests.manifest("Pod", "shop", f"{name}-pod", pod, ownerReferences=owners))
    return f"{name}-pod"


def add_cron_job(scenario):
    job = {"spec": {"template": manifests.pod_template("report", {"trust": "/mnt"})}}
    body = manifests.manifest("CronJob", "shop", "report", {"spec": {"jobTemplate": job}})
    return scenario.lab.create(body)


def end(scenario, pod):
    scenario.lab.patch("Pod", "shop", pod, {"status": {"phase": "Succeeded"}})


def scale(scenario, name, replicas):
    scenario.lab.patch("Deployment", "shop", name, {"spec": {"replicas": replicas}})
    scenario.lab.wait_for_rollout("shop", name)


@pytest.mark.parametrize("kind", ["Job", "CronJob"])
def test_a_running_job_is_waited_for_without_a_confirmation(scenario, kind):
    pod = add_job(scenario, "by-hand", owner=add_cron_job(scenario) if kind == "CronJob" else None)
    scenario.start()
    polls = []

    def on_step(step):
        if step.kind == "await-jobs" and len(polls) < 3:
            polls.append(scenario.leaf())
            if len(polls) == 3:
                end(scenario, pod)

    assert scenario.run(on_step) == "done"
    assert polls == [scenario.old.parsed] * 3


def test_a_job_that_outlasts_the_timeout_is_named_and_no_confirmation_passes_it(scenario):
    cron_job = add_cron_job(scenario)
    scenario.start()
    pod = add_job(scenario, "report-29000000", owner=cron_job)

    for _ in range(2):
        assert scenario.run() == "old-pods"
        assert pod in scenario.rotation.message
        assert scenario.leaf() == scenario.old.parsed
        scenario.confirm()
    end(scenario, pod)
    assert scenario.run() == "done"


def test_a_job_that_has_both_cas_holds_up_nothing_and_is_named_at_the_end(scenario):
    cron_job = add_cron_job(scenario)
    scenario.start()

    def start_job():
        scenario.clock.skip(seconds=2)
        add_job(scenario, "late", owner=cron_job)

    assert scenario.run(scenario.after_step(2, start_job)) == "done"
    assert "still runs pod late-pod" in scenario.rotation.message


def test_a_rollback_waits_for_jobs_too(scenario):
    cron_job = add_cron_job(scenario)
    scenario.start()
    assert scenario.run() == "done"
    add_job(scenario, "trusts-only-the-new-ca", owner=cron_job)
    new = scenario.leaf()

    scenario.undo()

    assert (scenario.run(), scenario.leaf()) == ("old-pods", new)


def test_a_workload_that_nobody_planned_for_holds_up_the_next_phase(scenario):
    scenario.start()
    pod = add_job(scenario, "unplanned")

    assert scenario.run() == "old-pods"
    assert "unplanned" in scenario.rotation.message
    assert scenario.leaf() == scenario.old.parsed
    end(scenario, pod)
    scenario.confirm()
    assert scenario.run() == "done"


@pytest.mark.parametrize(("after_step", "restarts"), [(0, 2), (2, 1), (None, 0)])
def test_a_workload_scaled_from_zero_restarts_only_for_the_writes_after_that(
    scenario, after_step, restarts
):
    scenario.deploy("idle", ["trust"], replicas=0)
    scenario.start()
    on_step = None
    if after_step is not None:
        on_step = scenario.after_step(after_step, lambda: scale(scenario, "idle", 1))

    assert scenario.run(on_step) == "done"

    steps = [step for step in scenario.rotation.steps.all() if step.action.obj.ref.name == "idle"]
    assert sum("marker" in step.status for step in steps) == restarts
    assert all(held == {"trust": scenario.data("trust")} for held in scenario.running.of("idle"))


def test_downtime_that_the_plan_could_not_foresee_is_confirmed_first(scenario):
    scenario.deploy("idle", ["trust"], replicas=0, spec={"strategy": {"type": "Recreate"}})
    scenario.start()
    scale(scenario, "idle", 1)
    before = scenario.pods("idle")

    assert (scenario.run(), scenario.pods("idle")) == ("downtime", before)


def add_unready(scenario, name, secret):
    scenario.pods_fail = lambda app: app == name
    scenario.lab.create(manifests.workload("shop", name, {secret: "/mnt"}, replicas=1))
    scenario.clock.sleep(1)


def test_a_consumer_that_was_unready_is_named_goes_last_and_rolls_nothing_back(scenario):
    scenario.secret("ca", scenario.ca)
    add_unready(scenario, "a-broken", "tls")
    rotation = scenario.start(Reissue())
    waves = {s.action.obj.ref.name: s.wave for s in rotation.steps.filter(kind="restart")}
    assert waves == {"web": 1, "a-broken": 2}
    assert any("a-broken is already unready" in note.message for note in rotation.plan.notes)

    assert scenario.run() == "done"

    assert "a-broken was already unready" in rotation.message
    assert scenario.leaf() != scenario.old.parsed
    assert not scenario.lock()
    scenario.undo()
    assert scenario.run() == "rolled-back"


def test_one_that_breaks_while_the_rotation_is_scheduled_rolls_nothing_back(scenario):
    scenario.secret("ca", scenario.ca)
    scenario.start(Reissue())
    scenario.pods_fail = lambda app: True
    scenario.lab.delete("Pod", "shop", scenario.lab.pods("shop", "web")[0]["metadata"]["name"])
    scenario.clock.sleep(1)

    assert scenario.run() == "done"
    assert "web was already unready" in scenario.rotation.message


def test_a_skipped_workload_is_named_in_a_wait_before_the_ca_changes_under_it(scenario):
    before = scenario.pods("client")
    rotation = scenario.start(skip=("deploy/client",))
    assert not rotation.plan.problems
    assert any(
        "client is skipped" in n.message and "expires" in n.message for n in rotation.plan.notes
    )

    assert scenario.run() == "will-not-roll"

    assert "Deployment shop/client" in rotation.message
    assert (scenario.pods("client"), scenario.leaf()) == (before, scenario.old.parsed)


@pytest.mark.parametrize("name", ["Deployment/nope", "other/Deployment/web", "Job/web", "web", "/"])
def test_a_skip_that_matches_nothing_is_an_error(scenario, name):
    with pytest.raises(UsageError, match=repr(name)):
        scenario.start(skip=("shop/Deployment/web", name))
