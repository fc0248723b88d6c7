import subprocess
import sys

import pytest

from certdash.errors import CertdashError
from certdash.lab.processes import Server
from tests.e2e.family import descendants, living
from tests.fixtures.commands import ROOT

PARENT = """
import pathlib, sys
from certdash.lab.processes import Server
with Server(["sleep", "600"], pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_server_dies_with_a_parent_that_is_killed(tmp_path, wait_for):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path], cwd=ROOT, **pipes) as parent:
        parent.stdout.readline()
        family = descendants(parent.pid)
        parent.kill()

    assert family
    assert wait_for(lambda: not family & living().keys())


def test_a_server_that_fails_to_start_says_why(tmp_path):
    server = Server(["sh", "-c", "echo no such flag; exit 2"], tmp_path, ready=lambda: False)

    with pytest.raises(CertdashError, match="sh ended unexpectedly: no such flag"):
        server.start()
