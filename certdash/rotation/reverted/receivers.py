"""Raises rotation-reverted where a stored scan finds that a replaced certificate has come back."""

from collections.abc import Iterator

from certdash.discovery.parts import Namespaces
from certdash.discovery.snapshot import Ref, Snapshot
from certdash.inventory.models import Cluster
from certdash.inventory.store import sync_findings
from certdash.rotation.models import RotationObject
from certdash.rotation.models.rotations import State
from certdash.rotation.reverted.findings import CODE, UNFINISHED, Retired, reverted
from certdash.rules.types import Finding


def check_reverts(
    cluster: Cluster, snapshot: Snapshot, namespaces: Namespaces, **signal: object
) -> None:
    sync_findings(cluster, CODE, proven(cluster, snapshot, namespaces), namespaces)


def proven(cluster: Cluster, snapshot: Snapshot, namespaces: Namespaces) -> Iterator[Finding]:
    """What a gap hides is carried over from an earlier scan, and opens nothing."""
    for finding in reverted(retired_before_the_read(cluster, namespaces), snapshot):
        was_open = cluster.findings.open().filter(code=CODE, name=finding.ref.name)
        if not any(gap.covers(finding.ref) for gap in snapshot.gaps) or was_open.exists():
            yield finding


def retired_before_the_read(
    cluster: Cluster, namespaces: Namespaces
) -> dict[tuple[Ref, str], Retired]:
    rows = (
        RotationObject.objects.filter(cluster=cluster, written=True)
        .filter(rotation__state__in=(State.DONE, *UNFINISHED))
        .select_related("rotation")
        .defer("rotation__encrypted_goal", "rotation__spec", "rotation__encrypted_values")
        .order_by("rotation__started_at")
    )
    if namespaces is not None:
        rows = rows.filter(namespace__in=namespaces)
    last = {(row.ref, key): row for row in rows for key in row.retired}
    read_at = Cluster.objects.values_list("read_at", flat=True).get(pk=cluster.pk) if last else None
    return {
        (ref, key): Retired(row.rotation_id, row.retired[key])
        for (ref, key), row in last.items()
        if row.rotation.state == State.DONE
        and read_at
        and (row.rotation.finished_at or read_at) < read_at
    }
