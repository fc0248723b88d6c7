"""Reads a cluster's stored snapshot back, with the rows that hold it."""

import datetime as dt
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from certdash.discovery.snapshot import Consumer, Location, Ref, Snapshot
from certdash.inventory import models
from certdash.inventory.store.content import Library
from certdash.rules.types import ExpiryStatus

Identity = tuple[Ref, str]

STANDING_COLUMNS = ("certificate", "expires_at", "limited_by", "public_roots", "quiet")
LISTING_COLUMNS = ("listing_key", "sort_name", "renewal")


class Row(NamedTuple):
    """One stored location."""

    pk: int
    location: Location
    standing: ExpiryStatus
    severity: int
    listing: dict[str, str]


@dataclass
class Stored:
    revision: int
    snapshot: Snapshot
    rows: dict[Identity, Row]


def standing_from(
    lead: str | None,
    expires_at: dt.datetime | None,
    limited_by: str | None,
    public_roots: bool,
    quiet: bool,
) -> ExpiryStatus:
    return ExpiryStatus(lead or "", expires_at, limited_by or "", public_roots, quiet)


def load_consumers(cluster: models.Cluster) -> dict[int, list[Consumer]]:
    decode = msgspec.json.Decoder(Consumer).decode
    rows = models.Consumer.objects.filter(location__cluster=cluster).order_by("pk")
    consumers = defaultdict(list)
    for location, facts in rows.values_list("location", "facts").iterator():
        consumers[location].append(decode(facts))
    return consumers


def load_rows(cluster: models.Cluster, library: Library) -> dict[Identity, Row]:
    columns = ("bundle", "previous", "pk", "facts", "severity", *STANDING_COLUMNS, *LISTING_COLUMNS)
    records = list(models.Location.objects.filter(cluster=cluster).values_list(*columns))
    bundles = library.bundles({digest for record in records for digest in record[:2] if digest})
    consumers = load_consumers(cluster)
    decode = msgspec.json.Decoder(Location).decode
    rows = {}
    for bundle, previous, pk, facts, severity, *derived in records:
        standing = standing_from(*derived[: len(STANDING_COLUMNS)])
        listing = dict(zip(LISTING_COLUMNS, derived[len(STANDING_COLUMNS) :], strict=True))
        standing = replace(standing, renews=listing["renewal"] == "automatic")
        location = replace(
            decode(facts),
            certificates=bundles.get(bundle, ()),
            previous=bundles.get(previous, ()),
            consumers=tuple(consumers.get(pk, ())),
        )
        rows[location.identity] = Row(pk, location, standing, severity, listing)
    return rows


def load(cluster: models.Cluster, library: Library) -> Stored:
    # The revision is read first: a write that lands meanwhile then shows as a lost race.
    revision = models.Cluster.objects.values_list("revision", flat=True).get(pk=cluster.pk)
    rows = load_rows(cluster, library)
    wiring = models.Wiring.objects.filter(cluster=cluster).first()
    rest = msgspec.json.decode(wiring.facts, type=Snapshot) if wiring else Snapshot(cluster.name)
    locations = tuple(rows[identity].location for identity in sorted(rows))
    return Stored(revision, replace(rest, cluster=cluster.name, locations=locations), rows)


def load_snapshot(cluster: models.Cluster) -> Snapshot:
    return load(cluster, Library()).snapshot
