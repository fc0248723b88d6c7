"""The changes that scans saw: certificates replaced or removed."""

from dataclasses import dataclass

from django.db.models import QuerySet

from certdash.inventory.models import BundleEntry, Certificate, Change

MOST_CHANGES = 15


@dataclass(frozen=True)
class BundleSummary:
    first: Certificate
    others: int


@dataclass(frozen=True)
class HistoryEntry:
    change: Change
    before: BundleSummary | None
    after: BundleSummary | None


def history_of(changes: QuerySet[Change]) -> list[HistoryEntry]:
    """The latest first."""
    rows = list(changes.select_related("cluster").order_by("-pk")[:MOST_CHANGES])
    digests = {digest for row in rows for digest in (row.before_id, row.after_id) if digest}
    firsts = BundleEntry.objects.filter(bundle__in=digests, position=0)
    contents: dict[str | None, BundleSummary] = {
        entry.bundle_id: BundleSummary(entry.certificate, entry.bundle.size - 1)
        for entry in firsts.select_related("certificate", "bundle").defer("bundle__search")
    }
    return [
        HistoryEntry(row, contents.get(row.before_id), contents.get(row.after_id)) for row in rows
    ]
