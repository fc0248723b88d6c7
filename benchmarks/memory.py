"""The memory of an idle `certdash serve`, in all its processes. Linux only.

python -m benchmarks.memory --namespaces 250
"""

import argparse
import io
import os
import re
import secrets
import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path

import requests

from benchmarks.fleet import running_fleet
from certdash.lab.certs import issue
from certdash.lab.manifests import secret
from certdash.lab.processes import wait_for
from tests.e2e.family import descendants
from tests.fixtures.commands import Certdash
from tests.fixtures.mail import Mailbox

PAGES = ("/", "/inventory/", "/findings/", "/clusters/", "/rotations/")
RESCANS = 5
IDLE_SECONDS = 20
PATIENCE = 600
MAPPING = re.compile(
    r"^\S+-\S+ \S+ (\S+) \S+ (\d+) .*?^Rss: +(\d+).*?^Pss: +(\d+).*?^Anonymous: +(\d+)", re.M | re.S
)


def report(when, server):
    """PSS splits a library with whatever else runs, so the second total counts files in full."""
    shares, files, anonymous = Counter(), Counter(), 0
    for pid in sorted({server, *descendants(server)}):
        folder = Path(f"/proc/{pid}")
        name = (folder / "comm").read_text().strip()
        for offset, inode, rss, pss, own in MAPPING.findall((folder / "smaps").read_text()):
            shares[name] += int(pss)
            files[inode, offset] = max(files[inode, offset], int(rss) - int(own))
        anonymous += int(re.search(r"Pss_Anon: +(\d+)", (folder / "smaps_rollup").read_text())[1])
    total, alone = shares.total() / 1024, (anonymous + files.total()) / 1024
    print(f"{when}: {total:.0f} MB PSS, or {alone:.0f} MB with no library shared")
    print(
        "  " + ", ".join(f"{name} {size / 1024:.0f}" for name, size in shares.items()), flush=True
    )


def visit(certdash, server):
    session = requests.Session()
    session.trust_env = False
    done = certdash("user", "recover", "admin", env={"CERTDASH_URL": server.url})
    link = re.search(r"http\S+", done.stdout)[0]
    session.get(link)
    form = dict.fromkeys(("new_password1", "new_password2"), secrets.token_hex())
    session.post(link, form | {"csrfmiddlewaretoken": session.cookies["csrftoken"]})
    token = certdash("token", "create", "benchmark").stdout.strip()
    headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
    for path in (*PAGES, "/api/v1/locations", "/metrics") * 6:
        reply = session.get(server.url + path, headers=headers, allow_redirects=False)
        assert reply.status_code == 200, (path, reply.status_code)


def measure(lab, certdash, mailbox):
    server = certdash.serve("--kubeconfig", lab.kubeconfig)
    file = certdash.home / "db.sqlite3"
    with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as database:

        def until(rows):
            wait_for(lambda: database.execute(f"SELECT 1 FROM {rows}").fetchall(), rows, PATIENCE)

        def change(name):
            lab.apply(secret("team-0", name, issue(f"{name}.example.com", 3).tls()), "benchmark")
            until(f"inventory_location WHERE name = '{name}'")

        until("inventory_cluster WHERE scan_outcome = 'complete' AND watch_lease IS NOT NULL")
        change("first")
        wait_for(lambda: mailbox.messages, "mail", PATIENCE)
        time.sleep(IDLE_SECONDS)
        report("Scanned, watched and mailed", server.process.pid)

        for number in range(RESCANS):
            database.execute("UPDATE inventory_cluster SET scan_due_at = datetime()")
            until("inventory_cluster WHERE scan_due_at > datetime('now', '1 minute')")
            change(f"later-{number}")
        visit(certdash, server)
        time.sleep(IDLE_SECONDS)
        report(f"After {RESCANS} more scans, pages, the API and /metrics", server.process.pid)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--namespaces", type=int, default=250)
    args = parser.parse_args()
    with running_fleet(args.namespaces) as lab:
        run(lab)


def run(lab):
    with ExitStack() as stack:
        mailbox = Mailbox()
        mailbox.start()
        stack.callback(mailbox.stop)
        certdash = Certdash(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        certdash.env = {name: certdash.env[name] for name in ("CERTDASH_HOME", "PYTHONPATH")} | {
            **{name: os.environ[name] for name in ("PATH", "CERTDASH_CACHE") if name in os.environ},
            "CERTDASH_EMAIL_URL": mailbox.url,
            "CERTDASH_ALERT_TO": "operator@example.com",
        }
        measure(lab, certdash, mailbox)
        with redirect_stdout(io.StringIO()):  # the server's log, which a failed run does print
            stack.close()


if __name__ == "__main__":
    main()
