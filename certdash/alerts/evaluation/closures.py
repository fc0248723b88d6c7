"""What became of the objects of an incident that has ended."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from certdash.alerts.evaluation.problems import ActiveProblem
from certdash.alerts.models import EXPIRY, AffectedObject, Alert
from certdash.alerts.queries import affected_by
from certdash.discovery.snapshot import Ref
from certdash.inventory.models import BundleEntry, Cluster, Finding, Location, Renewal, Severity
from certdash.inventory.models.findings import SOLVED, Resolution
from certdash.inventory.store import resolutions
from certdash.inventory.store.batches import batches
from certdash.inventory.store.resolutions import Closure, Fault, Present
from certdash.inventory.store.rotating import in_rotation

LESSER = Closure(Resolution.RULE_CHANGED, "It remains, but no longer calls for an alert.")
ROLLOUT_GRACE = dt.timedelta(minutes=30)


@dataclass
class Ending:
    last: Alert
    # None where the problem remains, and has only stopped being routed to this recipient.
    objects: list[tuple[AffectedObject, Closure | None]]
    # A rotation or a rollout is still under way, so its closure may yet change.
    is_premature: bool = False

    @property
    def closure(self) -> Closure | None:
        """The least reassuring of its objects' closures."""
        closures = [closure for _, closure in self.objects if closure]
        if not closures or len(closures) < len(self.objects):
            return None
        return min(closures, key=unsolved_first)


def unsolved_first(closure: Closure) -> tuple[bool, bool, str]:
    return closure.resolution in SOLVED, closure.resolution != Resolution.RENEWED, closure.detail


def endings(
    ended: list[Alert],
    problems: Iterable[ActiveProblem],
    clusters: Iterable[Cluster],
    now: dt.datetime,
) -> list[Ending]:
    remaining = {(each.problem_key, *each.identity) for each in problems} if ended else set()
    by_name, found = {cluster.name: cluster for cluster in clusters}, []
    for batch in batches(ended):
        objects = affected_by(batch)
        inventory = Inventory([obj for listed in objects.values() for obj in listed], by_name, now)
        for last in batch:
            key = last.incident.problem_key
            closures = [
                (obj, None if (key, *obj.identity) in remaining else inventory.closure(last, obj))
                for obj in objects[last.pk]
            ]
            rolling = any(inventory.may_be_rolling_out(*each) for each in closures)
            found.append(Ending(last, closures, rolling and last.state == Alert.State.SENT))
    return found


class Inventory:
    """The findings and locations of some affected objects, as they are now."""

    def __init__(
        self, objects: list[AffectedObject], clusters: dict[str, Cluster], now: dt.datetime
    ) -> None:
        self.clusters, self.now = clusters, now
        self.findings = Finding.objects.in_bulk({obj.finding_id or 0 for obj in objects})
        self.locations: dict[int | None, Present] = {}
        self.rotating = cache(
            lambda name: in_rotation(clusters[name], clusters[name].read_at or now)
        )
        self.newly_stale: set[int | None] = set()
        stale = Finding.objects.still_open().filter(
            code="stale-pods", opened_at__range=(now - ROLLOUT_GRACE, now + ROLLOUT_GRACE)
        )
        for batch in batches({obj.location_id for obj in objects if obj.location_id}):
            self.locations.update(present_locations(batch))
            self.newly_stale.update(
                stale.filter(location__in=batch).values_list("location", flat=True)
            )

    def may_be_rolling_out(self, obj: AffectedObject, closure: Closure | None) -> bool:
        if closure is None or obj.cluster not in self.clusters:
            return False
        if str(Ref(obj.kind, obj.namespace, obj.name)) in self.rotating(obj.cluster):
            return True
        pods_remain = closure.detail.endswith(resolutions.PODS_REMAIN)
        return pods_remain and obj.location_id in self.newly_stale

    def closure(self, last: Alert, obj: AffectedObject) -> Closure:
        code = "expiring" if last.code == EXPIRY else last.code
        fault = Fault(code, obj.namespace, last.sha256, last.deadline, bool(obj.location_id))
        if (cluster := self.clusters.get(obj.cluster)) is None:
            return resolutions.unwatched("its cluster was removed", fault, self.now)
        finding = self.findings.get(obj.finding_id or 0)
        present = self.locations.get(obj.location_id)
        outdated = ["", Resolution.SUPERSEDED]
        if present and "stale-pods" in present.open_codes:
            outdated += SOLVED  # by a rotation that then left pods running
        if finding and finding.resolution not in outdated:
            return Closure(Resolution(finding.resolution), finding.resolution_detail)
        # It had no finding yet, its finding gave way to another, or that is now only a note.
        closure = resolutions.closure(fault, present, cluster.namespaces, self.now)
        is_open = finding and not finding.resolved_at
        return LESSER if is_open and closure.resolution in SOLVED else closure


def present_locations(ids: Iterable[int]) -> dict[int | None, Present]:
    rows = Location.objects.filter(pk__in=ids)
    held, codes = defaultdict(set), defaultdict(set)
    entries = BundleEntry.objects.filter(bundle__in=rows.values("bundle"))
    for bundle, sha256 in entries.values_list("bundle", "certificate"):
        held[bundle].add(sha256)
    findings = Finding.objects.still_open().filter(location__in=ids, severity__gt=Severity.INFO)
    for location, code in findings.values_list("location", "code"):
        codes[location].add(code)
    return {
        row.pk: Present(
            certificates=held[row.bundle_id or ""] | {row.limited_by_id or ""},
            expires_at=row.expires_at,
            open_codes=codes[row.pk],
            removed=row.details.removed,
            quiet=row.quiet,
            renews=row.renewal == Renewal.AUTOMATIC,
            ignored=row.renewal == Renewal.IGNORED,
        )
        for row in rows
    }
