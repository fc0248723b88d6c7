"""One evaluation: read every problem, then update the outbox in one transaction."""

import datetime as dt
import hashlib

from django.conf import settings
from django.db import transaction
from django.db.models import Max
from django.utils.crypto import salted_hmac

from certdash.alerts import notices, snoozing
from certdash.alerts.delivery import outbox
from certdash.alerts.evaluation import digest, incidents, remediated
from certdash.alerts.evaluation.due import due_alerts
from certdash.alerts.evaluation.problems import gather
from certdash.alerts.evaluation.routing import RoutingTable
from certdash.alerts.models import NOTICE, Evaluation, Notice
from certdash.inventory.models import Cluster
from certdash.runtime import clock

# Thresholds pass and snoozes end without any write to the database.
INTERVAL = dt.timedelta(seconds=60)
# Changes that come this close together, as from one `kubectl apply`, share a message.
BATCHING_DELAY = dt.timedelta(seconds=2)
# A rotation's end need not change the inventory, so a closure that waits for it is looked at again.
CLOSURE_RECHECK = dt.timedelta(seconds=5)
SCAN_GRACE = dt.timedelta(seconds=60)


def run(now: dt.datetime) -> None:
    """Reads outside the transaction, because on SQLite a transaction blocks other writers."""
    clock.doubted_gaps(now)  # first, since it redates alerts if the clock was wrong
    snoozing.carry_over(now)
    before, clusters = Evaluation.load(), list(Cluster.objects.all())
    routing = RoutingTable(clusters)
    problems = gather(clusters, now, routing.days_ahead, with_labels=routing.uses_labels)
    remediated.mark(problems, clusters, now)
    due, unscanned = due_alerts(problems, routing, now), awaiting_scan(before, clusters, now)
    changes = incidents.compare(due, problems, clusters, unscanned, now)
    with transaction.atomic():
        evaluation = Evaluation.objects.select_for_update().get()
        if evaluation.runs != before.runs:
            return  # Another worker evaluated meanwhile, so `changes` is out of date.
        incidents.write(changes, now)
        notices.mark_delivered({each.problem_key for each in problems if each.code == NOTICE})
        outbox.pack(routing.recipients | {recipient for _, recipient in due}, now)
        evaluation.digest_at = min(evaluation.digest_at, now + clock.TOLERANCE)
        if digest.is_due(evaluation.digest_at, now) and not unscanned:
            evaluation.digest_at = now
            digest.queue(routing, clusters, now)
        retry_with_new_settings(evaluation, now)
        # A change since `before` was read may have been missed, so it gets another evaluation.
        is_current = (
            evaluation.inputs_digest == before.inputs_digest and evaluation.due_at == before.due_at
        )
        interval = CLOSURE_RECHECK if changes.has_postponed_endings else INTERVAL
        evaluation.due_at = now + (interval if is_current else BATCHING_DELAY)
        evaluation.ran_at, evaluation.runs = now, before.runs + 1
        evaluation.unscanned_since = before.unscanned_since
        evaluation.save()


def retry_with_new_settings(evaluation: Evaluation, now: dt.datetime) -> None:
    if evaluation.mail_settings_digest != mail_settings_digest():
        evaluation.mail_settings_digest = mail_settings_digest()
        outbox.retry_now(now)


def awaiting_scan(evaluation: Evaluation, clusters: list[Cluster], now: dt.datetime) -> set[str]:
    """The clusters whose alerts wait briefly, because downtime has left their inventory stale."""
    known, latest = evaluation.unscanned_since, now.timestamp()
    evaluation.unscanned_since = {
        cluster.name: min(known.get(cluster.name, latest), latest)
        for cluster in clusters
        if is_unattempted(cluster, now)
    }
    earliest = (now - SCAN_GRACE).timestamp()
    return {name for name, since in evaluation.unscanned_since.items() if since > earliest}


def is_unattempted(cluster: Cluster, now: dt.datetime) -> bool:
    """Whether its scan would be overdue even if its last attempt had succeeded."""
    return Cluster(last_good_scan_at=cluster.scanned_at, added_at=cluster.added_at).is_overdue(now)


def inputs_digest(now: dt.datetime) -> str:
    """Changes whenever an evaluation might have a new result. It is computed every second."""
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
