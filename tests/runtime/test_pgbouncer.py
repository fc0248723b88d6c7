"""A real PgBouncer in transaction mode, which gives each transaction another session."""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from certdash.lab.processes import Server, free_port, listening
from tests import debian

CONFIG = """
[databases]
* = host=127.0.0.1 port={server} user=certdash
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
server_reset_query_always = 1
"""
WORK = """
import sys
from certdash.runtime.db.connection import open_database
open_database()
from django.db import connection
from certdash.cli.main import main
from certdash.inventory.models import Cluster
from certdash.runtime.processes.health import database_fault
for number in range(20):
    row = Cluster.objects.create(name=f"{sys.argv[1]}-{number}")
    assert Cluster.objects.get(added_at__hour=row.added_at.hour, pk=row.pk).added_at == row.added_at
own = Cluster.objects.filter(name__startswith=sys.argv[1])
print(len(list(own.iterator(2))), repr(database_fault()))
sys.exit(main(["backup", f"{sys.argv[1]}.gz"]))
"""


@pytest.fixture
def pgbouncer(postgresql):
    """Its port. It also resets each session after each transaction, so nothing can rely on one."""
    (program, env), port = debian.pgbouncer(), free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "ini").write_text(CONFIG.format(server=postgresql.port, port=port))
        command = [program, "ini"]
        if os.geteuid() == 0:  # it refuses to stay root
            shutil.chown(folder, "nobody")
            command += ["--user", "nobody"]
        with Server(command, folder, env=env, ready=lambda: listening(port)):
            yield port


def test_processes_start_together_and_work(certdash, postgresql, pgbouncer):
    direct = postgresql.new_database("pooled")
    postgresql.query("ALTER DATABASE pooled SET timezone = 'Asia/Tokyo'")
    certdash.env["DATABASE_URL"] = direct.replace(str(postgresql.port), str(pgbouncer))
    certdash.command = [sys.executable, "-c", WORK]
    with ThreadPoolExecutor() as pool:
        ended = list(pool.map(certdash, "abc"))
    for done in ended:
        assert done.returncode == 0, done.stderr
        assert done.stdout.startswith("20 ''")
    assert postgresql.query("SELECT * FROM pg_locks WHERE locktype = 'advisory'") == []
