"""Merges a fresh snapshot into the stored one, evaluates it and writes the difference."""

import datetime as dt
import logging

import msgspec
from django.conf import settings
from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from certdash.discovery.history import carry_over
from certdash.discovery.served_only import with_probes
from certdash.discovery.snapshot import Gap, Ref, Snapshot
from certdash.errors import CertdashError
from certdash.inventory import models
from certdash.inventory.policies import policy_lookup
from certdash.inventory.signals import snapshot_recorded
from certdash.inventory.store import content, findings, locations, readmodel
from certdash.inventory.store.history import save_history
from certdash.inventory.store.inserts import refresh_statistics
from certdash.inventory.store.loading import StoredSnapshot, load
from certdash.inventory.store.probes import schedule_rechecks
from certdash.inventory.store.rotating import excuse_stale_pods
from certdash.rules.assess import assess
from certdash.rules.types import Assessment

logger = logging.getLogger(__name__)

ATTEMPTS = 8
CLOCK_SKEW = dt.timedelta(minutes=1)


class ConcurrentWrite(Exception):
    """Another process wrote this cluster since it was loaded."""


def failed_snapshot(cluster: models.Cluster, reason: str) -> Snapshot:
    return Snapshot(cluster.name, gaps=(Gap("", "", reason),))


class Recorder:
    """Remembers what it stored, so that a watch need not load it again for each change."""

    def __init__(self, cluster: models.Cluster) -> None:
        self.cluster = cluster
        self.stored: StoredSnapshot | None = None
        self.issuers: dict[str, str] = {}
        self.authorities: content.Certificates = ()

    def record(
        self,
        fresh: Snapshot | None,
        now: dt.datetime | None = None,
        read_at: dt.datetime | None = None,
    ) -> Snapshot:
        """Store `fresh`, whose read began at `read_at`, and return the inventory as it now is.

        With None, what is stored is evaluated again, with the probes' latest results.
        """
        now = now or timezone.now()
        for _ in range(ATTEMPTS):
            try:
                snapshot = self._attempt(fresh, now, read_at or now)
            except ConcurrentWrite:
                logger.debug(
                    "Another process wrote %s meanwhile; evaluating it again.", self.cluster
                )
                continue
            snapshot_recorded.send_robust(Recorder, cluster=self.cluster, snapshot=snapshot)
            return snapshot
        raise CertdashError(f"Cluster {self.cluster} changed too fast for its scan to be stored.")

    def is_behind(self, revision: int) -> bool:
        return self.stored is not None and self.stored.revision < revision

    def catch_up(self) -> None:
        """Load what another process wrote, so that the next change does not wait for that."""
        if self.stored:
            self._load(self.stored.snapshot)

    def _load(self, similar: Snapshot) -> StoredSnapshot:
        parsed = (c for location in similar.locations for c in location.certificates)
        self.stored = load(self.cluster, content.CertificateCache(parsed))
        return self.stored

    def _attempt(self, fresh: Snapshot | None, now: dt.datetime, read_at: dt.datetime) -> Snapshot:
        cluster = self.cluster
        cluster.refresh_from_db(fields=["revision", "read_at"])
        stored = self.stored
        if stored is None or stored.revision != cluster.revision:
            stored = self._load(fresh or Snapshot(cluster.name))

        # A read dated in the future had a wrong clock, and must not block every later read.
        latest = max(now, timezone.now()) + CLOCK_SKEW
        if fresh is None:
            snapshot = stored.snapshot
        elif cluster.read_at and read_at < cluster.read_at <= latest:
            # A later read is already stored. Evaluate it again, since time has passed.
            snapshot, read_at = stored.snapshot, cluster.read_at
        else:
            snapshot = carry_over(stored.snapshot, fresh, cluster.read_at, now)
        snapshot = with_probes(snapshot, stored.snapshot.probes)
        self.authorities = content.CertificateCache(self.authorities).authorities_outside(cluster)
        assessment = assess(
            snapshot,
            now,
            policy_for=policy_lookup(cluster),
            known_cas=self.authorities,
            published_keys=settings.CERTDASH_PUBLISHED_KEYS,
        )
        has_failed = fresh is None or any(not gap.kind and not gap.namespace for gap in fresh.gaps)
        as_of = (cluster.read_at if has_failed else read_at) or now
        assessment = excuse_stale_pods(cluster, assessment, as_of)
        self._write(stored, snapshot, assessment, now, None if has_failed else read_at)
        schedule_rechecks(cluster, snapshot, assessment.findings, fresh)
        return snapshot

    def _write(
        self,
        stored: StoredSnapshot,
        snapshot: Snapshot,
        assessment: Assessment,
        now: dt.datetime,
        read_at: dt.datetime | None,
    ) -> None:
        cluster = self.cluster
        rows = locations.evaluated_rows(cluster, stored.rows, snapshot, assessment)
        difference = locations.Difference(stored.rows, rows)
        own = cluster.findings.exclude(code__in=findings.EXTERNAL_CODES)
        finding_changes = findings.FindingChanges(own, assessment.findings)
        finding_changes.explain(cluster, rows, assessment.findings, now)
        issuers = assessment.issuers
        issuances = content.unsaved_issuances(dict(issuers.items() - self.issuers.items()))
        metadata = replace(snapshot, locations=(), probes=())
        metadata_changed = metadata != replace(stored.snapshot, locations=(), probes=())
        revision = stored.revision + bool(
            difference or finding_changes or issuances or metadata_changed
        )

        def location_id(ref: Ref, key: str) -> int | None:
            return rows[ref, key].pk if (ref, key) in rows else None

        with transaction.atomic():
            unchanged = models.Cluster.objects.filter(
                pk=cluster.pk, revision=stored.revision, read_at=cluster.read_at
            )
            watched_since, read_at = cluster.read_at, read_at or cluster.read_at
            if not unchanged.update(revision=revision, read_at=read_at, contacts=snapshot.contacts):
                raise ConcurrentWrite
            changed = [row.location for row in difference.changed]
            earlier = [version.certificates for one in changed for version in one.earlier]
            content.save_bundles([*(one.certificates for one in changed), *earlier])
            save_history(cluster, difference, stored.snapshot, watched_since, now)
            content.save_issuances(issuances)
            for row in locations.save_difference(cluster, difference):
                rows[row.location.identity] = row
            findings.save_findings(cluster, finding_changes, location_id, now)
            if difference or finding_changes:
                readmodel.copy_consumer_counts(cluster)
            if metadata_changed:
                defaults = {"snapshot_json": msgspec.json.encode(metadata).decode()}
                models.SnapshotMetadata.objects.update_or_create(cluster=cluster, defaults=defaults)
        cluster.revision, cluster.read_at = revision, read_at
        self.stored, self.issuers = StoredSnapshot(revision, snapshot, rows), issuers
        refresh_statistics(len(difference.changed))


def record(
    cluster: models.Cluster,
    snapshot: Snapshot,
    now: dt.datetime | None = None,
    read_at: dt.datetime | None = None,
) -> Snapshot:
    return Recorder(cluster).record(snapshot, now, read_at)
