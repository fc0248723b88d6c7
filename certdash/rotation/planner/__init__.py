"""Goal + survey -> plan. It reads only through the survey's Reader, and writes nothing."""

from collections.abc import Callable

from certdash.discovery.snapshot import Location
from certdash.rotation.actions.base import Action
from certdash.rotation.errors import Refused
from certdash.rotation.goals import (
    CreateSecrets,
    EditTrust,
    Goal,
    NewCa,
    OwnerSource,
    Reissue,
    Replace,
    RestartStale,
)
from certdash.rotation.plan import ClusterObject, Plan
from certdash.rotation.planner import checks, edit_trust, replace_certificate
from certdash.rotation.planner.context import PlanningContext, RolloutOptions
from certdash.rotation.planner.create_secrets import plan_secrets
from certdash.rotation.planner.draft import Draft, Planned
from certdash.rotation.planner.renewal import plan_renewal
from certdash.rotation.planner.restart_stale import plan_restart
from certdash.rotation.planner.schedule import Schedule

RequestRenewal = Callable[[OwnerSource, Location], Action]

TITLES = {
    "reissue": "Reissue {}",
    "new-ca": "Change the CA of {}",
    "renewal": "Have the owner of {} renew it",
    "upload": "Replace the certificate in {}",
    "trust": "Change what {} trusts",
    "restart": "Restart the stale pods of {}",
    "create": "Create {}",
}
IN_PLACE = (
    "A write reaches every whole-volume mount, ingress controller and Reloader within about a "
    "minute, whatever the waves. The checks before the write are the main protection."
)


def method_of(goal: Goal) -> str:
    kinds = {Reissue: "reissue", NewCa: "new-ca", OwnerSource: "renewal", EditTrust: "trust"}
    kinds |= {RestartStale: "restart", CreateSecrets: "create"}
    subject = goal.source if isinstance(goal, Replace) else goal
    return next((name for kind, name in kinds.items() if isinstance(subject, kind)), "upload")


def title_of(goal: Goal) -> str:
    if isinstance(goal, CreateSecrets):
        return goal.title or "Create " + ", ".join(str(each.ref) for each in goal.secrets)
    return TITLES[method_of(goal)].format(goal.ref)


def refusal(cluster: str, goal: Goal, refused: Refused) -> Planned:
    plan = Plan(title_of(goal), ClusterObject(cluster, goal.ref), problems=refused.problems)
    return Planned(plan, [], {})


def make_plan(
    context: PlanningContext, goal: Goal, rollout: RolloutOptions, ask: RequestRenewal
) -> Planned:
    draft = Draft(context, ClusterObject(context.home, goal.ref), title_of(goal))
    try:
        fill(draft, goal, ask)
        steps = Schedule(draft, rollout).build()
    except Refused as refused:
        draft.problems |= dict.fromkeys(refused.problems)
        draft.phases, draft.contents, steps = [], {}, []
    if not isinstance(goal, CreateSecrets):
        checks.check_owners(draft)
        checks.check_gaps(draft)
    if any(step.action.kind == "write" for step in steps):
        draft.note(IN_PLACE)
    elif not steps and not draft.problems:
        draft.note("There is nothing to do: the cluster is already as asked.")
    return draft.finish(steps)


def fill(draft: Draft, goal: Goal, ask: RequestRenewal) -> None:
    match goal:
        case Replace(source=OwnerSource() as source):
            target = replace_certificate.find_target(draft.context, draft.target, goal.key)
            plan_renewal(draft, target, ask(source, target.location))
        case Replace():
            replace_certificate.plan_pair(draft, goal)
        case EditTrust():
            edit_trust.plan_trust(draft, goal)
        case RestartStale():
            plan_restart(draft, goal)
        case CreateSecrets():
            plan_secrets(draft, goal)
