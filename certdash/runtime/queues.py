"""Hands work to the RQ workers. SQL says what is due, so the queue may lose or repeat a job."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Literal

import django_rq
from django.db import connection, transaction
from django.utils.module_loading import import_string
from redis import RedisError

logger = logging.getLogger(__name__)

QueueName = Literal["scans", "alerts", "rotations"]
# How long a job that no worker has taken keeps the tick from queueing it again.
PENDING_SECONDS = 30
PATIENCE_SECONDS = 0.5
IDLE_CPU_SHARE = 0.1
MOST_WAITING_JOBS = 32

running: set[str] = set()


def enqueue(queue: QueueName, job: Callable[..., object], *ids: int | str) -> None:
    """Queue `job(*ids)` once the current transaction commits, unless it is already waiting."""
    path = f"{job.__module__}.{job.__qualname__}"

    def push() -> None:
        target = django_rq.get_queue(queue)
        try:
            if target.connection.set(pending_marker(path, ids), 1, nx=True, ex=PENDING_SECONDS):
                target.enqueue(run, queue, path, *ids, job_timeout=-1, result_ttl=0, failure_ttl=60)
        except RedisError:
            logger.warning("The queue does not answer; %s waits for the next tick.", path)

    transaction.on_commit(push)


def pending_marker(path: str, ids: tuple[int | str, ...]) -> str:
    return f"certdash:pending:{path}:{ids}"


def run(queue: QueueName, path: str, *ids: int | str) -> None:
    """Runs a job, and takes the next without waiting for it to end.

    So a long rotation or a hung server holds up no other job. Scans take much memory, so a worker
    stays with one for as long as it uses the CPU.
    """
    marker = pending_marker(path, ids)
    django_rq.get_connection(queue).delete(marker)
    if marker in running:
        return
    running.add(marker)
    job = threading.Thread(target=perform, args=[marker, path, ids], daemon=True)
    job.start()
    while job.is_alive():
        spent = time.process_time()
        job.join(PATIENCE_SECONDS)
        idle = time.process_time() - spent < PATIENCE_SECONDS * IDLE_CPU_SHARE
        if (idle or queue != "scans") and len(running) < MOST_WAITING_JOBS:
            return


def perform(marker: str, path: str, ids: tuple[int | str, ...]) -> None:
    try:
        import_string(path)(*ids)
    except Exception:
        # RQ would store the exception's text in Valkey. The tick retries whatever is still due.
        logger.exception("The job %s%s failed.", path, ids)
    finally:
        running.discard(marker)
        connection.close()
