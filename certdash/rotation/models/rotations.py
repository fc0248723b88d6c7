"""A stored plan, its steps, and the objects that it touches."""

import datetime as dt
from functools import cached_property
from typing import Any

import msgspec
from django.core.exceptions import PermissionDenied
from django.db import models
from django.urls import reverse
from django.utils import timezone
from msgspec.structs import asdict

from certdash.accounts import audit
from certdash.accounts.access import Access, Role
from certdash.discovery.snapshot import Ref
from certdash.inventory.models import Cluster
from certdash.inventory.models.locations import ObjectRow
from certdash.rotation.actions import decode_action
from certdash.rotation.actions.base import Action
from certdash.rotation.actions.writes import Create, Edit, Write
from certdash.rotation.goals import METHODS_WITH_KEYS, Goal
from certdash.rotation.plan import DEFAULT_TIMEOUT, ClusterObject, Contents, Plan, digest
from certdash.runtime.clock import reached
from certdash.runtime.encryption import SealedField, seal, unseal


class State(models.TextChoices):
    DRAFT = "draft", "Planned"
    AWAITING_APPROVAL = "awaiting-approval", "Awaiting approval"
    SCHEDULED = "scheduled", "Scheduled"
    RUNNING = "running", "Running"
    ROLLING_BACK = "rolling-back", "Rolling back"
    WAITING = "waiting", "Waiting for confirmation"
    DONE = "done", "Done"
    ROLLED_BACK = "rolled-back", "Rolled back"
    REFUSED = "refused", "Refused"
    CANCELLED = "cancelled", "Cancelled"
    ABANDONED = "abandoned", "Abandoned"


NOT_BEGUN = (State.DRAFT, State.AWAITING_APPROVAL, State.SCHEDULED)
MOVING = (State.RUNNING, State.ROLLING_BACK)
UNDER_WAY = (*MOVING, State.WAITING)
# No other rotation may have its objects.
RESERVED = (State.AWAITING_APPROVAL, State.SCHEDULED, *UNDER_WAY)
# Reasons to wait that come from outside the plan, and so can come before its first step.
FROZEN, NOT_AUTHORIZED = "frozen", "not-authorized"
HOLDS = (FROZEN, NOT_AUTHORIZED)
# Reasons to wait that can end by themselves: for a pull request, and for trouble with one.
MERGE, GIT_TROUBLE = "merge", "git"
LATEST_RECHECK = dt.timedelta(seconds=60)
NEVER_STARTED = models.Q(state=State.DRAFT) | models.Q(state=State.CANCELLED, started_by="")
WAITS_FOR_SOMEONE = models.Q(state__in=(State.WAITING, State.AWAITING_APPROVAL))


def unless_unfinished(collector: Any, field: Any, rows: Any, using: str) -> None:
    """Deleting a cluster takes its rotations along, unless one is under way."""
    state = "state__in" if field.model is Rotation else "rotation__state__in"
    if unfinished := list(rows.model.objects.filter(pk__in=rows, **{state: UNDER_WAY})):
        raise models.ProtectedError("A rotation is unfinished.", set(unfinished))
    models.CASCADE(collector, field, rows, using)


def encrypt_goal(goal: Goal) -> str:
    return seal(msgspec.json.encode(goal))


def decrypt_goal(encrypted: str) -> Goal:
    return msgspec.json.decode(unseal(encrypted), type=Goal)


class RotationQuerySet(models.QuerySet["Rotation"]):
    def visible_to(self, access: Access, role: Role = Role.VIEWER) -> "RotationQuerySet":
        """Those where the role is held for every object that the plan touches."""
        inside = access.q(role, "cluster__name", "namespace")
        if not inside:
            return self
        return self.exclude(pk__in=RotationObject.objects.exclude(inside).values("rotation"))

    def partly_visible_to(self, access: Access) -> "RotationQuerySet":
        """Also those that were started and touch at least one object that the reader may see."""
        if not (inside := access.q()):
            return self
        some = models.Q(pk__in=RotationObject.objects.filter(inside).values("rotation"))
        outside = RotationObject.objects.exclude(inside).values("rotation")
        return self.filter(some).exclude(NEVER_STARTED & models.Q(pk__in=outside))

    def due(self, now: dt.datetime) -> "RotationQuerySet":
        """Those that a runner should be at."""
        is_time = models.Q(not_before=None) | models.Q(not_before__lte=now)
        begins = models.Q(is_time, state=State.SCHEDULED)
        looks_again = models.Q(reached("recheck_at", now, LATEST_RECHECK), state=State.WAITING)
        return self.filter(models.Q(state__in=MOVING) | begins | looks_again)

    def erase_keys(self) -> None:
        self.filter(method__in=METHODS_WITH_KEYS).update(encrypted_goal="")
        self.update(encrypted_values="", keys_kept_until=None)

    def for_lists(self) -> "RotationQuerySet":
        return self.select_related("cluster").defer("encrypted_goal", "spec", "encrypted_values")

    def touching(self, cluster: Cluster, ref: Ref) -> "RotationQuerySet":
        rows = RotationObject.objects.filter(cluster=cluster, **asdict(ref))
        return self.filter(pk__in=rows.values("rotation"))


