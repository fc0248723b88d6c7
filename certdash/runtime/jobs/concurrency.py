"""Limits how many clusters a process reads at once, since a large read takes much memory."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager

from certdash.runtime.db.connection import release_connection

# Two, so that one is always left for the clusters that are not known to be slow.
CONCURRENT_READS = 2
SLOW_READ_SECONDS = 10
RECHECK_SECONDS = 10


class ReadLimit:
    """A semaphore that hung clusters cannot use up.

    A read waits for it only while its cluster answers. Clusters whose last read was slow, because
    they are large or hung halfway, are read one at a time.
    """

    def __init__(self) -> None:
        self.semaphore = threading.Semaphore(CONCURRENT_READS)
        self.slow_semaphore = threading.Semaphore(1)
        self.slow_clusters: set[Hashable] = set()
        self.waiting: set[threading.Thread] = set()  # for `semaphore`

    @contextmanager
    def hold(
        self, cluster: Hashable, check_reachable: Callable[[], object], *, may_hang: bool = False
    ) -> Iterator[None]:
        """`check_reachable` makes a cheap request, and raises if the cluster does not answer."""
        with ExitStack() as stack:
            if may_hang or cluster in self.slow_clusters:
                acquire(self.slow_semaphore, check_reachable, set())
                stack.callback(self.slow_semaphore.release)
            acquire(self.semaphore, check_reachable, self.waiting)
            stack.callback(self.semaphore.release)
            began = time.monotonic()
            try:
                yield
            finally:
                is_slow = time.monotonic() - began >= SLOW_READ_SECONDS
                (self.slow_clusters.add if is_slow else self.slow_clusters.discard)(cluster)


def acquire(
    semaphore: threading.Semaphore,
    check_reachable: Callable[[], object],
    waiting: set[threading.Thread],
) -> None:
    """Checks again while it waits: else a whole queue of clusters could go down unnoticed."""
    release_connection()
    while True:
        check_reachable()
        waiting.add(thread := threading.current_thread())
        try:
            if semaphore.acquire(timeout=RECHECK_SECONDS):
                return
        finally:
            waiting.remove(thread)


# For scans, and the first list of each watch.
scans = ReadLimit()
