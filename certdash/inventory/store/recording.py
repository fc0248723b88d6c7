"""Merges a fresh snapshot into the stored one, evaluates it and writes the difference."""

import datetime as dt
import logging
from collections.abc import Callable
from typing import TypeVar

from django.conf import settings
from django.utils import timezone
from msgspec.structs import replace

from certdash.discovery.history import carry_over
from certdash.discovery.parts import Namespaces, Watched
from certdash.discovery.snapshot import Gap, Snapshot
from certdash.errors import CertdashError
from certdash.inventory import models
from certdash.inventory.policies import policy_lookup
from certdash.inventory.published_keys import published_keys
from certdash.inventory.signals import snapshot_recorded
from certdash.inventory.store import content
from certdash.inventory.store.cache import StoredInventory
from certdash.inventory.store.churn import within_budget
from certdash.inventory.store.evaluation import Evaluation, Inputs, PartialEvaluator, evaluate
from certdash.inventory.store.probes import schedule_rechecks
from certdash.inventory.store.rotating import excuse_stale_pods
from certdash.inventory.store.writing import ConcurrentWrite, Write

logger = logging.getLogger(__name__)
T = TypeVar("T")

ATTEMPTS = 8
CLOCK_SKEW = dt.timedelta(minutes=1)
# Scans notice that time passes. After so many were missed, a watch evaluates everything itself.
MISSED_SCANS = 2
FEW_NAMESPACES = 20  # so many more do not delay a change


def failed_snapshot(cluster: models.Cluster, reason: str) -> Snapshot:
    return Snapshot(cluster.name, gaps=(Gap("", "", reason),))


