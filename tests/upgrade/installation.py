"""One data folder and database, used only through commands, pages and the API.

Those stay the same from release to release, so this drives old code and today's alike.
"""

import gzip
import json
import signal
import sqlite3
from contextlib import closing

import psycopg
import requests

from certdash.lab.processes import PATIENCE, free_port, wait_for
from tests.fixtures.commands import Certdash, answers

PASSWORD = "a long enough password"
MOVING = ("scheduled", "running", "rolling-back")


class Browser(requests.Session):
    """One person's cookies. It follows no redirect."""

    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env = url, False

    def request(self, method, path, **options):
        options |= {"allow_redirects": False, "timeout": PATIENCE}
        # A server that is told to stop waits for the connections that are kept open.
        options["headers"] = {"Connection": "close", **options.get("headers", {})}
        return super().request(method, self.url + path.removeprefix(self.url), **options)

    def submit(self, path, /, **fields):
        """Posts a form, which must be accepted. Returns the path that it redirects to."""
        if "csrftoken" not in self.cookies:
            self.get("/accounts/login/")
        reply = self.post(path, fields, headers={"X-CSRFToken": self.cookies["csrftoken"]})
        assert reply.status_code == 302, f"POST {path}: {reply.status_code}\n{reply.text}"
        return reply.headers["Location"]

    def sign_in(self, name):
        self.submit("/accounts/login/", username=name, password=PASSWORD)
        return self


class Installation(Certdash):
    def __init__(self, folder, stack, **settings):
        super().__init__(folder, stack)
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.env |= {"CERTDASH_URL": self.url, "WEB_CONCURRENCY": "1", **settings}
        self.env["PYTHONDONTWRITEBYTECODE"] = ""  # else each command compiles the project again
        self.admin, self.token = Browser(self.url), ""

    def run(self, *arguments):
        """The output of a command, which must succeed."""
        done = self(*arguments)
        assert done.returncode == 0, f"certdash {arguments}:\n{done.stdout}{done.stderr}"
        return done.stdout

    def start_web(self, *arguments):
        """This migrates the database."""
        self.web = self.start("web", "--bind", self.address, *arguments)
        self.web.url = self.url
        self.web.wait_until(lambda: answers(f"{self.url}/healthz"))

    def start_workers(self):
        self.workers = [self.start(role, "--no-migrate") for role in ("scheduler", "worker")]
        self.stack.callback(self.kill_workers)  # quicker than asking them to stop

    def kill_workers(self):
        for each in self.workers:
            each.stop(signal.SIGKILL)

    def fetch(self, path, method="GET", token="", **options):
        with Browser(self.url) as client:
            headers = {"Authorization": f"Bearer {token or self.token}"}
            reply = client.request(method, path, headers=headers, **options)
        assert reply.status_code < 300, f"{method} {path}: {reply.status_code}\n{reply.text}"
        return reply

    def get(self, path):
        return self.fetch(f"/api/v1{path}").json()

    def post(self, path, /, **body):
        return self.fetch(f"/api/v1{path}", "POST", json=body).json()

    def items(self, path, token="", **query):
        page = self.fetch(f"/api/v1{path}", token=token, params={"limit": 500, **query}).json()
        items = page["items"]
        while page["next"]:
            page = self.fetch(page["next"], token=token).json()
            items += page["items"]
        return items

    def scan(self):
        (cluster,) = self.items("/clusters")
        path = f"/clusters/{cluster['id']}"
        self.post(f"{path}/scan")
        wait_for(lambda: not self.get(path)["scan"]["running"], "the scan")
        assert self.get(path)["scan"]["outcome"] == "complete", self.get(path)

    def unsent_alerts(self, state):
        series = f'certdash_outbox_alerts{{state="{state}"}} '
        return int(self.fetch("/metrics").text.partition(series)[2].split()[0])

    def plan_of(self, name, after=0):
        """Waits for a plan for the object of that name, with an id above `after`."""

        def planned():
            return [r["id"] for r in self.items("/rotations", after=after) if r["name"] == name]

        return self.get(f"/rotations/{wait_for(planned, f'a plan for {name}')[0]}")

    def at_rest(self, rotation_id):
        """The rotation, once it has ended or waits."""
        path = f"/rotations/{rotation_id}"
        wait_for(lambda: self.get(path)["state"] not in MOVING, f"rotation {rotation_id}")
        return self.get(path)

    def back_up(self, name):
        self.run("backup", self.folder / name)
        return self.folder / name

    def execute(self, sql):
        if url := self.env.get("DATABASE_URL"):
            database = psycopg.connect(url)
        else:
            database = sqlite3.connect(self.home / "db.sqlite3", timeout=PATIENCE)
        with closing(database):  # without a commit
            return database.execute(sql).fetchall()


def tables_in(backup):
    """{table: {column: its values, in order of primary key}}"""
    _, *lines = map(json.loads, gzip.decompress(backup.read_bytes()).splitlines())
    tables = {}
    for number, line in enumerate(lines):
        if isinstance(line, dict):
            rows = sorted(lines[number + 1 :][: line["rows"]], key=lambda row: row[0])
            columns = enumerate(line["fields"])
            tables[line["name"]] = {name: [row[n] for row in rows] for n, name in columns}
    return tables
