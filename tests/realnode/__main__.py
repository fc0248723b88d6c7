"""`python -m tests.realnode [PYTEST ARGUMENTS]` starts the node once, and runs these tests."""

import subprocess
import sys
from pathlib import Path

from certdash.runtime.processes.programs import find_program
from tests.realnode import building, isolation, node


def run_tests(*arguments):
    # As testpaths, so that an argument can name one file instead.
    options = ["-o", f"testpaths={Path(__file__).parent}", "-p", "no:cacheprovider", "-ra"]
    return subprocess.call([sys.executable, "-m", "pytest", *options, *arguments])


def main(arguments):
    if isolation.is_isolated():
        with node.running_node():
            # Side by side, since the tests mostly wait for pods.
            return run_tests("-n", "3", "--dist=worksteal", *arguments)
    if isolation.obstacle():
        return run_tests(*arguments)  # each test then gives the reason
    # While there is a network.
    for name in (*node.PROGRAMS, "helm", "kubectl", "valkey-server", "age-keygen"):
        find_program(name)
    building.mounts()
    return isolation.run_isolated([sys.executable, "-m", __package__, *arguments])


sys.exit(main(sys.argv[1:]))
