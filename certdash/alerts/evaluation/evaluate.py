"""One round of alerting: look at everything, then update the outbox in one transaction."""

import datetime as dt
import hashlib

from django.conf import settings
from django.db import transaction
from django.db.models import Max
from django.utils.crypto import salted_hmac

from certdash.alerts import snoozing
from certdash.alerts.delivery import outbox
from certdash.alerts.evaluation import digest, incidents
from certdash.alerts.evaluation.due import needs_of
from certdash.alerts.evaluation.problems import gather
from certdash.alerts.evaluation.routing import Directory
from certdash.alerts.models import Notice, Rounds
from certdash.inventory.models import Cluster

# Thresholds pass and snoozes end with no write to announce it.
INTERVAL = dt.timedelta(seconds=60)
# Changes that come this close together, as from one `kubectl apply`, share a message.
GATHERING = dt.timedelta(seconds=2)
SCAN_GRACE = dt.timedelta(seconds=60)


def run_round(now: dt.datetime) -> None:
    """The looking is done outside the transaction, which on SQLite stops every other writer."""
    snoozing.carry_over(now)
    before, clusters = Rounds.load(), list(Cluster.objects.all())
    directory = Directory(clusters)
    sightings = gather(clusters, now, directory.days_ahead, with_labels=directory.uses_labels)
    needs, unscanned = needs_of(sightings, directory, now), awaiting_scan(before, clusters, now)
    changes = incidents.compare(needs, sightings, {each.name for each in clusters}, unscanned, now)
    with transaction.atomic():
        rounds = Rounds.objects.select_for_update().get()
        if rounds.finished != before.finished:
            return  # Another worker's round came between, so `changes` is out of date.
        incidents.write(changes, now)
        outbox.settle_notices(sightings)
        outbox.pack(directory.recipients, now)
        if digest.is_due(rounds.digest_at, now) and not unscanned:
            rounds.digest_at = now
            digest.queue(directory, clusters, now)
        do_chores(rounds, now)
        # What changed during the looking may have been missed, and gets a round of its own.
        is_current = (rounds.inputs, rounds.due_at) == (before.inputs, before.due_at)
        rounds.ran_at, rounds.due_at = now, now + (INTERVAL if is_current else GATHERING)
        rounds.finished, rounds.unscanned_since = before.finished + 1, before.unscanned_since
        rounds.save()


def do_chores(rounds: Rounds, now: dt.datetime) -> None:
    if rounds.mail_settings != mail_settings_digest():
        rounds.mail_settings = mail_settings_digest()
        outbox.retry_now(now)
    if rounds.ran_at and rounds.ran_at.date() != now.date():
        outbox.prune(now)


def awaiting_scan(rounds: Rounds, clusters: list[Cluster], now: dt.datetime) -> set[str]:
    """After downtime the inventory is stale, and a scan is about to say what still holds."""
    rounds.unscanned_since = {
        cluster.name: rounds.unscanned_since.get(cluster.name, now.timestamp())
        for cluster in clusters
        if is_unattempted(cluster, now)
    }
    earliest = (now - SCAN_GRACE).timestamp()
    return {name for name, since in rounds.unscanned_since.items() if since > earliest}


def is_unattempted(cluster: Cluster, now: dt.datetime) -> bool:
    """It would be overdue even if its last attempt had succeeded."""
    return Cluster(last_good_scan_at=cluster.scanned_at, added_at=cluster.added_at).is_overdue(now)


def inputs_digest(now: dt.datetime) -> str:
    """Changes when a round might decide otherwise. The tick asks for it every second."""
    clusters = Cluster.objects.only("revision", "scanned_at", "last_good_scan_at", "added_at")
    inputs = (
        [(c.pk, c.revision, c.is_overdue(now), is_unattempted(c, now)) for c in clusters],
        Notice.objects.aggregate(Max("pk")),
        mail_settings_digest(),
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def mail_settings_digest() -> str:
    inputs = (settings.CERTDASH_EMAIL_URL, settings.CERTDASH_EMAIL_FROM, settings.CERTDASH_ALERT_TO)
    # Keyed, since the URL may hold a password that could be guessed from a plain hash.
    return salted_hmac("mail settings", repr(inputs), algorithm="sha256").hexdigest()
