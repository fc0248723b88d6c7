"""One round of alerting: look at everything, and bring the outbox up to date in one transaction."""

import datetime as dt
import hashlib

from django.conf import settings
from django.db import transaction
from django.db.models import Max
from django.utils.crypto import salted_hmac

from certdash.alerts import cases, digest, outbox, snoozing
from certdash.alerts.models import Notice, Rounds
from certdash.alerts.needs import needs_of
from certdash.alerts.routing import Directory
from certdash.alerts.sightings import gather
from certdash.inventory.models import Cluster

# Thresholds pass and snoozes end with no write to announce it.
INTERVAL = dt.timedelta(seconds=60)
SCAN_GRACE = dt.timedelta(seconds=60)


@transaction.atomic
def run_round(now: dt.datetime) -> None:
    Rounds.load()
    rounds = Rounds.objects.select_for_update().get()
    snoozing.carry_over(now)
    clusters = list(Cluster.objects.all())
    directory = Directory(clusters)
    sightings = gather(clusters, now, directory.days_ahead, with_labels=directory.uses_labels)
    needs = needs_of(sightings, directory, now)
    latest = cases.open_cases()

    cases.advance(needs, latest, awaiting_scan(rounds, clusters, now), now)
    ended = [alert for key, alert in latest.items() if key not in needs]
    cases.close(ended, sightings, {cluster.name for cluster in clusters}, now)
    outbox.settle_notices(sightings)
    outbox.pack(directory.recipients, now)

    if rounds.mail_settings != mail_settings_digest():
        rounds.mail_settings = mail_settings_digest()
        outbox.retry_now(now)
    if digest.is_due(rounds.digest_at, now):
        rounds.digest_at = now
        digest.queue(directory, clusters, now)
    if rounds.ran_at and rounds.ran_at.date() != now.date():
        outbox.prune(now)
    rounds.ran_at, rounds.due_at = now, now + INTERVAL
    rounds.save()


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
