"""How the filtered locations divide by status, cluster, owner and the like."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import QueryDict

from certdash.inventory.filters import NO_OWNER, STATUSES, LocationFilter
from certdash.inventory.models import Renewal, Tally

# Past this many matches, a count that Tally cannot give is shown as a lower bound.
COUNTED = 1000
MOST_OPTIONS = 8
STATUS_NAMES = {number: name for name, number in STATUSES.items()}


@dataclass(frozen=True)
class Dimension:
    title: str
    parameter: str
    column: str
    value: Callable[[Any], str] = str
    label: Callable[[str], str] = str


def common_name(distinguished_name: str) -> str:
    parts = [part for part in distinguished_name.split(",") if part.startswith("CN=")]
    return parts[0].removeprefix("CN=") if parts else distinguished_name


def status_label(status: str) -> str:
    return "No finding" if status == "ok" else status.capitalize()


DIMENSIONS = [
    Dimension("Status", "status", "severity", STATUS_NAMES.__getitem__, status_label),
    Dimension("Renewal", "renewal", "renewal", label=lambda value: Renewal(value).label),
    Dimension("Cluster", "cluster", "cluster__name"),
    Dimension("Namespace", "namespace", "namespace"),
    Dimension("Owner", "owner", "manager", lambda manager: manager or NO_OWNER),
    Dimension("Issuer", "issuer", "certificate__issuer", lambda dn: dn or "", common_name),
    Dimension("Kind", "kind", "kind"),
]
COLUMNS = [dimension.column for dimension in DIMENSIONS]
TALLIED = [column for column in COLUMNS if column in (*Tally.FIELDS, "cluster__name")]


@dataclass(frozen=True)
class Option:
    label: str
    count: int
    chosen: bool
    url: str


@dataclass(frozen=True)
class Facet:
    title: str
    options: list[Option]
    rarer: list[Option]
    exact: bool


@dataclass(frozen=True)
class Breakdown:
    total: int
    exact: bool
    facets: list[Facet]


def toggled(query: QueryDict, parameter: str, value: str) -> str:
    changed = query.copy()
    changed.pop("page", None)
    changed.setlist(parameter, sorted({*query.getlist(parameter)} - {""} ^ {value}))
    return f"?{changed.urlencode()}"


def facet(dimension: Dimension, counts: Counter[Any], exact: bool, query: QueryDict) -> Facet:
    chosen = {value.strip() for value in query.getlist(dimension.parameter)}
    counted = dict.fromkeys(chosen, 0) | {dimension.value(raw): n for raw, n in counts.items()}
    values = sorted(filter(None, counted), key=lambda v: (v not in chosen, -counted[v], v))
    if dimension.column == "severity":
        values.sort(key=lambda status: -STATUSES.get(status, 0))
    options = [
        Option(dimension.label(v), counted[v], v in chosen, toggled(query, dimension.parameter, v))
        for v in values[: MOST_OPTIONS * 4]
    ]
    return Facet(dimension.title, options[:MOST_OPTIONS], options[MOST_OPTIONS:], exact)


def break_down(filters: LocationFilter, query: QueryDict) -> Breakdown:
    tallies = filters.tallies()
    # Tally's columns are all in the list's index, and asking for its order makes planners use it.
    locations = filters.qs if tallies is None else filters.qs.order_by("listing_key")
    sample = list(locations.values_list(*COLUMNS)[: COUNTED + 1])
    total, sample_is_whole = min(len(sample), COUNTED), len(sample) <= COUNTED
    counts = {c: Counter(row[n] for row in sample[:COUNTED]) for n, c in enumerate(COLUMNS)}
    exact = set(COLUMNS if sample_is_whole else ())

    if tallies is not None:
        counts |= {column: Counter() for column in TALLIED}
        for count, *values in tallies.values_list("count", *TALLIED):
            for column, value in zip(TALLIED, values, strict=True):
                counts[column][value] += count
        total = counts["kind"].total()
        exact.update(TALLIED)

    facets = [facet(d, counts[d.column], d.column in exact, query) for d in DIMENSIONS]
    return Breakdown(total, "kind" in exact, [facet for facet in facets if facet.options])
