"""An alert is decided when it is sent, and not when it is queued."""

import datetime as dt

import pytest
from django.utils import timezone
from msgspec.structs import replace

from certdash.alerts import jobs, snoozing
from certdash.alerts.delivery import outbox
from certdash.alerts.evaluation import evaluate
from certdash.alerts.models import Alert, Message, Route
from certdash.discovery.snapshot import Consumer, Pod, Ref
from certdash.inventory.models import Finding, Policy
from certdash.rotation.models import Rotation
from tests.alerts.test_snoozing import ACKNOWLEDGE, RESUME, snooze
from tests.alerts.world import OPERATOR, START, subjects, text
from tests.certs import issue


def finding_of(name):
    return Finding.objects.open().get(name=name).pk


@pytest.mark.parametrize("how", ["snooze", "acknowledge"])
@pytest.mark.parametrize(
    ("days", "key_state"), [(20, "matches"), (0.5, "matches"), (-1, "matches"), (200, "mismatch")]
)
def test_what_is_silenced_during_an_outage_is_not_sent(world, as_operator, how, days, key_state):
    world.mailbox.stop()
    world.put("shop/web", issue("web", days), key_state=key_state)
    world.after()
    assert Message.objects.get().error
    if how == "snooze":
        snooze(as_operator, 5, finding=finding_of("web"))
    else:
        as_operator.post(ACKNOWLEDGE, {"finding": finding_of("web")})
    world.mailbox.start()
    assert world.after(minutes=11) == world.after(minutes=11) == []
    assert Alert.objects.get().state == "held" and not Message.objects.exists()
    as_operator.post(RESUME, {"finding": finding_of("web")})
    assert len(world.work()) == 1


@pytest.mark.parametrize("in_doubt", [False, True])
def test_the_rest_of_a_failing_message_is_still_sent(world, as_operator, in_doubt):
    world.mailbox.stop()
    shared = issue("shared", 20)
    world.put("shop/web", issue("web", 20))
    world.put("shop/copy", shared)
    world.put("bank/kept", shared)
    world.after()
    Message.objects.update(in_doubt=in_doubt)
    snooze(as_operator, 5, finding=[finding_of("web"), finding_of("copy")])
    world.mailbox.start()
    [mail] = world.after(minutes=11)
    assert "bank/kept" in text(mail) and "shop/" not in text(mail)


@pytest.mark.parametrize("change", ["acknowledged", "renewed"])
def test_a_change_just_before_the_send_counts(world, change):
    world.put("shop/web", issue("web", 20))
    world.scan()
    evaluate.run(timezone.now())
    if change == "renewed":
        world.put("shop/web", issue("web", 90))
        world.scan()
    else:
        snoozing.acknowledge(list(Finding.objects.all()), "someone")
    jobs.deliver(Message.objects.get().pk)
    assert not [subject for subject in subjects(world.work()) if "expires" in subject]


def test_a_queued_resolution_is_dropped_when_the_problem_returns(world):
    old = issue("web", 3.5)
    world.put("shop/web", old)
    world.after()
    world.mailbox.stop()
    world.put("shop/web", issue("web", 90))
    world.after(seconds=5)
    world.put("shop/web", old)
    world.mailbox.start()
    assert subjects(world.after(minutes=11)) == ["Critical: web expires in 3 days"]


def heard(mails):
    return sorted(line.split()[1] for m in mails for line in text(m).splitlines() if "WARN" in line)


def test_one_rejected_alert_holds_up_neither_earlier_nor_later_ones(world):
    world.mailbox.rejected["casino"] = "554 Looks like spam"
    for name in "a", "b", "casino", "d", "e":
        world.put(f"shop/{name}", issue(name, 20))
    assert heard(world.after()) == ["a", "b", "d", "e"]
    world.put("shop/later", issue("later", 20))
    assert heard(world.after(seconds=1)) == ["later"]
    stuck = Alert.objects.get(state="waiting")
    assert (stuck.title, "554 Looks like spam" in stuck.message.error) == ("casino", True)
    world.mailbox.rejected.clear()
    assert heard(world.after(minutes=11)) == ["casino"]


def test_try_later_is_first_taken_at_its_word(world):
    world.mailbox.rejected["casino"] = "451 Try later"
    for name in "a", "casino":
        world.put(f"shop/{name}", issue(name, 20))
    rounds = [heard(world.after(minutes=11)) for _ in range(8)]
    assert rounds == [[]] * 6 + [["a"], []]


def test_a_server_that_rejected_everything_is_not_flooded_afterwards(world):
    world.mailbox.rejected["certdash"] = "552 Mailbox full"
    for number in range(8):
        world.put(f"shop/tls-{number}", issue(f"host-{number}", 20))
    assert world.after() == []
    world.mailbox.rejected.clear()
    outbox.retry_now(timezone.now())
    mails = world.work()
    assert (len(mails), len(heard(mails))) == (2, 8)


def test_an_address_gets_one_mail_however_it_is_spelt(world, settings):
    Route.objects.create(name="a", addresses=["Operator@example.com"])
    world.contacts = {"shop": "OPERATOR@Example.com"}
    world.put("shop/web", issue("web", 20))
    assert [mail.recipients for mail in world.after()] == [[OPERATOR]]
    settings.CERTDASH_ALERT_TO = []
    assert world.after(minutes=2) == [], "the spelling that remains is no new recipient"


@pytest.fixture
def policy(world):
    Route.objects.create(name="early", thresholds=[30, 14], addresses=["early@example.com"])
    limits = {"warning_days": 30, "max_lifetime_days": 30}
    return Policy.objects.create(name="monthly", effect="remediate", window_days=[5], **limits)


def test_a_30_day_policy_is_quiet_about_what_it_issues_and_renews(world, policy):
    world.put("shop/web", issue("web", 30, lifetime=30))
    assert world.after() == [] and not Finding.objects.exists()
    assert world.after(days=16) == [] and Finding.objects.exists()
    world.wait(days=1, hours=15)  # Saturday's window
    world.put("shop/web", issue("web", 30, lifetime=30))
    assert world.after() == world.after(days=1) == []


def test_what_the_policy_did_not_reissue_in_its_window_alerts(world, policy):
    world.put("shop/web", issue("web", 30, lifetime=30))
    assert world.after(days=16) == []
    assert subjects(world.after(days=2)) == ["Warning: web expires in 11 days"] * 2


def test_a_running_rotation_opens_no_stale_pods_alert_but_what_it_leaves_does(world):
    pod = Pod("web-1", START - dt.timedelta(days=1))
    user = Consumer(Ref("Deployment", "shop", "web"), "volume", "start", pods=(pod,))

    def write(issued):
        world.put("shop/web", issued)
        world.locations["shop/web"] = replace(world.locations["shop/web"], consumers=(user,))

    write(issue("web", 3.5))
    world.after()
    target = {"cluster": world.cluster, "kind": "Secret", "namespace": "shop", "name": "web"}
    rotation = Rotation.objects.create(**target, state="running", started_at=timezone.now())
    rotation.touched.create(**target, written=True)
    write(issue("web", 90))
    assert world.after(seconds=5) == []
    assert Finding.objects.open().get(code="stale-pods").get_severity_display() == "info"

    Rotation.objects.update(state="done", finished_at=timezone.now())
    assert world.after() == [], "this read began before the rotation ended"
    assert "(stale-pods)" in subjects(world.after(seconds=5))[0]
    Rotation.objects.update(state="running")
    assert world.after(seconds=5) == [], "a later rotation does not close it"
