"""Extends the replacement of a compromised key to all else that holds that key."""

from certdash.discovery import owners
from certdash.discovery.snapshot import Location, UnpairedKey
from certdash.pki import chains, pem
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair
from certdash.pki.profiles import CannotIssue
from certdash.rotation.errors import Refused
from certdash.rotation.goals import Reissue
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner import plain_pem
from certdash.rotation.planner.checks import RENEWING_OWNERS, dropped_names, dropped_usages
from certdash.rotation.planner.context import ClusterLocation
from certdash.rotation.planner.draft import Change, Draft
from certdash.rotation.planner.leaks import KEEPS_KEY, leaked_signer
from certdash.rotation.planner.managers import owner_of
from certdash.rotation.planner.protection import stated_reason
from certdash.rotation.planner.replacements import Replacement, Replacements, by_reissue

UNCHANGED = Change("", {})
NOT_ASKED = "Replace the copies too, to include it."
REVIEW = (
    "Anyone with the leaked key could have stored a copy of it. Check that each object in this "
    "plan should get a new key."
)


def leaked_key(draft: Draft, replacements: Replacements) -> str:
    old = replacements.pairs[0].old
    return old.key_sha256 if old and old.key_sha256 in draft.context.compromised_keys else ""


def add_other_certificates(draft: Draft, replacements: Replacements, wanted: bool) -> None:
    """Each gets a key of its own from its own CA, or else the target's new certificate."""
    if not (key := leaked_key(draft, replacements)):
        return
    planned, successors = {each.loc for each in replacements.pairs}, replacements.successors
    for loc, old in list(draft.context.pairs()):
        if old.key_sha256 != key or loc in planned:
            continue
        why = why_left(draft, loc) if wanted else NOT_ASKED
        if not why and old not in successors:
            added = replace_other(draft, replacements, loc, old)
            replacements.pairs += [each for each in added if each.loc not in planned]
            planned.update(each.loc for each in added)
            successors = replacements.successors
            why = (
                "" if added else "certdash cannot reissue it, so give it a certificate of its own."
            )
        elif not why:
            replacements.pairs.append(Replacement(loc, old, successors[old]))
        if why:
            draft.note(f"{loc} {KEEPS_KEY} {why}", loc.obj)
    if wanted and len(replacements.objects) > 1:
        draft.note(REVIEW)


def why_left(draft: Draft, loc: ClusterLocation) -> str:
    location, owner = loc.location, loc.location.owner
    if not draft.context.reader.allows(loc.obj):
        return "You are not an operator there."
    if location.path or location.literal or loc.key_obj.ref.kind != "Secret":
        return "certdash writes a private key only to a Secret."
    if owner and owner.manager in RENEWING_OWNERS:
        return f"Renew it with {owners.tool_name(owner)}."
    return owners.why_never_rotated(owner, location.declared)


def replace_other(
    draft: Draft, replacements: Replacements, loc: ClusterLocation, old: Certificate
) -> list[Replacement]:
    _, first, new = replacements.pairs[0]
    if first and first.is_ca and old.subject == first.subject:
        return [Replacement(loc, old, new)]  # an earlier certificate of the same CA
    # Certificates that are stored with one and the same key must get the same new one.
    sharing = (each for each in replacements.pairs if key_at(each.loc) == key_at(loc))
    key = next((each.new.key for each in sharing if not loc.location.keystore), None)
    fields = dict(draft.fields)
    try:
        own = by_reissue(draft, loc, old, Reissue(), key)
    except (Refused, CannotIssue):
        own = None
    reads = (*fields.get("reads", ()), *draft.fields.get("reads", ()))
    draft.fields = fields
    if own and not leaked_signer(draft.context, own.pairs[0].new.certificate):
        draft.fields["reads"] = tuple(dict.fromkeys(reads))
        replacements.other_roots += filter(None, [own.root])
        return own.pairs
    return [Replacement(loc, old, new)] if stands_in(draft, old, new) else []


def key_at(loc: ClusterLocation) -> tuple[ClusterObject, str]:
    return loc.key_obj, loc.location.private_key


def stands_in(draft: Draft, old: Certificate, new: Pair) -> bool:
    lost = dropped_names(old, new.certificate) or [
        *dropped_usages(draft.context, old, new.certificate)
    ]
    return not lost and chains.is_self_signed(old) == chains.is_self_signed(new.certificate)


def write_unpaired_keys(draft: Draft, replacements: Replacements, wanted: bool) -> None:
    if not (key := leaked_key(draft, replacements)):
        return
    target, old, new = replacements.pairs[0]
    for cluster, snapshot in draft.context.snapshots.items():
        restarted = {
            use.workload or use.ref
            for each in replacements.pairs
            if each.loc.cluster == cluster and each.old == old
            for use in each.loc.location.consumers
        }
        for each in (each for each in snapshot.unpaired_keys if each.fingerprint == key):
            loc = ClusterLocation(cluster, Location(each.ref, each.key))
            if each.key in draft.phases[-1].changes.get(loc.obj, UNCHANGED).after:
                continue  # it did not fit the certificate beside it, and is replaced with that
            why = (
                why_key_left(draft, loc.obj, each, set(each.users) <= restarted)
                if wanted
                else NOT_ASKED
            )
            if why:
                draft.note(f"{loc} {KEEPS_KEY} {why}", loc.obj)
                continue
            stored = draft.values(loc.obj)[each.key]
            value = plain_pem.with_key(target.location, each.key, stored, new)
            draft.put(loc, {each.key: value}, "Write the new private key to")
            draft.note(REVIEW)


def why_key_left(draft: Draft, obj: ClusterObject, key: UnpairedKey, is_followed: bool) -> str:
    if not draft.context.reader.allows(obj):
        return "You are not an operator there."
    if not is_followed:
        return "What uses it has a certificate that this plan does not replace."
    found = draft.context.object(obj)
    blocks = list(pem.blocks(draft.values(obj).get(key.key, b"")))
    is_plain = len(blocks) == 1 and draft.values(obj)[key.key].lstrip().startswith(b"-----")
    is_alone = all(key.key != loc.location.private_key for loc in draft.context.within(obj))
    owner = owner_of(obj, found)
    is_kept = not (owner and owner.direct_write == "undone") and not found.get("immutable")
    if not (is_plain and is_alone and is_kept and obj.ref.kind == "Secret"):
        return "certdash cannot rewrite it, so replace or delete it yourself."
    return stated_reason(obj, found, draft.context.reader.assigned(obj.cluster))
