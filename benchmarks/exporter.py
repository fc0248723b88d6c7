"""From a cold start until /metrics is complete: x509-certificate-exporter 4, and `certdash serve`.

Memory is the highest PSS of all of a contender's processes, sampled as it runs. Linux only.
"""

import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import urllib3

from certdash.lab.processes import free_port
from tests.e2e.family import descendants

PATIENCE = 900
SERIES = re.compile(rb'^x509_cert_not_after\{.*(?:secret|configmap)_name="[^"]', re.M)
KEYS = {"keyPatterns": [r"\.crt$"], "format": "pem"}


def pss_megabytes(pid: int) -> float:
    total = 0
    for each in {pid, *descendants(pid)}:
        with suppress(OSError, TypeError):
            total += int(
                re.search(r"Pss: +(\d+)", Path(f"/proc/{each}/smaps_rollup").read_text())[1]
            )
    return total * 1024 / 1e6


@contextmanager
def running(command: list[str], env: dict[str, str], folder: Path) -> Iterator[list[float]]:
    """Yields the samples of its memory."""
    samples, stop = [0.0], threading.Event()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def sample() -> None:
        while not stop.wait(0.25):
            samples.append(pss_megabytes(process.pid))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        stop.set()
        process.terminate()
        process.wait()


def await_text(url: str, wanted: bytes = b"", headers: dict[str, str] | None = None) -> bytes:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(urllib3.exceptions.HTTPError):
            reply = urllib3.request("GET", url, headers=headers, retries=False, timeout=PATIENCE)
            if reply.status == 200 and re.search(wanted, reply.data):
                return reply.data
        time.sleep(0.2)
    raise SystemExit(f"{url} was never complete.")


def exporter(program: Path, kubeconfig: str, folder: Path) -> tuple[float, float, int]:
    """At its best: with certdash's page size in place of 50, and no limit on requests."""
    address = f"127.0.0.1:{free_port()}"
    source = {
        "kind": "kubernetes",
        "name": "fleet",
        "kubeconfig": kubeconfig,
        "listPageSize": 500,
        "rateLimit": {"qps": 1000, "burst": 1000},
        "secrets": {"types": [{"type": "kubernetes.io/tls", **KEYS}]},
        "configMaps": KEYS,
    }
    settings = folder / "exporter.yaml"
    settings.write_text(json.dumps({"server": {"listen": address}, "sources": [source]}))
    began = time.perf_counter()
    with running([str(program), "--config", str(settings)], {}, folder) as memory:
        await_text(f"http://{address}/readyz")
        text = await_text(f"http://{address}/metrics")
        return time.perf_counter() - began, max(memory), len(SERIES.findall(text))


def server(kubeconfig: str, folder: Path) -> tuple[float, float, int]:
    """On an installation that has its tables and a token, and has never scanned."""
    address, certdash = f"127.0.0.1:{free_port()}", [sys.executable, "-m", "certdash"]
    env = {name: os.environ[name] for name in ("PATH", "CERTDASH_CACHE") if name in os.environ}
    env["CERTDASH_HOME"] = str(folder / address)
    token = subprocess.check_output([*certdash, "token", "create", "race"], env=env, text=True)
    headers = {"Authorization": f"Bearer {token.strip()}"}
    command = [*certdash, "serve", "--bind", address, "--kubeconfig", kubeconfig]
    began = time.perf_counter()
    with running(command, env, folder) as memory:
        text = await_text(f"http://{address}/metrics", rb"certdash_scan_complete\S+ 1", headers)
        return time.perf_counter() - began, max(memory), len(SERIES.findall(text))
