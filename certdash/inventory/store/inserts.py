"""Inserts many rows at once. A first scan has 100,000, and bulk_create takes seconds over them."""

import logging
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connection, connections, models

logger = logging.getLogger(__name__)

MANY_ROWS = 500
# Other values go to SQLite as they are.
ADAPTED = (models.DateTimeField, models.JSONField)


def insert(rows: Sequence[models.Model], *, replace_on: Sequence[str] = ()) -> None:
    """A row that is already there stays, unless `replace_on` names the columns that identify it.

    Automatic primary keys are neither written nor read back.
    """
    if not rows:
        return
    meta, database = rows[0]._meta, connections[DEFAULT_DB_ALIAS]
    fields = [field for field in meta.concrete_fields if field is not meta.auto_field]
    names, quote = [str(field.column) for field in fields], database.ops.quote_name
    table, columns = quote(meta.db_table), ", ".join(map(quote, names))
    conflict = "DO NOTHING"
    if replace_on:
        updates = ", ".join(f"{name} = excluded.{name}" for name in map(quote, names))
        conflict = f"({', '.join(map(quote, replace_on))}) DO UPDATE SET {updates}"

    def statement(source: str) -> str:
        return f"INSERT INTO {table} ({columns}) {source} ON CONFLICT {conflict}"

    read = attrgetter(*(field.attname for field in fields))
    values: list[list[Any]] = [list(read(row)) for row in rows]
    with database.cursor() as cursor:
        if database.vendor == "postgresql":
            # One parameter for them all, since the driver takes long over each.
            for index in (i for i, f in enumerate(fields) if isinstance(f, models.BinaryField)):
                for row in values:
                    row[index] = f"\\x{row[index].hex()}"
            records = msgspec.json.encode([dict(zip(names, row, strict=True)) for row in values])
            source = f"SELECT {columns} FROM json_populate_recordset(NULL::{table}, %s::json)"
            cursor.execute(statement(source), [records.decode()])
        else:
            for index in (i for i, field in enumerate(fields) if isinstance(field, ADAPTED)):
                for row in values:
                    row[index] = fields[index].get_db_prep_save(row[index], database)
            cursor.executemany(statement(f"VALUES ({', '.join(['%s'] * len(names))})"), values)


def refresh_statistics(rows_written: int) -> None:
    """PostgreSQL plans as if tables were empty until it analyses them, which can take minutes."""
    if connection.vendor != "postgresql" or rows_written < MANY_ROWS:
        return
    own = apps.get_app_config("inventory").get_models()
    tables = ", ".join(connection.ops.quote_name(model._meta.db_table) for model in own)
    try:
        with connection.cursor() as cursor:
            cursor.execute(f"ANALYZE (SKIP_LOCKED) {tables}")
    except DatabaseError:
        logger.warning("The tables could not be analysed; pages may be slow until autovacuum runs.")
