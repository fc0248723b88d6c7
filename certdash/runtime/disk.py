"""Recognises a full disk, whichever library ran into it."""

import errno
import tempfile
from pathlib import Path

from certdash.home import data_path

SQLITE_IOERR, SQLITE_FULL, SQLITE_CANTOPEN = 10, 13, 14
POSTGRESQL_DISK_FULL = "53100"
PROBE_BYTES = 256 * 1024
FULL = "The disk is full, so certdash cannot store anything. Free some space in {}."
OWN_DISK = FULL.format("its data folder or temporary folder")
SERVERS_DISK = FULL.format("the database server")


def full_disk(error: BaseException | None) -> str:
    """A sentence if that is the error's cause, or else ""."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if getattr(error, "sqlstate", None) == POSTGRESQL_DISK_FULL:
            return SERVERS_DISK
        code = (getattr(error, "sqlite_errorcode", 0) or 0) & 0xFF
        if code == SQLITE_FULL or is_out_of_space(error):
            return OWN_DISK
        # With no room for its journal or shared memory, SQLite reports a vaguer error.
        if code in (SQLITE_IOERR, SQLITE_CANTOPEN) and is_full(data_path()):
            return OWN_DISK
        error = error.__cause__ or error.__context__
    return ""


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_full(folder: Path) -> bool:
    """By trying, since the free space that is reported ignores quotas and reserves."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(PROBE_BYTES))
    except OSError as error:
        return is_out_of_space(error)
    return False
