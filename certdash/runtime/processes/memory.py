"""Gives freed memory back to the system. After a scan, glibc would keep most of it."""

import ctypes
from collections.abc import Callable
from functools import cache


@cache
def malloc_trim() -> Callable[[int], object]:
    """Other C libraries have none, and need none."""
    return getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)


def release_memory() -> None:
    malloc_trim()(0)
