"""A cluster whose contents and clock a test controls, with the real store, rules and SMTP."""

import datetime as dt
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from django.utils import timezone

from certdash.alerts import jobs
from certdash.discovery.snapshot import Consumer, Gap, Location, Ref, Snapshot
from certdash.inventory.models import Cluster
from certdash.inventory.store import Recorder
from tests.certs import authority, issue

# A Tuesday, so that no weekly digest falls in a short test.
START = dt.datetime(2030, 1, 1, 12, tzinfo=dt.UTC)
OPERATOR = "operator@example.com"


class Site:
    """One cluster."""

    def __init__(self, name):
        self.cluster = Cluster.objects.create(name=name)
        self.recorder = Recorder(self.cluster)
        self.locations, self.contacts = {}, {}

    def put(self, where, *issued, used_by=(), **facts):
        """Store certificates in the Secret "namespace/name"; a leaf comes with its key."""
        namespace, name = where.split("/")
        consumers = tuple(
            Consumer(Ref("Deployment", *f"{namespace}/{each}".split("/")[-2:]), "volume", "file")
            for each in used_by
        )
        if not issued[0].parsed.is_ca:
            facts = {"key_state": "matches", "private_key": "tls.key", **facts}
        key = "tls.crt" if "key_state" in facts else "ca.crt"
        certificates = tuple(each.parsed for each in issued)
        ref = Ref("Secret", namespace, name)
        self.locations[where] = Location(ref, key, certificates, consumers=consumers, **facts)

    def scan(self, error=""):
        now, name = timezone.now(), self.cluster.name
        if error:
            self.recorder.record(Snapshot(name, gaps=(Gap("", "", error),)))
            outcome = {"scan_outcome": "failed"}
        else:
            locations = tuple(self.locations.values())
            self.recorder.record(Snapshot(name, locations, contacts=dict(self.contacts)))
            outcome = {"scan_outcome": "complete", "last_good_scan_at": now}
        Cluster.objects.filter(name=name).update(scanned_at=now, scan_error=error, **outcome)


class World(Site):
    def __init__(self, clock, mailbox):
        super().__init__("prod")
        self.clock, self.mailbox, self.queue, self.read = clock, mailbox, [], 0

    def enqueue(self, queue, job, *ids):
        self.queue.append((job, ids))

    def wait(self, **span):
        self.clock.shift(dt.timedelta(**span))

    def tick(self):
        jobs.enqueue_due(timezone.now())
        while self.queue:
            job, ids = self.queue.pop(0)
            job(*ids)

    def work(self):
        """Three seconds of the scheduler and a worker. Returns the mail that is new."""
        self.tick()
        self.wait(seconds=3)
        self.tick()
        mails, self.read = self.mailbox.messages[self.read :], len(self.mailbox.messages)
        return mails

    def after(self, **span):
        """Let time pass with nothing running, then scan and alert."""
        self.wait(**span)
        self.scan()
        return self.work()


def text(mail):
    return mail.get_body(("plain",)).get_content()


def html(mail):
    return mail.get_body(("html",)).get_content()


def subjects(mails):
    return [mail["Subject"].removeprefix("[certdash] ") for mail in mails]


def server_tls(folder):
    """A context for a server on 127.0.0.1, and its CA's file. Both hold on the real clock too."""
    ca = authority("Server CA", 9000, lifetime=20000)
    pair = issue("127.0.0.1", 9000, ca, lifetime=20000)
    (folder / "ca.pem").write_bytes(ca.pem)
    (folder / "pair.pem").write_bytes(pair.pem + pair.key_pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "pair.pem")
    return context, folder / "ca.pem"


class Receiver(ThreadingHTTPServer):
    """An HTTP server on loopback that keeps what it is sent."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.requests, self.status, self.tls = [], 200, None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def get_request(self):
        connection, peer = super().get_request()
        return self.tls.wrap_socket(connection, server_side=True) if self.tls else connection, peer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.json = json.loads(body) if body else None
        self.server.requests.append(self)
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    do_GET = do_POST

    def log_message(self, *arguments):
        pass
