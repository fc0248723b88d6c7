import gzip
import io
import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from django.conf import settings
from django.db import connection
from django.utils import timezone

from certdash.accounts import audit
from certdash.discovery.snapshot import Location, Ref, Snapshot
from certdash.inventory.models import Cluster
from certdash.inventory.store import record
from certdash.lab.certs import issue
from certdash.pki.reading import read_value
from certdash.rotation.models import Rotation
from certdash.runtime.db.backups import write_backup
from certdash.runtime.encryption import seal

AWKWARD = 'Zürich \u2028 "quoted" \\ %s \n 🔑'


@pytest.fixture
def backup(transactional_db, as_admin, certdash):
    """Of an installation with an inventory, a sealed credential, an audit log and a session."""
    cluster = Cluster.objects.create(name="production", credentials=seal(b"a token"))
    certificates = read_value(issue("shop.example.com", 3).pem).certificates
    location = Location(Ref("Secret", "shop", "tls"), "tls.crt", certificates)
    record(cluster, Snapshot("production", (location,)))
    audit.record("operator", "cluster.add", target=AWKWARD, nested={"list": [1, None, AWKWARD]})
    certdash.env["CERTDASH_ENCRYPTION_KEYS"] = settings.CERTDASH_ENCRYPTION_KEYS[0]
    return take_backup(certdash.folder / "first.gz")


def take_backup(path):
    with path.open("wb") as file:
        write_backup(file)
    return path


def lines_of(content):
    return [json.loads(line) for line in gzip.decompress(content).splitlines()]


def tables_of(path):
    tables = {}
    for line in lines_of(path.read_bytes())[1:]:
        if isinstance(line, dict):
            rows = tables[line["name"]] = set()
        else:
            rows.add(json.dumps(line, sort_keys=True))
    return tables


def pack(lines):
    return gzip.compress("".join(json.dumps(line) + "\n" for line in lines).encode())


def succeeds(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def query(certdash, sql):
    with closing(sqlite3.connect(certdash.home / "db.sqlite3")) as database:
        return database.execute(sql).fetchall()


def test_every_row_survives_a_trip_through_both_databases(backup, certdash, postgresql):
    on_postgresql = {"DATABASE_URL": postgresql.new_database("restored")}
    second, third = certdash.folder / "second.gz", certdash.folder / "third.gz"

    succeeds(certdash("restore", backup, env=on_postgresql))
    succeeds(certdash("backup", second, env=on_postgresql))
    succeeds(certdash("restore", second))
    succeeds(certdash("backup", third))

    before, after = tables_of(backup), tables_of(third)
    assert all(before[f"inventory_{name}"] for name in ("certificate", "location", "finding"))
    # Each restore added an entry, which also shows that new ids follow the restored ones.
    log_before, log_after = before.pop("accounts_auditentry"), after.pop("accounts_auditentry")
    assert log_before < log_after
    assert ["backup.restore" in row for row in log_after - log_before] == [True, True]
    assert before == after
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        query(certdash, "DELETE FROM accounts_auditentry")
    assert third.stat().st_mode & 0o777 == 0o600

    again = certdash("restore", backup)
    assert (again.returncode, "not empty" in again.stderr) == (1, True)
    assert "already exists" in certdash("backup", third).stderr


def test_a_backup_is_of_one_moment_and_holds_no_writer_up(backup):
    def add_cluster():
        Cluster.objects.create(name="added meanwhile")
        connection.close()

    def write_after_first_count(execute, sql, *rest):
        if "COUNT" in sql and not writer.ident:
            writer.start()
            writer.join()
        return execute(sql, *rest)

    writer = threading.Thread(target=add_cluster)
    with connection.execute_wrapper(write_after_first_count):
        during = take_backup(backup.with_name("during.gz"))

    assert Cluster.objects.count() == 2
    assert tables_of(during) == tables_of(backup)


def test_a_backup_holds_no_key_credential_or_session(backup, as_admin):
    content = gzip.decompress(backup.read_bytes()).decode()

    keys = [settings.SECRET_KEY, *settings.CERTDASH_ENCRYPTION_KEYS]
    for secret in (*keys, "a token", as_admin.session.session_key):
        assert secret not in content


@pytest.mark.one_database
def test_what_cannot_be_restored_is_explained_and_leaves_the_database_empty(backup, certdash):
    content = backup.read_bytes()
    header, *rest = lines_of(content)
    later = header | {"migrations": [*header["migrations"], ["inventory", "9999_future"]]}
    other_key = {"CERTDASH_ENCRYPTION_KEYS": "another key"}
    for given, env, cause in (
        (b"-----BEGIN CERTIFICATE-----\n", {}, "not a backup"),
        (pack([later, *rest]), {}, "later certdash"),
        (pack([later, *rest])[:-8] + content[-8:], {}, "damaged or cut short"),
        (content[:-6], {}, "damaged or cut short"),
        (content, other_key, "CERTDASH_ENCRYPTION_KEYS"),
    ):
        (certdash.folder / "given").write_bytes(given)
        done = certdash("restore", "given", env=env)

        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
        assert cause in done.stderr
        assert query(certdash, "SELECT name FROM sqlite_master") == []


@pytest.mark.one_database
def test_an_older_backup_is_migrated_and_its_unfinished_rotations_are_held(backup, certdash):
    Rotation.objects.create(
        cluster=Cluster.objects.get(), state="scheduled", not_before=timezone.now()
    )
    stream = io.BytesIO()
    write_backup(stream)
    header, *rest = lines_of(stream.getvalue())
    newest = max(migration for migration in header["migrations"] if migration[0] == "auth")
    header["migrations"].remove(newest)  # it only widens a column

    restore = [sys.executable, "-m", "certdash", "restore", "-"]
    done = subprocess.run(
        restore, input=pack([header, *rest]), env=certdash.env, capture_output=True
    )

    assert b"All writes are frozen" in succeeds(done)
    assert tuple(newest) in query(certdash, "SELECT app, name FROM django_migrations")
    assert query(certdash, "SELECT count(*) FROM rotation_freeze") == [(1,)]


def test_backing_up_the_wrong_folder_is_an_error_not_an_empty_file(certdash):
    done = certdash("backup", "backup.gz")

    assert (done.returncode, "no certdash data" in done.stderr) == (1, True)
    assert [path.name for path in certdash.folder.iterdir()] == ["home"]
