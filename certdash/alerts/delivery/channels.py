"""Slack, Teams, PagerDuty and webhooks, through apprise."""

import logging
import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from certdash.alerts import wording
from certdash.alerts.delivery.smtp import ContentRejected
from certdash.alerts.models import CHANNEL_PREFIX, PAGERDUTY, Alert, Channel, Message
from certdash.errors import CertdashError
from certdash.runtime.encryption import unseal
from certdash.text import and_more

# By apprise's class name. Its other services are refused: some act on the local machine.
SERVICES = {
    "NotifySlack": "Slack",
    "NotifyWorkflows": "Teams",
    "NotifyPagerDuty": PAGERDUTY,
    "NotifyJSON": "Webhook",
    "NotifyForm": "Webhook",
}
SCHEMES = (
    *("https", "http", "json", "jsons", "form", "forms"),
    *("slack", "workflow", "workflows", "pagerduty"),
)
# With these apprise would read a local file, or send one message as several.
FORBIDDEN_OPTIONS = {"template", "overflow"}
SLACK, GOVSLACK = "hooks.slack.com", "hooks.slack-gov.com"
SLACK_HOSTS = re.compile(r"(^|\.)slack(-gov)?\.com$")
# In Microsoft's public, US Government and Chinese clouds.
WORKFLOW_HOSTS = re.compile(
    r"\.(logic\.azure\.(com|us|cn)|appsplatform\.us"
    r"|powerplatform\.(com|us|microsoft\.us|partner\.microsoftonline\.cn))$"
)
# Teams gives its workflows the trigger "manual". Any other is a Logic App's ordinary webhook.
OTHER_TRIGGER = re.compile(r"/triggers/(?!manual/)[^/]+/(paths/invoke|run|invoke)")
CONNECTOR_HOSTS = re.compile(r"(^outlook|\.webhook)\.office(\.com|365\.(com|us))$")
NOTIFY_TYPES = {
    "critical": "failure",
    "warning": "warning",
    "info": "info",
    "resolved": "success",
    "closed": "info",
}
CONTENT_STATUSES = ("400", "413", "422")
MOST_ALERTS = 30
MOST_OBJECTS = 20

# apprise's log lines can quote an address, or what the other side answered.
logging.getLogger("apprise").propagate = False


def service_for(address: str) -> Any:
    """apprise's object for an address. Errors never quote the address."""
    import apprise  # Loading its plugins takes a second, which most processes can do without.

    try:
        parts = urlsplit(address)
        host = parts.hostname or ""
    except ValueError:
        parts, host = urlsplit(""), ""
    if parts.scheme not in SCHEMES:
        raise CertdashError(
            "Give the webhook's https:// address, or an apprise URL that starts with slack://, "
            "workflows://, pagerduty://, json(s):// or form(s)://."
        )
    if parts.scheme in ("http", "https"):
        if CONNECTOR_HOSTS.search(host):
            raise CertdashError(
                "That is an Office 365 connector, which Microsoft has retired. "
                "Create a webhook workflow in Teams, and give its address."
            )
        is_teams = WORKFLOW_HOSTS.search(host) and not OTHER_TRIGGER.search(parts.path)
        if host == GOVSLACK:  # apprise knows only some of its addresses, so it is redirected below
            address = parts._replace(netloc=SLACK).geturl()
        elif not (is_teams or SLACK_HOSTS.search(host)):
            address = as_json_webhook(address)
            parts = urlsplit(address)
    options = {name.strip().lower() for name, _ in parse_qsl(parts.query.replace(";", "&"))}
    if refused := options & FORBIDDEN_OPTIONS:
        raise CertdashError(f"The option {min(refused)}= is not supported.")
    asset = apprise.AppriseAsset(app_id="certdash", app_desc="certdash", image_url_mask="")
    service = apprise.Apprise.instantiate(address, asset=asset)
    if type(service).__name__ not in SERVICES:
        raise CertdashError(
            "That address is incomplete or damaged; copy it again from the service."
        )
    if host == GOVSLACK and type(service).__name__ == "NotifySlack":
        for name in ("webhook_url", "workflow_url", "workflow_trigger_url"):
            setattr(service, name, getattr(service, name).replace(SLACK, GOVSLACK))
    return service


def as_json_webhook(address: str) -> str:
    """apprise takes a query for its own options, and passes on those that start with a dash."""
    parts = urlsplit(address)
    query = "&".join(f"-{pair}" for pair in parts.query.split("&") if pair)
    return parts._replace(scheme=parts.scheme.replace("http", "json"), query=query).geturl()


