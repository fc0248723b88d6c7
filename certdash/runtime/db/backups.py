"""The whole database as one stream, the same from SQLite and from PostgreSQL.

It is gzipped JSON, a value a line: a Header, then each Table followed by its rows. Rows are read
and written through the models as they were at the backup's migrations, so a later release can
restore it and then migrate.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO, Any

import msgspec
from django.apps import apps
from django.core.exceptions import FieldDoesNotExist, ValidationError
from django.core.management.color import no_style
from django.db import Error as DatabaseError
from django.db import connection, models, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from certdash.errors import CertdashError
from certdash.runtime.encryption import SealedField, unseal

FORMAT = 1
LONGEST_HEADER = 1024 * 1024
BATCH = 500
# A session's key signs its holder in, and a backup is kept far longer than any session lasts.
SKIPPED_TABLES = {"django_session"}
SIGNS_OF_DAMAGE = (
    *(OSError, EOFError, zlib.error, msgspec.MsgspecError),
    *(ValueError, TypeError, LookupError, OverflowError, ValidationError, FieldDoesNotExist),
)
DAMAGED = "The backup is damaged or cut short; nothing was restored."

Model = type[models.Model]
Migration = tuple[str, str]


class Header(msgspec.Struct):
    certdash_backup: int
    made_at: datetime
    migrations: list[Migration]


class Table(msgspec.Struct):
    name: str
    fields: list[str]
    rows: int


def tables_at(loader: MigrationLoader, migrations: list[Migration]) -> dict[str, Model]:
    state = loader.project_state(migrations).apps
    return {
        model._meta.db_table: model
        for model in state.get_models(include_auto_created=True)
        if model._meta.can_migrate(connection) and model._meta.db_table not in SKIPPED_TABLES
    }


def applied_migrations(loader: MigrationLoader) -> list[Migration]:
    own = {app.label for app in apps.get_app_configs() if app.name.startswith("certdash.")}
    applied = {key for key in loader.applied_migrations if key in loader.graph or key[0] in own}
    if not any(app in own for app, _ in applied):
        raise CertdashError(
            "The database holds no certdash data to back up; check CERTDASH_HOME and DATABASE_URL."
        )
    if not all(key in loader.graph for key in applied):
        raise CertdashError(
            "A later certdash has migrated this database; back it up with that release."
        )
    return sorted(applied)


@contextmanager
def consistent_snapshot() -> Iterator[None]:
    """Every read sees the same state of the database, and no writer is blocked."""
    if connection.vendor == "sqlite":
        begin = "BEGIN DEFERRED"
    else:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    with connection.cursor() as cursor:
        cursor.execute(begin)
        # Within a transaction they work behind a pooler too, and keep a table out of memory.
        were_disabled = connection.settings_dict.pop("DISABLE_SERVER_SIDE_CURSORS", False)
        try:
            yield
        finally:
            connection.settings_dict["DISABLE_SERVER_SIDE_CURSORS"] = were_disabled
            cursor.execute("ROLLBACK")


def write_backup(target: IO[bytes]) -> int:
    """Returns the number of rows."""
    total = 0
    with consistent_snapshot(), gzip.GzipFile("", "wb", 3, target) as stream:

        def write(value: object) -> None:
            stream.write(msgspec.json.encode(value) + b"\n")

        loader = MigrationLoader(connection)
        migrations = applied_migrations(loader)
        write(Header(FORMAT, timezone.now(), migrations))
        for name, model in tables_at(loader, migrations).items():
            fields = [field.attname for field in model._meta.local_concrete_fields]
            rows = model._base_manager.order_by().values_list(*fields)
            table = Table(name, fields, rows.count())
            write(table)
            for row in rows.iterator(BATCH):
                write(row)
            total += table.rows
    return total


def restore_backup(source: IO[bytes]) -> tuple[datetime, int]:
    """Fill an empty database, wholly or not at all. Returns the backup's time and its rows."""
    with gzip.GzipFile(fileobj=source) as stream:
        header = read_header(stream)
        if connection.introspection.table_names():
            raise CertdashError(
                "The database is not empty, and restore overwrites nothing; "
                "point CERTDASH_HOME at a new folder, or DATABASE_URL at a new database."
            )
        try:
            with checksum_checked_on_error(stream):
                check_release(header)
                with connection.constraint_checks_disabled(), transaction.atomic():
                    return header.made_at, load_tables(stream, header.migrations)
        except SIGNS_OF_DAMAGE:
            raise CertdashError(DAMAGED) from None
        except DatabaseError as error:
            cause = str(error).partition("\n")[0]  # the later lines quote the row
            raise CertdashError(
                f"The database refused the backup ({cause}); nothing was restored."
            ) from None


