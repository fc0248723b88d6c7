"""Plans to rows."""

import datetime as dt
import secrets
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
from django.utils import timezone
from msgspec.structs import asdict

from certdash.inventory.models import Cluster
from certdash.rotation.actions.base import PlannedStep
from certdash.rotation.actions.writes import Create, Write
from certdash.rotation.clusters import preflight
from certdash.rotation.goals import Goal
from certdash.rotation.models import Rotation, RotationObject, Step
from certdash.rotation.models.rotations import encrypt_goal
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner.draft import PlanResult
from certdash.runtime.encryption import seal

DRAFT_LIFETIME = dt.timedelta(days=1)


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


@dataclass(frozen=True)
class UnsavedRotation:
    """What `service.plan` returns, and `service.save` stores."""

    cluster: Cluster
    goal: Goal
    planned: PlanResult
    actor: str
    read_at: dt.datetime
    is_dry_run: bool = False  # its certificate may be a placeholder
    replaces: Rotation | None = None  # the rotation that was planned again


def add_rotation(unsaved: UnsavedRotation) -> Rotation:
    cluster, goal, planned = unsaved.cluster, unsaved.goal, unsaved.planned
    plan = planned.plan
    rotation = Rotation.objects.create(
        cluster=cluster,
        **asdict(goal.ref),
        key=plan.key,
        method=goal.method,
        title=plan.title,
        encrypted_goal=encrypt_goal(goal),
        spec=as_json(plan),
        encrypted_values=seal(msgspec.msgpack.encode(planned.contents)),
        keys_kept_until=timezone.now() + DRAFT_LIFETIME,
        created_by=unsaved.actor,
        checked_at=unsaved.read_at,
        lock_token=secrets.token_hex(16),
    )
    add_steps(rotation, planned.steps)
    RotationObject.objects.bulk_create(object_rows(rotation, planned))
    return rotation


def add_steps(rotation: Rotation, steps: Iterable[PlannedStep], in_rollback: bool = False) -> None:
    Step.objects.bulk_create(
        Step(
            rotation=rotation,
            in_rollback=in_rollback,
            phase=step.phase,
            batch=step.batch,
            wave=step.wave,
            kind=step.action.kind,
            spec=as_json(step.action),
        )
        for step in steps
    )


def object_rows(rotation: Rotation, planned: PlanResult) -> list[RotationObject]:
    actions = [step.action for step in planned.steps]
    retired: dict[ClusterObject, dict[str, list[str]]] = defaultdict(dict)
    for action in actions:
        for edit in action.edits if isinstance(action, Write) else ():
            retired[action.obj].setdefault(edit.key, []).extend(edit.retired)
    written = preflight.locked_by(actions) | {a.obj for a in actions if isinstance(a, Create)}
    objects = sorted(planned.objects)
    clusters = Cluster.objects.in_bulk({obj.cluster for obj in objects}, field_name="name")
    return [
        RotationObject(
            rotation=rotation,
            cluster=clusters[obj.cluster],
            **asdict(obj.ref),
            written=obj in written,
            retired=retired.get(obj, {}),
        )
        for obj in objects
    ]
