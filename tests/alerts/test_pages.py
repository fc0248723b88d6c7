"""The outbox, routes and calendar feed."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from icalendar import Calendar

from certdash.accounts.access import Role
from certdash.accounts.models import AuditEntry
from certdash.alerts.models import Alert, Route
from certdash.discovery.snapshot import Owner
from tests.alerts.world import OPERATOR, subjects
from tests.certs import issue

OUTBOX = "/alerts/"
ROUTE = {"name": "Shop", "level": "standard", "addresses": "shop@example.com", "enabled": "on"}


def test_the_outbox_says_what_went_to_whom_and_why_the_rest_waits(world, settings, as_viewer):
    settings.CERTDASH_ALERT_TO = [OPERATOR, "gone@example.com"]
    world.mailbox.refused.add("gone@example.com")
    world.put("shop/web", issue("web", 20.5))
    world.after()
    sent, unsent = (as_viewer.get(OUTBOX, {"state": state}).text for state in ("sent", "unsent"))
    assert "web expires on 2030-01-22" in sent and OPERATOR in sent and "gone@" not in sent
    assert "550 No such mailbox" in unsent and "Tried 1 time" in unsent
    assert "No alert matches" in as_viewer.get(OUTBOX, {"q": "other", "page": "x"}).text


def test_with_no_mail_server_alerts_show_as_unsent(world, settings, as_viewer):
    settings.CERTDASH_EMAIL_URL = ""
    world.put("shop/web", issue("web", 20))
    world.after()
    page = as_viewer.get(OUTBOX).text
    assert 'badge warning">Unsent' in page and "No mail server is set" in page


def test_the_outbox_says_when_alerts_are_not_being_evaluated(world, as_viewer):
    world.after()
    assert "not being evaluated" not in as_viewer.get(OUTBOX).text
    world.wait(minutes=10)
    assert "not being evaluated" in as_viewer.get(OUTBOX).text


def test_a_limited_viewer_sees_their_own_objects_alone(world, as_outsider):
    shared = issue("wildcard", 20)
    world.put("bank/tls", shared, used_by=["vault"])
    world.put("elsewhere/tls", shared, used_by=["own", "bank/gateway"])
    world.put("bank/private", issue("bank-private", 20))
    world.after()
    own, other = (Alert.objects.get(title=title) for title in ("wildcard", "bank-private"))
    pages = as_outsider.get(OUTBOX).text + as_outsider.get(own.get_absolute_url()).text
    assert "elsewhere/tls" in pages and "elsewhere/own" in pages
    assert "bank" not in pages and "1 more" not in pages
    assert "No alert matches" in as_outsider.get(OUTBOX, {"q": "bank"}).text
    assert as_outsider.get(other.get_absolute_url()).status_code == 404


def test_the_outbox_makes_a_fixed_number_of_queries(world, as_admin):
    counts = []
    for size in 2, 30:
        for number in range(size):
            world.put(f"shop/tls-{number}", issue(f"host-{number}", 20))
        world.after(seconds=1)
        with CaptureQueriesContext(connection) as queries:
            as_admin.get(OUTBOX)
            as_admin.get(reverse("alerts:messages"))
        counts.append(len(queries))
    assert counts[1] <= counts[0]


def test_a_new_route_is_audited_and_alerts_at_once(world, settings, as_admin):
    settings.CERTDASH_ALERT_TO = []
    world.put("shop/web", issue("web", 20.5))
    world.after()
    typed = {
        "namespaces": "shop; team-*",
        "thresholds": "7d, 45 days 7",
        "cluster": world.cluster.pk,
    }
    as_admin.post(reverse("alerts:new_route"), ROUTE | typed)
    route = Route.objects.get()
    assert (route.namespaces, route.thresholds) == (["shop", "team-*"], [45, 7])
    assert [mail["To"] for mail in world.work()] == ["shop@example.com"]

    url = reverse("alerts:route", args=[route.pk])
    assert 'value="45, 7"' in as_admin.get(url).text
    as_admin.post(url, ROUTE | dict.fromkeys(typed, ""))
    route.refresh_from_db()
    assert (route.namespaces, route.thresholds, route.cluster) == ([], [], None)
    as_admin.post(url, {"delete": ""})
    entries = AuditEntry.objects.filter(action__startswith="route.").order_by("pk")
    assert [entry.action for entry in entries] == [
        "route.created",
        "route.changed",
        "route.deleted",
    ]
    assert entries[0].detail["settings"]["addresses"] == ["shop@example.com"]


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ({"addresses": ""}, "at least one address"),
        ({"addresses": "shop"}, "is not a mail address"),
        ({"thresholds": "1.5"}, "not a whole number of days"),
        ({"thresholds": "-3"}, "not a whole number of days"),
        ({"namespaces": "prod/shop"}, "is not a namespace"),
        ({"labels": "team: shop"}, "is not a label selector"),
    ],
)
def test_a_bad_route_is_explained(as_admin, typed, complaint):
    assert complaint in as_admin.post(reverse("alerts:new_route"), ROUTE | typed).text
    assert not Route.objects.exists()


def test_settings_are_for_unlimited_admins(as_operator, make_person, client_for):
    limited = client_for(make_person("limited", Role.ADMIN, namespaces=["shop"]))
    names = ("routes", "new_route", "new_channel", "new_policy", "test", "retry", "messages")
    for client in as_operator, limited:
        assert {client.post(reverse(f"alerts:{name}")).status_code for name in names} == {403}


def test_send_a_test_reports_each_outcome_and_is_not_retried(world, as_admin):
    world.mailbox.refused.add("gone@example.com")
    to = {"to": f"gone@example.com, {OPERATOR}"}
    page = as_admin.post(reverse("alerts:test"), to, follow=True).text
    assert f"The test was sent to {OPERATOR}" in page and "550 No such mailbox" in page
    world.mailbox.refused.clear()
    assert subjects(world.after(minutes=5)) == ["Test message"]


def test_the_routes_page_shows_a_bad_contact_and_no_password(world, settings, as_admin):
    settings.CERTDASH_EMAIL_URL = "smtp+tls://user:hunter2@mail.example.com"
    world.contacts = {"shop": "#shop-chat"}
    world.scan()
    page = as_admin.get(reverse("alerts:routes")).text
    assert "mail.example.com:587, STARTTLS" in page and "hunter2" not in page
    assert "#shop-chat" in page


def test_the_calendar_has_an_event_for_each_certificate_in_scope(world, client, make_token):
    shared = issue("a;b,c\r\nEND:VEVENT", 100, names=[])
    world.put("shop/one", shared)
    world.put("shop/two", shared)
    world.put("bank/copy", shared)
    world.put("bank/own", issue("bank-own", 50))
    world.put("shop/auto", issue("auto", 80, lifetime=90), owner=Owner("cert-manager", renews=True))
    world.scan()
    url = reverse("alerts:calendar")
    feed = client.get(url, {"token": make_token(namespaces=["shop"], purpose="calendar")})
    [event] = Calendar.from_ical(feed.content).events
    assert event.start == shared.parsed.not_after and "a;b,c" in event["summary"]
    assert "shop/one" in event["description"] and "shop/two" in event["description"]
    assert "bank" not in feed.text and "more" not in event["description"]
    assert (
        client.get(url).status_code == client.get(url, {"token": make_token()}).status_code == 401
    )


def test_a_calendar_event_counts_the_copies_that_it_does_not_list(world, client, make_token):
    shared = issue("wildcard", 100)
    for number in range(23):
        world.put(f"shop/copy-{number}", shared)
    world.scan()
    feed = client.get(reverse("alerts:calendar"), {"token": make_token(purpose="calendar")})
    [event] = Calendar.from_ical(feed.content).events
    assert event["description"].count("Secret shop/copy-") == 20
    assert "and 3 more objects" in event["description"]


def test_pages_show_a_findings_title_with_its_code(world, as_operator):
    world.put("shop/web", issue("web"), key_state="mismatch")
    world.after()
    alert = Alert.objects.get()
    for url in OUTBOX, alert.get_absolute_url(), f"/alerts/snooze/?alert={alert.pk}":
        assert "Private key does not match (key-mismatch)" in as_operator.get(url).text
