"""All the I/O around the planner: the fresh read, the issuer, and the checks on the cluster."""

from contextlib import closing

from django.core.exceptions import PermissionDenied
from django.utils import timezone
from msgspec.structs import replace

from certdash.accounts.access import Access, Role
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError, UsageError
from certdash.inventory.models import Cluster
from certdash.inventory.published_keys import published_keys
from certdash.inventory.queries.keys import copies_of
from certdash.kube.targets import Target
from certdash.pki.certificates import Certificate
from certdash.rotation import git_planning, goals
from certdash.rotation.actions import objects
from certdash.rotation.clusters import preflight
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.clusters.reader import FreshReader
from certdash.rotation.errors import Refused
from certdash.rotation.goals import Goal
from certdash.rotation.holders import with_holders
from certdash.rotation.plan import ClusterObject, Plan, Problem
from certdash.rotation.planner import make_plan
from certdash.rotation.planner.context import PlanningContext, RolloutOptions
from certdash.rotation.planner.draft import PlanResult, shortened
from certdash.rotation.planner.leaks import to_retire
from certdash.rotation.planner.protection import refuse_protected
from certdash.rotation.sources import issuance, signing
from certdash.rotation.sources.renewal import renewal_step
from certdash.rotation.verification import with_verdict

OUT_OF_SCOPE = (
    "This would change or use objects in namespaces where you are not an operator. Ask someone "
    "who is an operator wherever the certificate and its CA are used."
)


def check_goal(cluster: Cluster, goal: Goal, access: Access, connections: Connections) -> None:
    """What can be refused without asking the cluster."""
    parts = goal.secrets if isinstance(goal, goals.CreateSecrets) else [goal]
    limits = connections.namespaces(cluster.name)
    for ref in (each.ref for each in parts):
        access.require(Role.OPERATOR, cluster.name, ref.namespace)
        writes = not isinstance(goal, goals.RestartStale)
        if writes and ref.kind not in objects.WRITABLE_KINDS:
            raise UsageError(f"certdash cannot write to a {ref.kind}; change {ref} at its source.")
        if ref.kind in objects.WRITABLE_KINDS and not objects.is_valid(ref):
            raise UsageError(f"{str(ref)!r} is not a valid name.")
        if limits and ref.namespace and ref.namespace not in limits:
            raise PermissionDenied(f"The cluster's settings exclude namespace {ref.namespace}.")
    if isinstance(goal, goals.Replace) and goal.this_secret_only:
        if goal.method != "upload":
            raise UsageError("Only a certificate that you supply can go to just this Secret.")
        if goal.copies:
            raise UsageError("Choose either to change only this Secret, or to replace its copies.")
    if isinstance(goal, goals.Replace):
        issuance.check_source(goal, cluster.name)


def namespaces_of(goal: Goal) -> set[str]:
    source = goal.source if isinstance(goal, goals.Replace) else None
    if isinstance(source, goals.Reissue) and source.ca_secret:
        return {goal.ref.namespace, source.ca_secret.namespace}
    return {goal.ref.namespace}


def plan(
    cluster: Cluster, goal: Goal, reader: FreshReader, rollout: RolloutOptions, dry_run: bool
) -> tuple[Goal, PlanResult]:
    """The goal comes back with its certificate, so that planning again does not issue another."""
    if isinstance(goal, goals.Replace) and isinstance(goal.source, goals.Signed):
        requests = signing.requests_for(cluster, goal.ref)
        signed = signing.answer(requests, goal.source.answer)
        goal = replace(goal, source=replace(signed, ca_der=goal.source.ca_der))
    try:
        context = read_context(cluster, goal, reader)
        if isinstance(goal, goals.Replace):
            ref, key = context.certificate_for_key(goal.ref, goal.key)
            goal = replace(goal, ref=ref, key=key)
        goal = git_planning.with_git_decided(goal, context)
        planned = checked_plan(context, reader, goal, rollout)
        if not (isinstance(goal, goals.Replace) and isinstance(goal.source, goals.FromIssuer)):
            return goal, planned
        # So far with a placeholder: no certificate is issued for a plan that could not run.
        if planned.plan.refusals:
            return goal, planned
        obtain = issuance.prepare(goal, context, reader)
        if dry_run:
            return goal, planned
        accepted = goal.source.accepted
        if accepted is not None and (blockers := planned.plan.blockers(accepted)):
            codes = ", ".join(dict.fromkeys(each.code for each in blockers))
            message = f"The issuer was not asked, since the plan needs confirmation: {codes}."
            raise Refused([*blockers, Problem("not-issued", message)])
        issued = replace(goal, source=obtain())
        context.now = timezone.now()  # it may be valid only from this moment
        planned = checked_plan(context, reader, issued, rollout)
        return goal if planned.plan.refusals else issued, planned
    except Refused as refused:
        target = ClusterObject(cluster.name, goal.ref)
        refusal = Plan(goals.title_of(goal), target, problems=refused.problems)
        return goal, PlanResult(refusal, [], {})


