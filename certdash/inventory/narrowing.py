"""Makes a condition that no index serves cheap to ask again.

A page asks several questions of one filter: its rows, its facets, what it folded away. Testing row
after row answers each quickly only where matches are spread all through the list.
"""

from collections.abc import Iterable
from typing import Any

from django.db.models import BigIntegerField, Expression, Q, QuerySet

from certdash.inventory.models import Location

FEW_ROWS = 15000
FEW_CERTIFICATES = 500


class Ids(Expression):
    """For `__in`: the ids as one parameter. The ORM takes longer over a thousand separate ones
    than the database takes to answer."""

    def __init__(self, ids: Iterable[int]) -> None:
        super().__init__(BigIntegerField())
        self.ids = ",".join(map(str, ids))

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[str]]:
        if connection.vendor == "sqlite":
            return "(SELECT value FROM json_each(%s))", (f"[{self.ids}]",)
        return "(SELECT unnest(%s::bigint[]))", (f"{{{self.ids}}}",)


def by_id_if_few(test: Q, *matches: QuerySet[Any]) -> Q:
    """`matches` are the rows that pass `test`, asked for in the way that finds them quickest."""
    found = [pk for rows in matches for pk in rows.values_list("pk", flat=True)[: FEW_ROWS + 1]]
    return Q(pk__in=Ids(found)) if len(found) <= FEW_ROWS else test


def narrowed(test: Q, matches: QuerySet[Location]) -> Q:
    """For a test of a location's certificates. Matches that are copies of a few lie together,
    perhaps at the list's far end, and their listing keys lead straight there."""
    keys = list(matches.values_list("listing_key", flat=True).distinct()[: FEW_CERTIFICATES + 1])
    return Q(listing_key__in=keys) & test if len(keys) <= FEW_CERTIFICATES else test
