"""`serve` forks its processes from one that has loaded the code."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.e2e.family import descendants, living, stop_and_expect_no_survivor
from tests.fixtures.commands import answers

NAMES = {"web server", "worker", "watch"}


def parts(server):
    children = (pid for pid, parent in living().items() if parent == server.process.pid)
    names = {Path(f"/proc/{pid}/comm").read_text().strip(): pid for pid in children}
    return {name: pid for name, pid in names.items() if name in NAMES}


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere each process starts afresh.")
def test_killed_parts_are_forked_again_and_none_outlives_a_killed_serve(certdash, postgresql):
    server = certdash.serve(env={"DATABASE_URL": postgresql.new_database("forks")})
    server.wait_until(lambda: parts(server).keys() == NAMES)
    first = parts(server)
    web_workers = descendants(first["web server"])

    for pid in first.values():
        os.kill(pid, signal.SIGKILL)

    server.wait_until(lambda: len(set(parts(server).values()) - set(first.values())) == len(NAMES))
    server.wait_until(lambda: answers(f"{server.url}/readyz"))
    assert not web_workers & living().keys()
    command = Path(f"/proc/{server.process.pid}/cmdline").read_bytes()
    assert {Path(f"/proc/{pid}/cmdline").read_bytes() for pid in parts(server).values()} == {
        command
    }
    os.kill(parts(server)["watch"], signal.SIGSTOP)  # a hung part must end too
    assert stop_and_expect_no_survivor(server, signal.SIGKILL, at_least=7) == -signal.SIGKILL
    assert "Traceback" not in server.output()
