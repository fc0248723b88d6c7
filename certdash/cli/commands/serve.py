"""Run the dashboard, its workers and its scheduler, and scan the given clusters.

examples:
  certdash serve
  certdash serve --context staging --context production --bind 127.0.0.1:9000
"""

import argparse
import sys

from certdash.cli import startup
from certdash.errors import Exit
from certdash.kube.errors import KubeconfigError

add_arguments = startup.add_web_options


def run(args: argparse.Namespace) -> int:
    from certdash.runtime.db.connection import close_connections
    from certdash.runtime.processes.loops import stop_on_signals

    stop = stop_on_signals()
    with startup.prepare_web(args) as listener:
        from certdash.runtime.processes.forking import run_apart
        from certdash.runtime.processes.serving import running

        try:
            startup.register_clusters(args)
        except KubeconfigError as error:
            if startup.names_a_cluster(args):
                raise
            print(f"{error} Clusters can also be added in the browser.", file=sys.stderr)
        startup.apply_configuration(args)
        with running(listener, stop) as children:
            run_apart("announce", startup.announce)  # its queries would unshare 7 MB of this one
            close_connections()  # a child that ends is forked again
            while not stop.wait(0.5):
                for child in children:
                    child.restart_if_ended()
    return Exit.OK
