"""What deleting or renaming something means for rotations."""

import datetime as dt
import json
from collections.abc import Iterator
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.dispatch import receiver

from certdash.accounts.dependents import Dependent, dependents_asked
from certdash.accounts.models import Token
from certdash.inventory.models import Cluster, Policy
from certdash.inventory.signals import cluster_renamed
from certdash.rotation.errors import WrongState
from certdash.rotation.models import (
    PlanRequest,
    Remediation,
    Rotation,
    RotationObject,
    SigningRequest,
    Step,
)
from certdash.rotation.models.rotations import NEVER_STARTED, RESERVED, UNDER_WAY
from certdash.rotation.runner.authority import POLICY_ACTOR
from certdash.runtime.clock import clock_set_back
from certdash.text import count

# The fields of a Plan that are keyed by a cluster's name.
BY_CLUSTER = ("servers", "gaps")


def named(rotation: Rotation) -> str:
    return f"{rotation} ({rotation.title}; {rotation.get_state_display().lower()})"


def held(condition: Q) -> Iterator[Dependent]:
    for rotation in Rotation.objects.filter(condition, state__in=RESERVED, in_rollback=False):
        yield Dependent(f"{named(rotation)} will be held until an operator takes it over.")


def failing(requests: QuerySet[PlanRequest]) -> Iterator[Dependent]:
    if number := requests.count():
        yield Dependent(f"{count(number, 'request')} for a plan or an undo will be refused.")


@receiver(dependents_asked, sender=User)
def of_person(subject: User, **signal: object) -> Iterator[Dependent]:
    name = subject.username
    yield from held(Q(started_by=name) | Q(approved_by=name, started_at=None))
    yield from failing(PlanRequest.objects.open().filter(created_by=name))


@receiver(dependents_asked, sender=Token)
def of_token(subject: Token, **signal: object) -> Iterator[Dependent]:
    yield from held(Q(token_id=subject.pk))
    yield from failing(PlanRequest.objects.open().filter(token_id=subject.pk))


@receiver(dependents_asked, sender=Policy)
def of_policy(subject: Policy, **signal: object) -> Iterator[Dependent]:
    return held(Q(started_by=POLICY_ACTOR + subject.name, started_at=None))


def involving(cluster: Cluster) -> QuerySet[Rotation]:
    touching = RotationObject.objects.filter(cluster=cluster).values("rotation")
    return Rotation.objects.filter(Q(cluster=cluster) | Q(pk__in=touching))


@receiver(dependents_asked, sender=Cluster)
def of_cluster(subject: Cluster, **signal: object) -> Iterator[Dependent]:
    for rotation in involving(subject).filter(state__in=RESERVED):
        fate = "must end first" if rotation.state in UNDER_WAY else "will not run"
        yield Dependent(f"{named(rotation)} {fate}.")
    past = subject.rotations.exclude(NEVER_STARTED).exclude(state__in=RESERVED)
    if number := past.count():
        yield Dependent(f"The record of {count(number, 'rotation')} is deleted, with any undo.")
    for request in SigningRequest.objects.filter(cluster=subject):
        yield Dependent(f"The signing request for {request.ref} is erased, with its key.")


@receiver(cluster_renamed)
def follow_rename(cluster: Cluster, former: str, **signal: object) -> None:
    """Stored plans and steps name their clusters, and must still run or be undone."""

    def renamed(value: Any) -> Any:
        if isinstance(value, list):
            return [renamed(each) for each in value]
        if not isinstance(value, dict):
            return value
        if value.get("cluster") == former and isinstance(value.get("ref"), dict | list):
            return value | {"cluster": cluster.name}
        return {key: renamed(each) for key, each in value.items()}

    for rotation in involving(cluster).select_for_update():
        refuse_if_in_use(rotation, former)
        plan = renamed(json.loads(rotation.spec))
        for field in BY_CLUSTER:
            if former in plan.get(field, ()):
                plan[field][cluster.name] = plan[field].pop(former)
        Rotation.objects.filter(pk=rotation.pk).update(spec=json.dumps(plan))
        steps = list(rotation.steps.all())
        for step in steps:
            step.spec = json.dumps(renamed(json.loads(step.spec)))
        Step.objects.bulk_update(steps, ["spec"], batch_size=500)


def refuse_if_in_use(rotation: Rotation, name: str) -> None:
    """A runner holds the name in memory, and a plan knows the faults that it met by that name."""
    seen = rotation.plan.verification
    knows_faults = rotation.state in RESERVED and seen and (seen.violations or seen.findings)
    if knows_faults or (rotation.state in UNDER_WAY and not rotation.can_cancel):
        raise WrongState(f"{rotation} is unfinished. Finish or cancel it before renaming {name}.")


@receiver(clock_set_back)
def redate_retries(now: dt.datetime, **signal: object) -> None:
    Remediation.objects.filter(retry_at__gt=now).update(retry_at=now)