def read_context(cluster: Cluster, goal: Goal, reader: FreshReader) -> PlanningContext:
    context = PlanningContext(reader, cluster.name, timezone.now())
    context.set_published_keys(published_keys())
    if isinstance(goal, goals.CreateSecrets):
        return context
    if reader.object(ClusterObject(cluster.name, goal.ref)) is None:
        raise CertdashError(f"Cluster {cluster} has no {goal.ref}.")
    context.include(cluster.name)
    for gap in context.snapshots[cluster.name].gaps:
        if gap.covers(goal.ref):
            raise Refused.because("unreadable", f"{goal.ref} could not be read. {gap.reason}")
    if not isinstance(goal, goals.RestartStale):
        refuse_protected(context, [ClusterObject(cluster.name, goal.ref)])
    if isinstance(goal, goals.Replace) and goal.copies:
        for other in reader.connections.targets or ():
            context.include(other)
    if context.compromised_keys:
        context.set_published_keys(published_keys(context.snapshots.values()))
        if isinstance(goal, goals.Replace) and goal.copies and reader.connections.targets is None:
            include_leaked_copies(context, goal, reader.access)
    return context


def include_leaked_copies(context: PlanningContext, goal: goals.Replace, access: Access) -> None:
    """Reads each cluster that has the target's compromised key, or relies on its leaked CA."""
    old = context.find_target(goal.ref, goal.key).leaf
    for leaked in to_retire(context, old) if old else ():
        clusters = {copy.cluster.name for copy in copies_of(leaked.key_sha256, access)}
        clusters |= {each.obj.cluster for each in context.reader.remote([leaked])}
        for cluster in sorted(clusters):
            if access.allows_somewhere(Role.OPERATOR, cluster):
                context.include(cluster)


def checked_plan(
    context: PlanningContext, reader: FreshReader, goal: Goal, rollout: RolloutOptions
) -> PlanResult:
    connections, renewal = reader.connections, None
    client = connections.client(context.home)
    if isinstance(goal, goals.Replace) and isinstance(goal.source, goals.Renewal):
        renewal = renewal_step(client, context.find_target(goal.ref, goal.key).location)
    order = issuance.order_for(goal, context, reader) if isinstance(goal, goals.Replace) else None
    definitions = git_planning.definitions_for(goal, context, connections)
    planned = make_plan(context, goal, rollout, renewal, order)
    if not all(map(reader.allows, planned.objects)):
        raise Refused.because("out-of-scope", OUT_OF_SCOPE)
    if definitions:
        planned = definitions.checked(planned)
    source = goal.source if isinstance(goal, goals.Replace) else None
    if not isinstance(source, goals.FromIssuer):  # whose plan has only a placeholder
        planned = with_verdict(planned, context, source)
    actions = [step.action for step in planned.steps]
    if definitions and definitions.goal.output:
        return git_planning.for_output(planned, definitions.goal, context)
    found = [
        *preflight.missing_rights(actions, connections),
        *preflight.obstacles(actions, reader.object),
    ]
    if not (found or planned.plan.refusals):
        found = preflight.dry_run(planned, connections)
    if not (found or planned.plan.refusals):
        planned = with_holders(planned, context)
    servers = {name: client.server for name, client in connections.clients.items()}
    problems = (*planned.plan.problems, *shortened(found))
    gaps = {
        name: tuple(replace(gap, reason="") for gap in snapshot.gaps)
        for name, snapshot in context.snapshots.items()
    }
    plan = replace(planned.plan, problems=problems, servers=servers, gaps=gaps)
    return planned._replace(plan=plan)


def current_certificate(
    cluster: Cluster, ref: Ref, key: str, access: Access, target: Target
) -> tuple[str, Certificate]:
    """With its data key, from a fresh read: the command line may have no scan to go by."""
    goal = goals.Replace(ref, goals.Reissue(), key)
    with closing(Connections({cluster.name: target})) as connections:
        check_goal(cluster, goal, access, connections)
        reader = FreshReader(connections, access, {ref.namespace})
        loc = read_context(cluster, goal, reader).find_target(ref, key)
    if loc.leaf is None:
        raise CertdashError(f"{loc} holds no certificate to model the request on.")
    return loc.location.key if loc.obj.ref == ref else loc.location.private_key, loc.leaf
