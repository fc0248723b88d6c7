"""Stops storing the changes of an object that keeps changing, so that it cannot fill the database.

The count is that of the stored history, so scans and watches agree on it.
"""

import datetime as dt
from collections import Counter

from django.db.models import Count, Sum
from msgspec.structs import replace

from certdash.discovery.parts import Namespaces
from certdash.discovery.snapshot import Location, Ref, Snapshot
from certdash.inventory.models import Cluster
from certdash.pki import budget


def within_budget(
    cluster: Cluster, stored: Snapshot, fresh: Snapshot, namespaces: Namespaces, now: dt.datetime
) -> Snapshot:
    """`fresh`, in which those objects hold what they did, until the clock's next hour."""
    hour = now.replace(minute=0, second=0, microsecond=0)
    recent = cluster.changes.filter(seen_at__gte=hour, seen_at__lt=hour + dt.timedelta(hours=1))
    if namespaces is not None:
        recent = recent.filter(namespace__in=namespaces)
    counted = recent.values_list("kind", "namespace", "name", "key")
    changes: Counter[Ref] = Counter()
    by_object: Counter[Ref] = Counter()
    by_namespace: Counter[str] = Counter()
    for kind, namespace, name, _, times, added in counted.annotate(Count("pk"), Sum("added")):
        ref = Ref(kind, namespace, name)
        changes[ref] = max(changes[ref], times)
        by_object[ref] += added
        by_namespace[namespace] += added
    full = {name for name, added in by_namespace.items() if added >= budget.NAMESPACE_HOURLY}
    held = {
        ref
        for ref, times in changes.items()
        if by_object[ref] >= budget.OBJECT_HOURLY
        or times >= (budget.FREE_CHANGES if ref.namespace in full else budget.HOURLY_CHANGES)
    }
    if not (held or full):
        return fresh
    before = {each.identity: each for each in stored.locations if not each.removed}

    def limited(new: Location) -> Location:
        old = before.get(new.identity)
        is_unseen = old is None or (old.over_budget == "changes" and not old.certificates)
        if new.ref not in held and not (is_unseen and new.ref.namespace in full):
            return new
        known = old or Location(new.ref, new.key, format="", owner=new.owner, literal=new.literal)
        return replace(known, consumers=new.consumers, locked=True, over_budget="changes")

    return replace(fresh, locations=tuple(map(limited, fresh.locations)))
