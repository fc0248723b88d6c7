"""Gets the snapshots that `certdash scan` reports on."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from certdash.discovery.snapshot import Gap, Snapshot
from certdash.errors import CertdashError, UsageError
from certdash.kube.targets import Target

LARGEST_FILE = 256 * 2**20
MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
CONCURRENT_CLUSTERS = 8


def read_clusters(
    targets: list[Target], namespaces: list[str], probe: str, show: Callable[[str], None]
) -> tuple[list[Snapshot], list[CertdashError]]:
    """A snapshot for each target. A cluster that fails gives one that is all gap, and an error."""
    from multiprocessing.pool import ThreadPool  # whose threads, being daemons, yield to Ctrl-C

    from certdash.cli.scanning.probing import probed
    from certdash.kube.client import Client, connect
    from certdash.kube.reading import read_cluster

    errors: list[CertdashError] = []

    def read(client: Client) -> Snapshot:
        try:
            with closing(client):
                found = read_cluster(
                    client, namespaces, lambda text: show(f"{client.name}: {text}")
                )
                if probe == "none":
                    return found
                show(f"{client.name}: Checking what is served")
                return probed(client, found, probe, namespaces)
        except CertdashError as error:
            errors.append(error)
            return Snapshot(client.name, gaps=(Gap("", "", str(error)),))

    clients = [connect(target) for target in targets]
    if len(clients) == 1:
        return [read(clients[0])], errors
    with ThreadPool(min(len(clients), CONCURRENT_CLUSTERS)) as pool:
        return pool.map(read, clients, chunksize=1), errors


def read_files(names: list[str], namespaces: list[str]) -> Snapshot:
    from certdash.discovery.manifests import Manifests

    manifests = Manifests(namespaces)
    for name in dict.fromkeys(names):
        # Passing an empty input would let a pipeline whose first step failed look healthy.
        if not sum(manifests.add(source, content) for source, content in contents(name)):
            source = "Standard input" if name == "-" else name
            raise CertdashError(
                f"{source} holds no Kubernetes object; give YAML or JSON manifests, as from "
                "helm template, kustomize build or kubectl get -o yaml."
            )
    return manifests.snapshot()


def contents(name: str) -> Iterator[tuple[str, bytes]]:
    if not name:
        raise UsageError("--file needs a path, or - for standard input.")
    if name == "-":
        yield "standard input", bounded(sys.stdin.buffer, "Standard input")
        return
    try:
        for path in manifests_under(Path(name)) if Path(name).is_dir() else [Path(name)]:
            with path.open("rb") as stream:
                yield str(path), bounded(stream, str(path))
    except OSError as error:
        cause = (error.strerror or "it cannot be opened").lower()
        raise CertdashError(f"Cannot read {error.filename or name}: {cause}.") from None


def manifests_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from manifests_under(path)
        elif path.suffix.lower() in MANIFEST_SUFFIXES:
            yield path


def bounded(stream: BinaryIO, source: str) -> bytes:
    content = stream.read(LARGEST_FILE + 1)
    if len(content) > LARGEST_FILE:
        raise CertdashError(f"{source} is larger than {LARGEST_FILE >> 20} MiB; split it.")
    return content
