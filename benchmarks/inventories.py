"""Stored inventories in the shape of benchmarks/fleet.py, made without a control plane.

All clusters share one root, issuing CA, wildcard and 150-root bundle. That is the hard case for a
page: over half of all locations are copies of the root, and a tenth are copies of a wildcard that
is about to expire.
"""

import datetime as dt
import random
from collections.abc import Iterator
from itertools import count, islice

from cryptography.hazmat.primitives.serialization import Encoding

from certdash.discovery.snapshot import Consumer, Location, Owner, Pod, Ref, Snapshot
from certdash.inventory.models import Cluster
from certdash.inventory.store import record
from certdash.lab.certs import Pair, issue
from certdash.pki.certificates import Certificate, parse_certificate

LONG_AGO = dt.datetime(2020, 1, 1, tzinfo=dt.UTC)
OWNERS = {
    "web": None,
    "api": Owner("cert-manager", "api", renews=True, direct_write="undone"),
    "worker": Owner("helm", "shop", direct_write="overwritten-later"),
    "queue": None,
}


def parsed(pair: Pair) -> Certificate:
    return parse_certificate(pair.cert.public_bytes(Encoding.DER))


class Estate:
    def __init__(self) -> None:
        root = issue("Fleet Root", 3000, ca=True)
        self.signer = issue("Fleet Issuing CA", 900, root, ca=True)
        self.root, self.intermediate = parsed(root), parsed(self.signer)
        self.wildcard = parsed(issue("*.shop.example", 20, self.signer))
        roots = (issue(f"Bundled Root {n}", 400 + 30 * n, ca=True) for n in range(150))
        self.bundle = tuple(map(parsed, roots))
        self.teams = count()

    def add_cluster(self, name: str, locations: int) -> Cluster:
        now = dt.datetime.now(dt.UTC)
        cluster = Cluster.objects.create(
            name=name,
            scan_outcome=Cluster.Outcome.COMPLETE,
            scan_due_at=now + dt.timedelta(days=1),
            scanned_at=now,
            last_good_scan_at=now,
        )
        endless = (location for team in self.teams for location in self.namespace(team))
        record(cluster, Snapshot(name, tuple(islice(endless, locations))))
        return cluster

    def namespace(self, team: int) -> Iterator[Location]:
        namespace, rng = f"team-{team}", random.Random(team)
        yield Location(Ref("ConfigMap", namespace, "kube-root-ca.crt"), "ca.crt", (self.root,))
        if team % 4 == 0:
            yield Location(Ref("ConfigMap", namespace, "trust-bundle"), "ca.crt", self.bundle)
        for app, owner in OWNERS.items():
            pods = tuple(Pod(f"{app}-1-{n}", LONG_AGO + dt.timedelta(days=1)) for n in range(3))
            workload = Ref("Deployment", namespace, app)
            users = [Consumer(workload, "volume", "file", app, "/etc/tls", pods=pods)]
            if app == "web":
                leaf, hosts = self.wildcard, (f"{namespace}.shop.example",)
                users.append(Consumer(Ref("Ingress", namespace, app), "ingress-tls", hosts=hosts))
            else:
                leaf = parsed(issue(f"{app}.{namespace}.svc", rng.uniform(-10, 360), self.signer))
            secret = Ref("Secret", namespace, f"{app}-tls")
            common = {"owner": owner, "changed_after": LONG_AGO, "changed_before": LONG_AGO}
            pair = {"key_state": "matches", "private_key": "tls.key", "consumers": tuple(users)}
            yield Location(secret, "tls.crt", (leaf, self.intermediate), **pair, **common)
            yield Location(secret, "ca.crt", (self.root,), consumers=(users[0],), **common)
