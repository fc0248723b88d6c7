"""Reads a table without Django, which would add half to the time of a small `certdash scan`."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from certdash.errors import CertdashError
from certdash.home import data_path

TIMEOUT_SECONDS = 5


def read_rows(query: str) -> list[Any]:
    """Empty where there is no database, or it has not been migrated that far."""
    url = os.environ.get("DATABASE_URL", "").strip()
    if url.startswith("postgres"):
        return from_postgresql(url, query)
    try:
        path = Path(unquote(urlsplit(url).path[1:])) if url else data_path() / "db.sqlite3"
    except RuntimeError:  # there is no home folder
        return []
    try:
        if not path.is_file():
            return []
        address = f"{path.absolute().as_uri()}?mode=ro"
        with closing(sqlite3.connect(address, timeout=1, uri=True)) as database:
            return database.execute(query).fetchall()
    except (sqlite3.Error, OSError) as error:
        if str(error).startswith("no such "):
            return []
        raise CertdashError(f"The database {path} cannot be read: {error}.") from None


def from_postgresql(url: str, query: str) -> list[Any]:
    import psycopg

    try:
        with psycopg.connect(url, connect_timeout=TIMEOUT_SECONDS) as database:
            return database.execute(query.encode()).fetchall()
    except psycopg.errors.UndefinedTable:
        return []
    except psycopg.Error:  # its text may quote the address, with the password
        raise CertdashError("The database of DATABASE_URL cannot be read.") from None
