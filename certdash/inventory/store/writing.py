"""Writes what an evaluation changes, in one transaction."""

import datetime as dt
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from django.db import IntegrityError, transaction
from django.db.models import F
from msgspec.structs import replace

from certdash.discovery.parts import differing
from certdash.discovery.snapshot import Ref
from certdash.inventory import models
from certdash.inventory.store import content, findings, journal, locations, readmodel
from certdash.inventory.store.cache import StoredInventory
from certdash.inventory.store.evaluation import Evaluation
from certdash.inventory.store.freeing import free_large_bundles
from certdash.inventory.store.history import save_history
from certdash.inventory.store.inserts import refresh_statistics


class ConcurrentWrite(Exception):
    """Another process wrote this cluster since it was loaded."""


@contextmanager
def writing() -> Iterator[None]:
    try:
        with transaction.atomic():
            yield
    except IntegrityError as error:
        if "foreign key" not in str(error).lower():
            raise
        raise ConcurrentWrite from error  # another cluster's CA was freed since it was loaded


class Write:
    def __init__(
        self,
        cluster: models.Cluster,
        stored: StoredInventory,
        evaluation: Evaluation,
        now: dt.datetime,
    ) -> None:
        self.cluster, self.stored, self.now = cluster, stored, now
        self.namespaces, snapshot, assessment = evaluation
        before = stored.rows(self.namespaces)
        self.rows = locations.evaluated_rows(cluster, before, evaluation)
        self.difference = locations.Difference(before, self.rows)
        own = cluster.findings.within(self.namespaces).exclude(code__in=findings.EXTERNAL_CODES)
        self.findings = findings.FindingChanges(own, assessment.findings)
        self.findings.explain(cluster, self.rows, assessment.findings, now)
        self.issuances = content.unsaved_issuances(assessment.issuers)
        self.metadata = replace(snapshot, cluster=cluster.name, locations=(), probes=())

    def differing(self) -> set[str] | None:
        """The namespaces in which there is something to write. None if it concerns them all."""
        found = differing(self.stored.metadata, self.metadata)
        return (
            None if found is None else found | self.difference.namespaces | self.findings.namespaces
        )

    def commit(self, read_at: dt.datetime | None) -> None:
        """`read_at` is None if nothing was read."""
        cluster, stored, metadata = self.cluster, self.stored, self.metadata
        metadata_changed = metadata != stored.metadata
        changes = bool(self.difference or self.findings or self.issuances or metadata_changed)
        revision, read_at = stored.revision + changes, read_at or cluster.read_at
        own = models.Cluster.objects.filter(pk=cluster.pk)
        with writing():
            unchanged = own.filter(revision=stored.revision, read_at=cluster.read_at)
            if not unchanged.update(revision=revision, read_at=read_at):
                raise ConcurrentWrite
            if changes:
                self._save(revision)
            if metadata.contacts != stored.metadata.contacts:
                own.update(contacts=metadata.contacts)
            if metadata_changed:
                defaults = {"snapshot_json": msgspec.json.encode(metadata).decode()}
                models.SnapshotMetadata.objects.update_or_create(cluster=cluster, defaults=defaults)
        cluster.revision, cluster.read_at = revision, read_at
        stored.revision, stored.metadata = revision, metadata
        stored.put(self.namespaces, self.rows)
        refresh_statistics(len(self.difference.changed))
        free_large_bundles(self.difference)

    def commit_around_others(self) -> None:
        """For the stored inventory evaluated again, which a busy watch would overtake for ever.

        Leaves out the namespaces that others have evaluated and written since it was loaded.
        """
        own = models.Cluster.objects.filter(pk=self.cluster.pk)
        with writing():
            own.update(revision=F("revision"))  # this takes the cluster's row lock
            if (written := journal.written_since(self.cluster, self.stored.revision)) is None:
                raise ConcurrentWrite
            self.difference.leave_out(written)
            self.findings.leave_out(written)
            if self.difference or self.findings:
                own.update(revision=F("revision") + 1)
                self.issuances = {}
                self._save(None)

    def _save(self, revision: int | None) -> None:
        cluster, difference, rows = self.cluster, self.difference, self.rows

        def location_id(ref: Ref, key: str) -> int | None:
            return rows[ref, key].pk if (ref, key) in rows else None

        changed = [row.location for row in difference.changed]
        earlier = [version.certificates for one in changed for version in one.earlier]
        content.save_bundles([*(one.certificates for one in changed), *earlier])
        save_history(cluster, difference, self.stored.metadata, cluster.read_at, self.now)
        content.save_issuances(self.issuances)
        for row in locations.save_difference(cluster, difference, self.namespaces):
            rows[row.location.identity] = row
        findings.save_findings(cluster, self.findings, location_id, self.now)
        written = difference.namespaces | self.findings.namespaces
        if written:
            readmodel.copy_consumer_counts(cluster, self.namespaces)
        journal.note(cluster, written.union(self.namespaces or ()), revision)