class Rotation(ObjectRow):
    State = State

    cluster = models.ForeignKey(Cluster, unless_unfinished, related_name="rotations")
    key = models.TextField(blank=True)
    # reissue, upload, new-ca, renewal, trust, restart or create
    method = models.CharField(max_length=16)
    title = models.TextField()
    encrypted_goal = SealedField()  # for planning again; erased too if it may hold a key
    spec = models.TextField()  # the Plan as JSON
    encrypted_values = SealedField()  # erased at `keys_kept_until`
    keys_kept_until = models.DateTimeField(null=True, blank=True, db_index=True)

    state = models.CharField(max_length=20, choices=State, default=State.DRAFT, db_index=True)
    message = models.TextField(blank=True)  # why it waits, or how it ended
    # Why it waits, as a code; docs/rotating.md lists them.
    waiting_for = models.CharField(max_length=20, blank=True)
    failure = models.TextField(blank=True)  # why it was refused, or rolled back unasked
    in_rollback = models.BooleanField(default=False)

    created_by = models.TextField()
    started_by = models.TextField(blank=True)
    # Of the token that started it. No foreign key, since a revoked one must leave no rights.
    token_id = models.BigIntegerField(null=True, blank=True)
    approved_by = models.TextField(blank=True)
    stopped_by = models.TextField(blank=True)  # who asked to stop or undo it
    abandoned_by = models.TextField(blank=True)
    accepted = models.JSONField(default=list, blank=True)
    timeout = models.PositiveIntegerField(default=DEFAULT_TIMEOUT)  # seconds, for each step

    created_at = models.DateTimeField(default=timezone.now)
    checked_at = models.DateTimeField(default=timezone.now)  # against a fresh read
    troubled_since = models.DateTimeField(null=True, blank=True)  # its cluster does not answer
    not_before = models.DateTimeField(null=True, blank=True)
    recheck_at = models.DateTimeField(null=True, blank=True)  # while it waits for Git
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)

    runner = models.CharField(max_length=32, blank=True)  # who holds the lease
    turn = models.CharField(max_length=32, blank=True)  # see runner/concurrency.py
    lease_until = models.DateTimeField(null=True, blank=True)
    lock_token = models.CharField(max_length=32)  # marks its locks in the cluster
    locked_until = models.DateTimeField(null=True, blank=True)

    objects = RotationQuerySet.as_manager()
    is_foreign = False  # set for a reader who may not see its target

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"Rotation {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("rotation:detail", args=[self.pk])

    def get_state_display(self) -> str:  # type: ignore[no-redef]
        if self.state == State.WAITING and self.waiting_for in HOLDS:
            return "Waiting for the freeze to end" if self.waiting_for == FROZEN else "Held"
        if self.state == State.WAITING and self.waiting_for in (MERGE, GIT_TROUBLE):
            return "Waiting for the merge" if self.waiting_for == MERGE else "Waiting for Git"
        is_refused = self.state == State.DRAFT and self.failure
        return (State.REFUSED if is_refused else State(self.state)).label

    @cached_property
    def plan(self) -> Plan:
        return msgspec.json.decode(self.spec, type=Plan)

    def plan_for(self, access: Access) -> Plan:
        """What to show: a plan names objects that it does not touch, such as copies."""
        return self.plan.seen_through(
            lambda obj: access.allows(Role.VIEWER, obj.cluster, obj.ref.namespace)
        )

    def allows_operating(self, access: Access) -> bool:
        return Rotation.objects.visible_to(access, Role.OPERATOR).filter(pk=self.pk).exists()

    def require_operator(self, access: Access) -> None:
        if not self.allows_operating(access):
            raise PermissionDenied("That needs the operator role for every object in the plan.")

    def audit(self, actor: str, action: str, obj: ClusterObject, **detail: Any) -> None:
        where = {"cluster": obj.cluster, "namespace": obj.ref.namespace, "target": str(obj)}
        audit.record(actor, action, **where, rotation=self.pk, **detail)

    def decrypted_values(self) -> Contents:
        if not self.encrypted_values:
            return {}
        return msgspec.msgpack.decode(unseal(self.encrypted_values), type=Contents)

    def close_steps(self) -> None:
        self.steps.filter(state=Step.State.PENDING).update(state=Step.State.SKIPPED)
        self.steps.filter(state=Step.State.RUNNING).update(state=Step.State.STOPPED)

    def require_encryption_key(self) -> None:
        if self.encrypted_values:
            unseal(self.encrypted_values)

    @property
    def wait_id(self) -> str:
        """Names the present wait, so that a confirmation cannot pass a later one."""
        if self.state != State.WAITING:
            return ""
        done = self.steps.filter(state__in=(Step.State.DONE, Step.State.SKIPPED)).count()
        return digest(f"{self.pk} {done} {self.waiting_for} {self.message}".encode())[:8]

    @property
    def client_bundle(self) -> str:
        """What outside clients must trust now: both CAs, until the old certificates are back."""
        plan, steps = self.plan, self.steps.filter(in_rollback=True)
        if not (plan.client_bundle and self.in_rollback):
            return plan.client_bundle
        first_wait = self.steps.filter(kind="pause", in_rollback=False).first()
        later = steps.filter(phase__gt=first_wait.phase if first_wait else 0)
        is_restored = not later.exclude(state__in=(Step.State.DONE, Step.State.SKIPPED)).exists()
        return plan.old_client_bundle if is_restored else plan.client_bundle

    @property
    def is_moving(self) -> bool:
        """It will change without anyone acting."""
        return self.state in (*MOVING, State.SCHEDULED)

    @property
    def can_cancel(self) -> bool:
        is_held = self.state == State.WAITING and self.waiting_for in HOLDS
        return self.state in NOT_BEGUN or (is_held and not self.started_at)

    @property
    def can_confirm(self) -> bool:
        return self.state == State.WAITING and self.waiting_for != FROZEN

    @property
    def can_stop(self) -> bool:
        return self.state in (State.RUNNING, State.WAITING) and not self.can_cancel

    @property
    def can_undo(self) -> bool:
        """Its undo window is open, and it wrote something that can be restored."""
        in_time = self.keys_kept_until is not None and timezone.now() < self.keys_kept_until
        return self.state == State.DONE and in_time and bool(self.encrypted_values)


