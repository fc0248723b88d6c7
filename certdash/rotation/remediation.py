"""A policy's reissues and restarts: inside its window, where the plan needs no confirmation."""

import datetime as dt
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from msgspec.structs import asdict, replace

from certdash.accounts.access import Access
from certdash.alerts.notices import notify
from certdash.discovery.owners import why_never_rotated
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster, Finding, Location, Policy, Severity
from certdash.inventory.policies import combine, policies_in_force, policy_lookup
from certdash.inventory.queries.deleted import rotation_link
from certdash.pki.certificates import Certificate
from certdash.rotation import goals, policy_sources, restart_on_change, service
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.clusters.exposure import why_it_may_be_pinned
from certdash.rotation.clusters.reader import FreshReader
from certdash.rotation.clusters.shared_reads import SharedReads
from certdash.rotation.errors import WrongState
from certdash.rotation.models import Freeze, Remediation, Rotation
from certdash.rotation.models.rotations import HOLDS, MOVING, NOT_BEGUN, UNDER_WAY, State
from certdash.rotation.plan import Plan
from certdash.rotation.planner import skips
from certdash.rotation.planner.context import PlanningContext
from certdash.rotation.runner.authority import POLICY_ACTOR
from certdash.rotation.store import UnsavedRotation
from certdash.rules import types
from certdash.rules.policies import breaches
from certdash.rules.thresholds import warning_period
from certdash.runtime.clock import once_in
from certdash.runtime.jobs.queues import enqueue

FIRST_RETRY = dt.timedelta(hours=1)
LONGEST_RETRY = dt.timedelta(days=7)
BACKOFF = 4
CHECK_SECONDS = 10
CODES = ("expired", "expiring", "policy-violation")
MOST_RESTARTS_IN_A_ROW = 2
LOOPS = "It has changed again after each restart, so the new pods may be what changes it."


class Due(NamedTuple):
    """One thing for a policy to do."""

    policy: Policy
    action: str  # reissue or restart
    ref: Ref
    key: str
    sha256: str  # of the certificate to reissue, or of all that the object holds
    path: str  # of the page on which a person can do it
    # Leaves a draft in the claimed row, and returns why it must not start. May raise CertdashError.
    prepare: Callable[[Remediation, Access], str]
    follows: Callable[[Rotation], bool] = lambda last: False  # the last attempt may have caused it


def enqueue_due(now: dt.datetime) -> None:
    if not once_in(CHECK_SECONDS, "remediation"):
        return
    remediating = Policy.objects.filter(effect__in=Policy.ACTING)
    in_window = {policy.cluster_id for policy in remediating if policy.in_window(now)}
    # A policy with no cluster covers them all.
    clusters = Cluster.objects.values_list("pk", flat=True) if None in in_window else in_window
    for pk in filter(None, clusters):
        enqueue("rotations", remediate, pk)


def cancel_overdue(now: dt.datetime) -> None:
    """One that was not approved or released in time must not start outside the window."""
    is_held = Q(rotation__waiting_for__in=HOLDS, rotation__started_at=None)
    not_begun = Q(rotation__state__in=NOT_BEGUN) | is_held
    overdue = Remediation.objects.filter(not_begun, window_ends_at__lte=now)
    for rotation in Rotation.objects.filter(pk__in=overdue.values("rotation")):
        with suppress(WrongState):
            service.cancel(rotation, Access.unrestricted(rotation.created_by))


def remediate(cluster_id: int) -> Rotation | None:
    """Start one rotation. They go one at a time, so that a bad one is seen before the next."""
    cluster = Cluster.objects.get(pk=cluster_id)
    for find in (due_reissues, due_restarts):
        for due in find(cluster, timezone.now()):
            now = timezone.now()
            if Freeze.current() or is_busy(cluster):
                return None
            claimed = claim(cluster, due, now) if due.policy.in_window(now) else None
            if claimed and (rotation := attempt(claimed, due)):
                return rotation
    return None


def is_busy(cluster: Cluster) -> bool:
    attempts = Remediation.objects.filter(cluster=cluster)
    return attempts.filter(rotation__state__in=(*MOVING, State.SCHEDULED)).exists()


def acting(cluster: Cluster, effect: str, now: dt.datetime) -> list[Policy]:
    return [p for p in policies_in_force(cluster) if p.effect == effect and p.in_window(now)]