@contextmanager
def checksum_checked_on_error(stream: gzip.GzipFile) -> Iterator[None]:
    """A damaged file can cause any other error, so read on to gzip's checksum at the end."""
    try:
        yield
    except (CertdashError, DatabaseError):
        while stream.read(LONGEST_HEADER):
            pass
        raise


def read_header(stream: gzip.GzipFile) -> Header:
    try:
        return msgspec.json.decode(stream.readline(LONGEST_HEADER), type=Header)
    except (EOFError, zlib.error):
        raise CertdashError(DAMAGED) from None
    except (OSError, ValueError, msgspec.MsgspecError):
        raise CertdashError(
            "That is not a backup as `certdash backup` writes it; give the file unchanged."
        ) from None


def check_release(header: Header) -> None:
    known = MigrationLoader(None).graph
    if header.certdash_backup > FORMAT or not all(key in known for key in header.migrations):
        raise CertdashError("A later certdash made this backup; restore it with that release.")


def load_tables(stream: gzip.GzipFile, migrations: list[Migration]) -> int:
    executor = MigrationExecutor(connection)
    nodes = executor.loader.graph.node_map
    # Naming one that another depends on would mean going back to it.
    earlier = {parent.key for key in migrations for parent in nodes[key].parents}
    executor.migrate([key for key in migrations if key not in earlier])
    # On PostgreSQL this also defers the constraints again, which a migration may have changed.
    connection.check_constraints()
    tables = tables_at(executor.loader, migrations)
    missing, total = set(tables), 0
    for line in stream:
        table = msgspec.json.decode(line, type=Table)
        missing.remove(table.name)
        load_rows(stream, table, tables[table.name])
        total += table.rows
    if missing:
        raise CertdashError(DAMAGED)
    connection.check_constraints()
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), list(tables.values())):
            cursor.execute(statement)
    return total


def load_rows(stream: gzip.GzipFile, table: Table, model: Model) -> None:
    """In plain SQL, since saving a model would stamp new times on it."""
    quote = connection.ops.quote_name
    fields: list[Any] = [model._meta.get_field(name) for name in table.fields]
    columns = ", ".join(quote(field.column) for field in fields)
    marks = ", ".join(["%s"] * len(fields))
    with connection.cursor() as cursor:
        cursor.execute(f"DELETE FROM {quote(table.name)}")  # whatever a migration put there
        for start in range(0, table.rows, BATCH):
            lines = [stream.readline() for _ in range(min(BATCH, table.rows - start))]
            rows = [zip(fields, msgspec.json.decode(line), strict=True) for line in lines]
            cursor.executemany(
                f"INSERT INTO {quote(table.name)} ({columns}) VALUES ({marks})",
                [[column_value(field, value) for field, value in row] for row in rows],
            )


def column_value(field: Any, value: Any) -> Any:
    if value and isinstance(field, SealedField):
        check_key(value)
    return field.get_db_prep_save(field.to_python(value), connection)


def check_key(sealed: str) -> None:
    try:
        unseal(sealed)
    except CertdashError:
        raise CertdashError(
            "The backup holds values that were encrypted under another key, so nothing was "
            "restored; copy the old encryption.key into the data folder, or add it to "
            "CERTDASH_ENCRYPTION_KEYS."
        ) from None
