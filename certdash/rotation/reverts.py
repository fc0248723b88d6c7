"""Raises rotation-reverted where a scan finds that a replaced certificate has come back."""

from collections.abc import Iterator

from certdash.discovery import owners
from certdash.discovery.snapshot import Ref, Snapshot
from certdash.inventory.models import Cluster
from certdash.inventory.store import sync_findings
from certdash.rotation.models import Touched
from certdash.rotation.models.rotations import UNDER_WAY, State
from certdash.rules.verdicts import Finding

CODE = "rotation-reverted"


def check_reverts(cluster: Cluster, snapshot: Snapshot, **signal: object) -> None:
    sync_findings(cluster, CODE, reverted(cluster, snapshot))


def last_words(cluster: Cluster) -> dict[tuple[Ref, str], Touched]:
    """For each location, the last rotation to have written it."""
    rows = (
        Touched.objects.filter(cluster=cluster, written=True)
        .filter(rotation__state__in=(State.DONE, State.ABANDONED, *UNDER_WAY))
        .select_related("rotation")
        .defer("rotation__facts", "rotation__material")
        .order_by("rotation__started_at")
    )
    return {(row.ref, key): row for row in rows for key in row.retired}


def reverted(cluster: Cluster, snapshot: Snapshot) -> Iterator[Finding]:
    rows = last_words(cluster)
    read_at = Cluster.objects.values_list("read_at", flat=True).get(pk=cluster.pk) if rows else None
    for location in snapshot.locations if rows else ():
        row = rows.get(location.identity)
        if not row or row.rotation.state != State.DONE:
            continue
        finished_at = row.rotation.finished_at
        # A read that began before the rotation ended, or missed the object, proves nothing.
        if not (read_at and finished_at and finished_at < read_at):
            continue
        is_carried_over = any(gap.covers(location.ref) for gap in snapshot.gaps)
        if (
            is_carried_over
            and not cluster.findings.open().filter(code=CODE, name=row.name).exists()
        ):
            continue
        for old in location.certificates:
            if old.sha256 in row.retired[location.key]:
                message = (
                    f"Rotation {row.rotation.pk} took {old.label} out of this value, and it is "
                    f"back. {owners.explain(location.owner)}"
                )
                yield Finding(
                    CODE, "critical", message, location.ref, location.key, sha256=old.sha256
                )
                break
