import subprocess

from certdash.runtime.processes import supervisor


def test_a_child_keeps_the_descriptors_that_it_was_given():
    opened = 'exec 3</dev/null 9</dev/null; exec "$@"'
    check = ["test", "-e", "/dev/fd/3", "-a", "-e", "/dev/fd/9"]
    command = ["sh", "-c", opened, "-", "sh", "-c", supervisor.DIE_WITH_PARENT, "-", *check]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as child:
        assert child.wait() == 0


def test_a_child_dies_when_its_parents_end_of_the_pipe_closes():
    child = supervisor.start_child(["sleep", "1000"])
    child.stdin.close()
    assert child.wait(60) == -9


def test_a_child_that_dies_is_started_again(monkeypatch):
    monkeypatch.setattr(supervisor, "RESTART_SECONDS", 0)
    child = supervisor.Child("sleeper", ["sleep", "1000"])
    first = child.process
    first.kill()
    first.wait()
    child.restart_if_ended()
    assert child.process is not first and child.process.poll() is None
    supervisor.stop_all([child])
    assert child.process.returncode == -15
