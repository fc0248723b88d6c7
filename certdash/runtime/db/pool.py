"""The settings of Django's PostgreSQL connection pool, and how it gets through an outage.

Left alone, the pool makes every caller wait out its timeout while the server is down, and after a
restart pauses twice as long after each dead connection that it finds.
"""

import atexit
from functools import cache
from typing import Any

from django.db import connection
from django.db.backends.signals import connection_created

POOL_SIZE = 8


def use_pool(database: dict[str, Any]) -> None:
    """Overrides whatever DATABASE_URL says about keeping and checking connections."""
    database.update(CONN_MAX_AGE=0, CONN_HEALTH_CHECKS=False)
    database["OPTIONS"]["pool"] = {
        "min_size": 0,
        "max_size": POOL_SIZE,
        "max_idle": 5,
        "timeout": 60,
        "reconnect_timeout": 0,
        "reconnect_failed": fail_waiting,
    }
    connection_created.connect(replace_if_dead)
    connection_created.connect(adapt_to_a_pooler)
    connection_created.connect(lambda **_: close_at_exit(), weak=False)


def fail_waiting(pool: Any) -> None:
    """Fails all who wait for a pool that has no connection and cannot make one.

    Closing the pool is the public way, but a caller that arrives meanwhile is never woken.
    """
    from psycopg import OperationalError

    with pool._lock:
        while pool._waiting and not pool._nconns:
            pool._waiting.popleft().fail(OperationalError("the server cannot be reached"))


def replace_if_dead(connection: Any, **_: object) -> None:
    """Runs each time that a thread takes a connection, and so also for the replacement."""
    if not connection.is_usable():
        connection.close()
        connection.connect()


def adapt_to_a_pooler(connection: Any, **_: object) -> None:
    """Behind PgBouncer, each query may get another session, in which a cursor does not exist."""
    if not connection.settings_dict.get("POOLER_CHECKED"):
        with connection.wrap_database_errors:
            [real] = connection.connection.execute("SELECT pg_backend_pid()").fetchone()
        # A pooler makes up the process id that it announces.
        if real != connection.connection.info.backend_pid:
            connection.settings_dict["DISABLE_SERVER_SIDE_CURSORS"] = True
        connection.settings_dict["POOLER_CHECKED"] = True


@cache
def close_at_exit() -> None:
    """A pool that is left to the garbage collector waits for threads that can no longer run."""
    atexit.register(lambda: connection.pool.close(timeout=0))  # type: ignore[attr-defined]
