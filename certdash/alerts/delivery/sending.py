"""Sends one message at least once: lease it, transmit it, and only then record it as sent."""

import datetime as dt
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from certdash.alerts.delivery import channels, mail, rejections, smtp
from certdash.alerts.delivery.smtp import (
    ConnectionLost,
    ContentRejected,
    MessageRejected,
    ServerUnavailable,
)
from certdash.alerts.models import CHANNEL_PREFIX, NO_MAIL_SERVER, Alert, Message, is_channel
from certdash.errors import CertdashError, describe
from certdash.runtime.clock import reached
from certdash.runtime.jobs.leases import Lease

logger = logging.getLogger(__name__)

FIRST_RETRY = dt.timedelta(seconds=10)
SLOWEST_RETRY = dt.timedelta(minutes=10)


def is_due(now: dt.datetime) -> Q:
    return reached("due_at", now, SLOWEST_RETRY)


def deliver(message_id: int) -> list[int]:
    """Returns the ids of the messages that it was split into, if it was rejected."""
    return attempt(message_id, is_due(timezone.now()))


def attempt(message_id: int, condition: Q) -> list[int]:
    row = Message.objects.filter(pk=message_id)
    lease = Lease.take(row, "lease")
    if lease is None:
        return []
    with lease:
        # If it is still marked as sending, its last worker died, perhaps after transmitting it.
        in_doubt = Q(in_doubt=True) | Q(sending=True)
        started = {"sending": True, "in_doubt": in_doubt, "attempts": F("attempts") + 1}
        if not row.filter(condition).update(**started):
            return []
        message = row.get()
        try:
            with transmitted(message):
                record_sent(message)
        except DatabaseError:
            raise  # It stays marked as sending, so it is sent again, marked as in doubt.
        except Exception as error:
            if not isinstance(error, CertdashError):
                logger.exception("Message %s could not be built or sent.", message.pk)
            record_failure(message, error)
            if isinstance(error, ContentRejected):
                return rejections.split(message, error.is_permanent, timezone.now())
            if not isinstance(error, CertdashError):
                return rejections.split(message, False, timezone.now())
        else:
            if message.isolated and message.error:
                rejections.rejoin(message.recipient, timezone.now())
    return []


def transmitted(message: Message) -> AbstractContextManager[None]:
    if is_channel(message.recipient):
        channels.post(message)
        return nullcontext()
    if not settings.CERTDASH_EMAIL_URL:
        raise ServerUnavailable(NO_MAIL_SERVER)
    server = smtp.parse_mail_url(settings.CERTDASH_EMAIL_URL)
    return smtp.transmitted(server, mail.build(message), mail.sender(), message.recipient)


@transaction.atomic
def record_sent(message: Message) -> None:
    Message.objects.filter(pk=message.pk).update(
        sent_at=timezone.now(), due_at=None, sending=False, refused=False, error=""
    )
    Alert.objects.filter(message=message).update(state=Alert.State.SENT)


def record_failure(message: Message, error: Exception) -> None:
    now = timezone.now()
    retry_at = None if message.kind == Message.Kind.TEST else now + pause_after(message.attempts)
    # The filter matches nothing if another worker has taken the message over.
    Message.objects.filter(pk=message.pk, attempts=message.attempts, sent_at=None).update(
        sending=False,
        due_at=retry_at,
        error=describe(error),
        refused=isinstance(error, MessageRejected) and not is_channel(message.recipient),
        in_doubt=message.in_doubt or isinstance(error, ConnectionLost),
    )
    logger.warning("Message %s is unsent. %s", message.pk, describe(error))
    if isinstance(error, ServerUnavailable) and retry_at:
        # Other mail would wait for the same timeout, and delay the channels' messages.
        others = Message.objects.filter(due_at__lte=now, sending=False)
        others.exclude(recipient__startswith=CHANNEL_PREFIX).update(
            due_at=now + FIRST_RETRY, error=describe(error), refused=False
        )


def pause_after(attempts: int) -> dt.timedelta:
    return min(FIRST_RETRY * 2 ** min(attempts - 1, 10), SLOWEST_RETRY)


def send_test(recipients: list[str], actor: str) -> Iterator[Message]:
    """Makes one attempt for each recipient, while the admin waits."""
    mail_server_fault = ""
    for recipient in recipients:
        message = Message(kind=Message.Kind.TEST, recipient=recipient, content={"by": actor})
        if mail_server_fault and not is_channel(recipient):
            message.error = mail_server_fault
            message.save()
        else:
            message.save()  # never due, so no worker takes it first
            attempt(message.pk, Q())
            message.refresh_from_db()
            if not (message.refused or is_channel(recipient)):
                mail_server_fault = message.error
        yield message
