"""What one costly tenant takes, at 1x and 10x, under a cap on memory and CPU time.

    python -m benchmarks.tenants [--only WORD]

Each case runs in a process of its own, on manifests and an empty SQLite database. It fails if a
neighbour's findings or plan differ from what they are without the tenant.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks import costly

MOST_BYTES, MOST_SECONDS = 1024**3, 120
CASES = {
    "25 PKCS#12 values": costly.keystores,
    "1,000 cross-signed": costly.cross_signed,
    "400 CAs named ca": lambda scale: costly.namesakes(400 * scale),
    "400 CAs named ca, no key ids": lambda scale: costly.namesakes(400 * scale, False, True),
    "3 bundles of 1,500": lambda scale: costly.full_bundles(3 * scale),
    "100 huge RSA keys": costly.huge_keys,
    "5,000 names and hosts": costly.many_names,
    "50 pods with 1,000 CAs named ca": lambda scale: costly.mounted_namesakes(50 * scale),
    "A change each second, 2 minutes": None,
}


def cpu(action):
    began = time.process_time()
    return action(), time.process_time() - began


def rows():
    from django.apps import apps

    return sum(model.objects.count() for model in apps.get_app_config("inventory").get_models())


def prepare():
    from certdash.runtime.db.connection import open_database

    open_database()
    from certdash.inventory.models import Cluster

    return Cluster.objects.create(name="test")


def verdicts(cluster):
    own = cluster.findings.open().filter(namespace="shop")
    return sorted(own.values_list("code", "severity", "name", "message"))


def measure(documents):
    cluster = prepare()
    from django.contrib.auth.models import User
    from django.test import Client
    from django.utils import timezone

    from certdash.accounts.models import Grant, Role
    from certdash.cli.scanning import as_json
    from certdash.cli.scanning.report import Report
    from certdash.inventory.store import record
    from certdash.rotation.goals import NewCa
    from tests.rotation.test_planner import Manifests, Result

    admin, client = User.objects.create(username="admin"), Client(SERVER_NAME="localhost")
    Grant.objects.create(user=admin, role=Role.ADMIN)
    client.force_login(admin, "django.contrib.auth.backends.ModelBackend")
    alone = [each for each in documents if each["metadata"]["namespace"] == "shop"]

    def scan(some):
        return record(cluster, Manifests(some).snapshot("test"))

    def plan(some):
        result = Result(NewCa(), *some)
        return result.kinds, result.codes

    def pages():
        theirs = cluster.locations.exclude(namespace="shop").exclude(certificate=None).first()
        paths = ["/", "/inventory/", "/findings/"]
        for each in filter(None, (theirs, cluster.locations.get(name="tls"))):
            paths += [each.get_absolute_url(), each.certificate.get_absolute_url()]
        assert {client.get(path).status_code for path in paths} == {200}

    def command():
        with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            as_json.write(Report([snapshot], timezone.now(), (), {}))

    scan(alone), pages()
    expected, planned, before = verdicts(cluster), plan(alone), rows()
    snapshot, first = cpu(lambda: scan(documents))
    assert verdicts(cluster) == expected != []
    found = {"scan": first, "rescan": cpu(lambda: scan(documents))[1], "rows": rows() - before}
    same, found["plan"] = cpu(lambda: plan(documents) == planned)
    assert same
    found |= {"pages": cpu(pages)[1], "json": cpu(command)[1]}
    scan(alone)
    return found | {"left": rows() - before}


def measure_changes(seconds):
    cluster = prepare()
    import datetime as dt

    from django.utils import timezone

    from certdash.inventory.store import Recorder
    from certdash.lab.manifests import secret
    from tests.certs import issue
    from tests.rotation.test_planner import Manifests

    recorder = Recorder(cluster)
    start = timezone.now().replace(minute=0, second=0) - dt.timedelta(hours=1)
    recorder.record(Manifests(costly.neighbour()).snapshot("test"), start)
    expected, before, began = verdicts(cluster), rows(), time.process_time()
    for second in range(seconds):
        documents = [*costly.neighbour(), secret(costly.TENANT, "busy", issue().tls())]
        recorder.record(Manifests(documents).snapshot("test"), start + dt.timedelta(seconds=second))
    assert verdicts(cluster) == expected
    return {"scan": time.process_time() - began, "rows": rows() - before}


def capped(make, scale):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))

    with tempfile.TemporaryDirectory() as home:
        given = Path(home, "given.json")
        given.write_text(json.dumps([*costly.neighbour(), *make(scale)] if make else 120 * scale))
        env = os.environ | {"CERTDASH_HOME": home, "DATABASE_URL": "", "CERTDASH_URL": ""}
        command = [sys.executable, "-m", "benchmarks.tenants", "--measure", given]
        done = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, preexec_fn=cap)
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="cases with this word in their name")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        given = json.loads(args.measure.read_text())
        found = measure(given) if isinstance(given, list) else measure_changes(given)
        peak = next(s for s in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in s)
        print(json.dumps(found | {"MB": int(peak.split()[1]) // 1024}))
        return
    for name, make in CASES.items():
        if args.only in name:
            one, ten = capped(make, 1), capped(make, 10)
            print(name, flush=True)
            for what in one:
                ratio = f"{ten[what] / one[what]:.1f} x" if one[what] else ""
                print(f"  {what:8}{round(one[what], 2):>9}{round(ten[what], 2):>9}  {ratio}")


if __name__ == "__main__":
    main()
