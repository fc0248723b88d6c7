"""Run only the web server, for a deployment that runs each process separately.

examples:
  certdash web --bind 0.0.0.0:8000 --in-cluster
"""

import argparse
import os
import sys

from certdash.cli import startup
from certdash.runtime.processes.web import gunicorn_arguments

add_arguments = startup.add_web_options


def run(args: argparse.Namespace) -> int:
    listener = startup.prepare_web(args)
    if startup.names_a_cluster(args):
        startup.register_clusters(args)
    startup.apply_configuration(args)
    startup.announce()
    listener.set_inheritable(True)
    os.execv(sys.executable, [sys.executable, "-m", "gunicorn", *gunicorn_arguments(listener)])
