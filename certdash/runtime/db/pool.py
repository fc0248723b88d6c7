"""The settings of Django's PostgreSQL connection pool, and how it gets through an outage.

Left alone, the pool makes every caller wait out its timeout while the server is down, and after a
restart pauses twice as long after each dead connection that it finds.
"""

import atexit
import threading
from functools import cache
from typing import Any

from django.db import connection
from django.db.backends.signals import connection_created

POOL_SIZE = 8
discarding = threading.Lock()


def use_pool(database: dict[str, Any]) -> None:
    """Overrides whatever DATABASE_URL says about keeping and checking connections."""
    database.update(CONN_MAX_AGE=0, CONN_HEALTH_CHECKS=False)
    database["OPTIONS"]["pool"] = {
        "min_size": 0,
        "max_size": POOL_SIZE,
        "max_idle": 5,
        "timeout": 60,
        "reconnect_timeout": 0,
        # In a new thread, because closing a pool waits for the thread that calls this.
        "reconnect_failed": lambda pool: threading.Thread(target=discard, args=[pool]).start(),
    }
    connection_created.connect(replace_if_dead)
    connection_created.connect(lambda **_: close_at_exit(), weak=False)


def discard(pool: Any) -> None:
    """Fails all who wait for a pool that cannot connect. The next query opens a new pool."""
    with discarding:
        if not pool.closed and not pool.get_stats()["pool_size"]:
            connection.close_pool()  # type: ignore[attr-defined]


def replace_if_dead(connection: Any, **_: object) -> None:
    """Runs each time that a thread takes a connection, and so also for the replacement."""
    if not connection.is_usable():
        connection.close()
        connection.connect()


@cache
def close_at_exit() -> None:
    """A pool that is left to the garbage collector waits for threads that can no longer run."""
    atexit.register(lambda: connection.pool.close(timeout=0))  # type: ignore[attr-defined]
