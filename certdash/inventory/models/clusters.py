import datetime as dt
import json

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from certdash.kube.targets import Target
from certdash.runtime.clock import is_future
from certdash.runtime.encryption import SealedField, unseal

# A scan is overdue when this many in a row have been missed.
MISSED_SCANS = 3
EARLIEST_OVERDUE = dt.timedelta(minutes=1)


class Cluster(models.Model):
    class Source(models.TextChoices):
        KUBECONFIG = "kubeconfig", "Kubeconfig on disk"
        IN_CLUSTER = "in-cluster", "In-cluster account"
        STORED = "stored", "Stored credentials"

    class Outcome(models.TextChoices):
        NONE = "", "Not scanned yet"
        COMPLETE = "complete", "Complete"
        PARTIAL = "partial", "Partial"
        FAILED = "failed", "Failed"

    name = models.CharField(max_length=253, unique=True)
    source = models.CharField(max_length=16, choices=Source, default=Source.KUBECONFIG)
    server = models.TextField(blank=True)
    kubeconfig = models.TextField(blank=True)
    context = models.TextField(blank=True)
    credentials = SealedField()
    namespaces = models.JSONField(default=list, blank=True)  # empty for the whole cluster
    needs_approval = models.BooleanField(default=False)
    added_at = models.DateTimeField(default=timezone.now)

    scan_due_at = models.DateTimeField(default=timezone.now)
    scan_lease = models.DateTimeField(null=True, blank=True)  # a worker is scanning until then
    scan_progress = models.TextField(blank=True)
    scanned_at = models.DateTimeField(null=True, blank=True)
    scan_seconds = models.FloatField(null=True, blank=True)
    scan_outcome = models.CharField(max_length=16, choices=Outcome, blank=True)
    scan_error = models.TextField(blank=True)
    last_good_scan_at = models.DateTimeField(null=True, blank=True)  # complete or partial
    watch_lease = models.DateTimeField(null=True, blank=True)

    # Rises whenever a location, consumer or finding of this cluster is written.
    revision = models.BigIntegerField(default=0)
    # When the read behind the stored inventory began; an older read is never stored over it.
    read_at = models.DateTimeField(null=True, blank=True)
    contacts = models.JSONField(default=dict, blank=True)  # namespace -> addresses

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("clusters:detail", args=[self.pk])

    def target(self, *, redact_errors: bool = True) -> Target:
        """Redact errors unless they go only to those who see the whole cluster."""
        if self.source == self.Source.IN_CLUSTER:
            return Target(in_cluster=True)
        if self.source == self.Source.STORED:
            return Target(document=json.loads(unseal(self.credentials)))
        return Target(self.kubeconfig or None, self.context or None, redact_errors=redact_errors)

    def is_overdue(self, now: dt.datetime | None = None) -> bool:
        missed = dt.timedelta(seconds=settings.CERTDASH_SCAN_SECONDS * MISSED_SCANS)
        since, now = self.last_good_scan_at or self.added_at, now or timezone.now()
        # A scan that is dated in the future had a wrong clock, so its age is unknown.
        return now - since > max(missed, EARLIEST_OVERDUE) or is_future(since, now)

    @property
    def as_of(self) -> dt.datetime | None:
        """When a scan or the watch last brought the stored inventory up to date."""
        return max(filter(None, (self.last_good_scan_at, self.read_at)), default=None)

    @property
    def is_scanning(self) -> bool:
        """A scan is running, or due and about to."""
        now = timezone.now()
        return self.scan_due_at <= now or bool(self.scan_lease and self.scan_lease > now)

    @property
    def is_watched(self) -> bool:
        return bool(self.watch_lease and self.watch_lease > timezone.now())


class SnapshotMetadata(models.Model):
    """The parts of a cluster's stored snapshot that are not locations, as JSON."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True)
    snapshot_json = models.TextField()


class Revision(models.Model):
    """The namespaces that one of a cluster's latest revisions wrote. See store/journal.py."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    slot = models.IntegerField()
    number = models.BigIntegerField()
    namespaces = models.JSONField(null=True)  # None for too many to list

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "slot"], name="one_revision")]