class Step(models.Model):
    class State(models.TextChoices):
        PENDING = "pending", "Not started"
        RUNNING = "running", "Running"
        DONE = "done", "Done"
        FAILED = "failed", "Failed"
        STOPPED = "stopped", "Stopped"
        SKIPPED = "skipped", "Not done"

    rotation = models.ForeignKey(Rotation, models.CASCADE, related_name="steps")
    in_rollback = models.BooleanField(default=False)  # it undoes a step of the same phase
    phase = models.PositiveSmallIntegerField()  # plan.phases[phase - 1]
    batch = models.PositiveIntegerField()
    wave = models.PositiveIntegerField(default=0)  # of a restart, from 1, which is the canary
    kind = models.CharField(max_length=20)
    spec = models.TextField()  # the Action as JSON
    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    message = models.TextField(blank=True)
    status = models.JSONField(default=dict, blank=True)
    started_at = models.DateTimeField(null=True, blank=True)
    deadline = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["in_rollback", "batch", "pk"]

    def __str__(self) -> str:
        return self.action.describe()

    @cached_property
    def action(self) -> Action:
        return decode_action(self.kind, self.spec)

    @property
    def edits(self) -> tuple[Edit, ...]:
        return self.action.edits if isinstance(self.action, Write | Create) else ()

    @property
    def may_have_changed(self) -> bool:
        """Whether the step may have changed something in the cluster."""
        has_begun = self.state not in (self.State.PENDING, self.State.SKIPPED)
        return has_begun and self.action.may_have_changed(self.status)


class RotationObject(ObjectRow):
    """An object that a plan writes, restarts or takes a CA's key from; or its target."""

    rotation = models.ForeignKey(Rotation, models.CASCADE, related_name="touched")
    cluster = models.ForeignKey(Cluster, unless_unfinished, related_name="+")
    written = models.BooleanField(default=False)
    # data key -> the certificates that the plan takes out of it
    retired = models.JSONField(default=dict, blank=True)

    class Meta:
        # `certdash scan` reads this table in databases that it does not migrate; see reverted/.
        db_table = "rotation_touched"
        indexes = [models.Index(fields=["namespace", "name"])]

    @property
    def obj(self) -> ClusterObject:
        return ClusterObject(self.cluster.name, self.ref)
