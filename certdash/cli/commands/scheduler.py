"""Queue the scans, alerts and rotations that are due. Running two does no harm.

examples:
  certdash scheduler
"""

import argparse

from certdash.cli import startup
from certdash.errors import Exit

add_arguments = startup.add_migrate_option


def run(args: argparse.Namespace) -> int:
    startup.start_django(args)
    from certdash.runtime.jobs.scheduler import tick_until
    from certdash.runtime.processes.loops import stop_on_signals

    tick_until(stop_on_signals())
    return Exit.OK
