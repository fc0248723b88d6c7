"""Starts Django for a command."""

import fcntl
import gc
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import django
from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, InterfaceError, OperationalError, connection

from certdash.errors import CertdashError, describe
from certdash.runtime.disk import full_disk
from certdash.runtime.processes.memory import collecting_garbage_often

logger = logging.getLogger(__name__)

MIGRATION_LOCK = 0x63657274
LOCK_POLL_SECONDS = 0.2


def setup_django() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "certdash.settings")
    # The database and its journal are created for this user alone.
    os.umask(0o077)
    # A scan makes a million objects that live to its end; at the default it spends a fifth of
    # its time looking for garbage among them.
    gc.set_threshold(200_000, 1, 1)
    django.setup()


def connect_database() -> None:
    setup_django()
    with explain_errors("opened"):
        if connection.vendor == "postgresql":
            import psycopg

            # Not through the pool, which does not say why it cannot connect.
            with connection.wrap_database_errors:
                psycopg.connect(**connection.get_connection_params()).close()
        connection.ensure_connection()


@contextmanager
def explain_errors(action: str) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        if full := full_disk(error):
            raise CertdashError(full) from None
        cause = str(error).partition("\n")[0]  # the later lines may quote a row
        name = connection.settings_dict["NAME"]
        setting = "DATABASE_URL" if os.environ.get("DATABASE_URL") else name
        message = f"The database cannot be {action} ({cause}); check {setting}."
        raise CertdashError(message) from None


def describe_failure(error: Exception) -> str:
    """Like `describe`, for work that is retried. A database outage is not called a bug."""
    if full := full_disk(error):
        return full
    if isinstance(error, OperationalError | InterfaceError):
        return "certdash's own database failed. It will try again; if this lasts, see the logs."
    return describe(error)


def release_connection() -> None:
    """Gives this thread's connection back to the pool. Call it before a sleep or a lock."""
    if not connection.in_atomic_block:
        connection.close()


def close_connections() -> None:
    """Also ends the pool and its threads, none of which a fork could use."""
    connection.close()
    if connection.vendor == "postgresql":
        connection.close_pool()  # type: ignore[attr-defined]


def open_database() -> None:
    """Set Django up, check the encryption keys, and bring the schema up to date."""
    connect_database()
    from certdash.runtime.encryption import check_keys

    migrate(check_keys)


def migrate(check_first: Callable[[], None] = lambda: None) -> None:
    # Else its garbage would leave holes of 40 MB in the heap, for as long as the process runs.
    with explain_errors("migrated"), migration_lock(), collecting_garbage_often():
        check_first()
        call_command("migrate", interactive=False, verbosity=0, skip_checks=True)


@contextmanager
def migration_lock() -> Iterator[None]:
    """Processes that start together migrate one after the other."""
    if connection.vendor == "postgresql":
        with advisory_lock():
            yield
    else:
        with (settings.CERTDASH_HOME / "migrate.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


@contextmanager
def advisory_lock() -> Iterator[None]:
    """Held by a transaction on a connection of its own, since a pooler shares out sessions."""
    import psycopg

    params = connection.get_connection_params()
    with connection.wrap_database_errors, closing(psycopg.connect(**params)) as holder:
        ask, polls = f"SELECT pg_try_advisory_xact_lock({MIGRATION_LOCK})", 0
        # Those that blocked instead could take all of a pooler's connections from the holder.
        while holder.execute(ask).fetchone() != (True,):
            holder.rollback()
            time.sleep(LOCK_POLL_SECONDS)
            if (polls := polls + 1) % 150 == 0:
                logger.info("Waiting for another process to finish migrating the database.")
        holder.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        yield
        holder.rollback()
