"""apprise's real plugins, with each service's address pointed at a server on loopback."""

from urllib.parse import parse_qsl, urlsplit

import pytest
from apprise.plugins import pagerduty, slack
from django.urls import reverse
from requests.adapters import HTTPAdapter

from certdash.accounts.models import AuditEntry
from certdash.alerts.delivery import channels
from certdash.alerts.models import Alert, Channel, Message, Route
from certdash.errors import CertdashError
from certdash.inventory.models import Policy
from certdash.runtime.encryption import seal, unseal
from tests.alerts.world import server_tls
from tests.certs import issue

SLACK = "https://hooks.slack.com/services/T0000000/B0000000/SecretSecretSecret"
TEAMS = (
    "https://prod-1.westeurope.logic.azure.com:443/workflows/abc123/triggers/manual/paths/invoke"
    "?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=SecretSecret"
)


@pytest.fixture
def route_to(world, settings, receiver, monkeypatch):
    settings.CERTDASH_ALERT_TO, settings.CERTDASH_EMAIL_URL = [], ""
    local = f"http://{receiver.address}"
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", f"{local}/services")
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"{local}/v2/enqueue")

    def add(address):
        service = channels.service_name(address)
        channel = Channel.objects.create(name="c", service=service, address=seal(address.encode()))
        Route.objects.create(name="r").channels.add(channel)

    return add


@pytest.mark.parametrize(
    ("address", "service"),
    [
        (SLACK, "Slack"),
        (TEAMS, "Teams"),
        ("pagerduty://integration@api", "PagerDuty"),
        ("https://example.com/hook", "Webhook"),
        ("forms://example.com/hook", "Webhook"),
    ],
)
def test_addresses_are_taken_as_their_services_give_them(address, service):
    assert channels.service_name(address) == service


@pytest.mark.parametrize(
    "address",
    [
        TEAMS.partition("?")[0],
        "https://a.webhook.office365.us/webhookb2/Secret",
        "Secret",
        "syslog://Secret",
        "https://[Secret",
        "pagerduty://",
        f"{SLACK}?template=/tmp/x",
    ],
)
def test_other_addresses_are_refused_and_not_quoted(address, caplog):
    with pytest.raises(CertdashError) as raised:
        channels.service_name(address)
    assert "Secret" not in str(raised.value) + caplog.text


def test_a_webhook_gets_one_post_for_all_that_is_due(world, receiver, route_to):
    route_to(f"http://{receiver.address}/hook/Secret?key=a%2Bb")
    for number in range(60):
        world.put(f"shop/tls-{number}", issue(f"host-{number}", 2.5 + number / 10), used_by=["web"])
    world.after()
    [request] = receiver.requests
    assert request.path == "/hook/Secret?key=a%2Bb"
    assert request.json["title"] == "Critical: host-0 expires in 2 days (+59 more)"
    assert "Used by: Deployment shop/web" in request.json["message"]
    assert request.json["message"].endswith(" more alerts: https://certs.example.com/alerts/")


@pytest.mark.parametrize("status", [500, 302])
def test_a_failed_post_is_retried_under_the_same_id(world, receiver, route_to, status, caplog):
    route_to(f"json://{receiver.address}/hook/Secret")
    receiver.status = status
    world.put("shop/web", issue("web", 3))
    world.after()
    assert Message.objects.get().error == f"The channel c answered with HTTP status {status}."
    receiver.status = 200
    world.after(seconds=10)
    world.after(minutes=5)
    first, second = (request.headers["X-Certdash-Message-Id"] for request in receiver.requests)
    assert first == second and "Secret" not in caplog.text


def test_slack_gets_names_as_text(world, receiver, route_to):
    route_to(SLACK)
    world.put("shop/web", issue("<!channel> <http://a|b>", 3, names=[]))
    world.after()
    [request] = receiver.requests
    assert request.path.endswith("/SecretSecretSecret")
    assert "shop/web" in str(request.json) and "<" not in str(request.json)
    assert "githubusercontent" not in str(request.json) and "github.com" not in str(request.json)


def test_teams_gets_a_card(world, receiver, route_to, tmp_path, monkeypatch):
    receiver.tls, ca_file = server_tls(tmp_path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(ca_file))
    route_to(f"workflows://{receiver.address}/abc123/Secret")
    for number in range(20):
        world.put(f"shop/tls-{number}", issue(f"host-{number}", 3))
    world.after()
    [request] = receiver.requests
    title, body = request.json["attachments"][0]["content"]["body"]
    assert "(+19 more)" in title["text"].replace("\\", "")
    assert body["text"].replace("\\", "").endswith("more alerts: https://certs.example.com/alerts/")


FLOW = TEAMS.partition(":443")[2]
POWER = f"/powerautomate/automations/direct{FLOW}"


