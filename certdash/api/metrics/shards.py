"""Keeps the series of locations and probes between scrapes, since most of them stay the same.

A shard is the compressed text for a few of one cluster's namespaces. It is written again when the
cluster's journal names one of them, or a date in it passes. The shards are in a file that the web
workers share, and that is only a cache: without it, a scrape is slower and no different.
"""

import json
import logging
import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from django.conf import settings
from django.db.models import Count, Q
from django.utils import timezone

from certdash.accounts.access import Access, Role
from certdash.api.metrics import blackbox, exporter, own
from certdash.api.metrics.exposition import Gauge, Moment, deflated
from certdash.inventory.models import Cluster, Location, ProbeResult
from certdash.inventory.store import journal
from certdash.runtime.processes.loops import LogThrottle

logger = logging.getLogger(__name__)

ROWS_IN_A_SHARD = 250
UNUSED_SECONDS = 3600
LOCK_SECONDS = 60
# The workers inherit it. After a restart the code may be newer, or the database a restored one.
SERVER_START = secrets.token_hex(8)
COLUMNS = (
    *("pk", "cluster__name", "kind", "namespace", "name", "key"),
    *("bundle", "expires_at", "renewal", "listing_key", "has_lists"),
)
SCHEMA = """
    PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 1000000;
    CREATE TABLE IF NOT EXISTS scope (key TEXT PRIMARY KEY, revision INTEGER, used_at REAL);
    CREATE TABLE IF NOT EXISTS shard (
        scope TEXT REFERENCES scope ON DELETE CASCADE,
        since REAL, until REAL, size INTEGER, namespaces TEXT, texts BLOB
    );
    CREATE INDEX IF NOT EXISTS shard_by_scope ON shard (scope);
"""

failure_log = LogThrottle()


def gauges(cluster: Cluster | None, namespaces: list[str], moment: Moment) -> Iterator[Gauge]:
    """Always the same ones, in the same order."""
    rows = {"cluster": cluster, "namespace__in": namespaces}
    stored = Location.objects.filter(public_roots=False, **rows)
    stored = stored.annotate(has_lists=Q(details_json__contains='"this_update":'))
    locations = list(stored.values_list(*COLUMNS, named=True))
    yield from own.expiry(locations)
    yield from exporter.families(locations, moment)
    yield from blackbox.families(ProbeResult.objects.filter(**rows))


def deflated_families(access: Access, clusters: list[Cluster]) -> Iterator[bytes]:
    """`clusters` must have been loaded before this, so that no row is older than its revision."""
    try:
        shards = read(cache_file(), access, clusters)
    except sqlite3.Error as error:
        if failure_log.should_log():
            logger.warning("Scrapes are slow, since %s cannot be used: %s.", cache_file(), error)
        if not isinstance(error, sqlite3.OperationalError):  # it is damaged
            with suppress(OSError):
                cache_file().unlink()
        shards = read(":memory:", access, clusters)
    for index, empty in enumerate(gauges(None, [], Moment(timezone.now()))):
        yield deflated(empty.header)
        yield from (texts[index] for texts in shards if texts[index])


def cache_file() -> Path:
    return settings.CERTDASH_HOME / "metrics-cache.sqlite3"


def read(file: Path | str, access: Access, clusters: list[Cluster]) -> list[list[bytes]]:
    shards = []
    with closing(sqlite3.connect(file, LOCK_SECONDS, isolation_level=None)) as cache:
        cache.executescript(SCHEMA)
        now = timezone.now().timestamp()
        cache.execute("DELETE FROM scope WHERE abs(used_at - ?) > ?", [now, UNUSED_SECONDS])
        for cluster in clusters:
            with cache:
                cache.execute("BEGIN IMMEDIATE")
                key = key_of(access, cluster)
                refresh(cache, key, access, cluster)
                stored = cache.execute("SELECT texts FROM shard WHERE scope = ?", [key])
                shards += [msgspec.msgpack.decode(texts) for [texts] in stored]
    return shards


def key_of(access: Access, cluster: Cluster) -> str:
    """Equal for those who see the same part of the cluster."""
    rights = (right for right in access.at_least(Role.VIEWER) if right.reaches(cluster.name))
    limits = sorted({right.namespaces for right in rights})
    scope = "all" if () in limits else limits
    return repr((SERVER_START, cluster.pk, cluster.added_at, cluster.name, scope))


def refresh(cache: sqlite3.Connection, key: str, access: Access, cluster: Cluster) -> None:
    now = timezone.now()
    known = cache.execute("SELECT revision FROM scope WHERE key = ?", [key]).fetchone()
    written = None
    if known and known[0] <= cluster.revision:
        written = (
            set() if known[0] == cluster.revision else journal.written_since(cluster, known[0])
        )
    cache.execute(
        "INSERT INTO scope VALUES (?, ?, ?) ON CONFLICT (key) "
        "DO UPDATE SET revision = excluded.revision, used_at = excluded.used_at",
        [key, cluster.revision, now.timestamp()],
    )
    columns = "rowid, since, until, size, namespaces"
    stored = cache.execute(f"SELECT {columns} FROM shard WHERE scope = ?", [key]).fetchall()
    kept, is_complete = set(), written == set()
    for rowid, since, until, size, names in stored:
        namespaces = json.loads(names)
        # The small ones are joined again, or new namespaces would each end up with their own.
        is_touched = written and (size < ROWS_IN_A_SHARD / 2 or not written.isdisjoint(namespaces))
        if written is None or is_touched or not since < now.timestamp() <= until:
            cache.execute("DELETE FROM shard WHERE rowid = ?", [rowid])
            is_complete = False
        else:
            kept.update(namespaces)
    for namespaces, size in () if is_complete else grouped(access, cluster, kept):
        moment = Moment(now)
        texts = [deflated(each.text()) for each in gauges(cluster, namespaces, moment)]
        row = [key, moment.since, moment.until, size, json.dumps(namespaces)]
        cache.execute(
            "INSERT INTO shard VALUES (?, ?, ?, ?, ?, ?)", [*row, msgspec.msgpack.encode(texts)]
        )


def grouped(access: Access, cluster: Cluster, kept: set[str]) -> Iterator[tuple[list[str], int]]:
    """The namespaces in scope that are in no shard, in groups, with each group's rows."""
    sizes: Counter[str] = Counter()
    for model in (Location, ProbeResult):
        rows = model.objects.filter(access.q(), cluster=cluster).order_by()
        sizes.update(dict(rows.values_list("namespace").annotate(Count("pk"))))
    group, size = [], 0
    for namespace in sorted(sizes.keys() - kept):
        group.append(namespace)
        size += sizes[namespace]
        if size >= ROWS_IN_A_SHARD:
            yield group, size
            group, size = [], 0
    if group:
        yield group, size
