"""Each page's p95 at 100,000 locations over 50 clusters, against that page at 1,000.

    python -m benchmarks.pages [--postgresql] [--rounds 40] [--only WORD]
    python -m benchmarks.pages --metrics

Both databases are filled through the store. Requests then alternate between them in this one
process, through all of Django's middleware, so that noise falls on both. Only a cluster's
compliance is cached, until that cluster changes, so these are also the times just after a change.
"""

import argparse
import datetime as dt
import gc
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

SMALL, LARGE = (1, 1000), (50, 2000)  # clusters, and locations in each
MOST_RATIO = 3
# Pages are fetched by an admin, and those whose names start so by a viewer with these limits.
VIEWERS = {
    "cluster": {"clusters": ["cluster-0"]},
    "namespaces": {"namespaces": ["team-7", "team-8"]},
    "prefix": {"namespaces": ["team-7*"]},
}
LIMITED_PAGES = (
    *("overview", "inventory", "findings", "time travel, a year"),
    *("certificate, root", "certificate, issuing CA"),
)


def addresses() -> dict[str, str]:
    from certdash.inventory.links import workload_url
    from certdash.inventory.models import Certificate, Consumer

    def certificate(label: str) -> Certificate:
        return Certificate.objects.get(label=label)

    leaf, issuing = certificate("worker.team-7.svc"), certificate("Fleet Issuing CA")
    use = Consumer.objects.filter(namespace="team-7", name="web").first()
    next_year = dt.datetime.now(dt.UTC).date() + dt.timedelta(days=365)
    pages = {
        "overview": "/",
        "overview, one month": "/?expires=next-month",
        "inventory": "/inventory/",
        "inventory, page 5": "/inventory/?page=5",
        "inventory by name": "/inventory/?sort=name",
        "inventory by status": "/inventory/?sort=status",
        "inventory, latest first": "/inventory/?sort=-expiry",
        "inventory, each copy": "/inventory/?copies=each",
        "inventory, facets": "/inventory/?owner=helm&status=warning",
        "inventory, rare owner": "/inventory/?owner=terraform",
        "inventory, rare issuer": "/inventory/?issuer=CN=Bundled Root 0&roots=show",
        "inventory, one cluster": "/inventory/?cluster=cluster-0",
        "inventory, one namespace": "/inventory/?namespace=team-7",
        "inventory, one month": "/inventory/?expires=next-month",
        "inventory, under a CA": f"/inventory/?under={issuing.pk}",
        "inventory, common issuer": "/inventory/?issuer=CN=Fleet Issuing CA",
        "inventory, holding a root": f"/inventory/?holds={certificate('Fleet Root').pk}",
        "inventory, holding a CA": f"/inventory/?holds={issuing.pk}",
        "search, rare word": "/inventory/?q=worker.team-7.svc",
        "search, common word": "/inventory/?q=fleet",
        "search, many copies": "/inventory/?q=kube-root-ca",
        "search, fingerprint": f"/inventory/?q={leaf.pk}",
        "findings": "/findings/",
        "findings, search": "/findings/?q=team-7/worker",
        "certificate, leaf": leaf.get_absolute_url(),
        "certificate, wildcard": certificate("*.shop.example").get_absolute_url(),
        "certificate, issuing CA": issuing.get_absolute_url(),
        "certificate, root": certificate("Fleet Root").get_absolute_url(),
        "location": use.location.get_absolute_url(),
        "workload": workload_url(use.location.cluster_id, use.ref),
        "time travel, 30 days": "/time-travel/",
        "time travel, a year": f"/time-travel/?date={next_year}",
    }
    for viewer in VIEWERS:
        for page in LIMITED_PAGES:
            pages[f"{viewer}: {page}"] = pages[page]
    return pages


def operating_addresses() -> dict[str, str]:
    """The pages that need benchmarks/histories.py, and the settings."""
    from certdash.alerts.models import Alert
    from certdash.inventory.models import Location
    from certdash.rotation.models import Rotation

    pair = Location.objects.get(namespace="team-7", name="worker-tls", key="tls.crt")
    pages = {
        "clusters": "/clusters/",
        "one cluster": pair.cluster.get_absolute_url(),
        "rotations": "/rotations/",
        "one rotation": Rotation.objects.earliest("pk").get_absolute_url(),
        "choosing a source": f"/rotations/for/{pair.pk}/source/upload/",
        "new certificates": "/rotations/new/",
        "outbox": "/alerts/",
        "outbox, search": "/alerts/?q=team-1",
        "outbox, messages": "/alerts/messages/",
        "alert, many copies": Alert.objects.get(title="*.shop.example").get_absolute_url(),
        "alert routes": "/alerts/routes/",
        "policies": "/policies/",
        "people": "/people/",
        "tokens": "/tokens/",
        "audit": "/audit/",
        "audit, search": "/audit/?q=team-7",
    }
    return pages | {f"prefix: {page}": pages[page] for page in ("clusters", "rotations", "outbox")}