def service_name(address: str) -> str:
    return SERVICES[type(service_for(address)).__name__]


def post(message: Message) -> None:
    import apprise

    channel = Channel.objects.filter(pk=message.recipient.removeprefix(CHANNEL_PREFIX)).first()
    if channel is None:
        raise CertdashError("The channel has been deleted.")
    service = service_for(unseal(channel.address).decode())
    # Not the stored name: an earlier release may have taken the address for another service's.
    name = SERVICES[type(service).__name__]
    alerts = sorted(message.alerts.all(), key=wording.urgency)
    if name == PAGERDUTY:
        service.action, service.dedup = "map", incident_key(message, alerts)
    elif name == "Webhook":
        service.headers["X-Certdash-Message-Id"] = message.token.hex
    # A redirect would turn the POST into a GET, and its success would pass for a delivery.
    service.redirects = False
    title, body = compose(message, alerts, service.body_maxlen)
    if name in ("Slack", "Teams"):
        title, body = without_markup(title), without_markup(body)
    kind = NOTIFY_TYPES[wording.tone(alerts[0])] if alerts else "info"
    if name == PAGERDUTY and alerts and alerts[0].resolved:
        kind = "success"  # only this type closes an incident
    with apprise.Apprise(service).notify(body, title, kind, body_format="text") as result:
        if not result:
            outcome = "cannot be reached, or did not answer"
            if status := re.search(r"error=(\d{3})", " ".join(map(str, result.logs()))):
                outcome = f"answered with HTTP status {status[1]}"
                if status[1] in CONTENT_STATUSES:
                    raise ContentRejected(f"The channel {channel.name} {outcome}.")
            raise CertdashError(f"The channel {channel.name} {outcome}.")


def incident_key(message: Message, alerts: list[Alert]) -> str:
    """The same for every step of an incident, so that its resolution closes it in PagerDuty."""
    if not alerts:
        return f"certdash-test-{message.token.hex}"
    incident = alerts[0].incident
    return f"certdash-{incident.pk}-{incident.opened_at:%Y%m%d%H%M%S}"


def without_markup(text: str) -> str:
    """A certificate's name must not become a mention of everyone, or a disguised link."""
    return text.replace("<", "\u2039").replace(">", "\u203a").replace("](", "] (")


def compose(message: Message, alerts: list[Alert], longest: int) -> tuple[str, str]:
    """As many whole alerts as the service has room for, then a count and a link."""
    if message.kind == Message.Kind.TEST:
        sender = wording.one_line(message.content["by"])
        return "certdash test message", f"{sender} sent this test. Alerts will arrive here."
    title = wording.summary(alerts)
    outbox = wording.link("alerts:outbox")
    room = min(longest, 8000) - len(title) - len(outbox) - 60
    paragraphs: list[str] = []
    for shown in wording.display_alerts(alerts, MOST_ALERTS, MOST_OBJECTS):
        paragraph = paragraph_for(shown, room if not paragraphs else min(room, 1500))
        if paragraphs and len(paragraph) > room:
            break
        paragraphs.append(paragraph)
        room -= len(paragraph) + 2
    if len(alerts) == 1:
        return title, paragraphs[0].partition("\n")[2]  # its headline is the title
    if unlisted := len(alerts) - len(paragraphs):
        paragraphs.append(f"{and_more(unlisted, 'alert')}: {outbox}")
    return title, "\n\n".join(paragraphs)


def paragraph_for(shown: wording.AlertDisplay, room: int) -> str:
    """An alert's headline, first object and link, and further objects while there is room."""
    resolved = shown.alert.resolved
    first, *others = shown.affected
    lines = [f"{shown.tone.capitalize()}: {shown.headline}", wording.one_line(first.name, 200)]
    ending = [] if resolved else [f"{first.action}: {first.url}"]
    details = [] if resolved else [first.workloads and f"Used by: {first.workloads}", first.advice]
    room -= sum(map(len, lines + ending)) + 40
    unlisted = shown.unlisted + len(others)
    for detail in filter(None, details):
        if room > 40:
            lines.append(wording.one_line(detail, min(room, 400)))
            room -= len(lines[-1]) + 1
    for obj in others:
        if len(obj.name) + 7 <= room:
            lines.append(f"Also: {obj.name}")
            room, unlisted = room - len(lines[-1]) - 1, unlisted - 1
    if unlisted:
        lines.append(and_more(unlisted, "object"))
    return "\n".join(lines + ending)
