"""Rewrites a condition that no index serves, so that it is cheap to query again.

A page runs several queries with one filter: its rows, its facets and what it hides. Testing row
after row is quick only if the matches are spread evenly through the list.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from django.db.models import Aggregate, BigIntegerField, Expression, F, Q, QuerySet, TextField
from django.db.models.lookups import In

from certdash.inventory.models import Location
from certdash.inventory.models.locations import FINGERPRINT_DIGITS

FEW_ROWS = 15000
FEW_CERTIFICATES = 500
# This many ids, no further apart on average, are quicker to test for than to look up.
DENSE_ROWS, WIDEST_GAP = 5000, 64


@lru_cache(maxsize=2)  # a page runs several queries with one list
def _bitmap(listed: str) -> tuple[int, int, bytes] | None:
    """The first id, the last, and a bit for each between them; None if the ids lie far apart.
    PostgreSQL tests a bit in less time than it takes to plan for a long list."""
    ids = list(map(int, listed.split(",")))
    first, last = min(ids), max(ids)
    if last - first > len(ids) * WIDEST_GAP:
        return None
    bits = bytearray((last - first) // 8 + 1)
    for pk in ids:
        bits[(pk - first) // 8] |= 1 << (pk - first) % 8
    return first, last, bytes(bits)


class Ids(Expression):
    """For `__in`: the ids as one parameter. The ORM takes longer over a thousand separate ones
    than the database takes to answer."""

    def __init__(self, ids: Iterable[int | str]) -> None:
        super().__init__(BigIntegerField())
        self.ids = ",".join(map(str, ids))

    @property
    def bitmap(self) -> tuple[int, int, bytes] | None:
        return _bitmap(self.ids) if self.ids.count(",") >= DENSE_ROWS else None

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[str]]:
        if connection.vendor == "sqlite":
            return "(SELECT value FROM json_each(%s))", (f"[{self.ids}]",)
        return "(SELECT unnest(%s::bigint[]))", (f"{{{self.ids}}}",)


class Among(In):
    """Like `__in`, for many rows that are then read: PostgreSQL takes them in one index scan."""

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        column, own = self.process_lhs(compiler, connection)
        if not self.rhs.bitmap:
            return f"{column} = ANY(%s::bigint[])", (*own, f"{{{self.rhs.ids}}}")
        first, last, bits = self.rhs.bitmap
        is_set = f"get_bit(%s::bytea, {column} - %s)"
        sql = f"CASE WHEN {column} BETWEEN %s AND %s THEN {is_set} ELSE 0 END <> 0"
        return sql, (*own, first, last, bits, *own, first)


def among(ids: Iterable[int | str], column: str = "pk") -> Q:
    return Q(Among(F(column), Ids(ids)))


class CommaSeparated(Aggregate):
    """Ids as one text, which spares Python a row for each."""

    template = "group_concat(%(expressions)s)"
    output_field = TextField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(compiler, connection, template="string_agg(%(expressions)s::text, ',')")


def _first_ids(rows: QuerySet[Any]) -> list[str]:
    joined = rows.values("pk")[: FEW_ROWS + 1].aggregate(ids=CommaSeparated("pk"))["ids"]
    return joined.split(",") if joined else []


def by_id_if_few(test: Q, *matches: QuerySet[Any]) -> Q:
    """`matches` are the rows that pass `test`, in the form that is quickest to query."""
    found = [pk for rows in matches for pk in _first_ids(rows)]
    return among(found) if len(found) <= FEW_ROWS else test


def as_test(condition: Q) -> Q:
    """The same condition, kept off the id index, for a query that has a better index to use."""
    match condition.children:
        case [Among(lhs=column, rhs=ids)]:
            return Q(Among(column + 0, ids))
    return condition


def _few_keys(matches: QuerySet[Location]) -> list[str] | None:
    """Matches that are copies of a few certificates lie together, perhaps at the list's far end,
    and their listing keys lead straight there."""
    keys = list(matches.values_list("listing_key", flat=True).distinct()[: FEW_CERTIFICATES + 1])
    return keys if len(keys) <= FEW_CERTIFICATES else None


def by_primary_certificate(test: Q, matches: QuerySet[Location]) -> Q:
    """For a test of a location's primary certificate, which its listing key identifies."""
    keys = _few_keys(matches)
    return test if keys is None else Q(listing_key__in=keys)


def by_any_certificate(test: Q, matches: QuerySet[Location], sha256: str) -> Q:
    """For the test that a location holds this certificate. Where it is the primary certificate,
    the listing key shows that without the test."""
    keys = _few_keys(matches)
    if keys is None:
        return test
    passing = [key for key in keys if key.endswith(sha256[:FINGERPRINT_DIGITS])]
    if len(passing) == len(keys):
        return Q(listing_key__in=keys)
    return Q(listing_key__in=keys) & (Q(listing_key__in=passing) | test)
