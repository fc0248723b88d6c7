import datetime as dt

import pytest
from django.urls import reverse
from django.utils import timezone

from certdash.accounts.access import Role
from certdash.accounts.models import AuditEntry
from certdash.alerts.models import Alert
from certdash.inventory.models import Finding, Location
from tests.alerts.world import subjects, text
from tests.certs import issue

SNOOZE, ACKNOWLEDGE, RESUME = (f"/alerts/{name}/" for name in ("snooze", "acknowledge", "resume"))


def snooze(client, days, **chosen):
    until = f"{timezone.now() + dt.timedelta(days=days):%Y-%m-%dT%H:%M}"
    return client.post(SNOOZE, {"reason": "Being retired", "until": until, **chosen})


def test_a_snooze_outlasts_expiry_and_ends_with_a_reminder(world, as_operator):
    world.put("shop/web", issue("web", 10.5))
    world.after()
    location = Location.objects.get().pk
    assert "Snooze 1 finding" in as_operator.post(SNOOZE, {"location": location}).text
    assert snooze(as_operator, 20, location=location).status_code == 302
    assert [mail for _ in range(6) for mail in world.after(days=3)] == []
    assert "Being retired" in Alert.objects.get(state="held").reason
    assert Finding.objects.open().get(code="expired").snooze_reason == "Being retired"
    assert subjects(world.after(days=3)) == ["Critical: web expired 10 days ago"]
    assert world.after(days=3) == []
    entry = AuditEntry.objects.get(action="finding.snoozed")
    assert (entry.actor, entry.namespace) == ("operator@example.com", "shop")


def test_a_snooze_that_ends_within_a_threshold_reminds_too(world, as_operator):
    world.put("shop/web", issue("web", 28.5))
    world.after()
    snooze(as_operator, 2, finding=Finding.objects.get().pk)
    assert world.after(days=1) == []
    assert subjects(world.after(days=2)) == ["Warning: web expires in 25 days"]


def test_a_team_snoozes_its_own_copy_alone(world, make_person, client_for):
    shared = issue("wildcard", 20)
    world.put("shop/tls", shared)
    world.put("bank/tls", shared)
    world.after()
    shop = client_for(make_person("shop", Role.OPERATOR, namespaces=["shop"]))
    snooze(shop, 30, alert=Alert.objects.get().pk)
    [mail] = world.after(days=7)
    assert "bank/tls" in text(mail) and "shop/tls" not in text(mail)


def test_acknowledging_stops_reminders_until_the_last_day(world, as_operator):
    world.put("shop/web", issue("web", 20.5))
    world.after()
    as_operator.post(ACKNOWLEDGE, {"alert": Alert.objects.get().pk})
    assert world.after(days=10) == world.after(days=8) == []
    assert subjects(world.after(days=2)) == ["Critical: web expires in 11 hours"]


def test_resuming_sends_what_was_held(world, as_operator):
    world.put("shop/web", issue("web", 20.5))
    world.after()
    finding = Finding.objects.get().pk
    snooze(as_operator, 30, finding=finding)
    assert world.after(days=10) == []
    as_operator.post(RESUME, {"finding": finding})
    assert subjects(world.work()) == ["Warning: web expires in 10 days"]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"reason": " ", "until": "2030-02-01T00:00"}, "required"),
        ({"reason": "x", "until": "2029-01-01T00:00"}, "in the future"),
        ({"reason": "x", "until": "9999-12-31T23:59"}, "at most a year"),
        ({"reason": "x", "until": "01/02/2030"}, "Give a date and time"),
    ],
)
def test_a_snooze_needs_a_reason_and_an_end(world, as_operator, fields, complaint):
    world.put("shop/web", issue("web", 20))
    world.scan()
    assert (
        complaint in as_operator.post(SNOOZE, {"finding": Finding.objects.get().pk, **fields}).text
    )
    assert Finding.objects.get().snoozed_until is None


def test_only_an_operator_in_scope_may_silence(world, as_viewer, as_outsider, as_operator):
    world.put("shop/web", issue("web", 20))
    world.after()
    for name, model in ("finding", Finding), ("location", Location), ("alert", Alert):
        for url in SNOOZE, ACKNOWLEDGE, RESUME:
            chosen = {name: model.objects.get().pk}
            assert as_viewer.post(url, chosen).status_code == 403
            assert as_outsider.post(url, chosen).status_code == 404
    assert as_operator.post(ACKNOWLEDGE, {"finding": "9" * 30}).status_code == 400
    assert not Finding.objects.exclude(acknowledged_by="")
    away = as_operator.post(ACKNOWLEDGE, {"next": "https://example.org/"})
    assert away.url == reverse("alerts:outbox")
