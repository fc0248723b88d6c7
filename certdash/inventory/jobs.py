"""Scans as background jobs."""

import datetime as dt
import logging
import threading
import time
from contextlib import closing

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster
from certdash.inventory.policies import assignment_lookup
from certdash.inventory.store import record
from certdash.inventory.store.recording import failed_snapshot
from certdash.kube.client import connect
from certdash.kube.reading import read_cluster
from certdash.runtime.clock import reached
from certdash.runtime.db.connection import describe_failure, release_connection
from certdash.runtime.jobs import concurrency
from certdash.runtime.jobs.leases import Lease, lapsed
from certdash.runtime.jobs.queues import enqueue

logger = logging.getLogger(__name__)

RETRY_AFTER_FAILURE = dt.timedelta(seconds=30)

# Many clusters fail together when a network goes down, and each loads its whole inventory.
recording_failure = threading.Lock()


def is_due(now: dt.datetime) -> Q:
    interval = dt.timedelta(seconds=settings.CERTDASH_SCAN_SECONDS)
    return reached("scan_due_at", now, interval) & lapsed("scan_lease", now)


def enqueue_due(now: dt.datetime) -> None:
    failing = Q(scan_outcome=Cluster.Outcome.FAILED)
    due = Cluster.objects.filter(is_due(now)).alias(failing=failing).order_by("failing", "name")
    for cluster_id in due.values_list("pk", flat=True):
        enqueue("scans", scan_if_due, cluster_id)


def request_scan(cluster: Cluster) -> None:
    """Scan as soon as a worker is free. A scan that is already running is followed by another."""
    cluster.scan_due_at = timezone.now()
    Cluster.objects.filter(pk=cluster.pk).update(scan_due_at=cluster.scan_due_at)
    enqueue("scans", scan_if_due, cluster.pk)


def ask_for_scan(access: Access, cluster: Cluster) -> None:
    """A person's request, from a page or through the API, which is audited."""
    request_scan(cluster)
    audit.record(access.actor, "scan.requested", cluster=cluster.name)


def scan_if_due(cluster_id: int) -> None:
    if Cluster.objects.filter(is_due(timezone.now()), pk=cluster_id).exists():
        scan(cluster_id)


def scan(cluster_id: int) -> None:
    """Scan and store one cluster, unless another worker is already scanning it."""
    row = Cluster.objects.filter(pk=cluster_id)
    lease = Lease.take(row, "scan_lease", scan_progress="Connecting")
    if lease is None:
        return
    with lease:
        cluster, clock = row.get(), time.monotonic()
        outcome = read_and_record(cluster, lease)
        now = timezone.now()
        pause = dt.timedelta(seconds=settings.CERTDASH_SCAN_SECONDS)
        if outcome["scan_outcome"] == Cluster.Outcome.FAILED:
            pause = min(pause, RETRY_AFTER_FAILURE)
        else:
            outcome["last_good_scan_at"] = now
        row.update(scanned_at=now, scan_seconds=time.monotonic() - clock, **outcome)
        # A request that came in meanwhile moved the due time, and still stands.
        row.filter(scan_due_at=cluster.scan_due_at).update(scan_due_at=now + pause)


def read_and_record(cluster: Cluster, lease: Lease) -> dict[str, object]:
    """Returns the columns that describe the outcome."""
    began = timezone.now()
    try:
        with closing(connect(cluster.target(redact_errors=False))) as client:

            def check_and_report() -> None:
                client.check_reachable()
                lease.report(scan_progress="Waiting for other scans")

            failed_before = cluster.scan_outcome == Cluster.Outcome.FAILED
            with concurrency.scans.hold(cluster.pk, check_and_report, may_hang=failed_before):
                began = timezone.now()
                assigned = assignment_lookup()(cluster.name)
                snapshot = read_cluster(
                    client,
                    cluster.namespaces,
                    lambda text: lease.report(scan_progress=text),
                    assigned,
                )
                lease.report(scan_progress="Evaluating and storing the results")
                record(cluster, snapshot, read_at=began)
    except Exception as error:
        reason = describe_failure(error)
        if not is_already_reported(cluster, reason):
            logger.warning("%s", reason, exc_info=not isinstance(error, CertdashError))
            record_failure(cluster, reason, began)
        return {"scan_outcome": Cluster.Outcome.FAILED, "scan_error": reason}
    objects = len({location.ref for location in snapshot.locations})
    logger.info("Scanned %s: found certificate data in %d objects.", cluster, objects)
    reasons = "\n".join(dict.fromkeys(gap.reason for gap in snapshot.gaps if not gap.minor))
    outcome = Cluster.Outcome.PARTIAL if reasons else Cluster.Outcome.COMPLETE
    return {"scan_outcome": outcome, "scan_error": reasons, "server": client.server}


def is_already_reported(cluster: Cluster, reason: str) -> bool:
    """Retries come far more often than scans, and evaluating a large cluster takes seconds."""
    if cluster.scanned_at is None or cluster.scan_error != reason:
        return False
    last, now = (
        moment.timestamp() // settings.CERTDASH_SCAN_SECONDS
        for moment in (cluster.scanned_at, timezone.now())
    )
    is_retry = last == now and cluster.scan_due_at == cluster.scanned_at + RETRY_AFTER_FAILURE
    # The last failure may not have been stored, or a watch's last change may have resolved it.
    reported = cluster.findings.filter(code="scan-incomplete", kind="Cluster", resolved_at=None)
    return is_retry and reported.exists()


def record_failure(cluster: Cluster, reason: str, began: dt.datetime) -> None:
    """Removes nothing, and evaluates the stored inventory again, so that expiry still alerts."""
    release_connection()
    try:
        with recording_failure:
            record(cluster, failed_snapshot(cluster, reason), read_at=began)
    except Exception:
        # The outcome must still be written, or the page stays green and the scan repeats at once.
        logger.exception("The failed scan of %s could not be stored.", cluster)
