"""A queue or a disk that answers, but stores nothing."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from django.db import OperationalError, connection
from redis import Redis

from certdash.cli.main import main
from certdash.errors import CertdashError
from certdash.lab.processes import Server, free_port, listening
from certdash.runtime import disk
from certdash.runtime.db.connection import describe_failure
from certdash.runtime.logs import FullDiskFilter
from certdash.runtime.processes import health
from certdash.runtime.processes.programs import find_program


@pytest.mark.parametrize(("database", "has_slots"), [(0, True), (0, False), (1, True)])
def test_a_queue_in_cluster_mode_is_refused(db, client, settings, tmp_path, database, has_slots):
    port = free_port()
    flags = f"--bind 127.0.0.1 --port {port} --cluster-enabled yes --cluster-port {free_port()}"
    command = [find_program("valkey-server"), *flags.split()]
    with Server(command, tmp_path, ready=lambda: listening(port)):
        if has_slots:
            Redis(host="127.0.0.1", port=port).execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        settings.REDIS_URL = f"redis://127.0.0.1:{port}/{database}"
        settings.RQ_QUEUES = {"scans": {"URL": settings.REDIS_URL}}
        with pytest.raises(CertdashError, match="cluster mode"):
            health.refuse_unusable_queue()
        assert client.get("/readyz").status_code == 503


def test_a_queue_that_refuses_writes_is_not_ready_until_it_takes_them(db, client, valkey):
    valkey.client.config_set("maxmemory", 1)
    assert client.get("/readyz").content == b"the queue refuses writes (OutOfMemoryError)\n"
    valkey.client.config_set("maxmemory", 0)
    assert client.get("/readyz").status_code == 200


def fill_sqlite(*_):
    with closing(sqlite3.connect(":memory:")) as small:
        small.executescript("PRAGMA max_page_count = 1; CREATE TABLE t (c)")


def fill_a_file(*_):
    Path("/dev/full").write_text("text")


def fill_postgresql(*_):
    raise OperationalError from psycopg.errors.DiskFull("could not extend file")


@pytest.mark.parametrize("fill", [fill_sqlite, fill_a_file, fill_postgresql])
def test_a_full_disk_is_named_everywhere(fill, as_admin, make_token, monkeypatch, capsys):
    with pytest.raises((OSError, sqlite3.Error, OperationalError)) as caught:
        fill()
    assert describe_failure(caught.value).startswith("The disk is full")

    record = logging.makeLogRecord({"exc_info": (caught.type, caught.value, caught.tb)})
    again, once_a_minute = logging.makeLogRecord(vars(record)), FullDiskFilter()
    assert (once_a_minute.filter(record), once_a_minute.filter(again)) == (True, False)
    assert logging.Formatter().format(record) == describe_failure(caught.value)

    monkeypatch.setattr("certdash.cli.commands.rekey.run", fill)
    assert main(["rekey"]) == 1
    assert capsys.readouterr().err == f"certdash: {record.msg}\n"

    as_admin.raise_request_exception, token = False, {"Authorization": f"Bearer {make_token()}"}
    for path, headers in (("/clusters/", {}), ("/api/v1/clusters", token)):
        with connection.execute_wrapper(fill):
            answer = as_admin.get(path, headers=headers)
        assert (answer.status_code, b"The disk is full" in answer.content) == (503, True)


def test_a_full_disk_is_not_ready_until_there_is_room(db, client, valkey, monkeypatch):
    health.cache.clear()
    with monkeypatch.context() as full:
        full.setattr(disk.tempfile, "TemporaryFile", lambda dir: fill_a_file())
        raising = "DO $$ BEGIN RAISE disk_full; END $$"
        full.setattr(health, "GROW", raising)
        for _ in range(2):
            answer = client.get("/readyz")
            assert (answer.status_code, answer.content[:16]) == (503, b"The disk is full")
    assert client.get("/readyz").status_code == 200