class Recorder:
    """Remembers what it stored, so that a watch need not load or evaluate it all for a change."""

    def __init__(self, cluster: models.Cluster) -> None:
        self.cluster = cluster
        self.stored: StoredInventory | None = None
        self.partial: PartialEvaluator | None = None
        self.watched: Watched | None = None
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
        moment, self.partial = now or timezone.now(), None
        return self._retry(lambda lost: self._scan(fresh, moment, read_at or moment, lost))

    def record_watched(
        self, watched: Watched, read_at: dt.datetime, now: dt.datetime | None = None
    ) -> None:
        """As `record`, but evaluates only what the changes since the last call concern."""
        self.watched = watched
        self._retry(lambda lost: self._follow(watched, now or timezone.now(), read_at))

    def _retry(self, attempt: Callable[[int], T]) -> T:
        for lost in range(ATTEMPTS):
            try:
                return attempt(lost)
            except ConcurrentWrite:
                logger.debug(
                    "Another process wrote %s meanwhile; evaluating it again.", self.cluster
                )
        raise CertdashError(f"Cluster {self.cluster} changed too fast for its scan to be stored.")

    def is_behind(self, revision: int) -> bool:
        return self.stored is not None and self.stored.revision < revision

    def catch_up(self, fresh: Snapshot | None = None) -> StoredInventory:
        """Loads what other processes wrote."""
        cluster, stored = self.cluster, self.stored
        cluster.refresh_from_db(fields=["revision", "read_at", "scanned_at"])
        if stored and stored.revision == cluster.revision:
            return stored
        if stored and (concerned := stored.catch_up(cluster)) is not None:
            if self.partial:
                self.partial.outdated.update(concerned)
            return stored
        similar = fresh or (stored.snapshot(None) if stored else Snapshot(cluster.name))
        self.stored = self.partial = stored = None  # freed before their successors are made
        self.stored = StoredInventory(cluster, similar.locations)
        return self.stored

    def _is_overtaken(self, read_at: dt.datetime, now: dt.datetime) -> bool:
        """Whether a later read is already stored."""
        # A read dated in the future had a wrong clock, and must not block every later read.
        latest, stored_read = max(now, timezone.now()) + CLOCK_SKEW, self.cluster.read_at
        return bool(stored_read and read_at < stored_read <= latest)

    def _inputs(self, fresh: Snapshot | None) -> Inputs:
        cluster = self.cluster
        self.authorities = content.CertificateCache(self.authorities).authorities_outside(cluster)
        policies = list(models.Policy.objects.order_by("pk").values_list())
        published = published_keys([fresh] if fresh else [])
        return Inputs(policies, policy_lookup(cluster), self.authorities, published)

    def _scan(
        self, fresh: Snapshot | None, now: dt.datetime, read_at: dt.datetime, lost: int
    ) -> Snapshot:
        cluster, stored = self.cluster, self.catch_up(fresh)
        # Even then it is evaluated again, since time has passed.
        new = None if self._is_overtaken(read_at, now) else fresh

        def source(_: Namespaces) -> Snapshot:
            return joined(cluster, stored, None, new, now)

        evaluation = evaluate(source, None, self._inputs(fresh), now)[0]
        was_read = new and not has_failed(new)
        evaluation = self._excused(evaluation, (read_at if was_read else cluster.read_at) or now)
        write = Write(cluster, stored, evaluation, now)
        if lost and new is None:
            self.stored = None
            write.commit_around_others()
        else:
            write.commit(read_at if was_read else None)
        self._announce(evaluation, fresh)
        return evaluation.snapshot

    def _follow(self, watched: Watched, now: dt.datetime, read_at: dt.datetime) -> None:
        stored = self.catch_up(watched.snapshot)
        if self._is_overtaken(read_at, now):
            return  # that read saw these changes too, and the next call goes over them again
        evaluation, partial = self._evaluate_changes(watched, stored, now)
        excused = self._excused(evaluation, read_at)
        Write(self.cluster, stored, excused, now).commit(read_at)
        # These become warnings once their rotation has ended, whatever the next change is.
        pairs = zip(evaluation.assessment.findings, excused.assessment.findings, strict=True)
        partial.settle({old.ref.namespace for old, new in pairs if old is not new})
        self.partial = partial
        self._announce(excused, watched.snapshot)

    def prepare(self, now: dt.datetime | None = None) -> None:
        """For an idle watch: does now what another process's write would add to the next change."""
        stored, now = self.catch_up(), now or timezone.now()
        if self.watched and not (self.partial and len(self.partial.outdated) <= FEW_NAMESPACES):
            evaluation, partial = self._evaluate_changes(self.watched, stored, now)
            # Nothing is written: the other process may have seen a change that is yet to arrive.
            differing = Write(self.cluster, stored, evaluation, now).differing()
            partial.settle(differing or set())
            self.partial = None if differing is None else partial

    def _evaluate_changes(
        self, watched: Watched, stored: StoredInventory, now: dt.datetime
    ) -> tuple[Evaluation, PartialEvaluator]:
        def source(namespaces: Namespaces) -> Snapshot:
            fresh = watched.snapshot if namespaces is None else watched.part(namespaces)
            return joined(self.cluster, stored, namespaces, fresh, now)

        partial, self.partial = self.partial, None
        if partial and partial.notice(watched) and self._is_recent(partial.began, now):
            is_alike = partial.accepts(self._inputs(watched.part(partial.outdated)))
            if is_alike and (evaluation := partial.evaluate(source, stored, now)):
                self.partial = partial
                return evaluation, partial
        partial = PartialEvaluator(watched, self._inputs(watched.snapshot), now)
        evaluation, facts = evaluate(source, None, partial.inputs, now)
        partial.index.fill(facts)
        return evaluation, partial

    def _is_recent(self, evaluated_at: dt.datetime, now: dt.datetime) -> bool:
        patience = dt.timedelta(seconds=settings.CERTDASH_SCAN_SECONDS * MISSED_SCANS)
        times = filter(None, (evaluated_at, self.cluster.scanned_at))
        return evaluated_at <= now and any(abs(now - each) < patience for each in times)

    def _excused(self, evaluation: Evaluation, as_of: dt.datetime) -> Evaluation:
        assessment = excuse_stale_pods(self.cluster, evaluation.assessment, as_of)
        return evaluation._replace(assessment=assessment)

    def _announce(self, evaluation: Evaluation, fresh: Snapshot | None) -> None:
        namespaces, snapshot, assessment = evaluation
        schedule_rechecks(self.cluster, snapshot, assessment.findings, fresh)
        snapshot_recorded.send_robust(
            Recorder, cluster=self.cluster, snapshot=snapshot, namespaces=namespaces
        )


def has_failed(fresh: Snapshot) -> bool:
    return any(not gap.kind and not gap.namespace for gap in fresh.gaps)


def joined(
    cluster: models.Cluster,
    inventory: StoredInventory,
    namespaces: Namespaces,
    fresh: Snapshot | None,
    now: dt.datetime,
) -> Snapshot:
    stored = inventory.snapshot(namespaces)
    if fresh is None:
        return stored
    fresh = within_budget(cluster, stored, fresh, namespaces, now)
    return replace(carry_over(stored, fresh, cluster.read_at, now), probes=stored.probes)


def record(
    cluster: models.Cluster,
    snapshot: Snapshot,
    now: dt.datetime | None = None,
    read_at: dt.datetime | None = None,
) -> Snapshot:
    return Recorder(cluster).record(snapshot, now, read_at)
