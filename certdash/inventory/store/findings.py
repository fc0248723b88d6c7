"""Opens, updates and resolves finding rows so that they match a list of findings."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from operator import itemgetter

from django.db import transaction
from django.db.models import F, Max, OuterRef, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone
from msgspec.structs import asdict

from certdash.discovery.parts import Namespaces
from certdash.discovery.snapshot import Ref
from certdash.inventory import models
from certdash.inventory.models.findings import STATUSES, FindingQuerySet
from certdash.inventory.store import journal, readmodel
from certdash.inventory.store.batches import BATCH, batches
from certdash.inventory.store.inserts import insert
from certdash.inventory.store.loading import StoredLocation, StoredRows
from certdash.inventory.store.resolutions import FIXED, Closure, Fault, Present, closure
from certdash.rules.types import Finding

# Raised by another app through `sync_findings`, so a scan leaves them alone.
EXTERNAL_CODES = ("rotation-reverted",)

OCCURRENCE_COLUMNS = ("code", "kind", "namespace", "name", "key", "about", "certificate")
DETAIL_COLUMNS = ("severity", "message", "deadline")


def occurrence(finding: Finding) -> tuple[object, ...]:
    """The same problem in another certificate is another occurrence, and alerts again."""
    ref = finding.ref
    fields = (ref.kind, ref.namespace, ref.name, finding.key)
    return (finding.code, *fields, finding.about, finding.sha256 or None)


def details(finding: Finding) -> tuple[int, str, dt.datetime | None]:
    return STATUSES[finding.severity], finding.message, finding.deadline


class FindingChanges:
    """What must change for the open `rows` to match `findings`."""

    def __init__(self, rows: FindingQuerySet, findings: Iterable[Finding]) -> None:
        wanted = {occurrence(finding): finding for finding in findings}
        self.updated: dict[int, Finding] = {}
        self.resolved: dict[int, Closure] = {}
        self._namespace_of: dict[int, str] = {}  # of the resolved
        split = len(OCCURRENCE_COLUMNS)
        for pk, *values in rows.open().values_list("pk", *OCCURRENCE_COLUMNS, *DETAIL_COLUMNS):
            finding = wanted.pop(tuple(values[:split]), None)
            if finding is None:
                self.resolved[pk] = FIXED
                self._namespace_of[pk] = values[OCCURRENCE_COLUMNS.index("namespace")]
            elif details(finding) != tuple(values[split:]):
                self.updated[pk] = finding
        self.opened = list(wanted.values())

    def __bool__(self) -> bool:
        return bool(self.opened or self.updated or self.resolved)

    @property
    def namespaces(self) -> set[str]:
        present = {each.ref.namespace for each in (*self.opened, *self.updated.values())}
        return present | {self._namespace_of[pk] for pk in self.resolved}

    def leave_out(self, namespaces: Collection[str]) -> None:
        self.opened = [each for each in self.opened if each.ref.namespace not in namespaces]
        self.updated = {
            pk: f for pk, f in self.updated.items() if f.ref.namespace not in namespaces
        }
        resolved = self.resolved.items()
        self.resolved = {
            pk: why for pk, why in resolved if self._namespace_of[pk] not in namespaces
        }

    def explain(
        self,
        cluster: models.Cluster,
        rows: StoredRows,
        findings: Iterable[Finding],
        now: dt.datetime,
    ) -> None:
        """Works out why each resolved finding closes, given the locations and findings to come."""
        if not self.resolved:
            return
        watched = models.Cluster.objects.filter(pk=cluster.pk).values_list("namespaces", flat=True)
        namespaces, codes = watched.first() or [], defaultdict(set)
        for finding in findings:
            if finding.severity != "info":
                codes[finding.ref, finding.key].add(finding.code)
        for pk, old in cluster.findings.defer("message").in_bulk(self.resolved).items():
            fault = Fault(
                old.code, old.namespace, old.certificate_id, old.deadline, bool(old.location_id)
            )
            row = rows.get((old.ref, old.key))
            present = present_of(row, codes[old.ref, old.key]) if row else None
            self.resolved[pk] = closure(fault, present, namespaces, now)


def present_of(row: StoredLocation, open_codes: set[str]) -> Present:
    location, status = row.location, row.status
    return Present(
        certificates={status.limited_by, *(each.sha256 for each in location.certificates)},
        expires_at=status.expires_at,
        open_codes=open_codes,
        removed=location.removed,
        quiet=status.quiet,
        renews=status.renews,
        ignored=status.ignored,
    )


def save_findings(
    cluster: models.Cluster,
    changes: FindingChanges,
    location_id: Callable[[Ref, str], int | None],
    now: dt.datetime,
) -> None:
    def model(finding: Finding, pk: int | None = None) -> models.Finding:
        values = dict(zip(OCCURRENCE_COLUMNS, occurrence(finding), strict=True))
        values["certificate_id"] = values.pop("certificate")
        values |= zip(DETAIL_COLUMNS, details(finding), strict=True)
        location = location_id(finding.ref, finding.key)
        return models.Finding(pk=pk, cluster=cluster, location_id=location, opened_at=now, **values)

    by_closure = defaultdict(list)
    for pk, why in changes.resolved.items():
        by_closure[why].append(pk)
    for (resolution, detail), closed in by_closure.items():
        for batch in batches(closed):
            models.Finding.objects.filter(pk__in=batch).update(
                resolved_at=now, resolution=resolution, resolution_detail=detail
            )
    updated = [model(finding, pk) for pk, finding in changes.updated.items()]
    models.Finding.objects.bulk_update(updated, [*DETAIL_COLUMNS, "location"], BATCH)
    insert([model(finding) for finding in changes.opened])


def worst_severities(
    cluster: models.Cluster, findings: Iterable[Finding], namespaces: Namespaces
) -> dict[tuple[Ref, str], int]:
    external = cluster.findings.open().within(namespaces).filter(code__in=EXTERNAL_CODES)
    rated = [((f.ref, f.key), STATUSES[f.severity]) for f in findings]
    rated += [((f.ref, f.key), f.severity) for f in external]
    return dict(sorted(rated, key=itemgetter(1)))


def sync_findings(
    cluster: models.Cluster, code: str, findings: Iterable[Finding], namespaces: Namespaces = None
) -> None:
    """Make these the open findings of one of the EXTERNAL_CODES, in these namespaces."""
    findings = list(findings)
    rows = models.Finding.objects.filter(cluster=cluster, code=code).within(namespaces)
    if not FindingChanges(rows, findings):
        return

    def location_id(ref: Ref, key: str) -> int | None:
        return cluster.locations.filter(key=key, **asdict(ref)).values_list("pk", flat=True).first()

    with transaction.atomic():
        # This takes the cluster's row lock, so the comparison below cannot be raced.
        models.Cluster.objects.filter(pk=cluster.pk).update(revision=F("revision") + 1)
        changes = FindingChanges(rows, findings)
        save_findings(cluster, changes, location_id, timezone.now())
        own = models.Finding.objects.open().filter(location=OuterRef("pk")).values("location")
        worst = Subquery(own.annotate(worst=Max("severity")).values("worst"))
        with readmodel.recounting(cluster, namespaces):
            rated = cluster.locations.filter(pk__in=rows.values("location"))
            rated.update(severity=Coalesce(worst, 0))
        readmodel.copy_consumer_counts(cluster, namespaces)
        journal.note(cluster, changes.namespaces)
