import os
import socket
import time
from unittest.mock import Mock, patch

import pytest
from redis import Redis

from certdash.runtime.jobs import queues, worker


def test_a_queue_full_of_hung_jobs_holds_up_no_other(certdash, valkey, tmp_path, monkeypatch):
    monkeypatch.setattr(queues.transaction, "on_commit", lambda push: push())
    most = queues.QUEUE_LIMITS["rotations"].most_jobs
    for index in range(most + 5):
        queues.enqueue("rotations", time.sleep, 600 + index)
    process = certdash.start("worker", "--no-migrate", env={"REDIS_URL": valkey.url})
    process.wait_until(lambda: valkey.client.llen("rq:queue:rotations") == 5)

    for queue in ("alerts", "scans"):
        queues.enqueue(queue, os.mkdir, str(tmp_path / queue))
        process.wait_until((tmp_path / queue).exists)

    assert valkey.client.llen("rq:queue:rotations") == 5, "left for another worker"
    assert process.stop() == 0


def test_a_job_that_an_older_release_queued_is_dropped(certdash, valkey, tmp_path, monkeypatch):
    """Its modules have moved. SQL still says that the work is due, so the scheduler queues it."""
    monkeypatch.setattr(queues.transaction, "on_commit", lambda push: push())
    queue = queues.django_rq.get_queue("alerts")
    for entry in ("certdash.runtime.queues.run", queues.run):
        queue.enqueue(entry, "alerts", "certdash.alerts.sending.deliver", 1, job_timeout=-1)
    queues.enqueue("alerts", os.mkdir, str(tmp_path / "ran"))

    process = certdash.start("worker", "--no-migrate", env={"REDIS_URL": valkey.url})
    process.wait_until((tmp_path / "ran").exists)
    assert process.stop() == 0


def test_a_queues_loop_outlives_any_error(monkeypatch):
    stopped = Mock(worker.Worker, stop_requested=True)
    monkeypatch.setattr(worker.django_rq, "get_worker", Mock(side_effect=[OSError(), stopped]))
    monkeypatch.setattr(worker, "in_main_thread", lambda: False)
    monkeypatch.setattr(worker, "RECONNECT_SECONDS", 0)
    worker.work_on("alerts")
    stopped.work.assert_called_once()


def test_a_job_that_got_no_thread_runs_when_it_is_queued_again(valkey, tmp_path, wait_for):
    job = ("alerts", "os.mkdir", str(tmp_path / "ran"))
    no_thread = patch("threading.Thread.start", side_effect=RuntimeError("can't start new thread"))
    with no_thread, pytest.raises(RuntimeError):
        queues.run(*job)
    queues.run(*job)
    wait_for((tmp_path / "ran").exists)


def test_a_queue_that_is_down_is_logged_once_a_minute(monkeypatch, caplog):
    monkeypatch.setattr(queues.transaction, "on_commit", lambda push: push())
    monkeypatch.setattr(queues.outage_log, "quiet_until", 0.0)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        down = Mock(connection=Redis(*refusing.getsockname(), retry=None))
        monkeypatch.setattr(queues.django_rq, "get_queue", lambda name: down)
        for cluster_id in range(50):
            queues.enqueue("scans", time.sleep, cluster_id)
        assert caplog.text.count("The queue does not answer") == 1
        queues.outage_log.quiet_until -= 60
        queues.enqueue("scans", time.sleep, 0)
        assert caplog.text.count("The queue does not answer") == 2
