import datetime as dt

from django.core.exceptions import PermissionDenied
from django.db import models
from django.urls import reverse
from django.utils import timezone

from certdash.errors import CertdashError, describe
from certdash.inventory.models import Cluster
from certdash.inventory.models.locations import ObjectRow
from certdash.kube.errors import KubeError, Unreachable
from certdash.rotation.errors import NoWorker, Refused, WrongState
from certdash.rotation.models.rotations import Rotation
from certdash.rotation.plan import Problem
from certdash.runtime.encryption import SealedField
from certdash.text import storable

# The errors that the API tells apart, each before its base class.
ERROR_KINDS: dict[str, type[Exception]] = {
    "refused": Refused,
    "wrong-state": WrongState,
    "no-worker": NoWorker,
    "unreachable": Unreachable,
    "cluster": KubeError,
    "forbidden": PermissionDenied,
    "invalid": CertdashError,
}


class PlanRequestQuerySet(models.QuerySet["PlanRequest"]):
    def open(self) -> "PlanRequestQuerySet":
        return self.filter(rotation=None, error="")

    def fail(self, error: Exception) -> None:
        problems = error.problems if isinstance(error, Refused) else ()
        self.update(
            error=storable(str(error) if isinstance(error, PermissionDenied) else describe(error)),
            error_kind=next((k for k, each in ERROR_KINDS.items() if isinstance(error, each)), ""),
            problems=[[each.code, storable(each.message)] for each in problems],
            answered_at=timezone.now(),
        )


class PlanRequest(ObjectRow):
    """A plan, a replan or an undo that waits for a worker. It ends with a rotation or an error."""

    KEPT_FOR = dt.timedelta(days=1)

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    key = models.TextField(blank=True)
    method = models.CharField(max_length=16)  # as a Rotation's, or undo
    title = models.TextField()
    # It has either a goal, or a rotation to plan again or undo.
    encrypted_goal = SealedField()
    subject = models.ForeignKey(Rotation, models.CASCADE, null=True, related_name="+")
    arguments = models.JSONField(default=dict, blank=True)
    back = models.TextField(blank=True)  # the path of the page that asked
    created_by = models.TextField()
    # No foreign key: a revoked token must leave no rights, rather than all of its owner's.
    token_id = models.BigIntegerField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    # Those of one batch have one cluster, one job and one lease.
    batch = models.CharField(max_length=32, db_index=True)
    lease_until = models.DateTimeField(null=True, blank=True)
    attempts = models.PositiveSmallIntegerField(default=0)
    progress = models.TextField(blank=True)

    answered_at = models.DateTimeField(null=True, blank=True)
    rotation = models.ForeignKey(Rotation, models.CASCADE, null=True, related_name="+")
    error = models.TextField(blank=True)
    error_kind = models.CharField(max_length=16, blank=True)  # of ERROR_KINDS; "" for a bug
    problems = models.JSONField(default=list, blank=True)  # a refusal's codes and messages

    objects = PlanRequestQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return f"{reverse('rotation:waiting')}?id={self.pk}"

    @property
    def row(self) -> PlanRequestQuerySet:
        return PlanRequest.objects.filter(pk=self.pk)

    @property
    def is_open(self) -> bool:
        return not (self.rotation_id or self.error)

    @property
    def is_undo(self) -> bool:
        return self.method == "undo"

    @property
    def is_taken(self) -> bool:
        return self.lease_until is not None and self.lease_until > timezone.now()

    @property
    def timed_out(self) -> bool:
        """A refused connection fails at once, and so does not count."""
        took = (self.answered_at or self.created_at) - self.created_at
        return self.error_kind == "unreachable" and took > dt.timedelta(seconds=1)

    def exception(self) -> Exception:
        """Its error, as the worker met it."""
        if self.error_kind == "refused":
            return Refused(Problem(*each) for each in self.problems)
        return ERROR_KINDS.get(self.error_kind, RuntimeError)(self.error)
