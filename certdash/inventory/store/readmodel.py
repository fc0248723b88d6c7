"""What the store derives so that pages stay quick however many locations there are."""

import datetime as dt
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from django.db.models import Count, OuterRef, Subquery, TextField, Value
from django.db.models.functions import Coalesce

from certdash.discovery import snapshot
from certdash.discovery.parts import Namespaces
from certdash.inventory.models import (
    Bundle,
    Cluster,
    FacetCount,
    FurtherExpiry,
    Location,
    Renewal,
    SearchText,
)
from certdash.inventory.models.locations import FINGERPRINT_DIGITS, NEVER
from certdash.inventory.store.batches import BATCH, batches
from certdash.inventory.store.inserts import insert
from certdash.pki.certificates import printable
from certdash.rules.types import ExpiryStatus

# A bundle of more certificates than this stores its search text once for all copies.
LONG_BUNDLE = 8
# Sorts after every date.
UNKNOWN_EXPIRY = "z"
ALREADY = "0" * 14  # sorts before every date
FACET_COLUMNS = (*FacetCount.FIELDS, "issuer", "count")


def expiry_key(moment: dt.datetime) -> str:
    """The start of a listing key. It sorts as time does, under any collation."""
    utc = moment.astimezone(dt.UTC)
    return f"{utc.year:04}{utc:%m%d%H%M%S}"


def listing_columns(
    cluster: Cluster, location: snapshot.Location, status: ExpiryStatus
) -> dict[str, str]:
    """Location's listing columns.

    The listing key is the effective expiry and then the primary certificate, so one index both
    orders the inventory and brings copies together.
    """
    primary = next((c for c in location.certificates if c.sha256 == status.primary), None)
    if primary and status.expires_at:
        key = expiry_key(status.expires_at) + primary.sha256[:FINGERPRINT_DIGITS]
    else:  # a revocation list has a date but no certificate, and is not folded with its copies
        identity = repr((cluster.name, location.identity)).encode()
        start = expiry_key(status.expires_at) if status.expires_at else UNKNOWN_EXPIRY
        key = (start + hashlib.sha256(identity).hexdigest())[:32]
    name = primary.label if primary else location.ref.name
    renewal = _renewal(location, status)
    return {"listing_key": key, "sort_name": name.lower()[:40], "renewal": renewal.value}


def failure_key(listing_key: str, fails_at: dt.datetime | None, fault: str = "") -> str:
    """As the listing key, but with the date on which it stops working."""
    if not (fails_at or fault):
        return NEVER
    start = expiry_key(fails_at) if fails_at and not fault else ALREADY
    return start + listing_key[-FINGERPRINT_DIGITS:]


def _renewal(location: snapshot.Location, status: ExpiryStatus) -> Renewal:
    if status.ignored:
        return Renewal.IGNORED
    if location.removed:
        return Renewal.DELETED
    if not status.expires_at:
        return Renewal.UNKNOWN
    if status.quiet or status.public_roots:
        return Renewal.HARMLESS
    if status.renews:
        return Renewal.AUTOMATIC
    return Renewal.MANUAL


def save_search_text(written: Mapping[int, snapshot.Location]) -> None:
    """`written` holds, by row id, those that are new or whose content or consumers changed."""
    insert(
        [SearchText(location_id=pk, text=_words(location)) for pk, location in written.items()],
        replace_on=["location_id"],
    )
    if any(len(location.certificates) > LONG_BUNDLE for location in written.values()):
        _index_long_bundles()


def _words(location: snapshot.Location) -> str:
    ref = location.ref
    words = [f"{ref.namespace}/{ref.name}", location.key]
    # A consumer elsewhere is left out: a match would reveal it to someone who may not see it.
    for consumer in location.consumers:
        if consumer.ref.namespace == ref.namespace:
            words += [consumer.ref.name, *consumer.hosts]
    if len(location.certificates) <= LONG_BUNDLE:
        words += [word for c in location.certificates for word in (c.subject, c.issuer, *c.names)]
    words += [each.issuer for each in location.revocation_lists]
    return _joined(words)


def _joined(words: Iterable[str]) -> str:
    """Each word once, between newlines, so that a search can ask for a whole one."""
    return "\n" + "\n".join(map(printable, dict.fromkeys(words))).lower() + "\n"


def _index_long_bundles() -> None:
    for bundle in Bundle.objects.filter(size__gt=LONG_BUNDLE, search=""):
        entries = bundle.entries.values_list(
            "certificate__subject", "certificate__issuer", "certificate__names"
        )
        bundle.search = _joined(w for a, b, names in entries for w in (a, b, *names))
        bundle.save(update_fields=["search"])


@contextmanager
def recounting(cluster: Cluster, namespaces: Namespaces) -> Iterator[None]:
    """Goes around a change to locations in these namespaces, inside its transaction."""
    before = Counter() if namespaces is None else _count(cluster, namespaces)
    yield
    totals, rows = _count(cluster, namespaces), FacetCount.objects.filter(cluster=cluster)
    if namespaces is not None:
        if totals == before:
            return
        totals.subtract(before)
        if len(issuers := {values[-1] for values in totals}) <= BATCH:
            rows = rows.filter(issuer__in=issuers)
    stored = {row[1:]: row[0] for row in rows.values_list("pk", *FACET_COLUMNS)}
    if namespaces is not None:
        totals.update({row[:-1]: row[-1] for row in stored})
    # Only what differs is written: with self-signed certificates there is a row for each.
    counted = {(*values, count) for values, count in totals.items() if count > 0}
    for batch in batches(stored[row] for row in stored.keys() - counted):
        FacetCount.objects.filter(pk__in=batch).delete()
    new = (dict(zip(FACET_COLUMNS, row, strict=True)) for row in counted - stored.keys())
    insert([FacetCount(cluster=cluster, **values) for values in new])


def _count(cluster: Cluster, namespaces: Namespaces) -> Counter[tuple[object, ...]]:
    locations, further = cluster.locations.all(), FurtherExpiry.objects.filter(cluster=cluster)
    if namespaces is not None:
        locations = locations.filter(namespace__in=namespaces)
        further = FurtherExpiry.objects.filter(location__in=locations)
    issuer = Coalesce("certificate__issuer", Value(""), output_field=TextField())
    totals: Counter[tuple[object, ...]] = Counter()
    for table in locations, further:
        groups = table.values(*FacetCount.FIELDS, issuer=issuer)
        for *values, count in groups.annotate(count=Count("*")).values_list(*FACET_COLUMNS):
            totals[tuple(values)] += count
    return totals


def copy_consumer_counts(cluster: Cluster, namespaces: Namespaces) -> None:
    """Call after findings or consumers changed. Findings then sort by consumers without a
    join, which over ten thousand findings would double the time."""
    outdated = cluster.findings.still_open().within(namespaces).filter(location__isnull=False)
    counts = Location.objects.filter(pk=OuterRef("location")).values("consumer_count")
    outdated.exclude(consumer_count=Subquery(counts)).update(consumer_count=Subquery(counts))
