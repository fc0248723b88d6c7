import datetime as dt

from django.db import models
from django.urls import reverse
from django.utils import timezone

from certdash.discovery.snapshot import Ref
from certdash.inventory.models import Cluster
from certdash.rotation.models.rotations import Rotation
from certdash.runtime.encryption import SealedField


class PlanRequestQuerySet(models.QuerySet["PlanRequest"]):
    def open(self) -> "PlanRequestQuerySet":
        return self.filter(rotation=None, error="")


class PlanRequest(models.Model):
    """A plan or an undo that a page asked for. Both read the cluster, so no request waits on one.

    It ends with a rotation or with an error.
    """

    KEPT_FOR = dt.timedelta(days=1)

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    kind = models.TextField()
    namespace = models.TextField(blank=True)
    name = models.TextField()
    key = models.TextField(blank=True)
    method = models.CharField(max_length=16)  # as a Rotation's, or undo
    title = models.TextField()
    wish = SealedField()  # it may hold an uploaded key; erased once there is a rotation
    back = models.TextField(blank=True)  # the path of the page that asked
    created_by = models.TextField()
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    # Those of one batch have one cluster, one job and one lease.
    batch = models.CharField(max_length=32, db_index=True)
    lease_until = models.DateTimeField(null=True, blank=True)
    attempts = models.PositiveSmallIntegerField(default=0)
    progress = models.TextField(blank=True)

    rotation = models.ForeignKey(Rotation, models.CASCADE, null=True, related_name="+")
    error = models.TextField(blank=True)

    objects = PlanRequestQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return f"{reverse('rotation:waiting')}?id={self.pk}"

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.namespace, self.name)

    @property
    def is_open(self) -> bool:
        return not (self.rotation_id or self.error)

    @property
    def is_undo(self) -> bool:
        return self.method == "undo"

    @property
    def is_taken(self) -> bool:
        return self.lease_until is not None and self.lease_until > timezone.now()
