import threading

import pytest

from certdash.cli.main import main
from certdash.runtime.processes import liveness, loops


@pytest.fixture(autouse=True)
def liveness_file(tmp_path, monkeypatch):
    monkeypatch.setattr(liveness, "last_alive", {})
    monkeypatch.setenv("CERTDASH_PULSE_FILE", str(tmp_path / "alive"))


def test_it_fails_until_the_loop_has_run(capsys):
    assert main(["alive"]) == 1
    assert "has not started" in capsys.readouterr().err
    liveness.mark_alive()
    assert main(["alive"]) == 0


def test_one_stuck_loop_fails_it_though_another_goes_on(time_machine, capsys):
    time_machine.move_to(2_000_000_000)
    stuck = threading.Thread(target=liveness.mark_alive)
    stuck.start()
    stuck.join()
    time_machine.shift(liveness.STUCK_SECONDS + 1)
    liveness.mark_alive()

    assert main(["alive"]) == 1
    assert "is stuck" in capsys.readouterr().err


def test_a_loop_whose_task_keeps_failing_is_alive(time_machine, monkeypatch):
    """A restart would not bring the database back."""
    monkeypatch.setattr(loops, "close_old_connections", lambda: None)
    stop, statuses = threading.Event(), []
    time_machine.move_to(2_000_000_000)

    def fail():
        time_machine.shift(liveness.STUCK_SECONDS - 10)
        statuses.append(main(["alive"]))
        if len(statuses) == 3:
            stop.set()
        raise ConnectionError

    loops.repeat([fail], 0, stop)
    assert statuses == [0, 0, 0]


def test_without_the_variable_it_says_so(monkeypatch, capsys):
    monkeypatch.delenv("CERTDASH_PULSE_FILE")
    assert main(["alive"]) == 1
    assert "Set CERTDASH_PULSE_FILE" in capsys.readouterr().err
