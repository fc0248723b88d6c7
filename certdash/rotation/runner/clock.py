"""The runner's only source of time, so that a test can supply its own."""

import datetime as dt
import time

from django.utils import timezone

from certdash.runtime.db.connection import release_connection


class Clock:
    def now(self) -> dt.datetime:
        return timezone.now()

    def sleep(self, seconds: float) -> None:
        # A rollout can take minutes, and the pool of database connections is small.
        release_connection()
        time.sleep(seconds)
