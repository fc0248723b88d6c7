"""Turns a goal into steps. It reads only through its context's PlanningReader."""

from certdash.rotation.actions.base import Action
from certdash.rotation.errors import Refused
from certdash.rotation.goals import (
    CreateSecrets,
    EditTrust,
    Goal,
    Order,
    Replace,
    RestartStale,
    title_of,
)
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner import checks, hand_over, leaks, skips, stale_first
from certdash.rotation.planner.acceptance import check_acceptance
from certdash.rotation.planner.context import PlanningContext, RolloutOptions
from certdash.rotation.planner.create_secrets import plan_secrets
from certdash.rotation.planner.draft import Draft, PlanResult
from certdash.rotation.planner.edit_trust import plan_trust
from certdash.rotation.planner.protection import changed_by, refuse_protected
from certdash.rotation.planner.renewal import plan_renewal
from certdash.rotation.planner.replace_certificate import plan_certificate
from certdash.rotation.planner.restart_stale import plan_restart
from certdash.rotation.planner.schedule import Schedule


def make_plan(
    context: PlanningContext,
    goal: Goal,
    rollout: RolloutOptions,
    renewal: Action | None = None,
    order: Order | None = None,
) -> PlanResult:
    """A Renewal comes with the step that asks its controller, and a hand-over with `order`."""
    draft = Draft(context, ClusterObject(context.home, goal.ref), title_of(goal))
    draft.skip = goal.skip
    try:
        context.refuse_over_budget(goal.ref)
        match goal:
            case Replace() if renewal:
                plan_renewal(draft, goal, renewal)
            case Replace():
                order = order if goal.hand_over else None
                manifest = hand_over.manifest_for(draft, goal, order) if order else b""
                plan_certificate(draft, goal)
                check_acceptance(draft)
                stale_first.before_new_certificate(draft)
                if order and all(problem.acceptable for problem in draft.problems):
                    hand_over.plan_hand_over(draft, goal, order, manifest)
            case EditTrust():
                plan_trust(draft, goal)
                stale_first.before_removal(draft)
            case RestartStale():
                plan_restart(draft, goal)
            case CreateSecrets():
                plan_secrets(draft, goal)
        draft.fields["only_stale"] = only_stale = isinstance(goal, Replace) and goal.only_stale
        steps = Schedule(draft, rollout, only_stale).build()
        skips.check_all_match(draft, goal)
        leaks.check_plan(draft, [step.action for step in steps], isinstance(goal, Replace))
        if isinstance(goal, Replace | EditTrust):
            refuse_protected(context, changed_by(draft))
    except Refused as refused:
        draft.problems |= dict.fromkeys(refused.problems)
        draft.phases, draft.contents, steps = [], {}, []
    if not isinstance(goal, CreateSecrets):
        checks.check_owners(draft)
        checks.check_gaps(draft)
    if not steps and not draft.problems:
        draft.note("There is nothing to do: the cluster is already in the requested state.")
    return draft.finish(steps)