def due_restarts(cluster: Cluster, now: dt.datetime) -> Iterator[Due]:
    if not (policies := acting(cluster, Policy.Effect.RESTART, now)):
        return
    paths = restart_on_change.with_stale_pods(cluster, now)
    for each in restart_on_change.renewed(cluster, paths, now):
        if policy := next((p for p in policies if p.covers(cluster, each.ref.namespace)), None):
            prepare = partial(prepare_restart, each.ref)
            yield Due(
                policy, "restart", each.ref, "", each.content, each.path, prepare, each.follows
            )


def due_reissues(cluster: Cluster, now: dt.datetime) -> Iterator[Due]:
    if not (policies := acting(cluster, Policy.Effect.REMEDIATE, now)):
        return
    at_fault = Finding.objects.open().filter(
        cluster=cluster, code__in=CODES, severity__gte=Severity.WARNING
    )
    not_snoozed = at_fault.filter(Q(snoozed_until=None) | Q(snoozed_until__lte=now))
    pairs = Location.objects.filter(
        pk__in=not_snoozed.values("location"),
        kind="Secret",
        has_key=True,
        renews=False,
        certificate__is_ca=False,
    )
    retry_later = Remediation.objects.filter(cluster=cluster, action="reissue", retry_at__gt=now)
    backing_off = set(retry_later.values_list("namespace", "name", "key"))
    for location in pairs.select_related("cluster", "certificate").order_by("expires_at", "pk"):
        # Anyone can copy a certificate into their namespace; only its key shows that it is theirs.
        old = location.certificate if location.details.key_state == "matches" else None
        if old is None or (location.namespace, location.name, location.key) in backing_off:
            continue
        if why_never_rotated(location.details.owner, location.details.declared):
            continue
        covering = (policy for policy in policies if policy.covers(cluster, location.namespace))
        if policy := next((p for p in covering if is_due(old.parsed(), combine([p]), now)), None):
            path = rotation_link(location.pk, now)
            prepare = partial(prepare_reissue, location, policy)
            yield Due(policy, "reissue", location.ref, location.key, old.sha256, path, prepare)


def breaks_limits(certificate: Certificate, limits: types.Policy) -> bool:
    """A reissue keeps the issuer, so it cannot fix a breach of that limit."""
    return any(limit != "issuer" for limit, _ in breaches(certificate, limits))


def is_due(certificate: Certificate, limits: types.Policy, now: dt.datetime) -> bool:
    margin = warning_period(certificate.lifetime, limits)
    return breaks_limits(certificate, limits) or certificate.not_after - now <= margin


def claim(cluster: Cluster, due: Due, now: dt.datetime) -> Remediation | None:
    sha256 = due.sha256
    known, _ = Remediation.objects.get_or_create(
        cluster=cluster,
        **asdict(due.ref),
        key=due.key,
        action=due.action,
        defaults={"sha256": sha256, "retry_at": now},
    )
    is_same, last = known.sha256 == sha256, known.rotation
    if last and is_settled(last, is_same):
        return None
    is_caused = bool(last and last.started_at and due.follows(last))
    if is_caused and known.attempts >= MOST_RESTARTS_IN_A_ROW:
        tell(known, due, LOOPS)
        return None
    attempts = known.attempts + 1 if is_same or is_caused else 1
    wait = min(FIRST_RETRY * BACKOFF ** min(attempts - 1, 8), LONGEST_RETRY)
    row = Remediation.objects.filter(pk=known.pk)
    taken = row.filter(retry_at__lte=now).update(
        sha256=sha256,
        attempts=attempts,
        retry_at=now + wait,
        rotation=None,
        outcome="",
        window_ends_at=next(due.policy.windows(now))[1],
    )
    return row.get() if taken else None


def is_settled(last: Rotation, same_content: bool) -> bool:
    """The last attempt is still open, a user restored the old certificate, or it was a restart,
    which would do no better a second time."""
    is_undone = last.state == State.ROLLED_BACK and bool(last.stopped_by)
    has_restarted = last.method == "restart" and bool(last.started_at)
    is_open = last.state in (*UNDER_WAY, State.AWAITING_APPROVAL)
    return is_open or (same_content and (is_undone or has_restarted))


def attempt(claimed: Remediation, due: Due) -> Rotation | None:
    access = Access.unrestricted(POLICY_ACTOR + due.policy.name)
    try:
        obstacle = due.prepare(claimed, access)
        if rotation := claimed.rotation:
            if not (obstacle or due.policy.in_window(timezone.now())):
                obstacle = "The maintenance window closed while the plan was made."
            if not obstacle:
                return start_alone(rotation, claimed, access)
            service.cancel(rotation, access)
    except CertdashError as error:
        obstacle = str(error)
    if obstacle:
        Remediation.objects.filter(pk=claimed.pk).update(outcome=obstacle)
        tell(claimed, due, obstacle)
    return None


