"""What is checked, and added to a plan, at the moment that someone starts it."""

import datetime as dt

from django.utils import timezone

from certdash.accounts.access import Access
from certdash.errors import UsageError
from certdash.probes.addresses import server_name_for
from certdash.rotation import store
from certdash.rotation.actions.base import PlannedStep
from certdash.rotation.actions.waits import Verify
from certdash.rotation.clusters import preflight
from certdash.rotation.errors import Refused
from certdash.rotation.models import Rotation
from certdash.rotation.runner import compromised


def refuse_if_blocked(
    rotation: Rotation, access: Access, accepted: list[str], not_before: dt.datetime | None
) -> None:
    actions = [step.action for step in rotation.steps.all()]
    blockers = rotation.plan_for(access).blockers(accepted)
    if problems := blockers or list(preflight.obstacles(actions, own=rotation.pk)):
        raise Refused(problems)
    if not rotation.encrypted_values:
        raise Refused.because("changed", "This plan has expired; plan again.")
    compromised.refuse_start(rotation)
    for each in rotation.plan.new:
        if each.not_after <= (not_before or timezone.now()):
            raise Refused.because("expired", f"{each.label} will have expired by then.")


def add_handshake(rotation: Rotation, address: str) -> None:
    plan, steps = rotation.plan, list(rotation.steps.all())
    is_ca = any(each.is_ca and not each.names for each in plan.new[:1])
    if is_ca or rotation.method in ("trust", "create"):
        raise UsageError("Only a rotation that replaces a served certificate can be verified.")
    replacing = [step.phase for step in steps if any(edit.is_pair for edit in step.edits)]
    phase = replacing[0] if replacing else max((step.phase for step in steps), default=1)
    work = [step.batch for step in steps if step.phase == phase and step.kind != "pause"]
    names = next((each.names for each in (*plan.new, *plan.old)), ())
    verify = Verify(
        address,
        server_name_for(address, names),
        plan.key or "tls.crt",
        plan.new[0].sha256 if plan.new and not plan.hand_over else "",
        obj=plan.target,
    )
    store.add_steps(rotation, [PlannedStep(verify, phase, max(work, default=0) + 1)])
