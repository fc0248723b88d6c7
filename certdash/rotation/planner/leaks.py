"""Keeps a key that is marked as compromised out of every plan."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache

from certdash.pki import chains, reading, roots
from certdash.pki.certificates import Certificate, parse_certificate
from certdash.rotation.actions.base import Action
from certdash.rotation.actions.opened import read_opened
from certdash.rotation.actions.writes import Create, Write
from certdash.rotation.plan import COMPROMISED_CA, COMPROMISED_KEY, ClusterObject, Contents
from certdash.rotation.planner.certificate_specs import OUTPUT_FORMATS
from certdash.rotation.planner.context import ClusterLocation, PlanningContext
from certdash.rotation.planner.draft import Draft
from certdash.rotation.planner.trust import is_anchor

Read = Callable[[str], reading.Contents]
KEEPS_KEY = "keeps the compromised key."
NO_ROLLBACK = (
    "The old key is compromised, so certdash will not put it back. If a rollout fails after the "
    "key is replaced, the rotation waits for you to fix that and try again."
)


def reader_of(contents: Contents) -> Read:
    @cache
    def read(name: str) -> reading.Contents:
        if not name:
            return reading.NOTHING
        return read_opened(contents, name) or reading.read_value(contents[name])

    return read


def changes_of(actions: Iterable[Action]) -> set[tuple[str, str]]:
    """The digests of each value before and after."""
    changes: set[tuple[str, str]] = set()
    for action in actions:
        if isinstance(action, Create) and not action.succeeds:
            changes.update(("", value) for value in action.values.values())
        elif isinstance(action, Write | Create):
            changes.update((edit.before, edit.after) for edit in action.edits)
    return changes


def is_marked(certificate: Certificate, marked: Collection[str]) -> bool:
    """A mark may be a certificate's fingerprint, until a scan has seen that certificate."""
    return certificate.key_sha256 in marked or certificate.sha256 in marked


def arriving(changes: Iterable[tuple[str, str]], read: Read, marked: Collection[str]) -> str:
    """Names the first marked key that these changes store, or store a certificate of."""
    alone = ""
    for before, after in sorted(changes):
        old, new = read(before), read(after)
        for each in new.certificates:
            if is_marked(each, marked) and each not in old.certificates:
                return f"the key of {each.label}"
        if keys := [each for each in new.keys if each in marked and each not in old.keys]:
            alone = f"the key {keys[0][:16]}"
    return alone


def why_refused(
    new: Iterable[Certificate], actions: Iterable[Action], read: Read, marked: Collection[str]
) -> str:
    kept = next((f"the key of {each.label}" for each in new if is_marked(each, marked)), "")
    if key := kept or arriving(changes_of(actions), read, marked):
        return f"This would put {key} to use, and that key is marked as compromised."
    return ""


def leaked_above(context: PlanningContext, certificate: Certificate) -> list[Certificate]:
    """Itself and its CAs, where their keys are marked."""
    chain = (certificate, *context.ancestors(certificate)) if context.compromised_keys else ()
    return [each for each in chain if is_marked(each, context.compromised_keys)]


def to_retire(context: PlanningContext, target: Certificate) -> list[Certificate]:
    """The leaked certificates that it relies on, and itself if it vouches for a leaked CA."""
    leaked = (c for _, c in context.pairs() if c.is_ca and is_marked(c, context.compromised_keys))
    vouches = any(context.is_under(each, target) for each in leaked)
    return [*leaked_above(context, target), *([target] if vouches else [])]


def check_plan(draft: Draft, actions: list[Action], replaces: bool) -> None:
    context, marked = draft.context, draft.context.compromised_keys
    if not marked:
        return
    old, new = ([*map(parse_certificate, draft.fields.get(f, ()))] for f in ("old_der", "new_der"))
    if why := why_refused(new, actions, reader_of(draft.contents), marked):
        draft.problem(COMPROMISED_KEY, f"{why} Use a new key, from a CA that is not compromised.")
    elif replaces and new and (signer := leaked_signer(context, new[-1])):
        message = (
            f"The new certificate relies on {signer.label}, whose key is marked as compromised."
        )
        draft.problem(COMPROMISED_KEY, f"{message} Change the CA instead.")
    if replaces and old and (leaked := leaked_above(context, old[0])):
        draft.note(NO_ROLLBACK)
        if old[0] in leaked:
            note_copies_left(draft, actions, old[0].key_sha256)
        if draft.fields.get("keeps_old_ca") and any(map(is_anchor, leaked)):
            message = f"The key of {leaked[-1].label} is marked as compromised"
            draft.problem(COMPROMISED_KEY, f"{message}, so the old CA may not stay trusted.")


def note_copies_left(draft: Draft, actions: list[Action], key: str) -> None:
    """From the steps, so that it holds for every kind of plan."""
    context = draft.context
    handled = {draft.target, *(each.obj for each in actions)}
    written = {(a.obj, edit.key) for a in actions if isinstance(a, Write) for edit in a.edits}
    if draft.target not in dict(written):  # a controller writes it, with its other formats
        written.update((draft.target, name) for name in OUTPUT_FORMATS)

    def is_replaced(loc: ClusterLocation) -> bool:
        owner = loc.location.owner
        source = owner.source if owner and owner.direct_write == "undone" else None
        follows = source is not None and ClusterObject(loc.cluster, source) in handled
        return not loc.location.immutable and (loc.key_obj in handled or follows)

    left = [
        (loc.key_obj, loc.location.private_key or loc.location.key)
        for loc, leaf in context.pairs()
        if leaf.key_sha256 == key and not is_replaced(loc)
    ]
    for cluster, snapshot in context.snapshots.items():
        for each in (each for each in snapshot.unpaired_keys if each.fingerprint == key):
            if (place := (ClusterObject(cluster, each.ref), each.key)) not in written:
                left.append(place)
    explained = {note.obj for note in draft.notes if KEEPS_KEY in note.message}
    for obj, name in (each for each in left if context.reader.allows(each[0])):
        draft.fields["keeps_compromised_key"] = True
        if obj not in explained:
            draft.note(f"{obj} ({name}) {KEEPS_KEY} Replace or delete it afterwards.", obj)


def leaked_signer(context: PlanningContext, certificate: Certificate) -> Certificate | None:
    """On the shortest way up: a cross-signature by a leaked root takes nothing from a new one."""
    for each in chains.build_chain(certificate, context.ancestors(certificate)):
        if is_marked(each, context.compromised_keys):
            return each
        if any(map(chains.is_self_signed, same_key(context, each))):
            break
    return None


def same_key(context: PlanningContext, certificate: Certificate) -> Iterator[Certificate]:
    yield certificate
    held = (each for loc in context.locations for each in loc.location.certificates)
    yield from (each for each in held if each.key_sha256 == certificate.key_sha256)


def check_distrusted(
    draft: Draft, replaced: Iterable[Certificate], staying: set[Certificate]
) -> None:
    """`staying` are the old CAs that bundles still hold at the end."""
    context = draft.context
    leaked = {ca for old in replaced for ca in leaked_above(context, old) if is_anchor(ca)}
    for ca in sorted(leaked, key=lambda each: each.sha256):
        # Few clients in a cluster read revocation lists, so a root vouches for it until it expires.
        above = (ca, *context.ancestors(ca)) if ca.not_after > context.now else ()
        for anchor in (
            each for each in above if each in staying and not roots.is_public_root(each)
        ):
            message = (
                f"{anchor.label} stays trusted, so whoever has the compromised key of {ca.label} "
                "can still be trusted too. Change that CA as well, with all that depends on it."
            )
            draft.problem(COMPROMISED_CA, message)
