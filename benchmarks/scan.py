"""Times `certdash scan` beside the floor and the usual script, on one fleet in one run.

    python -m benchmarks.scan [--namespaces 250] [--rsa] [--rounds 3]
    python -m benchmarks.scan --kubeconfig F       a fleet that benchmarks.fleet is running
    python -m benchmarks.scan --exporter PROGRAM   beside x509-certificate-exporter too

Each contender is a process of its own, start-up included. They take turns, after one read that
warms the server, and the median round is reported with the highest peak of memory.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(arguments: list[str], output: Path) -> Run:
    with output.open("wb") as sink:
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", *arguments], stdout=sink)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed with status {process.returncode}.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(seconds, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)


def compare(kubeconfig: str, rounds: int, with_script: bool, folder: Path) -> dict[str, Run]:
    contenders = {
        "floor": ["benchmarks.baselines", "floor", kubeconfig],
        "certdash": ["certdash", "scan", "--kubeconfig", kubeconfig, "--format", "json"],
    }
    if with_script:
        contenders["script"] = ["benchmarks.baselines", "script", kubeconfig]
    measure(contenders["floor"], folder / "floor")
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, arguments in contenders.items():
            runs[name].append(measure(arguments, folder / name))
    return {
        name: Run(
            statistics.median(run.seconds for run in done),
            statistics.median(run.cpu_seconds for run in done),
            max(run.megabytes for run in done),
        )
        for name, done in runs.items()
    }


def what_was_found(name: str, output: Path) -> str:
    """A scan that missed part of the cluster would be fast for the wrong reason."""
    if name != "certdash":
        return output.read_text().strip()
    result = json.loads(output.read_bytes())
    if any(finding["code"] == "scan-incomplete" for finding in result["findings"]):
        raise SystemExit("The scan was incomplete, so its time means nothing.")
    consumers = sum(len(location["consumers"]) for location in result["locations"])
    return f"{len(result['locations'])} locations, {consumers} consumers"


def race(program: Path, kubeconfig: str, rounds: int, folder: Path, floor: float) -> None:
    from benchmarks import exporter  # only now, since a child's peak starts from this one's size

    turns = [
        (exporter.exporter(program, kubeconfig, folder), exporter.server(kubeconfig, folder))
        for _ in range(rounds)
    ]
    print("Until /metrics is complete:")
    for name, runs in zip(("exporter", "serve"), zip(*turns, strict=True), strict=True):
        times, memory, series = zip(*runs, strict=True)
        seconds, found = statistics.median(times), f"{min(series)} series"
        print(f"{name:10}{seconds:9.2f}{seconds / floor:9.2f}{max(memory):17.0f}  {found}")


def start_fleet(namespaces: int, rsa: bool, stack: ExitStack) -> str:
    """In another process, since a child's peak of memory starts from its parent's size."""
    command = [sys.executable, "-m", "benchmarks.fleet", "--namespaces", str(namespaces)]
    fleet = subprocess.Popen(command + ["--rsa"] * rsa, stdout=subprocess.PIPE, text=True)
    stack.enter_context(fleet)
    stack.callback(fleet.terminate)
    kubeconfig = fleet.stdout.readline().strip() if fleet.stdout else ""
    if not kubeconfig:
        raise SystemExit("The fleet did not start.")
    return kubeconfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--namespaces", type=int, default=250)
    parser.add_argument("--rsa", action="store_true", help="RSA 2048 keys in place of P-256")
    parser.add_argument("--kubeconfig", help="of a fleet that is already running")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-script", action="store_true", help="it needs gigabytes at 2,500")
    parser.add_argument("--exporter", type=Path, help="an x509-certificate-exporter 4 program")
    args = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="certdash-scan-")))
        kubeconfig = args.kubeconfig or start_fleet(args.namespaces, args.rsa, stack)
        results = compare(kubeconfig, args.rounds, not args.no_script, folder)
        print(f"{'':10}{'seconds':>9}{'x floor':>9}{'CPU s':>8}{'peak MB':>9}  found")
        for name, run in results.items():
            print(
                f"{name:10}{run.seconds:9.2f}{run.seconds / results['floor'].seconds:9.2f}"
                f"{run.cpu_seconds:8.2f}{run.megabytes:9.0f}  {what_was_found(name, folder / name)}"
            )
        if args.exporter:
            race(args.exporter, kubeconfig, args.rounds, folder, results["floor"].seconds)
    if "script" in results:
        ratio = results["script"].seconds / results["certdash"].seconds
        print(f"The script takes {ratio:.1f} times as long as certdash.")


if __name__ == "__main__":
    main()
