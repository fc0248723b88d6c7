"""Prints a plan, its progress and its outcome."""

import sys
from collections.abc import Iterable
from functools import partial
from itertools import groupby

from certdash.cli.rotating import folding
from certdash.cli.terminal import say, say_wrapped
from certdash.errors import Exit
from certdash.pki.certificates import Certificate
from certdash.rotation.actions.base import PlannedStep
from certdash.rotation.models import Rotation, Step
from certdash.rotation.models.rotations import MERGE
from certdash.rotation.plan import (
    COMPROMISED_KEY,
    CONFIRMATIONS,
    OUTSIDE_CLIENTS,
    PARTIAL_READ,
    UNSAFE_ROLLBACK,
    Plan,
    Problem,
)
from certdash.rotation.runner import compromised
from certdash.text import listed

EXIT_STATUSES = {
    "done": Exit.OK,
    "scheduled": Exit.OK,
    "refused": Exit.REFUSED,
    "cancelled": Exit.REFUSED,
    "rolled-back": Exit.ROLLED_BACK,
    "waiting": Exit.WAITING,
    "awaiting-approval": Exit.WAITING,
}
# A problem's own words also appear on pages, so they name no flag.
FLAG_HINTS = {
    "no-ca-key": " See --cert, --new-ca and --renew.",
    "untrusted-issuer": " See --ca and --this-secret-only.",
    "chain-dropped": " Give a root with --ca.",
    "owner-will-undo": " For cert-manager and External Secrets, use --renew instead."
    " For Flux and Argo CD, use --git or --output.",
    "no-sealing-certificate": " With --output, use --sealing-cert.",
}


def show_plan(
    plan: Plan, steps: Iterable[PlannedStep | Step], accepted: Iterable[str], fold: bool = False
) -> None:
    say_wrapped(f"{plan.title} in cluster {plan.target.cluster}", "bold")
    for label, chain in (("Old", plan.old), ("New", plan.new)):
        if chain:
            say_wrapped(f"  {label}: {summary(chain[0])}", hang=7)
            say(f"       SHA-256 {chain[0].sha256}", "dim")
    if plan.source:
        say_wrapped(f"  From {plan.source}")
    is_folded = show_steps(plan, steps, fold)
    if plan.hand_over:
        say()
        for line in plan.hand_over.splitlines():
            say(f"  {line}", "dim")
    if plan.copies:
        fate = "replaced too" if plan.replaces_copies else "not replaced without --copies"
        copies = [f"{each} in cluster {each.cluster}" for each in plan.copies]
        if fold and len(copies) > folding.MOST_ALIKE:
            copies, is_folded = [listed(copies)], True
        show_list(f"Copies, {fate}", copies)
    messages = partial(folding.folded_messages, fold=fold)
    title = f"Clients outside the cluster may be affected [{OUTSIDE_CLIENTS}]"
    show_list(title, messages(plan.outside_clients))
    if plan.verification and not plan.refusals:
        show_list("Verified", plan.verification.verified)
        show_list("Not verified", messages(plan.verification.unverified))
    show_list("Notes", messages(plan.notes))
    blockers = plan.blockers(accepted)
    show_list("Confirmed", messages(p for p in plan.problems if p not in blockers))
    if is_folded:
        say()
        say("To list every object, give --verbose.", "dim")


def summary(certificate: Certificate) -> str:
    names = ", ".join(certificate.names) or "no names"
    until = f"{certificate.not_after:%Y-%m-%d %H:%M} UTC"
    issuer = certificate.issuer or "no name"
    return f"{certificate.label} ({names}), issued by {issuer}, until {until}"


def show_steps(plan: Plan, steps: Iterable[PlannedStep | Step], fold: bool) -> bool:
    """Returns whether any were folded."""
    phase, groups = 0, folding.step_groups(steps, fold)
    for group in groups:
        step, *others = alike = list(group.values())
        if step.phase != phase:
            phase = step.phase
            say()
            title = f"Phase {phase}: {plan.phases[phase - 1]}" if plan.phases[1:] else "Steps"
            say_wrapped(title, "bold")
        obj = step.action.obj
        where = f" in cluster {obj.cluster}" if obj.cluster != plan.target.cluster else ""
        numbers = f"{min(group)}-{max(group)}" if others else f"{min(group):2}"
        names = f": {listed(each.action.obj for each in alike)}" if others else ""
        text = f"{folding.describe_group(alike)}{where}{waves(alike)}{names}"
        say_wrapped(f"  {numbers}. {text}", hang=6)
    return any(len(group) > 1 for group in groups)


