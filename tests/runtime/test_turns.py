import threading
import time

from certdash.runtime.jobs import concurrency


def start(target, *arguments):
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def test_an_idle_holder_is_passed_but_a_busy_one_is_not(monkeypatch):
    gate, entered = concurrency.Turns(), threading.Event()
    clocks = {"now": time.monotonic}  # uses a whole CPU
    monkeypatch.setattr(concurrency, "cpu_clock", lambda: lambda: clocks["now"]())

    def follow():
        with gate.take():
            entered.set()

    with gate.take():
        start(follow)
        assert not entered.wait(2 * concurrency.IDLE_SECONDS)
        clocks["now"] = lambda: 0
        assert entered.wait(60)


def test_the_clock_counts_work_and_not_waiting():
    holder = concurrency.Holder()
    while time.thread_time() - holder.spent < concurrency.IDLE_SECONDS:
        pass
    assert holder.is_busy()
    time.sleep(concurrency.IDLE_SECONDS)
    assert not holder.is_busy()


def test_the_two_lines_alternate(monkeypatch, wait_for):
    monkeypatch.setattr(concurrency.Holder, "is_busy", lambda self: True)
    gate, order, threads = concurrency.Turns(), [], []

    def take(kind):
        with gate.take(troubled=kind == "t"):
            order.append(kind)

    with gate.take():
        for kind in "ttttthh":
            threads.append(start(take, kind))
        wait_for(lambda: len(gate.line) + len(gate.troubled) == 7)
    for thread in threads:
        thread.join()
    assert "".join(order) == "ththttt"
