"""What scans saw come and go."""

from dataclasses import dataclass

from django.db.models import QuerySet

from certdash.inventory.models import BundleEntry, Certificate, Change

MOST_CHANGES = 15


@dataclass(frozen=True)
class Content:
    first: Certificate
    others: int


@dataclass(frozen=True)
class Event:
    change: Change
    before: Content | None
    after: Content | None


def history_of(changes: QuerySet[Change]) -> list[Event]:
    """The latest first."""
    rows = list(changes.select_related("cluster").order_by("-pk")[:MOST_CHANGES])
    digests = {digest for row in rows for digest in (row.before_id, row.after_id) if digest}
    firsts = BundleEntry.objects.filter(bundle__in=digests, position=0)
    contents: dict[str | None, Content] = {
        entry.bundle_id: Content(entry.certificate, entry.bundle.size - 1)
        for entry in firsts.select_related("certificate", "bundle").defer("bundle__search")
    }
    return [Event(row, contents.get(row.before_id), contents.get(row.after_id)) for row in rows]
