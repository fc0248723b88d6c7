"""Children that are forks of this process, and so share the memory of the code that it loaded."""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from certdash.runtime.processes.memory import release_memory
from certdash.runtime.processes.supervisor import Child, Process, tethered

LONGEST_NAME = 15  # of a process, on Linux


def can_fork() -> bool:
    """A fork keeps the locks that other threads hold, and macOS's libraries crash in one."""
    return sys.platform == "linux" and threading.active_count() == 1


@cache
def tether() -> tuple[int, int]:
    return os.pipe()


class Fork:
    """As much of Popen as a Child uses."""

    def __init__(self, name: str, task: Callable[[], object]) -> None:
        release_memory()
        # A collection writes to each object that it visits, which would unshare every page.
        gc.freeze()
        self.process = multiprocessing.get_context("fork").Process(
            target=run_forked, args=(name, task, *tether())
        )
        self.process.start()
        self.pid = self.process.pid or 0

    def poll(self) -> int | None:
        return self.process.exitcode

    def terminate(self) -> None:
        self.process.terminate()

    def wait(self, timeout: float | None) -> None:
        self.process.join(timeout)

    def communicate(self) -> None:
        self.process.kill()  # it may be too young to have a process group
        self.process.join()


def run_forked(name: str, task: Callable[[], object], watched: int, held: int) -> None:
    os.setsid()
    os.close(held)
    subprocess.run(tethered(["true"]), stdin=watched, check=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    with suppress(OSError):  # for `top` and `ps`, since all forks have one command line
        Path("/proc/self/comm").write_text(name[:LONGEST_NAME])
    task()


def run_apart(name: str, task: Callable[[], object]) -> None:
    """In a fork, whose memory ends with it. If that fails, it runs again here, for the error."""

    def quietly() -> None:
        try:
            task()
        except Exception:
            sys.exit(1)

    if can_fork():
        fork = Fork(name, quietly)
        fork.wait(None)
        with suppress(ProcessLookupError):
            os.killpg(fork.pid, signal.SIGKILL)  # the watcher of its tether
        if fork.poll() == 0:
            return
    task()


def run_module(module: str, arguments: Sequence[str]) -> None:
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


class PythonChild(Child):
    """Runs `python -m MODULE ARGUMENTS`, in a fork wherever that is safe."""

    def __init__(self, name: str, module: str, arguments: Sequence[str], *fds: int) -> None:
        self.module, self.arguments = module, arguments
        super().__init__(name, [sys.executable, "-m", module, *arguments], pass_fds=fds)

    def spawn(self) -> Process:
        task = partial(run_module, self.module, self.arguments)
        return Fork(self.name, task) if can_fork() else super().spawn()
