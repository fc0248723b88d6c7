"""Gives freed memory back to the system. After a scan, glibc would keep most of it."""

import ctypes
import gc
import mmap
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
LARGEST_REUSED = 3 * 2**20  # a page of pods fits; keeping room for larger ones raises the peak
CHECK_SECONDS = 3
IDLE_SHARE = 0.1  # of a core
GROWTH = 1.03  # that is worth a collection
USAGE = Path("/proc/self/statm")
USUAL_THRESHOLDS = (700, 10, 10)  # of the garbage collector


@cache
def glibc(name: str) -> Callable[..., object]:
    """Other C libraries lack these functions, and need none."""
    return getattr(ctypes.CDLL(None), name, lambda *_: None)


def trim_heap() -> None:
    glibc("malloc_trim")(0)


def release_memory() -> None:
    gc.collect()
    trim_heap()


@contextmanager
def collecting_garbage_often() -> Iterator[None]:
    """Among new objects only, since walking all the imported code each time is slow."""
    before, was_frozen = gc.get_threshold(), gc.get_freeze_count()
    gc.freeze()
    gc.set_threshold(*USUAL_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
        if not was_frozen:
            gc.unfreeze()


def resident_bytes() -> int:
    """Without mapped files, which the system can take back by itself."""
    _, resident, files, *_ = map(int, USAGE.read_text().split())
    return (resident - files) * mmap.PAGESIZE


def release_when_idle() -> None:
    """Starts a thread that releases memory whenever this process has grown and then gone quiet."""

    def keep_releasing(released_at: int) -> None:
        was_idle = True
        while True:
            spent = time.process_time()
            time.sleep(CHECK_SECONDS)
            is_idle = time.process_time() - spent < CHECK_SECONDS * IDLE_SHARE
            if is_idle and resident_bytes() > released_at * GROWTH:
                release_memory()
                released_at = resident_bytes()
            elif is_idle and not was_idle:  # unlike a collection, this stalls nothing
                trim_heap()
                released_at = min(released_at, resident_bytes())
            was_idle = is_idle

    if USAGE.exists():
        # Each thread would get a heap of its own, whose end is never released.
        glibc("mallopt")(M_ARENA_MAX, 1)
        threading.Thread(target=keep_releasing, args=[resident_bytes()], daemon=True).start()


def reuse_large_blocks() -> None:
    """Each page of a list takes the place of an earlier one, whichever thread fetched that."""
    glibc("mallopt")(M_ARENA_MAX, 1)
    glibc("mallopt")(M_MMAP_THRESHOLD, LARGEST_REUSED)
    glibc("mallopt")(M_TRIM_THRESHOLD, LARGEST_REUSED)
