"""Keeps a watch on each cluster, and stores what it sees as a scan would."""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from django.utils import timezone

from certdash.discovery.annotations import Assignment
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster
from certdash.inventory.policies import assignment_lookup
from certdash.inventory.store import Recorder
from certdash.kube.client import Client, connect
from certdash.kube.errors import Forbidden
from certdash.kube.watching import follow_cluster
from certdash.runtime.db.connection import describe_failure, release_connection
from certdash.runtime.jobs import concurrency
from certdash.runtime.jobs.leases import Lease, lapsed
from certdash.runtime.jobs.threads import JobThread

logger = logging.getLogger(__name__)

CONNECTION_COLUMNS = ("source", "kubeconfig", "context", "server", "credentials", "namespaces")
RETRY_SECONDS = 10
# Trying again means listing everything again, which is no use until someone changes the RBAC.
REFUSED_RETRY_SECONDS = 300
# On a busy cluster the watch's data is always newer than a scan's, so it must list again itself.
RELIST_SECONDS = 3600
CLOSE_SECONDS = 3

# One snooze can put every cluster's watch behind, and each load holds a database connection.
catching_up = threading.Lock()


@dataclass
class Watch:
    cluster_id: int
    settings: tuple[object, ...]
    assigned: tuple[Assignment, ...] = ()
    stop: threading.Event = field(default_factory=threading.Event)
    revision: int = 0  # the cluster's, as last seen in the database

    def __post_init__(self) -> None:
        # Watches that began together do not all list again together.
        self.relist_at = time.monotonic() + RELIST_SECONDS * random.uniform(0.8, 1)
        self.thread = JobThread(self.run)
        self.thread.start()

    def run(self) -> None:
        pause = 0
        try:
            self.connect_and_follow()
        except Forbidden as error:
            logger.warning("%s Changes in this cluster will show only after each scan.", error)
            pause = REFUSED_RETRY_SECONDS
        except Exception as error:
            expected = isinstance(error, CertdashError | Cluster.DoesNotExist)
            level = logging.DEBUG if expected else logging.WARNING
            logger.log(level, "A watch ended: %s", describe_failure(error), exc_info=not expected)
            pause = RETRY_SECONDS
        release_connection()
        self.stop.wait(pause)
        self.stop.set()

    def connect_and_follow(self) -> None:
        row = Cluster.objects.filter(pk=self.cluster_id)
        cluster = row.get()
        client = connect(cluster.target(redact_errors=False))
        # The first list costs as much as a scan. The lease comes after the wait, so that a
        # process with time to spare gets the cluster.
        with closing(client), ExitStack() as first_list:
            first_list.enter_context(concurrency.scans.hold(cluster.pk, client.check_reachable))
            if self.stop.is_set():
                return
            if lease := Lease.take(row, "watch_lease", on_loss=self.stop.set):
                with lease:
                    self.follow(cluster, client, on_stored=first_list.close)

    def follow(self, cluster: Cluster, client: Client, on_stored: Callable[[], None]) -> None:
        recorder = Recorder(cluster)

        def catch_up() -> None:
            if recorder.is_behind(self.revision) and catching_up.acquire(blocking=False):
                try:
                    recorder.prepare()
                finally:
                    catching_up.release()
                release_connection()

        changes = follow_cluster(client, cluster.namespaces, self.stop, catch_up, self.assigned)
        for read_at, watched in changes:
            recorder.record_watched(watched, read_at)
            on_stored()
            release_connection()


class Watches:
    """The watches of one process. A lease keeps two processes from watching one cluster."""

    def __init__(self) -> None:
        self.running: dict[int, Watch] = {}

    def reconcile(self) -> None:
        # Scans report a cluster's faults; a watch runs only while they succeed. Else each
        # change would resolve the finding that the next failed scan opens, and alerts, again.
        scanned = Cluster.objects.exclude(last_good_scan_at=None).exclude(
            scan_outcome=Cluster.Outcome.FAILED
        )
        rows = list(scanned.values_list("pk", "revision", "name", *CONNECTION_COLUMNS))
        assigned_in = assignment_lookup()
        wanted = {pk: (tuple(settings), assigned_in(name)) for pk, _, name, *settings in rows}
        revisions = {pk: revision for pk, revision, *_ in rows}
        for pk, watch in list(self.running.items()):
            watch.revision = revisions.get(pk, 0)
            is_outdated = wanted.get(pk) != (watch.settings, watch.assigned)
            if is_outdated or time.monotonic() > watch.relist_at:
                watch.stop.set()
            if not watch.thread.is_alive():
                del self.running[pk]
        free = scanned.filter(lapsed("watch_lease", timezone.now()))
        for pk in free.values_list("pk", flat=True):
            if pk in wanted and pk not in self.running:
                self.running[pk] = Watch(pk, *wanted[pk])

    def close(self) -> None:
        for watch in self.running.values():
            watch.stop.set()
        deadline = time.monotonic() + CLOSE_SECONDS
        for watch in self.running.values():
            watch.thread.join(max(0, deadline - time.monotonic()))
