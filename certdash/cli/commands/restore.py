"""Fill an empty database from a backup, of either SQLite or PostgreSQL.

examples:
  CERTDASH_HOME=restored certdash restore certdash-backup.gz
  DATABASE_URL=postgresql://certdash@db.example.com/certdash certdash restore certdash-backup.gz
"""

import argparse
import sys
from pathlib import Path
from typing import IO

from certdash.errors import CertdashError, Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a backup, or - for standard input")


def run(args: argparse.Namespace) -> int:
    from certdash.runtime.db.connection import connect_database, migration_lock, open_database

    with open_backup(args.file) as source:
        connect_database()
        from certdash.runtime.db.backups import restore_backup

        with migration_lock():
            made_at, rows = restore_backup(source)
    open_database()
    from certdash.accounts import audit

    actor = audit.shell_actor()
    audit.record(actor, "backup.restore", made_at=made_at.isoformat(), rows=rows)
    print(f"Restored {rows:,} rows as they were at {made_at:%Y-%m-%d %H:%M:%S} UTC.")
    freeze_unfinished_rotations(actor)
    return Exit.OK


def open_backup(name: str) -> IO[bytes]:
    try:
        return sys.stdin.buffer if name == "-" else Path(name).open("rb")
    except OSError as error:
        raise CertdashError(f"{name} cannot be read: {error.strerror}.") from None


def freeze_unfinished_rotations(actor: str) -> None:
    """They may have been finished, cancelled or undone since, so an admin must check them first."""
    from certdash.rotation import plan_requests
    from certdash.rotation.models import Freeze, Rotation

    plan_requests.hold_restored()
    if any(rotation.is_moving for rotation in Rotation.objects.defer("spec", "encrypted_values")):
        reason = "rotations were unfinished when the backup was made"
        Freeze.objects.get_or_create(defaults={"by": actor, "reason": reason})
        print(f"All writes are frozen, since {reason}; an admin can lift that under Rotations.")
