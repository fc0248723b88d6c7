"""Child processes that are restarted when they die, and never outlive their parent."""

import logging
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

logger = logging.getLogger(__name__)

# Standard input is a pipe that only the parent holds open. However the parent ends, the pipe
# closes, and the watcher kills the child's process group.
DIE_WITH_PARENT = '{ (read _ <&9; kill -s KILL 0) >/dev/null 2>&1 & } 9<&0; exec "$@" </dev/null'
RESTART_SECONDS = 5
GRACE_SECONDS = 4


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...
    def terminate(self) -> None: ...
    def wait(self, timeout: float) -> object: ...
    def communicate(self) -> object: ...


def tethered(command: Sequence[str | Path]) -> list[str | Path]:
    return ["/bin/sh", "-c", DIE_WITH_PARENT, "certdash", *command]


def start_child(command: Sequence[str | Path], **popen: Any) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        tethered(command), stdin=subprocess.PIPE, start_new_session=True, **popen
    )


class Child:
    def __init__(self, name: str, command: Sequence[str | Path], **popen: Any) -> None:
        self.name, self.command, self.popen = name, command, popen
        self._start()

    def spawn(self) -> Process:
        return start_child(self.command, **self.popen)

    def _start(self) -> None:
        self.process = self.spawn()
        self.started = time.monotonic()

    def restart_if_ended(self) -> None:
        status = self.process.poll()
        if status is not None and time.monotonic() - self.started > RESTART_SECONDS:
            logger.warning("The %s ended with status %d; starting it again.", self.name, status)
            self.kill()
            self._start()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


def stop_all(children: Sequence[Child]) -> None:
    """Ask them all to stop, and kill any that are slow: their leases expire, and work resumes."""
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + GRACE_SECONDS
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(max(0, deadline - time.monotonic()))
        child.kill()
