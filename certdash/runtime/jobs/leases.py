"""A lease on a database row, which expires soon after its holder dies."""

import datetime as dt
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from django.db import Error as DatabaseError
from django.db.models import Q, QuerySet
from django.utils import timezone

from certdash.runtime.clock import JumpDetector, reached
from certdash.runtime.db.connection import release_connection
from certdash.runtime.jobs.threads import JobThread

logger = logging.getLogger(__name__)

DURATION = dt.timedelta(seconds=30)
RENEW_SECONDS = 10
REPORT_SECONDS = 0.5


def lapsed(column: str, now: dt.datetime) -> Q:
    return Q(**{column: None}) | reached(column, now, DURATION)


class Lease:
    """Inside `with`, a thread renews it. The expiry time doubles as proof of who holds it."""

    def __init__(
        self, row: QuerySet[Any], column: str, until: dt.datetime, on_loss: Callable[[], object]
    ) -> None:
        self.row, self.column, self.until, self.on_loss = row, column, until, on_loss
        self.pending_columns: dict[str, object] = {}
        self.done = threading.Event()
        self.renewer = JobThread(self._keep_renewing)

    @classmethod
    def take(
        cls,
        row: QuerySet[Any],
        column: str,
        on_loss: Callable[[], object] = lambda: None,
        **also_set: object,
    ) -> Self | None:
        now = timezone.now()
        taken = row.filter(lapsed(column, now)).update(**{column: now + DURATION}, **also_set)
        return cls(row, column, now + DURATION, on_loss) if taken else None

    def report(self, **columns: object) -> None:
        """Have these written with the next renewal. Safe from any thread, and never blocks."""
        self.pending_columns = columns

    def __enter__(self) -> Self:
        self.renewer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.done.set()
        release_connection()  # the thread that is joined may be waiting for one
        self.renewer.join()
        self._set_expiry(None)

    def held(self) -> QuerySet[Any]:
        """The row, unless another has taken it."""
        return self.row.filter(**{self.column: self.until})

    def _set_expiry(self, until: dt.datetime | None, **columns: object) -> bool:
        return bool(self.held().update(**{self.column: until}, **columns))

    def _keep_renewing(self) -> None:
        renewed, warned, clock = time.monotonic(), False, JumpDetector()
        while not self.done.wait(REPORT_SECONDS):
            pending_columns, self.pending_columns = self.pending_columns, {}
            is_due = clock.has_jumped() or time.monotonic() - renewed >= RENEW_SECONDS
            if not pending_columns and not is_due:
                continue
            until = timezone.now() + DURATION
            try:
                if not self._set_expiry(until, **pending_columns):
                    self.on_loss()
                    break
                self.until, renewed, warned = until, time.monotonic(), False
            except DatabaseError:
                if not warned:
                    logger.warning("A lease could not be renewed: the database does not answer.")
                warned = True
            finally:
                release_connection()
