"""An empty SQLite database, migrated once for all test processes. That takes seconds."""

import fcntl
import hashlib
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / ".pytest_cache/migrated"
# What decides the schema.
SOURCES = ("certdash/*/migrations/*.py", "certdash/accounts/append_only.py", "requirements.lock")
MIGRATE = "from certdash.runtime.db.connection import open_database; open_database()"


def copy_database(target):
    files = sorted(path for pattern in SOURCES for path in ROOT.glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    template = FOLDER / f"{digest}.sqlite3"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not template.exists():
            for outdated in FOLDER.glob("*.sqlite3"):
                outdated.unlink()
            migrate_into(template)
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        target.touch(mode=0o600, exist_ok=False)
        target.write_bytes(template.read_bytes())


def migrate_into(template):
    with tempfile.TemporaryDirectory(dir=FOLDER) as home:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DJANGO_")}
        env = inherited | {"CERTDASH_HOME": home}
        subprocess.run([sys.executable, "-c", MIGRATE], cwd=ROOT, env=env, check=True)
        with closing(sqlite3.connect(Path(home, "db.sqlite3"))) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        Path(home, "db.sqlite3").rename(template)
