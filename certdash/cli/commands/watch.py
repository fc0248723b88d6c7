"""Follow every cluster live, between scans. Several of these share the clusters out.

examples:
  certdash watch
"""

import argparse
import resource
from contextlib import closing, suppress

from certdash.cli import startup
from certdash.errors import Exit

OPEN_FILES = 10240  # the most that macOS grants

add_arguments = startup.add_migrate_option


def allow_more_sockets() -> None:
    """Each watched kind of each cluster takes one, and a shell allows 1,024 or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def run(args: argparse.Namespace) -> int:
    allow_more_sockets()
    startup.start_django(args)
    from certdash.inventory.watching import Watches
    from certdash.runtime.loops import repeat, stop_on_signals

    with closing(Watches()) as watches:
        repeat([watches.reconcile], 1, stop_on_signals())
    return Exit.OK
