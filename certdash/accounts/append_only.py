"""Triggers that make the database itself refuse to change or delete an audit entry.

They are put back after every migration, since SQLite drops them when it rebuilds a table.
"""

from typing import Any

from django.db import connections, transaction

TABLE = "accounts_auditentry"
REFUSAL = "The audit log is append-only."
SQLITE_TRIGGERS = {
    "audit_no_update": f"BEFORE UPDATE ON {TABLE}",
    "audit_no_delete": f"BEFORE DELETE ON {TABLE}",
    # INSERT OR REPLACE deletes a row without firing the trigger above.
    "audit_no_replace": f"BEFORE INSERT ON {TABLE} WHEN NEW.id IN (SELECT id FROM {TABLE})",
}
POSTGRESQL_TRIGGERS = {
    "audit_no_change": f"BEFORE UPDATE OR DELETE ON {TABLE} FOR EACH ROW",
    "audit_no_truncate": f"BEFORE TRUNCATE ON {TABLE} FOR EACH STATEMENT",
}


def protect(using: str, **_: Any) -> None:
    connection = connections[using]
    if TABLE not in connection.introspection.table_names():
        return
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            for name, event in SQLITE_TRIGGERS.items():
                body = f"BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
                cursor.execute(f"CREATE TRIGGER IF NOT EXISTS {name} {event} {body}")
            return
        cursor.execute("SELECT tgname FROM pg_trigger WHERE tgrelid = %s::regclass", [TABLE])
        for name in POSTGRESQL_TRIGGERS.keys() - {name for (name,) in cursor.fetchall()}:
            with transaction.atomic(using):
                cursor.execute(
                    "CREATE OR REPLACE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS "
                    f"$$ BEGIN RAISE integrity_constraint_violation USING MESSAGE = '{REFUSAL}'; "
                    "END $$"
                )
                event = POSTGRESQL_TRIGGERS[name]
                cursor.execute(f"CREATE TRIGGER {name} {event} EXECUTE FUNCTION audit_refuse()")


def unprotect(using: str) -> None:
    connection = connections[using]
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            for name in SQLITE_TRIGGERS:
                cursor.execute(f"DROP TRIGGER IF EXISTS {name}")
        else:
            cursor.execute("DROP FUNCTION IF EXISTS audit_refuse() CASCADE")