def signed_in(user: Any) -> Any:
    from django.test import Client

    client = Client(headers={"host": "localhost"})
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    return client


class Site:
    """A database, and browsers signed in to it."""

    def __init__(self, database: dict[str, Any], clusters: int, locations: int) -> None:
        from django.contrib.auth.models import User
        from django.core.management import call_command
        from django.db import connections

        from benchmarks.histories import add_history
        from benchmarks.inventories import Estate
        from certdash.accounts.access import Role
        from certdash.accounts.models import Grant

        default = connections["default"]
        self.connection = connections["default"] = type(default)(default.settings_dict | database)
        self.connection._connection_pools = {}  # else both databases share the alias's pool
        call_command("migrate", verbosity=0)
        admin, new = User.objects.get_or_create(username="benchmark", is_superuser=True)
        if new:
            estate = Estate()
            for n in range(clusters):
                print(f"Storing cluster {n + 1} of {clusters}", end="\r", file=sys.stderr)
                estate.add_cluster(f"cluster-{n}", locations)
            add_history()
            if self.connection.vendor == "postgresql":
                self.connection.cursor().execute("VACUUM ANALYZE")  # as autovacuum soon would
        self.browsers = {"": signed_in(admin)}
        for name, limits in VIEWERS.items():
            user, new = User.objects.get_or_create(username=name)
            if new:
                Grant.objects.create(user=user, role=Role.VIEWER, **limits)
            self.browsers[name] = signed_in(user)
        self.addresses = addresses() | operating_addresses()

    def visit(self, page: str) -> tuple[float, int]:
        """Milliseconds and queries."""
        from django.db import connections

        connections["default"] = self.connection
        queries = []

        def count(execute: Any, *arguments: Any) -> Any:
            queries.append(None)
            return execute(*arguments)

        with self.connection.execute_wrapper(count):
            began = time.perf_counter()
            response = self.browsers[page.rpartition(":")[0]].get(self.addresses[page])
            elapsed = time.perf_counter() - began
        assert response.status_code == 200, (page, response.status_code)
        return elapsed * 1000, len(queries)


def p95(visits: list[tuple[float, int]]) -> float:
    return statistics.quantiles([ms for ms, _ in visits], n=20, method="inclusive")[-1]


def compare(small: Site, large: Site, rounds: int, only: str) -> bool:
    print(f"{'page':<34}{'1,000':>9}{'100,000':>10}{'ratio':>7}  queries")
    worst = 0.0
    for page in (page for page in small.addresses if only in page):
        _warm_up, *pairs = [(small.visit(page), large.visit(page)) for _ in range(rounds + 1)]
        few, many = map(list, zip(*pairs, strict=True))
        ratio = p95(many) / p95(few)
        worst = max(worst, ratio)
        times = f"{p95(few):>6.0f} ms{p95(many):>7.0f} ms{ratio:>7.1f}"
        print(f"{page:<34}{times}  {few[-1][1]}, {many[-1][1]}", flush=True)
    return worst <= MOST_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--postgresql", action="store_true", help="start one, instead of SQLite")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--only", default="", help="pages with this word in their name")
    parser.add_argument("--metrics", action="store_true", help="measure /metrics instead")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the SQLite files")
    args = parser.parse_args()

    with ExitStack() as stack:
        home = args.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.update(CERTDASH_HOME=str(home), CERTDASH_SCAN_SECONDS="86400")
        os.environ.update(DATABASE_URL="", CERTDASH_URL="", CERTDASH_ALERT_TO="ops@example.com")
        names = [str(home / f"{size}.sqlite3") for size in ("small", "large")]
        if args.postgresql:
            from tests.fixtures.postgresql import running_postgresql

            server, names = stack.enter_context(running_postgresql()), ["small", "large"]
            for name in names:
                os.environ["DATABASE_URL"] = server.new_database(name)

        from certdash.runtime.db.connection import setup_django

        thresholds = gc.get_threshold()
        setup_django()
        small, large = Site({"NAME": names[0]}, *SMALL), Site({"NAME": names[1]}, *LARGE)
        # The web server's collector: default thresholds, and what is loaded by now is frozen.
        gc.set_threshold(*thresholds)
        import_module("certdash.wsgi")
        if args.metrics:
            return 0 if import_module("benchmarks.metrics").measure(args.rounds) else 1
        return 0 if compare(small, large, args.rounds, args.only) else 1


if __name__ == "__main__":
    sys.exit(main())
