"""Finds the certificates that a rotation replaced, and that have come back.

`certdash scan` reads the data folder with sqlite3: starting Django would add half to the time of a
small scan, and the database may not be migrated yet.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from certdash.discovery import owners
from certdash.discovery.snapshot import Ref, Snapshot
from certdash.errors import CertdashError
from certdash.kube.kubeconfig import resolve
from certdash.kube.targets import Target
from certdash.rules.types import Finding, Severity
from certdash.runtime.db.reading import read_rows

CODE = "rotation-reverted"
# After these, the old certificate's return is expected. The last rotation of a location counts.
UNFINISHED = ("running", "rolling-back", "waiting", "abandoned")
WRITES = f"""
    SELECT c.server, t.kind, t.namespace, t.name, t.retired, r.id, r.state
    FROM rotation_touched t
    JOIN rotation_rotation r ON r.id = t.rotation_id
    JOIN inventory_cluster c ON c.id = t.cluster_id
    WHERE t.written AND r.state IN {("done", *UNFINISHED)}
    ORDER BY r.started_at
"""


class Retired(NamedTuple):
    rotation: int
    sha256s: list[str]


def reverted(retired: Mapping[tuple[Ref, str], Retired], snapshot: Snapshot) -> Iterator[Finding]:
    for location in snapshot.locations if retired else ():
        rotation, gone = retired.get(location.identity, (0, ()))
        if old := next((each for each in location.certificates if each.sha256 in gone), None):
            message = (
                f"Rotation {rotation} replaced {old.label} here, but it has come back. "
                f"{owners.explain(location.owner, location.ref.kind)}"
            )
            is_ignored = location.declared and location.declared.ignored
            severity: Severity = "info" if is_ignored else "critical"
            yield Finding(CODE, severity, message, location.ref, location.key, sha256=old.sha256)


def reverted_in(target: Target, snapshot: Snapshot) -> list[Finding]:
    """Going by the data folder's own database, if there is one that can be read."""
    if not (rows := local_writes()):
        return []
    wanted = resolve(target).server
    retired = {
        (Ref(kind, namespace, name), key): Retired(rotation, gone if state == "done" else [])
        for server, kind, namespace, name, keys, rotation, state in rows
        if server == wanted
        for key, gone in json.loads(keys).items()
    }
    return list(reverted(retired, snapshot))


def local_writes() -> list[tuple[str, str, str, str, str, int, str]]:
    with suppress(CertdashError):
        return [] if os.environ.get("DATABASE_URL") else read_rows(WRITES)
    return []
