"""Decides whether a plan is safe, by replaying its steps on the snapshot.

It does no I/O and shares no logic with the planner, so that a planner's bug is a refusal.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from certdash.pki.certificates import Certificate
from certdash.rotation.actions import effects
from certdash.rotation.actions.base import PlannedStep
from certdash.rotation.actions.renewals import RequestRenewal
from certdash.rotation.plan import Note
from certdash.rotation.verify import availability, holders, identities, revocation
from certdash.rotation.verify.replay import Replay
from certdash.rotation.verify.scope import Facts, Scope
from certdash.rotation.verify.trust import Relations
from certdash.rotation.verify.violations import Violation, named
from certdash.text import count

# From the steps that are done, the steps that roll them back.
Rollback = Callable[[int], Sequence[PlannedStep]]
# In a longer plan, one restart is much like the next, and only the turning points are tried.
MOST_ROLLBACKS = 40


class Verdict(NamedTuple):
    violations: list[Violation]
    verified: list[str]
    unverified: list[Note]
    outgoing: frozenset[Certificate]  # trusted until now, and not enough from now on


def verify(facts: Facts, steps: Sequence[PlannedStep], rollback: Rollback | None = None) -> Verdict:
    changes = [e for step in steps for e in step.action.effects() if isinstance(e, effects.Change)]
    scope = Scope(facts, changes)
    forward = Replay(scope, steps)
    relations, outgoing = Relations(scope, forward), holders.outgoing_trust(forward)
    violations = [
        *_in_every_state(forward, relations),
        *(found for at in sorted(scope.touched) for found in identities.check_loading(forward, at)),
        *(
            found
            for at in scope.bundles
            if at in scope.touched
            for found in holders.check_not_emptied(forward, at)
        ),
        *holders.check_opaque_holders(scope, outgoing),
        *revocation.check_not_revoked(forward),
        *revocation.check_revocation_lists(forward),
        *availability.check_availability(forward),
    ]
    if rollback:
        for done in _turning_points(steps):
            backward = Replay(scope, [*steps[:done], *rollback(done)], done)
            violations += _in_every_state(backward, relations)
    distinct: dict[str, Violation] = {}
    for violation in violations:
        distinct.setdefault(violation.token, violation)
    return Verdict(
        list(distinct.values()),
        list(_verified(forward, relations, bool(rollback), list(distinct.values()))),
        list(_unverified(forward)),
        frozenset(each for left in outgoing.values() for each in left),
    )


def _in_every_state(replay: Replay, relations: Relations) -> Iterator[Violation]:
    for parts in replay.scope.changed:
        yield from identities.check_identity(replay, parts)
    yield from relations.check(replay)


def _turning_points(steps: Sequence[PlannedStep]) -> list[int]:
    """How many steps are done at each point from which a rollback is tried."""
    if len(steps) <= MOST_ROLLBACKS:
        return list(range(1, len(steps) + 1))
    runs = [(step.phase, step.action.role) for step in steps]
    return [
        done
        for done in range(1, len(steps) + 1)
        if done in (1, len(steps))
        or runs[done - 2] != runs[done - 1]
        or runs[done - 1] != runs[done]
    ][: MOST_ROLLBACKS * 2]


def _verified(
    forward: Replay, relations: Relations, rolls_back: bool, found: list[Violation]
) -> Iterator[str]:
    scope = forward.scope
    faults = {each.check for each in found}
    known = [p for p in scope.changed if not identities.presented(forward, p)[-1].is_predicted]
    if known and "identity" not in faults:
        each = (
            "The new certificate"
            if len(known) == 1
            else f"Each of the {len(known):,} new certificates"
        )
        yield f"{each} loads, matches its private key, and has as complete a chain as the old one."
    certificates, bundles = relations.counts()
    if bundles and "trust" not in faults:
        yield (
            f"Trust between {count(certificates, 'certificate')} and {count(bundles, 'CA bundle')} "
            "holds after every step, for any mix of old and new content that running pods may have."
        )
    restarted = availability.checked_workloads(forward)
    if restarted and "availability" not in faults:
        yield f"No restart stops all of a workload's pods ({count(len(restarted), 'workload')})."
    if rolls_back and (known or bundles) and not faults & {"identity", "trust"}:
        yield "The same holds in a rollback, whichever step it starts from."


def _unverified(forward: Replay) -> Iterator[Note]:
    for action in (step.action for step in forward.steps):
        if isinstance(action, RequestRenewal) and not list(action.effects()):
            yield Note(f"The certificate from {action.obj} can be checked only once it is stored.")
    for parts in forward.scope.changed:
        at = parts.certificate
        if identities.presented(forward, parts)[-1].is_predicted:
            yield Note(
                f"A controller issues {named(at)}, so only its issuer was checked.",
                at.obj,
            )
        elif parts.private_key.obj != at.obj and len(forward.versions(parts.private_key)) > 1:
            yield Note(
                f"{at.obj} and {parts.private_key.obj} are written one right after the other. A "
                "container that starts or reloads in between gets a certificate without its key.",
                at.obj,
            )
