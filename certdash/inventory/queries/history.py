"""The changes that scans saw: certificates replaced or removed."""

from django.db.models import QuerySet

from certdash.inventory.models import BundleEntry, Change

MOST_CHANGES = 15


def history_of(
    changes: QuerySet[Change],
) -> list[tuple[Change, BundleEntry | None, BundleEntry | None]]:
    """The latest first, each with the first entry of the bundle before it and after it."""
    rows = list(changes.select_related("cluster").order_by("-pk")[:MOST_CHANGES])
    digests = {digest for row in rows for digest in (row.before_id, row.after_id) if digest}
    entries = BundleEntry.objects.filter(bundle__in=digests, position=0)
    first: dict[str | None, BundleEntry] = {
        entry.bundle_id: entry
        for entry in entries.select_related("certificate", "bundle").defer("bundle__search")
    }
    return [(row, first.get(row.before_id), first.get(row.after_id)) for row in rows]
