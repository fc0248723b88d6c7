import threading

import pytest

from certdash.cli.main import main
from certdash.runtime.processes import liveness, loops


@pytest.fixture(autouse=True)
def pulse_file(tmp_path, monkeypatch):
    monkeypatch.setattr(liveness, "rounds", {})
    monkeypatch.setenv("CERTDASH_PULSE_FILE", str(tmp_path / "pulse"))


def test_it_fails_until_the_first_round(capsys):
    assert main(["alive"]) == 1
    assert "has not started" in capsys.readouterr().err
    liveness.beat()
    assert main(["alive"]) == 0


def test_one_stuck_loop_fails_it_though_another_goes_on(time_machine, capsys):
    time_machine.move_to(2_000_000_000)
    stuck = threading.Thread(target=liveness.beat)
    stuck.start()
    stuck.join()
    time_machine.shift(liveness.STUCK_SECONDS + 1)
    liveness.beat()

    assert main(["alive"]) == 1
    assert "is stuck" in capsys.readouterr().err


def test_a_loop_whose_task_keeps_failing_is_alive(time_machine, monkeypatch):
    """A restart would not bring the database back."""
    monkeypatch.setattr(loops, "close_old_connections", lambda: None)
    stop, verdicts = threading.Event(), []
    time_machine.move_to(2_000_000_000)

    def fail():
        time_machine.shift(liveness.STUCK_SECONDS - 10)
        verdicts.append(main(["alive"]))
        if len(verdicts) == 3:
            stop.set()
        raise ConnectionError

    loops.repeat([fail], 0, stop)
    assert verdicts == [0, 0, 0]


def test_without_the_variable_it_says_so(monkeypatch, capsys):
    monkeypatch.delenv("CERTDASH_PULSE_FILE")
    assert main(["alive"]) == 1
    assert "Set CERTDASH_PULSE_FILE" in capsys.readouterr().err
