"""What the long-running commands share: limits, signals, and outliving a database outage."""

import logging
import resource
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from django.db import Error as DatabaseError
from django.db import close_old_connections, connection

from certdash.runtime.processes import liveness

logger = logging.getLogger(__name__)

LOG_EVERY_SECONDS = 60
OPEN_FILES = 10240  # the most that macOS grants


class LogThrottle:
    """Keeps a fault that recurs every second from filling the log."""

    quiet_until = 0.0

    def should_log(self) -> bool:
        if time.monotonic() < self.quiet_until:
            return False
        self.quiet_until = time.monotonic() + LOG_EVERY_SECONDS
        return True


def allow_more_sockets() -> None:
    """Each watched kind of each cluster takes one, and a shell allows 1,024 or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Not stop.set itself: the handler may interrupt a wait that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def repeat(tasks: Sequence[Callable[[], object]], seconds: float, stop: threading.Event) -> None:
    """Run the tasks until `stop` is set. One that fails holds up no other."""
    throttles = [LogThrottle() for _ in tasks]
    while not stop.is_set():
        for task, throttle in zip(tasks, throttles, strict=True):
            liveness.mark_alive()
            try:
                close_old_connections()
                task()
            except Exception as error:
                connection.close()
                if throttle.should_log():
                    what = "The database" if isinstance(error, DatabaseError) else "A periodic task"
                    logger.exception("%s failed; trying again.", what)
        stop.wait(seconds)
