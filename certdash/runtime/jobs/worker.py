"""An RQ worker for each queue, so that a full one holds up no other. Each waits out an outage."""

import logging
import signal
import threading
import time
from collections.abc import Sequence
from types import FrameType
from typing import Any

import django_rq
from django.db import connection
from redis import RedisError
from rq import Queue, SimpleWorker
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.timeouts import TimerDeathPenalty

from certdash.runtime.jobs.queues import QUEUE_LIMITS
from certdash.runtime.processes import liveness
from certdash.runtime.processes.loops import allow_more_sockets

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 2
FULL_CHECK_SECONDS = 0.05
# RQ waits for a job for 15 s less than this, and then reports that it is alive.
WORKER_TTL_SECONDS = 20


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class Worker(SimpleWorker):
    max_connection_wait_time = RECONNECT_SECONDS
    death_penalty_class = TimerDeathPenalty  # the default needs signals, and so the main thread
    stop_requested = False

    def __init__(self, *args: Any, **options: Any) -> None:
        # django-rq applies the serializer setting to queues, but would let a worker unpickle.
        super().__init__(*args, **{**options, "serializer": JSONSerializer})

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        self.stop_requested = True
        super().request_stop(signum, frame)

    def _install_signal_handlers(self) -> None:
        if in_main_thread():
            super()._install_signal_handlers()

    def execute_job(self, job: Job, queue: Queue) -> None:
        super().execute_job(job, queue)
        while QUEUE_LIMITS[queue.name].is_full() and not self.stop_requested:
            liveness.mark_alive()
            time.sleep(FULL_CHECK_SECONDS)

    def heartbeat(self, *args: Any, **options: Any) -> None:
        liveness.mark_alive()
        super().heartbeat(*args, **options)


def work(queues: Sequence[str]) -> None:
    connection.close()  # only the jobs' threads use the database
    allow_more_sockets()
    liveness.mark_alive()
    first, *others = dict.fromkeys(queues)
    for queue in others:
        threading.Thread(target=work_on, args=[queue], daemon=True).start()
    work_on(first)


def work_on(queue: str) -> None:
    while True:
        worker = None
        try:
            liveness.mark_alive()
            worker = django_rq.get_worker(queue, worker_ttl=WORKER_TTL_SECONDS)
            worker.work(logging_level="WARNING")
        except RedisError:
            logger.warning("The queue does not answer; trying again.")
        except Exception:
            # Else this queue's thread would end, in a process that goes on and is not restarted.
            logger.exception("The worker of %s failed; trying again.", queue)
        if isinstance(worker, Worker) and worker.stop_requested:
            return
        if in_main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
        time.sleep(RECONNECT_SECONDS)
