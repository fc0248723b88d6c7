"""Parses a watch's costly objects in another thread, so that no other change waits for them."""

import threading
import time
from collections.abc import Callable

from certdash.discovery.snapshot import Ref

# A namespace then waits this many times as long as its object took.
REST = 4

Job = Callable[[], None]


class Backlog:
    """Keeps only the latest job for each object. Namespaces take turns."""

    def __init__(self, ended: threading.Event) -> None:
        self._ended, self._changed = ended, threading.Condition()
        self._jobs: dict[str, dict[Ref, Job]] = {}
        self._resting: dict[str, float] = {}  # until when
        self._is_working = False

    def add(self, ref: Ref, job: Job) -> None:
        with self._changed:
            self._jobs.setdefault(ref.namespace, {})[ref] = job
            self._changed.notify()
            if not self._is_working:
                self._is_working = True
                threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while taken := self._take():
            began = time.thread_time()
            taken[1]()
            self._resting[taken[0]] = time.monotonic() + (time.thread_time() - began) * REST

    def _take(self) -> tuple[str, Job] | None:
        with self._changed:
            while self._jobs and not self._ended.is_set():
                now = time.monotonic()
                self._resting = {name: at for name, at in self._resting.items() if at > now}
                namespace = next((name for name in self._jobs if name not in self._resting), None)
                if namespace is None:
                    self._changed.wait(min(self._resting.values()) - now)
                    continue
                jobs = self._jobs.pop(namespace)
                job = jobs.pop(next(iter(jobs)))
                if jobs:
                    self._jobs[namespace] = jobs
                return namespace, job
            self._is_working = False
            return None
