"""Gives freed memory back to the system. After a scan, glibc would keep most of it."""

import ctypes
from collections.abc import Callable
from functools import cache

M_MMAP_THRESHOLD = -3
LARGE_BLOCK = 256 * 1024


@cache
def glibc(name: str) -> Callable[..., object]:
    """Other C libraries lack these functions, and need none."""
    return getattr(ctypes.CDLL(None), name, lambda *_: None)


def release_memory() -> None:
    glibc("malloc_trim")(0)


def release_large_blocks_when_freed() -> None:
    """Otherwise each thread that fetches a list keeps room for as many pages as it ever held."""
    glibc("mallopt")(M_MMAP_THRESHOLD, LARGE_BLOCK)
