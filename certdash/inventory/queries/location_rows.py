"""Lists of locations, with the copies of one certificate folded into one row."""

from dataclasses import dataclass
from typing import Any

from django.db.models import BigIntegerField, Count, F, Max, Min, QuerySet, Sum, Value
from django.db.models.functions import Cast

from certdash.accounts.access import Access, Role
from certdash.inventory.models import Consumer, Finding, Location
from certdash.inventory.models.locations import LIST_COLUMNS
from certdash.inventory.queries import scope

# Each is the start of an index, so a page of rows is read without sorting the rest.
SORTS = {
    "expiry": ("listing_key",),
    "name": ("sort_name", "listing_key"),
    "status": ("-severity", "listing_key"),
    "place": ("namespace", "name", "id"),
}
# A severity and an id in one number: its maximum is the oldest of the worst copies.
ID_RANGE = 2**48
WORST_COPY = (Cast("severity", BigIntegerField()) + 1) * ID_RANGE - F("id")


@dataclass
class LocationRow:
    location: Location  # the copy in the worst state
    copies: int
    many_clusters: bool
    consumers: int  # summed over the copies
    consumer: Consumer | None
    finding: Finding | None  # the worst
    can_operate: bool

    @property
    def other_copies(self) -> int:
        return self.copies - 1


def ordering(sort: str, fold: bool) -> list[str]:
    columns = list(SORTS[sort.removeprefix("-")])
    if not fold and "id" not in columns:
        columns += [
            c.replace("cluster", "cluster_id") for c in LIST_COLUMNS if f"-{c}" not in columns
        ]
    if sort.startswith("-"):
        return [column[1:] if column.startswith("-") else f"-{column}" for column in columns]
    return columns


def _groups(
    locations: QuerySet[Location], access: Access, sort: str, fold: bool
) -> QuerySet[Any, Any]:
    order = ordering(sort, fold)
    consumers = scope.consumer_count(access)
    keys = locations.values(*(column.removeprefix("-") for column in order)).order_by(*order)
    if not fold or sort.endswith("place"):
        return keys.annotate(
            worst=WORST_COPY, copies=Value(1), spread=Value(0), consumer_total=consumers
        )
    spread = Max("cluster_id") - Min("cluster_id")
    return keys.annotate(
        worst=Max(WORST_COPY), copies=Count("*"), spread=spread, consumer_total=Sum(consumers)
    )


def list_locations(
    locations: QuerySet[Location],
    access: Access,
    wanted: slice,
    sort: str = "expiry",
    fold: bool = True,
) -> list[LocationRow]:
    groups = {-g["worst"] % ID_RANGE: g for g in _groups(locations, access, sort, fold)[wanted]}
    shown = (
        Location.objects.select_related("cluster", "certificate")
        .defer("certificate__der", "cluster__contacts", "cluster__credentials")
        .in_bulk(groups)
    )
    first = scope.consumers(access).filter(location__in=groups).values("location")
    consumers = Consumer.objects.filter(pk__in=first.annotate(first=Min("pk")).values("first"))
    consumer_of = {consumer.location_id: consumer for consumer in consumers}
    findings = Finding.objects.filter(location__in=groups).still_open()
    # The last one for each location stays: the oldest of its most severe.
    worst = {f.location_id: f for f in sorted(findings, key=lambda f: (f.severity, -f.pk))}
    return [
        LocationRow(
            location,
            group["copies"],
            bool(group["spread"]),
            group["consumer_total"],
            consumer_of.get(pk),
            worst.get(pk),
            access.allows(Role.OPERATOR, location.cluster.name, location.namespace),
        )
        for pk, group in groups.items()
        if (location := shown.get(pk))  # a scan may have removed it since the first query
    ]
