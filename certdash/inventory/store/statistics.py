"""PostgreSQL plans as if tables were empty until it analyses them, which can take it minutes."""

import logging

from django.apps import apps
from django.db import DatabaseError, connection

logger = logging.getLogger(__name__)

MANY_ROWS = 500


def refresh_statistics(rows_written: int) -> None:
    if connection.vendor != "postgresql" or rows_written < MANY_ROWS:
        return
    models = apps.get_app_config("inventory").get_models()
    tables = ", ".join(connection.ops.quote_name(model._meta.db_table) for model in models)
    try:
        with connection.cursor() as cursor:
            cursor.execute(f"ANALYZE (SKIP_LOCKED) {tables}")
    except DatabaseError:
        logger.warning("The tables could not be analysed; pages may be slow until autovacuum runs.")
