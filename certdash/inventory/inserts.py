"""Inserts many rows at once: a first scan has 100,000, and bulk_create takes seconds over them."""

from collections.abc import Sequence
from operator import attrgetter

from django.db import connections, models, router

# Other values go to the driver as they are.
ADAPTED = (models.DateTimeField, models.JSONField, models.BinaryField)


def insert(rows: Sequence[models.Model], *, replace_on: Sequence[str] = ()) -> None:
    """A row that is already there stays, unless `replace_on` names the columns that identify it.

    Automatic primary keys are neither written nor read back.
    """
    if not rows:
        return
    meta, database = rows[0]._meta, connections[router.db_for_write(type(rows[0]))]
    fields = [field for field in meta.concrete_fields if field is not meta.auto_field]
    quote = database.ops.quote_name
    columns = [quote(str(field.column)) for field in fields]
    conflict = "DO NOTHING"
    if replace_on:
        updates = ", ".join(f"{column} = excluded.{column}" for column in columns)
        conflict = f"({', '.join(map(quote, replace_on))}) DO UPDATE SET {updates}"
    statement = (
        f"INSERT INTO {quote(meta.db_table)} ({', '.join(columns)}) "
        f"VALUES ({', '.join(['%s'] * len(columns))}) ON CONFLICT {conflict}"
    )
    read = attrgetter(*(field.attname for field in fields))
    values = [list(read(row)) for row in rows]
    for index, field in enumerate(fields):
        if isinstance(field, ADAPTED):
            for row in values:
                row[index] = field.get_db_prep_save(row[index], database)
    with database.cursor() as cursor:
        cursor.executemany(statement, values)
