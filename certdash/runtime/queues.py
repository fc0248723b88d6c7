"""Hands work to the RQ workers. SQL says what is due, so the queue may lose or repeat a job."""

import logging
from collections.abc import Callable
from typing import Literal

import django_rq
from django.db import transaction
from django.utils.module_loading import import_string
from redis import RedisError

logger = logging.getLogger(__name__)

QueueName = Literal["scans", "alerts", "rotations"]
# How long a job that no worker has taken keeps the tick from queueing it again.
PENDING_SECONDS = 30


def enqueue(
    queue: QueueName, job: Callable[..., object], *ids: int | str, timeout: int = 180
) -> None:
    """Queue `job(*ids)` once the current transaction commits, unless it is already waiting."""
    path = f"{job.__module__}.{job.__qualname__}"

    def push() -> None:
        target = django_rq.get_queue(queue)
        try:
            if target.connection.set(pending_marker(path, ids), 1, nx=True, ex=PENDING_SECONDS):
                target.enqueue(
                    run, queue, path, *ids, job_timeout=timeout, result_ttl=0, failure_ttl=3600
                )
        except RedisError:
            logger.warning("The queue does not answer; %s waits for the next tick.", path)

    transaction.on_commit(push)


def pending_marker(path: str, ids: tuple[int | str, ...]) -> str:
    return f"certdash:pending:{path}:{ids}"


def run(queue: QueueName, path: str, *ids: int | str) -> None:
    django_rq.get_connection(queue).delete(pending_marker(path, ids))
    try:
        import_string(path)(*ids)
    except Exception:
        # RQ would store the exception's text in Valkey. The tick retries whatever is still due.
        logger.exception("The job %s%s failed.", path, ids)
