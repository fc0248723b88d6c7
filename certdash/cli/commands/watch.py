"""Watch every cluster for changes between scans. Several watch processes split the clusters.

examples:
  certdash watch
"""

import argparse
from contextlib import closing

from certdash.cli import startup
from certdash.errors import Exit
from certdash.runtime.processes.memory import release_when_idle

add_arguments = startup.add_migrate_option


def run(args: argparse.Namespace) -> int:
    startup.start_django(args)
    release_when_idle()
    from certdash.inventory.watching import Watches
    from certdash.runtime.processes.loops import allow_more_sockets, repeat, stop_on_signals

    allow_more_sockets()
    with closing(Watches()) as watches:
        repeat([watches.reconcile], 1, stop_on_signals())
    return Exit.OK