def tell(row: Remediation, due: Due, obstacle: str) -> None:
    verb = "restart the stale pods of" if due.action == "restart" else due.action
    notify(
        f"remediation:{row.pk}:{due.sha256}",
        cluster=row.cluster,
        namespace=row.namespace,
        severity=Severity.WARNING,
        title=f"Policy {due.policy.name} could not {verb} {due.ref}",
        body=obstacle,
        path=due.path,
    )


def save_draft(claimed: Remediation, unsaved: UnsavedRotation) -> Rotation:
    claimed.rotation = rotation = service.save(unsaved)
    claimed.save(update_fields=["rotation"])
    return rotation


def prepare_reissue(
    location: Location, policy: Policy, claimed: Remediation, access: Access
) -> str:
    limits, shared = policy_lookup(location.cluster)(location.namespace), SharedReads()
    source = policy_sources.source_for(location, policy, limits)
    goal = goals.Replace(location.ref, source, key=location.key)
    unsaved = service.plan(location.cluster, goal, access, shared=shared)
    if obstacle := policy_sources.why_unfit(unsaved, limits):
        return obstacle  # and its key is never stored, so nobody can start it
    rotation = save_draft(claimed, unsaved)
    return why_not_unattended(rotation, claimed, policy) or why_pinned(rotation.plan, shared)


def prepare_restart(ref: Ref, claimed: Remediation, access: Access) -> str:
    if obstacle := restart_on_change.why_unfit(claimed.cluster, ref):
        return obstacle
    goal, shared = goals.RestartStale(ref, by_policy=True), SharedReads()
    unsaved = service.plan(claimed.cluster, goal, access, shared=shared)
    plan, steps, _ = unsaved.planned
    if not (steps or plan.problems):
        return ""  # they have reloaded or restarted since the last scan
    # A workload that needs a person keeps its finding, and does not hold up the others.
    risky = {p.obj for p in plan.problems if p.obj and p.code in ("downtime", "will-not-roll")}
    if risky and any(step.action.obj not in risky for step in steps):
        goal = replace(goal, skip=tuple(map(skips.name_of, sorted(risky))))
        unsaved = service.plan(claimed.cluster, goal, access, shared=shared)
    return why_blocked(save_draft(claimed, unsaved).plan)


@transaction.atomic
def start_alone(rotation: Rotation, claimed: Remediation, access: Access) -> Rotation | None:
    """If another worker has started one meanwhile, this attempt does not count."""
    cluster = Cluster.objects.select_for_update(no_key=True).get(pk=rotation.cluster_id)
    if not is_busy(cluster):
        service.start(rotation, access)
        return rotation
    service.cancel(rotation, access)
    row = Remediation.objects.filter(pk=claimed.pk)
    row.update(attempts=claimed.attempts - 1, retry_at=timezone.now())
    return None


def why_pinned(plan: Plan, shared: SharedReads) -> str:
    """From the plan's own read."""
    with closing(Connections()) as connections:
        access, namespaces = Access.unrestricted("certdash"), [plan.target.ref.namespace]
        reader = FreshReader(connections, access, namespaces, shared=shared)
        context = PlanningContext(reader, plan.target.cluster, timezone.now())
        reason = why_it_may_be_pinned(context, reader, plan)
    return reason and f"Clients may have pinned it, since {reason}. Rotate it yourself."


def why_blocked(plan: Plan) -> str:
    # A problem's own words may name a namespace that not every reader of this may see.
    codes = ", ".join(dict.fromkeys(problem.code for problem in plan.problems))
    return codes and f"The plan {'is refused' if plan.refusals else 'needs confirmation'}: {codes}."


def why_not_unattended(rotation: Rotation, claimed: Remediation, policy: Policy) -> str:
    """Why this reissue is not one to start unattended."""
    plan = rotation.plan
    if plan.problems:
        return why_blocked(plan)
    if plan.outside_clients and len(plan.phases) > 1:
        return "The plan would wait for clients outside the cluster."
    if rotation.steps.filter(kind__in=("pause", "leave")).exists():
        return "The plan has a step that a person must do."
    old, new, limits = plan.old[0], plan.new[0], combine([policy])
    if old.sha256 != claimed.sha256:
        return "It was replaced after the last scan."
    if new.not_after <= old.not_after and not breaks_limits(old, limits):
        return "Its CA expires no later than it does, so a reissue would not help. Change the CA."
    return ""
