"""The process's own resource limits."""

import resource
from contextlib import suppress

OPEN_FILES = 10240  # the most that macOS grants


def allow_more_sockets() -> None:
    """Each watched kind of each cluster takes one, and a shell allows 1,024 or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
