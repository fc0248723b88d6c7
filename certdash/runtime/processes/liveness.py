"""Liveness for processes without HTTP: a file's time says when their slowest loop last ran."""

import os
import threading
import time
from pathlib import Path

from certdash.errors import CertdashError

VARIABLE = "CERTDASH_PULSE_FILE"
# Twice the longest that a healthy loop waits: for SQLite's lock, or a pooled connection.
STUCK_SECONDS = 120

last_alive: dict[threading.Thread, float] = {}
lock = threading.Lock()


def mark_alive() -> None:
    """Once a thread has called this, it must go on doing so."""
    if name := os.environ.get(VARIABLE):
        with lock:
            last_alive[threading.current_thread()] = time.time()
            oldest = min(last_alive.values())
            try:
                if not Path(name).exists():
                    Path(name).touch()
                os.utime(name, (oldest, oldest))
            except OSError as error:
                raise CertdashError(f"{VARIABLE} cannot be written: {error}.") from None


def check(seconds: float = STUCK_SECONDS) -> None:
    if not (name := os.environ.get(VARIABLE)):
        raise CertdashError(f"Set {VARIABLE}, both here and for the process to be checked.")
    try:
        age = time.time() - Path(name).stat().st_mtime
    except OSError as error:
        raise CertdashError(f"The process has not started: {name}: {error.strerror}.") from None
    if age > seconds:
        raise CertdashError(f"The process is stuck or has ended: it last ran {age:.0f} s ago.")
