"""Plans to rows, and rows back to goals."""

import datetime as dt
import secrets
from collections import defaultdict
from collections.abc import Iterable

import msgspec
from django.db import transaction
from django.utils import timezone

from certdash.inventory.models import Cluster
from certdash.pki.uploads import read_certificates, read_pair
from certdash.rotation import planning
from certdash.rotation.actions.base import PlannedStep
from certdash.rotation.actions.writes import Create, Write
from certdash.rotation.clusters import preflight
from certdash.rotation.errors import WrongState
from certdash.rotation.goals import (
    EditTrust,
    Goal,
    NewCa,
    Reissue,
    Replace,
    RestartStale,
    Source,
    Upload,
)
from certdash.rotation.models import Rotation, RotationObject, Step
from certdash.rotation.plan import UPLOADED_CAS, UPLOADED_PAIR, ClusterObject
from certdash.rotation.planner import method_of
from certdash.rotation.planner.draft import Planned
from certdash.runtime.encryption import seal

DRAFT_LIFETIME = dt.timedelta(days=1)


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


@transaction.atomic
def store(
    cluster: Cluster, goal: Goal, planned: Planned, actor: str, read_at: dt.datetime | None = None
) -> Rotation:
    plan, ref = planned.plan, planned.plan.target.ref
    rotation = Rotation.objects.create(
        cluster=cluster,
        kind=ref.kind,
        namespace=ref.namespace,
        name=ref.name,
        key=plan.key,
        method=method_of(goal),
        title=plan.title,
        spec=as_json(plan),
        encrypted_values=seal(msgspec.msgpack.encode(planned.contents)),
        keys_kept_until=timezone.now() + DRAFT_LIFETIME,
        created_by=actor,
        checked_at=read_at or timezone.now(),
        lock_token=secrets.token_hex(16),
    )
    add_steps(rotation, planned.steps)
    RotationObject.objects.bulk_create(touched_rows(rotation, planned))
    return rotation


def supersede(draft_id: int, fresh: Rotation) -> None:
    Rotation.objects.filter(pk=draft_id, state=Rotation.State.DRAFT).update(
        state=Rotation.State.CANCELLED,
        message=f"Planned again as rotation {fresh.pk}.",
        encrypted_values="",
    )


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


def touched_rows(rotation: Rotation, planned: Planned) -> list[RotationObject]:
    actions = [step.action for step in planned.steps]
    retired: dict[ClusterObject, dict[str, list[str]]] = defaultdict(dict)
    for action in actions:
        for edit in action.edits if isinstance(action, Write) else ():
            retired[action.obj].setdefault(edit.key, []).extend(edit.retired)
    written = preflight.locked_by(actions) | {a.obj for a in actions if isinstance(a, Create)}
    objs = sorted(planning.touched_by(planned))
    clusters = Cluster.objects.in_bulk({obj.cluster for obj in objs}, field_name="name")
    return [
        RotationObject(
            rotation=rotation,
            cluster=clusters[obj.cluster],
            kind=obj.ref.kind,
            namespace=obj.ref.namespace,
            name=obj.ref.name,
            written=obj in written,
            retired=retired.get(obj, {}),
        )
        for obj in objs
    ]


def goal_of(
    rotation: Rotation, copies: bool | None = None, keep_old_ca: bool | None = None
) -> Goal:
    """What was asked for, so that it can be planned again."""
    plan = rotation.plan
    if rotation.method == "restart":
        return RestartStale(rotation.ref, plan.key)
    if rotation.method == "trust" and (plan.old or plan.new):
        return EditTrust(rotation.ref, plan.key, plan.new, tuple(each.sha256 for each in plan.old))
    copies = plan.replaces_copies if copies is None else copies
    keep_old_ca = plan.keeps_old_ca if keep_old_ca is None else keep_old_ca
    return Replace(rotation.ref, source_of(rotation), plan.key, copies, keep_old_ca)


def source_of(rotation: Rotation) -> Source:
    plan = rotation.plan
    contents = rotation.decrypted_values()
    if rotation.method == "reissue":
        return Reissue(plan.chosen_ca)
    if rotation.method == "new-ca":
        return NewCa(plan.chosen_ca.name if plan.chosen_ca else "")
    if UPLOADED_PAIR in contents:
        cas = read_certificates(contents[UPLOADED_CAS]) if contents[UPLOADED_CAS] else ()
        return Upload(read_pair(contents[UPLOADED_PAIR]), plan.source, cas)
    raise WrongState(f"{rotation} cannot be planned again as it is; start a new one.")
