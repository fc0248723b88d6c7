"""An RQ worker that waits out a queue outage."""

import logging
import signal
import time
from collections.abc import Sequence
from types import FrameType
from typing import Any

import django_rq
from django.db import connection
from redis import RedisError
from rq import SimpleWorker
from rq.serializers import JSONSerializer

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 2


class Worker(SimpleWorker):
    max_connection_wait_time = RECONNECT_SECONDS
    told_to_stop = False

    def __init__(self, *args: Any, **options: Any) -> None:
        # django-rq applies the serializer setting to queues, but would let a worker unpickle.
        super().__init__(*args, **{**options, "serializer": JSONSerializer})

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        self.told_to_stop = True
        super().request_stop(signum, frame)


def work(queues: Sequence[str]) -> None:
    connection.close()  # each job has a thread, and a connection, of its own
    while True:
        worker = None
        try:
            worker = django_rq.get_worker(*queues)
            worker.work(logging_level="WARNING")
        except RedisError:
            logger.warning("The queue does not answer; trying again.")
        if isinstance(worker, Worker) and worker.told_to_stop:
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        time.sleep(RECONNECT_SECONDS)