def waves(steps: list[PlannedStep | Step]) -> str:
    first, last = steps[0].wave, steps[-1].wave
    if not (first and steps[0].action.role == "restart"):
        return ""
    if first != last:
        return f" (waves {first} to {last})"
    return f" (wave {first}{', the canary' * (first == 1)})"


def show_list(title: str, lines: Iterable[str]) -> None:
    if given := list(lines):
        say()
        say(title, "bold")
        for line in given:
            say_wrapped(f"  - {line}")


def show_refusal(problems: Iterable[Problem], fold: bool = False) -> int:
    say("Refused; nothing was written.", "critical", sys.stderr)
    for code, alike in groupby(problems, lambda problem: problem.code):
        hint = f" To go ahead anyway: --accept {code}" if code in CONFIRMATIONS else ""
        for message in folding.folded_messages(alike, fold):
            say_wrapped(f"  {message}{FLAG_HINTS.get(code, '')}{hint}", stream=sys.stderr)
    return Exit.REFUSED


def conclude(rotation: Rotation) -> int:
    """Says how it stands and what can be done next, and gives the exit status."""
    status = EXIT_STATUSES.get(rotation.state, Exit.ERROR)
    verdict = f"{rotation}: {rotation.get_state_display().lower()}. {rotation.message}".strip()
    say_wrapped(
        verdict, "ok" if status == Exit.OK else "critical" if rotation.failure else "warning"
    )
    for line in next_steps(rotation):
        say(line)
    return status


def next_steps(rotation: Rotation) -> list[str]:
    resume = f"certdash resume {rotation.pk} --wait-id {rotation.wait_id}"
    again, rollback = f"certdash resume {rotation.pk}", f"certdash rollback {rotation.pk}"
    if rotation.can_undo and compromised.rules_out_rollback(rotation):
        return ["It cannot be undone, because the old key is marked as compromised."]
    if rotation.can_undo:
        return [f"Until {rotation.keys_kept_until:%Y-%m-%d %H:%M} UTC it can be undone: {rollback}"]
    if rotation.state == "scheduled":
        start = f"{rotation.not_before:%Y-%m-%d %H:%M} UTC"
        return [f"From {start}, a running certdash server starts it, as does `certdash resume`."]
    if rotation.state == "awaiting-approval":
        return ["A second person must approve it in the dashboard or through the API."]
    if not rotation.can_confirm:
        return []
    if rotation.waiting_for == UNSAFE_ROLLBACK:
        rollback += f" --accept {UNSAFE_ROLLBACK}"
    lines = [f"To continue: {resume}", f"To roll back: {rollback}"]
    if rotation.method == "renewal" or rotation.waiting_for == COMPROMISED_KEY:
        lines.pop()
    if rotation.in_rollback:
        is_unsafe = rotation.waiting_for == UNSAFE_ROLLBACK
        lines = [f"To continue the rollback: {rollback if is_unsafe else resume}"]
    if rotation.waiting_for == MERGE:
        lines[0] = f"A running certdash server goes on by itself. Without one: {again}"
    if rotation.waiting_for == PARTIAL_READ:
        lines.append(f"To continue unchecked: {resume} --accept {PARTIAL_READ}")
    advice = rotation.plan.client_advice
    if rotation.waiting_for == OUTSIDE_CLIENTS and advice and not rotation.in_rollback:
        lines.insert(0, advice)
    if rotation.waiting_for == OUTSIDE_CLIENTS and rotation.plan.client_bundle:
        return [f"The CA bundle that they need: certdash rotations {rotation.pk} --bundle", *lines]
    if rotation.waiting_for == "unknown-holder" and rotation.plan.client_bundle:
        lines.insert(0, f"The old and the new CA: certdash rotations {rotation.pk} --bundle")
    return [*lines, f"To abandon it: certdash rollback {rotation.pk} --abandon"]
