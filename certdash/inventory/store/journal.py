"""Which namespaces each revision of a cluster wrote, so that others load only those again.

Whatever changes a location, a consumer or a probe's result must note its revision here.
A revision with no entry changed none of them, as with a snooze.
"""

from collections.abc import Collection

from certdash.inventory.models import Cluster, Revision
from certdash.inventory.store.batches import BATCH
from certdash.inventory.store.inserts import insert

KEPT = 500  # each entry takes the place of the one so many revisions before it


def note(cluster: Cluster, namespaces: Collection[str], number: int | None = None) -> None:
    """Call in the transaction that raised the revision."""
    number = number or Cluster.objects.values_list("revision", flat=True).get(pk=cluster.pk)
    names = sorted(namespaces) if len(namespaces) <= BATCH else None
    entry = Revision(cluster_id=cluster.pk, slot=number % KEPT, number=number, namespaces=names)
    insert([entry], replace_on=["cluster_id", "slot"])


def written_since(cluster: Cluster, number: int) -> set[str] | None:
    """None if it may be any namespace."""
    later = Revision.objects.filter(cluster=cluster, number__gt=number)
    written: set[str] = set()
    for found, namespaces in later.values_list("number", "namespaces"):
        if namespaces is None or found - number > KEPT:
            return None
        written.update(namespaces)
    return written
