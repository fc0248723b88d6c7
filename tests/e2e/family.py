"""Checks that a command leaves no process behind."""

import subprocess

from certdash.lab.processes import wait_for


def living():
    """pid -> parent's pid. A zombie has ended; it only waits to be reaped."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    rows = (line.split() for line in table.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def descendants(pid):
    parents, family = living(), {pid}
    while children := {child for child, parent in parents.items() if parent in family} - family:
        family |= children
    return family - {pid}


def stop_and_expect_no_survivor(server, how, at_least):
    """Signals the command alone, not its group. Returns its exit status."""
    family = descendants(server.process.pid)
    assert len(family) >= at_least
    server.process.send_signal(how)
    status = server.process.wait(120)
    watcher = 1  # this test's own tether, which lasts until the fixture lets go
    wait_for(lambda: len(family & living().keys()) <= watcher, "its processes to end", 30)
    server.stop()
    wait_for(lambda: not family & living().keys(), "the last process to end", 30)
    return status