@pytest.mark.parametrize(
    ("address", "field"),
    [
        ("https://hooks.slack-gov.com/services/T0/B0/Secret", "attachments"),
        ("https://hooks.slack-gov.com/triggers/T0/123/Secret", "text"),
        (f"https://prod-1.usgovtexas.logic.azure.us:443{FLOW}", "attachments"),
        (f"https://a.b.environment.api.gov.powerplatform.microsoft.us{POWER}", "attachments"),
        (f"https://a.b.environment.api.high.powerplatform.microsoft.us{POWER}", "attachments"),
        (f"https://a.b.environment.api.appsplatform.us{POWER}", "attachments"),
        (f"https://prod-1.chinaeast2.logic.azure.cn{FLOW}", "attachments"),
        ("https://hooks.westeurope.cloudapp.azure.com/in?Code=a%2Bb%3D&template=x", "message"),
        (f"https://prod-1.eastus.logic.azure.com{FLOW.replace('manual', 'On_request')}", "message"),
    ],
)
def test_each_cloud_gets_its_services_payload(
    world, receiver, route_to, monkeypatch, address, field
):
    asked, send = [], HTTPAdapter.send

    def send_to_the_receiver(adapter, request, **options):
        asked.append(urlsplit(request.url))
        request.url = f"http://{receiver.address}/"
        return send(adapter, request, **options | {"proxies": {}})

    monkeypatch.setattr(HTTPAdapter, "send", send_to_the_receiver)
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", SLACK.partition("/T0")[0])
    route_to(address)
    Channel.objects.update(service="Webhook")  # as an earlier release stored most of them
    world.put("shop/web", issue("web", 3))
    world.after()
    [sent], [request], given = asked, receiver.requests, urlsplit(address)
    assert sent[:3] == given[:3]
    assert dict(parse_qsl(sent.query)) == dict(parse_qsl(given.query))
    assert "shop/web" in str(request.json[field])
    assert Message.objects.get().sent_at


def test_pagerduty_gets_an_incident_for_each_problem_and_resolves_it(world, receiver, route_to):
    route_to("pagerduty://integration@api")
    world.put("shop/a", issue("a", 3.5))
    world.put("shop/b", issue("b", 20.5))
    world.after()
    world.after(days=3)
    del world.locations["shop/a"]
    world.after(minutes=1)
    events = [request.json for request in receiver.requests]
    assert [event["event_action"] for event in events] == [*["trigger"] * 3, "resolve"]
    a, b, a_again, a_resolved = (event["dedup_key"] for event in events)
    assert a == a_again == a_resolved != b
    assert events[0]["payload"]["severity"] == "critical"
    assert events[0]["payload"]["summary"].count("a expires in 3 days") == 1


def come_back(world):
    held = world.locations.pop("shop/a")
    world.scan()
    world.wait(seconds=1)
    world.locations["shop/a"] = held
    world.scan()


@pytest.mark.parametrize(
    ("change", "still_open"),
    [
        (lambda _: Route.objects.update(namespaces=["elsewhere"]), 0),
        (lambda _: Route.objects.all().delete(), 0),
        (lambda world: world.cluster.delete(), 0),
        (come_back, 1),
    ],
    ids=["route narrowed", "route deleted", "cluster removed", "gone and back between evaluations"],
)
def test_every_incident_that_ends_is_resolved_in_pagerduty(
    world, receiver, route_to, change, still_open
):
    route_to("pagerduty://integration@api")
    world.put("shop/a", issue("a", 3.5))
    world.after()
    change(world)
    receiver.status = 500
    world.wait(minutes=1)
    world.work()
    del receiver.requests[1:]
    receiver.status = 200
    world.wait(minutes=1)
    world.work()
    first, *later = ((r.json["dedup_key"], r.json["event_action"]) for r in receiver.requests)
    assert (first[0], "resolve") in later
    assert [action for key, action in later if key != first[0]] == ["trigger"] * still_open
    assert "Resolved" not in str([request.json for request in receiver.requests])


def test_an_address_is_sealed_and_never_shown_or_audited(world, receiver, as_admin):
    address = f"http://{receiver.address}/hook/Secret"
    pages = [as_admin.post(reverse("alerts:new_channel"), {"name": "", "url": address})]
    as_admin.post(reverse("alerts:new_channel"), {"name": "hook", "url": address})
    url = reverse("alerts:channel", args=[Channel.objects.get().pk])
    pages.append(as_admin.post(url, {"name": "renamed", "url": ""}, follow=True))
    channel = Channel.objects.get(name="renamed")
    pages += [
        as_admin.get(url),
        as_admin.post(reverse("alerts:test"), {"channel": channel.pk}, follow=True),
    ]
    assert "The test was sent to renamed (Webhook)" in pages[-1].text and receiver.requests
    assert unseal(channel.address).decode() == address
    stored = [*Channel.objects.values(), *AuditEntry.objects.values(), *Message.objects.values()]
    assert "/Secret" not in str(stored)
    assert all("/Secret" not in page.text for page in pages)


def test_a_channel_that_rejects_one_alert_gets_the_others(world, receiver, route_to, monkeypatch):
    route_to(f"http://{receiver.address}/hook")
    answer = property(lambda self: 400 if "casino" in str(self.requests[-1].json) else 200)
    monkeypatch.setattr(type(receiver), "status", answer, raising=False)
    world.put("shop/a", issue("a", 20))
    world.put("shop/casino", issue("casino", 20))
    world.after()
    posted = Alert.objects.filter(incident__recipient__startswith="channel:")
    assert dict(posted.values_list("title", "state")) == {"a": "sent", "casino": "waiting"}


def test_a_channel_is_told_why_an_alert_closed(world, receiver, route_to):
    route_to(f"http://{receiver.address}/hook")
    world.put("shop/a", issue("a", 3.5))
    world.after()
    Policy.objects.create(name="late", warning_days=1)
    world.after(seconds=5)
    post = receiver.requests[-1].json
    assert (
        post["title"] == "Closed: a is no longer in the warning period, and expires on 2030-01-05"
    )
    assert post["type"] == "info"
