"""Run only the web server, for a deployment that runs each process separately.

examples:
  certdash web --bind 0.0.0.0:8000 --in-cluster
"""

import argparse
import os

from certdash.cli import startup
from certdash.runtime.processes.web import gunicorn_command

add_arguments = startup.add_web_options


def run(args: argparse.Namespace) -> int:
    listener = startup.prepare_web(args)
    if startup.names_a_cluster(args):
        startup.register_clusters(args)
    startup.announce()
    listener.set_inheritable(True)
    command = gunicorn_command(listener)
    os.execv(command[0], command)
