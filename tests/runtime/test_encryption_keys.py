"""Without the key of its stored values, no command starts, and no new key is made."""

import sqlite3
import subprocess
import sys
from contextlib import closing

STORE = """
from certdash.runtime.db.connection import open_database
open_database()
from certdash.alerts.models import Channel
from certdash.runtime.encryption import seal
Channel.objects.create(name="chat", service="slack", address=seal(b"https://chat.invalid"))
"""


def dump(certdash):
    with closing(sqlite3.connect(certdash.home / "db.sqlite3")) as database:
        return list(database.iterdump())


def test_a_missing_or_wrong_key_is_refused_until_it_is_back_or_given_up(certdash):
    certdash.skip_migrations()
    subprocess.run([sys.executable, "-c", STORE], env=certdash.env, check=True)
    file, before = certdash.home / "encryption.key", dump(certdash)
    key = file.read_text()
    file.unlink()

    missing = certdash("rollback", 1)
    wrong = certdash("worker", "--no-migrate", env={"CERTDASH_ENCRYPTION_KEYS": "wrong"})

    for refused in (missing, wrong):
        assert refused.returncode == 1
        assert "a key that this process does not have" in refused.stderr
    assert not file.exists()
    assert dump(certdash) == before

    kept = certdash("rekey", "--lost-key", env={"CERTDASH_ENCRYPTION_KEYS": f"new,{key}"})
    assert "Erased 0 values" in kept.stdout
    assert "Erased 1 values" in certdash("rekey", "--lost-key").stdout
    assert file.read_text() != key
