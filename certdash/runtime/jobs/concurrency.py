"""One large read at a time, for memory's sake; but none waits behind a thread that only waits."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

# A thread that uses less than this share of a CPU over this span is waiting for something.
IDLE_CPU_SHARE = 0.01
IDLE_SECONDS = 0.25
LONGEST_TURN_SECONDS = 120


def cpu_clock() -> Callable[[], float]:
    """Lets other threads read this one's CPU time. macOS tells only the whole process's."""
    if hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    return time.process_time


class Holder:
    def __init__(self) -> None:
        self.clock = cpu_clock()
        self.began = self.looked = time.monotonic()
        self.spent = self.clock()
        self.was_busy = True

    def is_busy(self) -> bool:
        now, spent = time.monotonic(), self.clock()
        if now - self.looked >= IDLE_SECONDS:
            self.was_busy = spent - self.spent > (now - self.looked) * IDLE_CPU_SHARE
            self.looked, self.spent = now, spent
        return self.was_busy and now - self.began < LONGEST_TURN_SECONDS


class Turns:
    """A turn begins once every earlier one has ended or is idle, as it is on a hung cluster.

    Work for troubled clusters has a line of its own, and the two lines alternate. So however long
    that line is, others wait for one of it at most.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.holders: set[Holder] = set()
        self.line: deque[object] = deque()
        self.troubled: deque[object] = deque()
        self.favoured = self.line

    @contextmanager
    def take(self, *, troubled: bool = False) -> Iterator[None]:
        with self.changed:
            self._wait_in(self.troubled if troubled else self.line)
            self.favoured = self.line if troubled else self.troubled
            self.holders.add(holder := Holder())
        try:
            yield
        finally:
            with self.changed:
                self.holders.remove(holder)
                self.changed.notify_all()

    def _wait_in(self, line: deque[object]) -> None:
        line.append(ticket := object())
        try:
            while True:
                is_next = (self.favoured or self.line or self.troubled)[0] is ticket
                if is_next and not any(holder.is_busy() for holder in self.holders):
                    return
                self.changed.wait(IDLE_SECONDS / 4 if line[0] is ticket else None)
        finally:
            line.remove(ticket)
            self.changed.notify_all()


scans = Turns()
