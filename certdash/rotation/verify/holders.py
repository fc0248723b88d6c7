"""Nothing that may hold the old certificate or CA is left unaccounted for."""

from collections.abc import Iterator

from certdash.pki import chains, roots
from certdash.pki.certificates import Certificate
from certdash.rotation.actions.effects import DataKey
from certdash.rotation.verify.identities import presented
from certdash.rotation.verify.replay import Replay
from certdash.rotation.verify.scope import Chain, Parts, Scope
from certdash.rotation.verify.violations import Violation, named
from certdash.rules.acceptance import comes_from_an_intermediate


def outgoing_trust(replay: Replay) -> dict[Parts, Chain]:
    """For each identity that moves to another root, the certificates that no longer verify it."""
    found = {}
    for parts in replay.scope.changed:
        states = presented(replay, parts)
        before, after = states[0].chain, states[-1].chain
        if after and (left := _left_behind(replay.scope, before, after)):
            found[parts] = left
    return found


def _left_behind(scope: Scope, before: Chain, after: Chain) -> Chain:
    old, new = scope.whole_chain(before), scope.whole_chain(after)
    top = old[-1]
    if chains.is_self_signed(top) or roots.is_public_root(top):
        has_same_root = chains.is_trusted(new, [top], None)
    else:  # its root is nowhere to be seen, so names are all there is to go on
        has_same_root = any(each.issuer == top.issuer for each in new)
    if has_same_root or (_is_public(old) and _is_public(new)):
        return ()
    return tuple(each for each in old if not chains.is_trusted(new, [each], None))


def _is_public(chain: Chain) -> bool:
    is_bare = len(chain) == 1 and comes_from_an_intermediate(chain[0])
    return is_bare or chains.is_trusted(chain, roots.public_roots(), None)


def check_opaque_holders(scope: Scope, outgoing: dict[Parts, Chain]) -> Iterator[Violation]:
    """A CA may be trusted anywhere. Whoever pins a self-signed certificate is usually near it."""
    cas: list[Certificate] = []
    pinned = {}
    for parts, left in outgoing.items():
        if (
            len(left) > 1
            or not chains.is_self_signed(left[0])
            or parts.identity.value.role == "signing-ca"
        ):
            cas.append(left[-1])
        else:
            pinned[parts.certificate.obj.cluster, parts.certificate.obj.ref.namespace] = left[0]
    for at in scope.opaque:
        if old := next(iter(cas), None) or pinned.get((at.obj.cluster, at.obj.ref.namespace)):
            is_large = scope.values[at].location.over_budget
            advice = "Bring it within its budget" if is_large else "Name its password"
            message = (
                f"{named(at)} is in use and cannot be opened, so it may trust only {old.label}. "
                f"{advice} so that certdash can update it, or make sure that it does not."
            )
            yield Violation(
                "holders", "unknown-holder", message, at.obj, covered_by=("stale-keystore",)
            )


def check_not_emptied(replay: Replay, at: DataKey) -> Iterator[Violation]:
    first, *_, last = (*replay.versions(at), replay.versions(at)[-1])
    now = replay.scope.facts.now
    if any(c.not_after > now for c in first.certificates) and not any(
        c.not_after > now for c in last.certificates
    ):
        message = (
            f"{named(at)} would be left with no valid CA, so whatever reads it would trust nothing."
        )
        yield Violation("trust", "ca-in-use", message, at.obj)
