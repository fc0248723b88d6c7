import datetime as dt
from collections.abc import Iterator
from zoneinfo import ZoneInfo

from django.db import models

from certdash.discovery.names import namespace_matches
from certdash.inventory.models.clusters import Cluster

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Policy(models.Model):
    class Effect(models.TextChoices):
        DISABLED = "disabled"
        AUDIT = "audit"
        REMEDIATE = "remediate"
        RESTART = "restart", "Restart on change"

    ACTING = (Effect.REMEDIATE, Effect.RESTART)  # these write, and so need a window

    name = models.CharField(max_length=100, unique=True)
    effect = models.CharField(max_length=16, choices=Effect, default=Effect.AUDIT)
    cluster = models.ForeignKey(Cluster, models.CASCADE, null=True, blank=True)  # null: all
    namespaces = models.JSONField(default=list, blank=True)  # names or globs; empty: all
    warning_days = models.PositiveIntegerField(null=True, blank=True)
    max_lifetime_days = models.PositiveIntegerField(null=True, blank=True)
    min_rsa_bits = models.PositiveIntegerField(null=True, blank=True)
    min_ec_bits = models.PositiveIntegerField(null=True, blank=True)
    allowed_issuers = models.JSONField(default=list, blank=True)
    # What a remediation asks, as in goals.FromIssuer. Empty: the CA's key in the cluster.
    issuer = models.CharField(max_length=300, blank=True, default="")

    # certdash.io annotations for objects that a team cannot edit: patterns of NAME or KIND/NAME.
    annotated_objects = models.JSONField(default=list, blank=True)
    annotations = models.JSONField(default=dict, blank=True)

    # The maintenance window opens on these days (Monday is 0). With none it never opens.
    window_days = models.JSONField(default=list, blank=True)
    window_start = models.TimeField(default=dt.time(2))
    window_hours = models.PositiveSmallIntegerField(default=4)
    window_zone = models.CharField(max_length=64, default="UTC")
    changed_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def covers(self, cluster: Cluster, namespace: str) -> bool:
        in_cluster = self.cluster_id in (None, cluster.pk)
        return in_cluster and namespace_matches(namespace, self.namespaces)

    @property
    def acts(self) -> bool:
        return self.effect in self.ACTING

    @property
    def has_limits(self) -> bool:
        """Whether a certificate can breach it; days of warning alone are no limit."""
        sizes = (self.max_lifetime_days, self.min_rsa_bits, self.min_ec_bits)
        return any(sizes) or bool(self.allowed_issuers)

    def windows(self, now: dt.datetime) -> Iterator[tuple[dt.datetime, dt.datetime]]:
        """The start and end of each window in the coming week, beginning with an open one."""
        zone = ZoneInfo(self.window_zone)
        today = now.astimezone(zone).date()
        for day in (today + dt.timedelta(days=offset) for offset in range(-2, 8)):
            # In UTC, so that a window keeps its length on the night the clocks change.
            start = dt.datetime.combine(day, self.window_start, zone).astimezone(dt.UTC)
            end = start + dt.timedelta(hours=self.window_hours)
            if day.weekday() in self.window_days and now < end:
                yield start, end

    def in_window(self, now: dt.datetime) -> bool:
        return any(start <= now for start, _ in self.windows(now))

    def describe_window(self) -> str:
        if not self.window_days:
            return "never"
        days = ", ".join(WEEKDAYS[day] for day in sorted(self.window_days))
        days = "Daily" if len(self.window_days) == len(WEEKDAYS) else days
        return f"{days} from {self.window_start:%H:%M} {self.window_zone} for {self.window_hours} h"
