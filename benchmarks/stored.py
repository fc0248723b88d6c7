"""A stored scan beside the read floor, and how soon a watch stores a change.

python -m benchmarks.stored --namespaces 2500
python -m benchmarks.stored --kubeconfig FLEET     # one that benchmarks.fleet has filled
python -m benchmarks.stored --kubeconfig FLEET --rounds 1 --database SQLite     # a quick run
"""

import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

from django.db.models import F, Q

from benchmarks.fleet import running_fleet
from certdash.discovery.snapshot import Probe, Ref
from certdash.kube.client import connect
from certdash.kube.targets import Target
from certdash.lab import certs, manifests
from certdash.lab.processes import wait_for
from certdash.runtime.db.connection import open_database
from certdash.runtime.processes.supervisor import Child, stop_all
from tests.fixtures.postgresql import running_postgresql

CHANGES = 10
RENEWALS = 20  # whose CPU time is averaged, since the kernel counts it in hundredths of a second
IDLE_SECONDS = 10
CATCH_UP_SECONDS = 5


def timed(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def floor(kubeconfig):
    command = [sys.executable, "-m", "benchmarks.baselines", "floor", kubeconfig]
    return timed(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


def until(condition):
    while not condition():
        time.sleep(0.02)


def cpu_seconds(pid):
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def store_a_probe(cluster):
    """As a worker does once it has probed one namespace."""
    from certdash.inventory.store import Recorder
    from certdash.inventory.store.loading import load_part
    from certdash.inventory.store.probes import save_probes

    probe = Probe("pod", Ref("Pod", "team-2", "api-1-0"), error="it timed out")
    rows, part = Q(namespace="team-2"), load_part(cluster, ["team-2"])
    assert save_probes(cluster, part, [probe], rows, lambda namespace: True)
    Recorder(cluster).record(None)


def measure_watch(cluster):
    client = connect(cluster.target())
    held = cluster.locations.filter(namespace="team-1", name="api-tls", key="tls.crt")
    workloads = "/apis/apps/v1/namespaces/team-1/deployments"

    def replace_secret():
        pair = certs.issue("api.team-1.svc", 100)
        data = {"tls.crt": manifests.b64(pair.pem), "tls.key": manifests.b64(pair.key_pem)}
        client.patch("/api/v1/namespaces/team-1/secrets/api-tls", {"data": data})
        return held.filter(certificate=pair.sha256).exists

    def add_workload(name):
        client.create(workloads, manifests.workload("team-1", name, {"api-tls": "/tls"}))
        return held.filter(consumers__name=name).exists

    names = [f"added-{os.getpid()}-{number}" for number in range(CHANGES // 2)]
    with ExitStack() as stack, closing(client):
        watch = Child("watch", [sys.executable, "-m", "certdash", "watch"])
        stack.callback(stop_all, [watch])
        wait_for(replace_secret(), "the watch to start", timeout=600)
        delays = [timed(until, replace_secret()) for _ in names]
        delays += [timed(until, add_workload(name)) for name in names]
        # As after a snooze.
        type(cluster).objects.update(revision=F("revision") + 1)
        overtaken = timed(until, replace_secret())
        type(cluster).objects.update(revision=F("revision") + 1)
        time.sleep(CATCH_UP_SECONDS)
        caught_up = timed(until, replace_secret())
        store_a_probe(cluster)
        probed = timed(until, replace_secret())
        spent = cpu_seconds(watch.process.pid)
        for _ in range(RENEWALS):
            until(replace_secret())
        time.sleep(0.1)  # the watch goes on a moment after its row shows
        renewal = (cpu_seconds(watch.process.pid) - spent) / RENEWALS
        spent = cpu_seconds(watch.process.pid)
        time.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(watch.process.pid) - spent) / IDLE_SECONDS
        for name in names:
            client.delete(f"{workloads}/{name}")
    return {
        "delays": delays,
        "overtaken": overtaken,
        "caught_up": caught_up,
        "probed": probed,
        "renewal": renewal,
        "idle": idle,
    }


def adopted(kubeconfig):
    """The cluster, in the empty database that the environment names."""
    open_database()
    from certdash.inventory.registry import adopt

    return adopt(Target(kubeconfig))


def timed_scan(cluster):
    from certdash.inventory.jobs import scan

    seconds = timed(scan, cluster.pk)
    cluster.refresh_from_db()
    assert cluster.scan_outcome == "complete", cluster.scan_error
    return seconds


def measure(kubeconfig):
    cluster = adopted(kubeconfig)
    from django.db import connection
    from django.test.utils import CaptureQueriesContext

    first = timed_scan(cluster)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    spent = time.process_time()
    with CaptureQueriesContext(connection) as queries:
        again = timed_scan(cluster)
    scan_cpu = time.process_time() - spent
    statements = [query["sql"] for query in queries]
    writes = [sql for sql in statements if re.search("INSERT|UPDATE|DELETE", sql)]
    return {
        "first": first,
        "megabytes": megabytes,
        "again": again,
        "scan_cpu": scan_cpu,
        "writes": sum(not sql.startswith('UPDATE "inventory_cluster"') for sql in writes),
        "locations": cluster.locations.count(),
        **measure_watch(cluster),
    }


def measured_apart(module, url, kubeconfig):
    """What the module's --measure prints, in a process and a data folder of its own."""
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"CERTDASH_HOME": home, "DATABASE_URL": url, "KUBECONFIG": kubeconfig}
        command = [sys.executable, "-m", module, "--measure", kubeconfig]
        done = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def one_round(url, kubeconfig):
    least = floor(kubeconfig)
    return measured_apart("benchmarks.stored", url, kubeconfig) | {"floor": least}


def spread(values):
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def report(database, empty_database, kubeconfig, rounds):
    """The floor and the scans take turns, since a machine's speed drifts."""
    results = [one_round(empty_database(), kubeconfig) for _ in range(rounds)]
    got = {name: [result[name] for result in results] for name in results[0]}
    first, again = (spread([r[scan] / r["floor"] for r in results]) for scan in ("first", "again"))
    delays = [delay for result in results for delay in result["delays"]]
    print(f"{database}, {got['locations'][0]:,} locations; the floor took {spread(got['floor'])} s")
    print(f"  first scan  {first} x the floor, {max(got['megabytes']):.0f} MB")
    print(f"  rescan      {again} x the floor, {sum(got['writes'])} inventory writes")
    print(f"  watch       {spread(delays)} s over {len(delays)} changes")
    print(f"              {spread(got['overtaken'])} s just as another process wrote")
    print(f"              {spread(got['caught_up'])} s, {CATCH_UP_SECONDS} s after it wrote")
    print(f"              {spread(got['probed'])} s just after a probe's result was stored")
    shares = [100 * result["renewal"] / result["scan_cpu"] for result in results]
    milliseconds = [1000 * seconds for seconds in got["renewal"]]
    print(f"  one renewal {spread(milliseconds)} ms of the watch's CPU")
    print(f"              {spread(shares)} % of the rescan's {spread(got['scan_cpu'])} CPU s")
    print(f"  idle watch  {max(got['idle']):.1%} of a core", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--namespaces", type=int, default=250)
    parser.add_argument("--kubeconfig", help="of a fleet that is already running; it is written to")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--database", choices=["SQLite", "PostgreSQL"], help="by default, both")
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.measure)))
        return
    with ExitStack() as stack:
        kubeconfig = args.kubeconfig or str(
            stack.enter_context(running_fleet(args.namespaces)).kubeconfig
        )
        floor(kubeconfig)  # the server's first read is slow
        if args.database != "PostgreSQL":
            report("SQLite", lambda: "", kubeconfig, args.rounds)
        if args.database == "SQLite":
            return
        postgresql = stack.enter_context(running_postgresql())
        report(
            "PostgreSQL", lambda: postgresql.new_database(uuid.uuid4().hex), kubeconfig, args.rounds
        )


if __name__ == "__main__":
    main()
