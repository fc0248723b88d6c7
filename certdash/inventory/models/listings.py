"""Tables that serve the lists. readmodel.py derives the first two from the locations."""

from django.conf import settings
from django.db import models

from certdash.inventory.models.clusters import Cluster
from certdash.inventory.models.locations import Location


class SearchText(models.Model):
    """A location's words in lower case, in a table narrow enough to read whole at each key press.

    A long bundle's words are in Bundle.search instead, once for all its copies.
    """

    location = models.OneToOneField(
        Location, models.CASCADE, primary_key=True, related_name="search"
    )
    text = models.TextField()


class FacetCount(models.Model):
    """How many locations share these values. The columns are named as Location's, so that one
    condition filters either table; `issuer` is that of its certificate."""

    FIELDS = ("kind", "manager", "severity", "renewal", "public_roots")

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    kind = models.TextField()
    manager = models.TextField()
    severity = models.SmallIntegerField()
    renewal = models.CharField(max_length=16)
    public_roots = models.BooleanField()
    issuer = models.TextField(default="")
    count = models.IntegerField()


class SavedView(models.Model):
    """One person's named inventory filter."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    name = models.CharField(max_length=60)
    query = models.TextField()

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["user", "name"], name="one_saved_view")]
