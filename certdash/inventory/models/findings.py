from collections.abc import Collection

from django.db import models

from certdash.inventory.models.certificates import Certificate
from certdash.inventory.models.clusters import Cluster
from certdash.inventory.models.locations import Location, ObjectRow


class Severity(models.IntegerChoices):
    INFO = 1, "info"
    WARNING = 2, "warning"
    CRITICAL = 3, "critical"


# A location's status is the severity of its worst open finding, or ok.
STATUSES = {"ok": 0} | {str(severity.label): severity.value for severity in Severity}
STATUS_NAMES = {number: name for name, number in STATUSES.items()}
# Each means that a certificate stops working at its deadline.
EXPIRY_CODES = ("expiring", "expired", "chain-expires-first", "renewal-overdue")


class Resolution(models.TextChoices):
    RENEWED = "renewed"
    FIXED = "fixed"
    DELETED = "deleted"
    UNWATCHED = "unwatched"
    IGNORED = "ignored"
    RULE_CHANGED = "rule-changed"
    SUPERSEDED = "superseded"  # another finding now says what is wrong


# After any other resolution the problem may remain, so it is called closed and not resolved.
SOLVED = (Resolution.RENEWED, Resolution.FIXED, Resolution.DELETED)


class FindingQuerySet(models.QuerySet["Finding"]):
    def open(self) -> "FindingQuerySet":
        return self.filter(resolved_at=None)

    def within(self, namespaces: Collection[str] | None) -> "FindingQuerySet":
        return self if namespaces is None else self.filter(namespace__in=namespaces)

    def still_open(self) -> "FindingQuerySet":
        """Like `open`, for when another condition selects few rows. Written so that SQLite uses
        that condition's index instead of reading every open finding."""
        return self.exclude(resolved_at__isnull=False)


class Finding(ObjectRow):
    """One occurrence of a problem. One that comes back after it was resolved is a new row."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="findings")
    name = models.TextField(blank=True)
    key = models.TextField(blank=True)
    code = models.CharField(max_length=40)
    about = models.TextField(blank=True)
    severity = models.SmallIntegerField(choices=Severity)
    message = models.TextField()
    deadline = models.DateTimeField(null=True, blank=True)
    location = models.ForeignKey(
        Location, models.SET_NULL, null=True, blank=True, related_name="findings"
    )
    certificate = models.ForeignKey(
        Certificate, models.PROTECT, null=True, blank=True, related_name="findings"
    )
    consumer_count = models.IntegerField(default=0)  # its location's; see readmodel.py
    opened_at = models.DateTimeField()
    resolved_at = models.DateTimeField(null=True, blank=True)
    # Why it closed, as a code and a sentence. Both are empty for what an earlier release closed.
    resolution = models.CharField(
        max_length=16, choices=Resolution, blank=True, default="", db_default=""
    )
    resolution_detail = models.TextField(blank=True, default="", db_default="")

    acknowledged_by = models.TextField(blank=True)
    acknowledged_at = models.DateTimeField(null=True, blank=True)
    snoozed_until = models.DateTimeField(null=True, blank=True)
    snooze_reason = models.TextField(blank=True)

    objects = FindingQuerySet.as_manager()

    class Meta:
        indexes = [
            # Everything that a list of findings reads, in the order that it groups by.
            models.Index(
                fields=[
                    *("resolved_at", "severity", "code", "certificate"),
                    *("deadline", "snoozed_until", "cluster", "consumer_count", "id"),
                ],
                name="finding_by_fault",
            ),
            models.Index(fields=["namespace", "cluster", "resolved_at"], name="finding_by_place"),
        ]

    @property
    def is_solved(self) -> bool:
        return self.resolution in SOLVED
