"""Mail, pages and the API say why a finding closed."""

import datetime as dt

import pytest
from django.urls import reverse
from django.utils import timezone
from msgspec.structs import replace

from certdash.alerts.models import Alert, Incident, Route
from certdash.discovery.snapshot import Owner
from certdash.inventory.models import Cluster, Finding, Policy
from certdash.inventory.signals import rotations_asked
from certdash.inventory.store.resolutions import Fault, Present, closure
from tests.alerts.world import START, html, subjects, text
from tests.certs import issue
from tests.snapshots import mounted

STILL = "and expires on 2030-01-05"


def stop_watching(world, _):
    Cluster.objects.update(namespaces=["bank"])
    world.locations.clear()


CHANGES = {
    "renewed": (
        lambda world, _: world.put("shop/web", issue("web", 90)),
        "Resolved: web was renewed until 2030-04-01",
    ),
    "deleted": (lambda world, _: world.locations.clear(), "Resolved: web was deleted"),
    "unwatched": (
        stop_watching,
        f"Closed: web is no longer watched (its namespace is out of scope), {STILL}",
    ),
    "rule-changed": (
        lambda *_: Policy.objects.create(name="late", warning_days=1),
        f"Closed: web is no longer in the warning period, {STILL}",
    ),
}


@pytest.mark.parametrize("resolution", CHANGES)
def test_every_reader_gets_the_same_reason(world, as_viewer, make_token, resolution):
    change, subject = CHANGES[resolution]
    old = issue("web", 3.5)
    world.put("shop/web", old)
    world.after()
    change(world, old)
    [mail] = world.after(seconds=5)
    assert subjects([mail]) == [subject]
    word, sentence = subject.partition(":")[0], f"It {subject.partition('web ')[2]}."
    assert sentence in text(mail) and sentence in html(mail)

    pages = [
        "/findings/?state=resolved",
        *(each.get_absolute_url() for each in Alert.objects.all()),
    ]
    for page in map(as_viewer.get, pages):
        assert sentence in page.text
        assert word == "Resolved" or ">resolved<" not in page.text
    assert f'"sub">{word} ' in as_viewer.get(pages[0]).text
    bearer = {"Authorization": f"Bearer {make_token()}"}
    found = as_viewer.get(f"/api/v1/findings/{Finding.objects.get().pk}", headers=bearer).json()
    assert (found["resolution"], found["resolution_detail"]) == (resolution, sentence)


def test_a_removed_cluster_is_no_longer_watched(world, as_admin):
    world.put("shop/web", issue("web", 3.5))
    world.after()
    as_admin.post(reverse("clusters:remove", args=[world.cluster.pk]))
    assert subjects(world.work()) == [
        f"Closed: web is no longer watched (its cluster was removed), {STILL}"
    ]


def test_a_replacement_that_expires_as_soon_resolves_nothing(world):
    world.put("shop/web", issue("web", 3.5))
    world.after()
    world.put("shop/web", issue("web", 3.6))
    [mail] = world.after(seconds=5)
    assert "CLOSED: web was replaced, but what is stored now expires on 2030-01-05" in text(mail)
    assert "resolved" not in (mail["Subject"] + text(mail)).lower()


def store_under_pod(world, pair, started_at):
    world.put("shop/web", pair)
    consumers = mounted("file", [started_at])
    world.locations["shop/web"] = replace(world.locations["shop/web"], consumers=consumers)


@pytest.mark.parametrize("outcome", ["restarted", "left running", "rolled back"])
def test_the_closing_mail_waits_for_a_rollout(world, outcome):
    old, new = issue("web", 20), issue("web", 90)
    store_under_pod(world, old, START - dt.timedelta(days=1))
    assert world.after()
    store_under_pod(world, new, START - dt.timedelta(days=1))
    assert world.after(minutes=1) == world.after(minutes=10) == []

    if outcome == "restarted":
        store_under_pod(world, new, timezone.now())
        assert subjects(world.after(minutes=1)) == ["Resolved: web was renewed until 2030-04-01"]
    elif outcome == "left running":
        [mail] = world.after(minutes=21)
        assert "Closed: " in mail["Subject"] and "pods may still use" in mail["Subject"]
    else:
        store_under_pod(world, old, START - dt.timedelta(days=1))
        [subject] = subjects(world.after(minutes=1))
        assert "web expires" in subject
        assert Incident.objects.filter(closed_at=None).count() == 1


@pytest.mark.parametrize("outcome", ["done", "left running", "rolled back"])
def test_the_closing_mail_waits_for_a_rotation(world, outcome, request):
    old, new, long_ago = issue("web", 20), issue("web", 90), START - dt.timedelta(days=1)
    store_under_pod(world, old, long_ago)
    assert world.after()
    rotating = [world.locations["shop/web"].ref]

    def answer(**signal):
        return rotating

    rotations_asked.connect(answer)
    request.addfinalizer(lambda: rotations_asked.disconnect(answer))
    store_under_pod(world, new, long_ago)
    assert world.after(minutes=1) == []
    if outcome == "done":
        store_under_pod(world, new, timezone.now())
    elif outcome == "rolled back":
        store_under_pod(world, old, long_ago)
    mails = world.after(minutes=40)
    rotating.clear()
    mails += world.after(seconds=5)

    [mail] = mails
    expected = {"done": "Resolved: ", "left running": "Closed: ", "rolled back": "web expires"}
    assert expected[outcome] in mail["Subject"]
    assert ("RESOLVED" in text(mail)) == (outcome == "done")


@pytest.mark.parametrize(
    ("stored", "open_codes", "expected"),
    [("new", [], "fixed"), ("new", ["stale-pods"], "superseded"), ("old", [], "rule-changed")],
)
def test_a_revocation_is_resolved_only_once_the_certificate_is_gone(stored, open_codes, expected):
    present = Present([stored], START, open_codes, False, False, False, False)
    fault = Fault("revoked", "shop", "old", None, True)
    assert closure(fault, present, [], START).resolution == expected


def test_a_certificate_that_a_tool_takes_over_is_not_yet_resolved(world):
    old = issue("web", 25, lifetime=90)
    world.put("shop/web", old)
    world.after()
    world.put(
        "shop/web",
        old,
        owner=Owner("cert-manager", renews=True, renewal_due=START + dt.timedelta(days=5)),
    )
    assert subjects(world.after(seconds=5))[0].startswith("Closed: web is now due to be renewed")


def test_one_copy_that_is_unwatched_keeps_the_alert_from_being_resolved(world):
    shared = issue("web", 3.5)
    world.put("shop/web", shared)
    world.put("bank/web", shared)
    world.after()
    stop_watching(world, shared)
    world.put("bank/web", issue("web", 90))
    [mail] = world.after(seconds=5)
    assert subjects([mail])[0].startswith("Closed: web is no longer watched")
    assert "It was renewed until 2030-04-01." in text(mail)


def test_an_alert_from_before_any_finding_gets_its_reason_too(world, settings):
    settings.CERTDASH_ALERT_TO = []
    Route.objects.create(name="early", thresholds=[90], addresses=["early@example.com"])
    world.put("shop/web", issue("web", 80))
    assert world.after() and not Finding.objects.exists()
    world.put("shop/web", issue("web", 365))
    assert subjects(world.after(minutes=2)) == ["Resolved: web was renewed until 2031-01-01"]


def test_an_expiry_that_passes_is_not_shown_as_resolved(world):
    world.put("shop/web", issue("web", 0.5))
    world.after()
    world.after(days=1)
    former = Finding.objects.get(code="expiring")
    assert (former.resolution, former.is_solved) == ("superseded", False)
