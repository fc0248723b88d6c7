"""Applies a file when the server starts, as the chart does."""

import hashlib
import logging

from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access
from certdash.accounts.mailing import addresses_of
from certdash.alerts import notices
from certdash.configuration.applying import apply
from certdash.configuration.changes import summary
from certdash.configuration.reading import Source, read
from certdash.errors import CertdashError

logger = logging.getLogger(__name__)

ACTOR = "certdash:start"
NOTICE = "configuration:"


def apply_at_start(paths: list[str], prune: bool) -> None:
    """A refusal does not stop the server: a restart can meet one in a file that worked before."""
    try:
        changes = apply(Access.unrestricted(ACTOR), read(map(Source.of_file, paths)), prune=prune)
    except CertdashError as error:
        logger.error("The configuration was refused. %s", error)
        report(paths, str(error))
    else:
        notices.withdraw(NOTICE)
        logger.info("Applied the configuration: %s", summary(changes))


@transaction.atomic
def report(paths: list[str], reason: str) -> None:
    audit.record(ACTOR, "configuration.refused", files=paths, reason=reason)
    notices.notify(
        f"{NOTICE}{timezone.now():%F}:{hashlib.sha256(ascii(reason).encode()).hexdigest()}",
        cluster=None,
        title="The configuration was refused",
        body=f"certdash started with the settings that it had before. {reason}",
        path=reverse("audit"),
        people=addresses_of(lambda each: each.is_admin),
    )
