"""Write the whole database to one file, while certdash keeps running.

The file does not contain the encryption key. Back that key up separately.

examples:
  certdash backup certdash-backup.gz
  docker compose exec -T web certdash backup - > certdash-backup.gz
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from certdash.errors import CertdashError, Exit, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a new file, or - for standard output")


def run(args: argparse.Namespace) -> int:
    from certdash.runtime.db.connection import connect_database

    if args.file == "-" and sys.stdout.isatty():
        raise UsageError("A backup is binary; name a file, or run this without a terminal.")
    connect_database()
    from django.conf import settings

    from certdash.runtime.db.backups import write_backup

    try:
        rows = write_backup(sys.stdout.buffer) if args.file == "-" else write_file(Path(args.file))
        sys.stdout.flush()
    except OSError as error:
        raise CertdashError(f"{args.file} cannot be written: {error.strerror}.") from None
    key = "CERTDASH_ENCRYPTION_KEYS"
    if not os.environ.get(key):
        key = str(settings.CERTDASH_HOME / "encryption.key")
    print(f"Backed up {rows:,} rows. To restore them you also need {key}.", file=sys.stderr)
    return Exit.OK


def write_file(path: Path) -> int:
    """The file appears only once it is complete."""
    from certdash.runtime.db.backups import write_backup

    if path.exists():
        raise CertdashError(f"{path} already exists; name a new file.")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".certdash-") as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            rows = write_backup(file)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    return rows
