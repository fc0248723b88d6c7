"""The CPU time of /metrics on the large database of `python -m benchmarks.pages --metrics`.

Each scrape asks for gzip, as Prometheus does, and goes through all of Django's middleware.
"""

import statistics
import time
import zlib
from collections.abc import Callable

from django.test import Client
from msgspec.structs import replace

from benchmarks.inventories import parsed
from certdash.accounts import tokens
from certdash.accounts.access import Right, Role
from certdash.inventory.models import Cluster
from certdash.inventory.store import record
from certdash.inventory.store.loading import load_snapshot
from certdash.lab.certs import issue

MOST_SECONDS = 1
CHANGED_CLUSTERS = 10


def renew_one_in(cluster: Cluster, turn: int) -> None:
    snapshot = load_snapshot(cluster)
    locations = list(snapshot.locations)
    pairs = [
        n for n, each in enumerate(locations) if each.ref.name == "queue-tls" and each.private_key
    ]
    renewed = parsed(issue("renewed.svc", 365))
    locations[pairs[turn]] = replace(locations[pairs[turn]], certificates=(renewed,))
    record(cluster, replace(snapshot, locations=tuple(locations)))


def measure(rounds: int) -> bool:
    client = Client(headers={"host": "localhost", "accept-encoding": "gzip"})
    secret = tokens.issue("benchmark", "benchmark", Right(Role.VIEWER), purpose="metrics")
    token = {"authorization": f"Bearer {secret}"}

    def scrape() -> tuple[float, bytes]:
        began = time.process_time()
        body = client.get("/metrics", headers=token).getvalue()
        return time.process_time() - began, body

    def median(change: Callable[[int], object]) -> float:
        times = []
        for turn in range(rounds):
            change(turn)
            times.append(scrape()[0])
        return statistics.median(times)

    def renew(turn: int) -> None:
        for cluster in Cluster.objects.all()[:CHANGED_CLUSTERS]:
            renew_one_in(cluster, turn)

    first, body = scrape()
    text = zlib.decompress(body, zlib.MAX_WBITS + 16)
    lines = text.count(b"\n")
    print(f"{lines:,} lines, {len(text) / 1e6:.0f} MB, {len(body) / 1e6:.1f} MB compressed")
    del text
    print(f"first scrape: {first:.2f} CPU s")
    print(f"nothing changed: {median(lambda turn: None):.2f} CPU s", flush=True)
    changed = median(renew)
    print(f"a renewal in each of {CHANGED_CLUSTERS} clusters: {changed:.2f} CPU s")
    return changed <= MOST_SECONDS
