"""Probes as background jobs, on a queue of their own."""

import datetime as dt
import logging
import threading
import time
from contextlib import closing

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access, Role
from certdash.discovery.snapshot import Probe, Snapshot
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster, ProbeSchedule
from certdash.inventory.store import Recorder
from certdash.inventory.store.loading import load_part
from certdash.inventory.store.probes import make_due, save_probes, schedule_rechecks
from certdash.kube.client import connect
from certdash.probes import rounds
from certdash.runtime import clock
from certdash.runtime.db.connection import describe_failure, release_connection
from certdash.runtime.jobs.leases import Lease, lapsed
from certdash.runtime.jobs.queues import enqueue

logger = logging.getLogger(__name__)

Scope = ProbeSchedule.Scope
INTERVALS = {Scope.CLUSTER: dt.timedelta(hours=1), Scope.LISTED: dt.timedelta(minutes=5)}
# A namespace's job is short, because a changed Secret's may be waiting behind it.
SECONDS = {Scope.CLUSTER: 1200, Scope.LISTED: 240, Scope.NAMESPACE: 20}
RETRY_AFTER_FAILURE = dt.timedelta(minutes=1)
BETWEEN_REQUESTS = dt.timedelta(seconds=30)
MOST_NAMESPACES = 200  # in one job
WAIT_FOR_A_SCAN_SECONDS = 15

# Each holds a cluster's whole inventory in memory.
evaluating = threading.Lock()


def is_due(now: dt.datetime) -> Q:
    # A namespace's next check can rightly be weeks away.
    is_regular = ~Q(scope=Scope.NAMESPACE) & clock.reached("due_at", now, max(INTERVALS.values()))
    return Q(due_at__lte=now) | is_regular | Q(checked_at__gt=now + clock.TOLERANCE)


def due_rows(now: dt.datetime) -> QuerySet[ProbeSchedule]:
    # While scans fail, they report why, and the last results are kept.
    is_up = Q(cluster__scan_outcome__in=[Cluster.Outcome.COMPLETE, Cluster.Outcome.PARTIAL])
    due = ProbeSchedule.objects.filter(lapsed("lease", now), is_due(now))
    return due.filter(is_up | Q(scope=Scope.LISTED))


def enqueue_due(now: dt.datetime) -> None:
    for cluster_id, scope in due_rows(now).values_list("cluster", "scope").distinct():
        is_regular = scope == Scope.CLUSTER
        enqueue("probe-rounds" if is_regular else "probes", probe_if_due, cluster_id, scope)


def check_now(access: Access, cluster: Cluster, namespace: str) -> dt.datetime:
    """Has a namespace probed, or with "" the control plane. Returns when that will begin."""
    access.require(Role.OPERATOR, cluster.name, namespace)
    if cluster.listed_endpoints.filter(namespace=namespace).exists():
        request_probes(cluster, Scope.LISTED)
    due, is_sooner = request_probes(cluster, Scope.NAMESPACE, namespace)
    if is_sooner:
        audit.record(access.actor, "probe.requested", cluster=cluster.name, namespace=namespace)
    return due


def request_probes(cluster: Cluster, scope: str, namespace: str = "") -> tuple[dt.datetime, bool]:
    """When they will begin, and whether this request brought that forward."""
    row = cluster.probe_schedules.filter(scope=scope, namespace=namespace).first()
    due = timezone.now()
    if row and row.lease and row.lease > due:
        due += BETWEEN_REQUESTS
    elif row and row.checked_at:
        due = max(due, row.checked_at + BETWEEN_REQUESTS)
    if row and row.lease and row.due_at and row.due_at <= timezone.now():
        # The running job would take its own due time for done.
        cluster.probe_schedules.filter(pk=row.pk).update(due_at=due)
        return due, True
    return due, make_due(cluster, scope, namespace, due)


def probe_if_due(cluster_id: int, scope: str) -> None:
    began = timezone.now()
    due = due_rows(began).filter(cluster=cluster_id, scope=scope).order_by("due_at")
    rows = ProbeSchedule.objects.filter(pk__in=[row.pk for row in due[:MOST_NAMESPACES]])
    if (lease := Lease.take(rows, "lease")) is None:
        return
    namespaces = list(lease.held().values_list("namespace", flat=True))
    rows = rows.filter(namespace__in=namespaces)
    cluster = Cluster.objects.get(pk=cluster_id)
    with lease:
        try:
            matters = probe_and_save(cluster, Scope(scope), namespaces, began)
        except Exception as error:
            reason, expected = describe_failure(error), isinstance(error, CertdashError)
            logger.warning("%s was not probed: %s", cluster, reason, exc_info=not expected)
            rows.filter(checked_at__gt=began).update(checked_at=None)  # by a wrong clock
            rows.update(due_at=timezone.now() + RETRY_AFTER_FAILURE)
            return
        interval = INTERVALS.get(Scope(scope))
        # A request that came in meanwhile moved the due time, and still stands.
        rows.filter(is_due(began)).update(due_at=interval and began + interval)
        rows.update(checked_at=began)
    if matters:
        release_connection()
        with evaluating:
            Recorder(cluster).record(None)
    elif scope == Scope.NAMESPACE:  # a change that came in meanwhile found them due already
        schedule_rechecks(cluster, load_part(cluster, namespaces), (), None)


def probe_and_save(
    cluster: Cluster, scope: Scope, namespaces: list[str], began: dt.datetime
) -> bool:
    snapshot, rows = Snapshot(cluster.name), Q(purpose="listed")
    if scope == Scope.LISTED:
        listed = cluster.listed_endpoints.all()
        endpoints = [rounds.Listed(e.address, e.server_name, e.namespace) for e in listed]
        release_connection()
        fresh = rounds.probe_listed(endpoints, SECONDS[scope])
    else:
        chosen = namespaces if scope == Scope.NAMESPACE else None
        snapshot = load_part(cluster, chosen)
        fresh = probe_cluster(cluster, snapshot, chosen, SECONDS[scope])
        rows = ~rows if chosen is None else ~rows & Q(namespace__in=chosen)
    wait_for_scan(cluster)
    # A round is long, and meanwhile a namespace's own job may have stored later results.
    later = cluster.probe_schedules.filter(scope=Scope.NAMESPACE, checked_at__gt=began)
    skipped = set(later.values_list("namespace", flat=True) if scope == Scope.CLUSTER else ())
    return save_probes(cluster, snapshot, fresh, rows, lambda namespace: namespace not in skipped)


def probe_cluster(
    cluster: Cluster, snapshot: Snapshot, chosen: list[str] | None, seconds: float
) -> list[Probe]:
    if not settings.CERTDASH_PROBES:
        return []
    scanned = cluster.namespaces
    if scanned and chosen is not None:
        chosen = [name for name in chosen if name in ("", *scanned)]
    release_connection()
    with closing(connect(cluster.target())) as client:
        found = []
        if chosen != [""] and chosen != []:
            namespaces = scanned if chosen is None else list(filter(None, chosen))
            found += rounds.probe_workloads(client, snapshot, namespaces, seconds)
        if chosen is None or "" in chosen:
            found += rounds.probe_control_plane(client, not scanned, seconds)
    return found


def wait_for_scan(cluster: Cluster) -> None:
    """A scan that finds the cluster written by another process has to evaluate it again."""
    for _ in range(WAIT_FOR_A_SCAN_SECONDS):
        if not Cluster.objects.filter(pk=cluster.pk, scan_lease__gt=timezone.now()).exists():
            return
        release_connection()
        time.sleep(1)
