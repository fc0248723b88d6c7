"""Tables derived from a location's outlook and consumers, and rewritten whenever those change."""

import copy

from django.db import models

from certdash.inventory.models.certificates import Certificate
from certdash.inventory.models.clusters import Cluster
from certdash.inventory.models.locations import NEVER, Location, ObjectRow, Renewal


class FurtherExpiry(ObjectRow):
    """A certificate or revocation list that expires after the one that its location shows, such
    as a bundle's second CA. It gets its own row in the lists.

    The columns are named as Location's, so that one condition filters either table.
    """

    location = models.ForeignKey(Location, models.CASCADE, related_name="further")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    certificate = models.ForeignKey(Certificate, models.PROTECT, null=True, related_name="+")
    expires_at = models.DateTimeField()
    limited_by = models.ForeignKey(Certificate, models.PROTECT, null=True, related_name="+")
    fails_at = models.DateTimeField(null=True)
    fails_with = models.ForeignKey(Certificate, models.PROTECT, null=True, related_name="+")
    public_roots = models.BooleanField(default=False)
    severity = models.SmallIntegerField(default=0)
    manager = models.TextField(blank=True)
    consumer_count = models.IntegerField(default=0)
    listing_key = models.CharField(max_length=32, db_index=True)
    failure_key = models.CharField(max_length=32, default=NEVER, db_index=True)
    sort_name = models.CharField(max_length=40)
    renewal = models.CharField(max_length=16, choices=Renewal)

    # What a row of the list shows in place of its location's own values.
    SHOWN = (
        *("certificate", "expires_at", "limited_by_id", "fails_at", "fails_with"),
        *("severity", "renewal", "listing_key", "failure_key", "sort_name"),
    )

    def as_location(self, location: Location) -> Location:
        """For display only."""
        shown = copy.copy(location)
        for name in self.SHOWN:
            setattr(shown, name, getattr(self, name))
        shown.fault = ""
        return shown


class ServedHost(ObjectRow):
    """A host name for which a consumer serves a location. The object is that consumer."""

    location = models.ForeignKey(Location, models.CASCADE, related_name="hosts")
    host = models.CharField(max_length=255, db_index=True)


class Need(models.Model):
    """One of a set of certificates that locations need besides their own: the CAs above it, and
    the other entries of a bundle. `Location.needs` names the set, which thousands share."""

    digest = models.CharField(max_length=32)
    certificate = models.ForeignKey(Certificate, models.CASCADE, related_name="+", db_index=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["certificate", "digest"], name="one_need")]
