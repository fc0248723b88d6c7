"""One runner at a time holds a rotation's lease, and only that runner may update its rows."""

import datetime as dt
import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from certdash.kube.client import Client
from certdash.pki import reading
from certdash.pki.certificates import Certificate
from certdash.rotation.actions.opened import read_opened
from certdash.rotation.clusters import preflight
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.models import Rotation
from certdash.rotation.plan import Contents
from certdash.rotation.runner.clock import Clock
from certdash.runtime.clock import JumpDetector
from certdash.runtime.db.connection import release_connection
from certdash.runtime.jobs.leases import DURATION, Lease


def liveness_file(token: str) -> Path:
    return settings.CERTDASH_HOME / f"runner-{token}.lock"


def has_died(token: str) -> bool:
    """A runner locks a file while it lives, so in the same data folder its death shows at once."""
    try:
        with liveness_file(token).open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    liveness_file(token).unlink(missing_ok=True)
    return True


class RunnerLease(Lease):
    """Its proof is the runner's token, since each write to a cluster moves its expiry time too."""

    token = ""

    def held(self) -> QuerySet[Any]:
        return self.row.filter(runner=self.token)


@contextmanager
def claim(rotation_id: int) -> Iterator[str]:
    """Takes the lease and yields its token, or yields "" if another runner holds it."""
    row = Rotation.objects.filter(pk=rotation_id)
    holder = row.values_list("runner", flat=True).first()
    if holder and has_died(holder):
        row.filter(runner=holder).update(lease_until=None)
    token = secrets.token_hex(16)
    with liveness_file(token).open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            if (lease := RunnerLease.take(row, "lease_until", runner=token)) is None:
                yield ""
                return
            lease.token = token
            with lease:
                yield token
        finally:
            liveness_file(token).unlink(missing_ok=True)


class LeaseLost(Exception):
    """Another runner has taken over."""


class RunContext:
    """What one runner has while it holds a rotation's lease."""

    def __init__(
        self, rotation: Rotation, token: str, connections: Connections, clock: Clock
    ) -> None:
        self.rotation, self.token, self.connections = rotation, token, connections
        self.clock = clock
        self.steps = list(rotation.steps.all())
        self.objects_to_lock = sorted(preflight.locked_by(step.action for step in self.steps))
        self.reader = reading.Reader()
        self.first_to_expire: dict[int, Certificate | None] = {}  # see validity.py
        self._jumps = JumpDetector()
        self._clock_set_at: dt.datetime | None = None

    def clock_set_at(self) -> dt.datetime | None:
        """When the clock last jumped during this run. Waits and timeouts then begin again."""
        if self._jumps.has_jumped():
            self._clock_set_at = self.clock.now()
        return self._clock_set_at

    @cached_property
    def contents(self) -> Contents:
        return self.rotation.decrypted_values()

    def read(self, value: str) -> reading.Contents:
        """What the value with this digest holds."""
        if not value:
            return reading.NOTHING
        return read_opened(self.contents, value) or self.reader.read(self.contents[value])

    @property
    def has_changed_cluster(self) -> bool:
        return any(step.may_have_changed for step in self.steps)

    def extend_lease(self) -> None:
        """Before each write to a cluster: proves the lease, and keeps it while that is sent."""
        self.update(lease_until=timezone.now() + DURATION)
        release_connection()

    def client(self, cluster: str) -> Client:
        return self.connections.client(cluster, self.rotation.plan.servers[cluster])

    @contextmanager
    def fenced(self) -> Iterator[None]:
        """A transaction that locks the row, and fails if this runner has been replaced."""
        with transaction.atomic():
            self.update(runner=self.token)
            yield

    def update(self, **columns: Any) -> None:
        if not Rotation.objects.filter(pk=self.rotation.pk, runner=self.token).update(**columns):
            raise LeaseLost
        for name, value in columns.items():
            setattr(self.rotation, name, value)

    @property
    def actor(self) -> str:
        """The user in whose name writes are audited."""
        rotation = self.rotation
        return (rotation.in_rollback and rotation.stopped_by) or rotation.started_by
