"""Servers that never outlive whoever started them, and waiting for them."""

import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from certdash.errors import CertdashError
from certdash.runtime.processes.supervisor import start_child

T = TypeVar("T")

# Generous, since a test machine may be running many times its share.
PATIENCE = 120


def free_port() -> int:
    """Below the range of outgoing connections, so it stays free while its server restarts."""
    while True:
        port = 12000 + secrets.randbelow(20000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition: Callable[[], T | None], what: str = "", timeout: float = PATIENCE) -> T:
    """The condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s in vain for {what or condition}.")
        # A costly check must leave the CPU to what it is waiting for.
        time.sleep(max(pause, min(4 * (time.monotonic() - began), 1.5)))
        pause = min(pause * 1.5, 0.5)


class Server:
    """A program that logs to `folder`/NAME.log. As a context manager it starts and stops."""

    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        *,
        ready: Callable[[], object] = lambda: True,
        env: Mapping[str, str] | None = None,
        stop_signal: signal.Signals = signal.SIGKILL,
        name: str = "",
        **popen: Any,
    ) -> None:
        self.command, self.folder, self.ready, self.popen = command, folder, ready, popen
        self.env = {"PATH": os.defpath} if env is None else env
        self.stop_signal = stop_signal
        self.name = name or Path(command[0]).name
        self.log = folder / f"{self.name}.log"

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = start_child(
                self.command,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=self.env,
                **self.popen,
            )
        try:
            self.wait_until(self.ready)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise

    def wait_until(self, condition: Callable[[], T | None]) -> T:
        """Like `wait_for`, but gives up as soon as the program ends."""

        def check() -> T | None:
            if self.process.poll() is not None:
                raise CertdashError(f"{self.name} ended unexpectedly: {self.last_words()}")
            return condition()

        try:
            return wait_for(check)
        except TimeoutError:
            raise CertdashError(f"{self.name} did not get ready: {self.last_words()}") from None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def last_words(self) -> str:
        return " | ".join(self.output().splitlines()[-3:]) or "it logged nothing"

    def stop(self, how: signal.Signals | None = None) -> int:
        self.process.send_signal(how or self.stop_signal)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(60)
        assert self.process.stdin
        self.process.stdin.close()
        return self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
