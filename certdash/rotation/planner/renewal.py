"""Plans a renewal by the controller that manages the Secret, and the restarts after it."""

from certdash.rotation.actions.base import Action
from certdash.rotation.actions.waits import AwaitRenewal
from certdash.rotation.goals import Replace
from certdash.rotation.planner.draft import Draft


def plan_renewal(draft: Draft, goal: Replace, request: Action) -> None:
    target = draft.context.find_target(goal.ref, goal.key)
    old, key = target.leaf, target.location.key
    draft.fields |= {"key": key, "old_der": (old.der,) if old else (), "source": str(request.obj)}
    phase = draft.begin("Renew the certificate")
    phase.first_steps += [request, AwaitRenewal(key, old.sha256 if old else "", obj=target.obj)]
    phase.affected += draft.context.within(target.obj)
    draft.note(
        f"The controller of {request.obj} writes the new certificate, so certdash can neither "
        "check it beforehand nor undo it."
    )
