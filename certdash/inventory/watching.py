"""Keeps a watch on each cluster, and stores what it sees as a scan would."""

import logging
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field

from django.db import close_old_connections, connection
from django.utils import timezone

from certdash.errors import CertdashError, describe
from certdash.inventory.models import Cluster
from certdash.inventory.store import Recorder
from certdash.kube.client import connect
from certdash.kube.watching import follow_cluster
from certdash.runtime.leases import Lease, lapsed

logger = logging.getLogger(__name__)

CONNECTION_COLUMNS = ("source", "kubeconfig", "context", "credentials", "namespaces")
RETRY_SECONDS = 10
# On a busy cluster the watch always has later news than a scan, so it lists afresh itself.
RELIST_SECONDS = 3600


@dataclass
class Watch:
    cluster_id: int
    settings: tuple[object, ...]
    stop: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.relist_at = time.monotonic() + RELIST_SECONDS
        self.thread = threading.Thread(target=self.run, daemon=True)
        self.thread.start()

    def run(self) -> None:
        try:
            row = Cluster.objects.filter(pk=self.cluster_id)
            if lease := Lease.take(row, "watch_lease", on_loss=self.stop.set):
                with lease:
                    self.follow(row.get())
        except Exception as error:
            expected = isinstance(error, CertdashError | Cluster.DoesNotExist)
            level = logging.DEBUG if expected else logging.WARNING
            logger.log(level, "A watch ended: %s", describe(error), exc_info=not expected)
            self.stop.wait(RETRY_SECONDS)
        finally:
            self.stop.set()
            connection.close()

    def follow(self, cluster: Cluster) -> None:
        recorder = Recorder(cluster)
        with closing(connect(cluster.target())) as client:
            for read_at, snapshot in follow_cluster(client, cluster.namespaces, self.stop):
                close_old_connections()
                recorder.record(snapshot, read_at=read_at)


class Watches:
    """The watches of one process. A cluster's lease keeps a second process off it."""

    def __init__(self) -> None:
        self.running: dict[int, Watch] = {}

    def reconcile(self) -> None:
        # Scans report a cluster's faults; a watch starts once one has got through.
        scanned = Cluster.objects.exclude(last_good_scan_at=None)
        wanted = {pk: tuple(rest) for pk, *rest in scanned.values_list("pk", *CONNECTION_COLUMNS)}
        for pk, watch in list(self.running.items()):
            if wanted.get(pk) != watch.settings or time.monotonic() > watch.relist_at:
                watch.stop.set()
            if not watch.thread.is_alive():
                del self.running[pk]
        free = scanned.filter(lapsed("watch_lease", timezone.now()))
        for pk in free.exclude(scan_outcome=Cluster.Outcome.FAILED).values_list("pk", flat=True):
            if pk in wanted and pk not in self.running:
                self.running[pk] = Watch(pk, wanted[pk])

    def close(self) -> None:
        for watch in self.running.values():
            watch.stop.set()
        for watch in self.running.values():
            watch.thread.join(timeout=2)
