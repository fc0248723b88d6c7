"""A program that checks revocation lists rejects what is on them, or from a CA that has none."""

from collections import defaultdict
from collections.abc import Iterator

from certdash.pki.certificates import Certificate
from certdash.pki.revocation import RevocationList, may_have_signed
from certdash.rotation.actions.effects import DataKey
from certdash.rotation.plan import ClusterObject
from certdash.rotation.verify.identities import presented
from certdash.rotation.verify.replay import Replay
from certdash.rotation.verify.violations import UNSAFE, Violation, named
from certdash.rules.revoked import Entries


def check_not_revoked(replay: Replay) -> Iterator[Violation]:
    scope = replay.scope
    locations = (value.location for value in scope.values.values())
    entries = Entries(scope.graph, locations, scope.facts.now)
    for parts in scope.changed if entries.stored else ():
        at, states = parts.certificate, presented(replay, parts)
        before, after = states[0], states[-1]
        for new in (each for each in after.chain if each not in before.chain):
            if not after.is_predicted and (crl := entries.revoking(new, at.obj.ref.namespace)):
                message = (
                    f"{new.label} would be stored in {named(at)}, but the revocation list of "
                    f"{crl.label} has its serial number, {new.serial}. Get a new certificate."
                )
                yield Violation("identity", UNSAFE, message, at.obj)


def check_revocation_lists(replay: Replay) -> Iterator[Violation]:
    in_use: dict[ClusterObject, dict[RevocationList, DataKey]] = defaultdict(dict)
    for at, value in replay.scope.values.items():
        for crl in value.location.revocation_lists if value.location.consumers else ():
            in_use[at.obj][crl] = at
    for before, added in _changes_of_ca(replay) if in_use else ():
        for obj, lists in in_use.items():
            covering = (
                at for crl, at in lists.items() if any(may_have_signed(ca, crl) for ca in before)
            )
            unlisted = (ca for ca in added if not any(may_have_signed(ca, crl) for crl in lists))
            if (held := next(covering, None)) and (ca := next(unlisted, None)):
                message = (
                    f"{named(held)} has a revocation list from the old CA, and none from the new "
                    f"{ca.label}. Programs that check it will reject what that CA signs. Add that "
                    "CA's list first, or remove the old list until you have one."
                )
                yield Violation("trust", "no-revocation-list", message, obj)


def _changes_of_ca(replay: Replay) -> set[tuple[tuple[Certificate, ...], tuple[Certificate, ...]]]:
    """The CAs above a certificate until now, and those that are new above it afterwards."""
    found = set()
    for parts in replay.scope.changed:
        states = presented(replay, parts)
        if states[-1].chain:
            old, new = (replay.scope.whole_chain(states[at].chain) for at in (0, -1))
            known = {(each.subject, each.key_sha256) for each in old}
            added = tuple(c for c in new if c.may_sign and (c.subject, c.key_sha256) not in known)
            if added:
                found.add((tuple(each for each in old if each.may_sign), added))
    return found
