"""Plans a renewal by the controller that manages the Secret, and the restarts after it."""

from certdash.rotation.actions.base import Action
from certdash.rotation.actions.waits import AwaitRenewal
from certdash.rotation.planner.context import ClusterLocation
from certdash.rotation.planner.draft import Draft


def plan_renewal(draft: Draft, target: ClusterLocation, ask: Action) -> None:
    old, key = target.leaf, target.location.key
    draft.fields |= {"key": key, "old_der": (old.der,) if old else ()}
    draft.fields["source"] = str(ask.obj)
    current = draft.begin("Have the owner renew it")
    current.opening += [ask, AwaitRenewal(key, old.sha256 if old else "", obj=target.obj)]
    current.reached += draft.context.within(target.obj)
    draft.note("The owner writes the new certificate, so certdash can neither check nor undo it.")
