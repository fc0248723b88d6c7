"""A claim on a row that lapses soon after its holder dies."""

import datetime as dt
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from django.db import Error as DatabaseError
from django.db.models import Q, QuerySet
from django.utils import timezone

from certdash.runtime.db.connection import release_connection
from certdash.runtime.jobs.threads import JobThread

logger = logging.getLogger(__name__)

TERM = dt.timedelta(seconds=30)
RENEW_SECONDS = 10
REPORT_SECONDS = 0.5


def lapsed(column: str, now: dt.datetime) -> Q:
    return Q(**{column: None}) | Q(**{f"{column}__lte": now})


class Lease:
    """Inside `with`, a thread renews it. The expiry time doubles as proof of who holds it."""

    def __init__(
        self, row: QuerySet[Any], column: str, until: dt.datetime, on_loss: Callable[[], object]
    ) -> None:
        self.row, self.column, self.until, self.on_loss = row, column, until, on_loss
        self.news: dict[str, object] = {}
        self.done = threading.Event()
        self.keeper = JobThread(self._keep)

    @classmethod
    def take(
        cls,
        row: QuerySet[Any],
        column: str,
        on_loss: Callable[[], object] = lambda: None,
        **also_set: object,
    ) -> Self | None:
        now = timezone.now()
        taken = row.filter(lapsed(column, now)).update(**{column: now + TERM}, **also_set)
        return cls(row, column, now + TERM, on_loss) if taken else None

    def report(self, **columns: object) -> None:
        """Have these written with the next renewal. Safe from any thread, and never blocks."""
        self.news = columns

    def __enter__(self) -> Self:
        self.keeper.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.done.set()
        release_connection()  # the thread that is joined may be waiting for one
        self.keeper.join()
        self._move_to(None)

    def _move_to(self, until: dt.datetime | None, **columns: object) -> bool:
        held = self.row.filter(**{self.column: self.until})
        return bool(held.update(**{self.column: until}, **columns))

    def _keep(self) -> None:
        renewed, complained = time.monotonic(), False
        while not self.done.wait(REPORT_SECONDS):
            news, self.news = self.news, {}
            if not news and time.monotonic() - renewed < RENEW_SECONDS:
                continue
            until = timezone.now() + TERM
            try:
                if not self._move_to(until, **news):
                    self.on_loss()
                    break
                self.until, renewed, complained = until, time.monotonic(), False
            except DatabaseError:
                if not complained:
                    logger.warning("A lease could not be renewed: the database does not answer.")
                complained = True
            finally:
                release_connection()
