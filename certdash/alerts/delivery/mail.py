"""Builds a message's mail, as text and HTML."""

from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import format_datetime, parseaddr
from typing import Any

from django.conf import settings
from django.template.loader import render_to_string
from django.utils import timezone

from certdash.alerts import wording
from certdash.alerts.addresses import parse_addresses
from certdash.alerts.models import Message
from certdash.text import count

# These keep a mail under about 3 MB, which any server takes. The rest is a count and a link.
MOST_ALERTS = 1000
MOST_OBJECTS = 2000
# Seven-bit throughout, so that it passes a server without 8BITMIME.
POLICY = policy.SMTP.clone(cte_type="7bit")


def sender() -> str:
    return parse_addresses(settings.CERTDASH_EMAIL_FROM)[0]


def build(message: Message) -> EmailMessage:
    subject, context = contents(message)
    context |= {
        "subject": subject,
        "recipient": message.recipient,
        "outbox_url": wording.link("alerts:outbox"),
    }
    name = wording.one_line(parseaddr(settings.CERTDASH_EMAIL_FROM)[0]) or "certdash"
    mail = EmailMessage(POLICY)
    # The library would decode an encoded word in a certificate's name, line breaks and all.
    mail["Subject"] = f"[certdash] {subject}".replace("=?", "= ?")
    mail["From"] = Address(name, addr_spec=sender())
    mail["To"] = message.recipient
    mail["Date"] = format_datetime(timezone.now())
    mail["Message-ID"] = f"<{message.token.hex}@certdash>"
    mail["Auto-Submitted"] = "auto-generated"
    mail["X-Auto-Response-Suppress"] = "All"
    template = f"alerts/mail/{message.kind}"
    mail.set_content(render_to_string(f"{template}.txt", context))
    mail.add_alternative(render_to_string(f"{template}.html", context), subtype="html")
    if subject.isascii():
        # Folded, a subject can come out with a space in front, which defeats mail filters.
        mail.policy = POLICY.clone(max_line_length=998)
    return mail


def contents(message: Message) -> tuple[str, dict[str, Any]]:
    if message.kind == Message.Kind.TEST:
        return "Test message", dict(message.content)
    if message.kind == Message.Kind.DIGEST:
        return digest_contents(message)
    alerts = sorted(message.alerts.all(), key=wording.urgency)
    displayed = wording.display_alerts(alerts, MOST_ALERTS, MOST_OBJECTS)
    return wording.summary(alerts), {"alerts": displayed, "unlisted": len(alerts) - len(displayed)}


def digest_contents(message: Message) -> tuple[str, dict[str, Any]]:
    total, unknown = message.content["total"], message.content["unknown"]
    if total:
        verdict = f"{count(total, 'problem')} to look at"
    else:
        verdict = "some clusters were not fully scanned" if unknown else "nothing needs attention"
    extras = {
        "unlisted": total - len(message.content["rows"]),
        "days": wording.DIGEST_DAYS,
        "url": wording.link("inventory:overview"),
    }
    return f"Weekly digest: {verdict}", message.content | extras
