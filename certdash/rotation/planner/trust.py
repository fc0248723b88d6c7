"""Who trusts the old certificates, and what each of those bundles needs."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace

from certdash.discovery.meshes import is_linkerd_settings
from certdash.pki import chains, editing, roots
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair
from certdash.pki.magic import KEYSTORE_FORMATS
from certdash.rotation.actions.objects import BUNDLE, WRITABLE_KINDS
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner import copies, plain_pem
from certdash.rotation.planner.context import ClusterLocation, PlanningContext
from certdash.rotation.planner.draft import Draft
from certdash.rotation.planner.replacements import Replacements, is_pure_ca, refuse_cluster_ca


@dataclass
class TrustBundle:
    loc: ClusterLocation
    anchors: list[Certificate] = field(default_factory=list)  # the old CAs in it
    untrusted: Pair | None = None  # a new certificate that it would not trust
    pins: dict[Certificate, Pair] = field(default_factory=dict)  # old leaves in it
    overlaps: bool = False  # it holds the old and new pinned certificates for a while
    is_copy: bool = False  # a controller keeps it like another of the bundles
    # The intermediates in it that get a new key, by whether the old one can go at once.
    swaps: dict[Certificate, Certificate] = field(default_factory=dict)
    kept: dict[Certificate, Certificate] = field(default_factory=dict)


def is_anchor(certificate: Certificate) -> bool:
    return certificate.is_ca or chains.is_self_signed(certificate)


def is_bundle(loc: ClusterLocation) -> bool:
    if is_linkerd_settings(loc.location):
        return False  # they follow the issuer and the anchors
    if not loc.may_have_key:
        return True
    location = loc.location
    if not location.format.endswith(("pem", "der", *KEYSTORE_FORMATS)):
        return True  # a document such as a kubeconfig, with a CA beside its certificate and key
    if location.keystore:
        return False  # its trusted entries are a location of their own
    if location.mesh or not (loc.leaf and chains.is_self_signed(loc.leaf)):
        return False
    is_mounted = any(consumer.update_mode != "live" for consumer in location.consumers)
    return (is_mounted or loc.key_obj != loc.obj) and bool(loc.leaf and is_pure_ca(loc.leaf))


def find_bundles(
    context: PlanningContext, replacements: Replacements, chain_values: Container[ClusterLocation]
) -> list[TrustBundle]:
    successors, renewed = replacements.successors, replacements.renewed
    issued_under: dict[Certificate, list[Pair]] = defaultdict(list)
    for old, new in successors.items():
        own = [old] if is_anchor(old) and old not in renewed else []
        for anchor in (*context.ancestors(old), *own):
            issued_under[anchor].append(new)
    rekeyed = {
        old: new.certificate
        for old, new in successors.items()
        if old not in renewed and is_intermediate(old) and is_intermediate(new.certificate)
    }
    verdicts: dict[tuple[Certificate, ...], TrustBundle] = {}  # bundles are copied by the thousand
    bundles = []
    for loc in filter(is_bundle, context.locations):
        if loc in chain_values:
            continue
        content = loc.location.certificates
        if content not in verdicts:
            anchors = [each for each in content if each in issued_under]
            lower = {each: rekeyed[each] for each in anchors if each in rekeyed}
            swaps, kept = {}, {}
            if len(lower) < len(anchors):
                anchors = [each for each in anchors if each not in lower]
                kept = needed_in(context, lower, anchors)
                swaps = {old: new for old, new in lower.items() if old not in kept}
            wanted = (new for anchor in anchors for new in issued_under[anchor])
            untrusted = next((new for new in wanted if not trusts(context, content, new)), None)
            pins = {c: successors[c] for c in content if c in successors and not is_anchor(c)}
            verdicts[content] = TrustBundle(loc, anchors, untrusted, pins, swaps=swaps, kept=kept)
        found = replace(verdicts[content], loc=loc)
        if loc.has_key:
            found = replace(found, pins={}, swaps={})
        if found.anchors or found.pins or found.swaps:
            bundles.append(found)
    followed = copies.kept_by_controllers(context, (each.loc for each in bundles))
    return [replace(each, is_copy=each.loc in followed) for each in bundles]


def is_intermediate(certificate: Certificate) -> bool:
    return certificate.is_ca and not chains.is_self_signed(certificate)


def needed_in(
    context: PlanningContext, lower: dict[Certificate, Certificate], rest: list[Certificate]
) -> dict[Certificate, Certificate]:
    """Those without which a bundle would not verify some stored certificate."""
    return {
        old: new
        for old, new in lower.items()
        if any(
            context.is_under(leaf, old)
            and not chains.is_trusted(chains.order_chain(loc.location.certificates), rest, None)
            for loc, leaf in context.pairs()
        )
    }


def trusts(context: PlanningContext, bundle: Iterable[Certificate], new: Pair) -> bool:
    # A leaf that is out of date is refused for that, not for its issuer as well.
    now = context.now if new.certificate.valid_at(context.now) else None
    return chains.is_trusted(new.chain, bundle, now)


def add_trust(draft: Draft, replacements: Replacements, bundles: list[TrustBundle]) -> None:
    """The first phase."""
    written = replacements.objects
    for bundle in bundles:
        if bundle.untrusted:
            refuse_cluster_ca(draft.context, *bundle.anchors)
            if not bundle.is_copy:
                add_root(draft, bundle, replacements)
    changes_ca = any(bundle.untrusted for bundle in bundles)
    for bundle in bundles:
        if bundle.pins and bundle.loc.obj not in written and not bundle.is_copy:
            needs_overlap = changes_ca or not is_backed_by_ca(bundle, bundles)
            bundle.overlaps = needs_overlap and add_pins(draft, bundle)


def add_root(draft: Draft, bundle: TrustBundle, replacements: Replacements) -> None:
    loc, new, root = bundle.loc, bundle.untrusted, replacements.root
    assert new
    root = next(
        (each for each in replacements.other_roots if trusts(draft.context, [each], new)), root
    )
    successors = replacements.successors
    if all(is_intermediate(each) and each in successors for each in bundle.anchors):
        # It trusts just that intermediate, and must not come to trust all that its root signs.
        root = successors[
            max(bundle.anchors, key=lambda c: -len(draft.context.ancestors(c)))
        ].certificate
    verdict = (
        f"{loc} trusts the old certificate, and would not trust one issued by "
        f"{new.certificate.issuer or 'an unnamed CA'}."
    )
    if root is None:
        advice = "Include that CA's root certificate, and the plan will add it first."
    elif not trusts(draft.context, [root], new):
        advice = f"Adding {root.label} would not help: it is out of date, or may not sign it."
    elif not is_writable(loc):
        advice = (
            f"certdash does not write to a {loc.obj.ref.kind}, so the rotation waits after its "
            "first phase while you add the new CA there and restart what uses it."
        )
        draft.problem("unknown-holder", f"{verdict} {advice}", loc.obj)
        return
    else:
        try:
            value, beside = writable_value(draft, loc), bundle.anchors[-1]
            value = draft.add_certificate(value, root, beside, draft.passwords(loc))
            draft.put(loc, {loc.location.key: value}, "Add the new CA to")
            return
        except editing.NotEditable as error:
            if loc.obj in replacements.objects:
                draft.problem("stale-keystore", f"{loc} keeps the old CA. {error}", loc.obj)
                return
            advice = f"{error} Add the new CA there first."
    draft.problem("untrusted-issuer", f"{verdict} {advice}", loc.obj)


def is_writable(loc: ClusterLocation) -> bool:
    return loc.obj.ref.kind in (*WRITABLE_KINDS, BUNDLE)


def writable_value(draft: Draft, loc: ClusterLocation) -> bytes:
    if not is_writable(loc):
        raise editing.NotEditable(f"certdash does not write to a {loc.obj.ref.kind}.")
    return plain_pem.repaired(loc.location, draft.values(loc.obj).get(loc.location.key, b""))


def is_backed_by_ca(pinned: TrustBundle, bundles: list[TrustBundle]) -> bool:
    """Whether all who read the pinned copy read its CA too, and so trust old and new alike."""
    readers = {consumer.ref for consumer in pinned.loc.location.consumers}
    return any(
        other.loc.obj == pinned.loc.obj
        and other.anchors
        and readers <= {consumer.ref for consumer in other.loc.location.consumers}
        for other in bundles
    )


def add_pins(draft: Draft, bundle: TrustBundle) -> bool:
    try:
        value = writable_value(draft, bundle.loc)
        for old, new in bundle.pins.items():
            value = editing.add_certificate(
                value, new.certificate, old, draft.passwords(bundle.loc)
            )
    except editing.NotEditable:
        return False  # it may still be replaced outright
    draft.put(bundle.loc, {bundle.loc.location.key: value}, "Add the new pinned certificate to")
    return True


def replace_pins(draft: Draft, replacements: Replacements, bundles: list[TrustBundle]) -> None:
    """In the second phase, those that need or allow no overlap."""
    written = replacements.objects
    for bundle in (each for each in bundles if each.pins and not (each.overlaps or each.is_copy)):
        loc = bundle.loc
        try:
            value = writable_value(draft, loc)
            for old, new in bundle.pins.items():
                value = editing.replace_certificate(
                    value, old, new.certificate, draft.passwords(loc)
                )
            draft.put(loc, {loc.location.key: value}, "Replace the pinned certificate in")
        except editing.NotEditable as error:
            new = next(iter(bundle.pins.values()))
            is_harmless = loc.obj in written or trusts(draft.context, bundle.anchors, new)
            code = "stale-keystore" if is_harmless or bundle.untrusted else "untrusted-issuer"
            draft.problem(code, f"{loc} keeps the old certificate. {error}", loc.obj)


def idle_cas_in(context: PlanningContext, obj: ClusterObject) -> list[Certificate]:
    """The CAs of an object that nothing uses, and that has the key of nothing else."""
    within = context.within(obj)
    keyed = [loc.leaf for loc in within if loc.may_have_key and loc.leaf]
    is_used = any(loc.location.consumers for loc in within)
    return keyed if not is_used and all(map(is_pure_ca, keyed)) else []


def remove_trust(
    draft: Draft, replacements: Replacements, bundles: list[TrustBundle], retired: set[Certificate]
) -> None:
    """The third phase. An object's first change names its step, so CAs go first."""
    written = replacements.objects
    for bundle in sorted(bundles, key=lambda each: not each.anchors):
        loc = bundle.loc
        # A CA that is left as it is keeps its own root beside it.
        idle = () if loc.obj in written else idle_cas_in(draft.context, loc.obj)
        own = {up for each in idle for up in (each, *draft.context.ancestors(each))}
        cas = [each for each in bundle.anchors if each in retired and each not in own]
        leaving = [*cas, *(bundle.pins if bundle.overlaps else ())]
        if not leaving or bundle.is_copy:
            continue
        try:
            value = writable_value(draft, loc)
            for each in leaving:
                value = draft.remove_certificate(value, each, draft.passwords(loc))
        except editing.NotEditable as error:
            draft.note(f"{loc} keeps trusting the old CA. {error}", loc.obj)
            continue
        purpose = "Remove the old CA from" if cas else "Remove the old pinned certificate from"
        draft.put(loc, {loc.location.key: value}, purpose)


def retired_cas(
    draft: Draft, replacements: Replacements, bundles: list[TrustBundle]
) -> set[Certificate]:
    """The old CAs that nothing will depend on."""
    context, retired = draft.context, set()
    moving = {replacement.loc for replacement in replacements.pairs} - set(replacements.unwritten)
    # What a renewed CA has signed is sent with its new certificate from now on.
    renewed = set(replacements.renewed)
    moving |= {loc for loc, _ in context.pairs() if renewed.intersection(loc.location.certificates)}
    news = list(replacements.successors.values())
    for ca in dict.fromkeys(anchor for bundle in bundles for anchor in bundle.anchors):
        if roots.is_public_root(ca):
            draft.note(f"{ca.label} stays trusted: public roots are never removed.")
        elif any(trusts(context, [ca], new) for new in news):
            continue
        elif stays := next(dependents(context, ca, moving), None):
            draft.note(f"The old CA {ca.label} stays trusted: {stays} still depends on it.", stays)
        else:
            retired.add(ca)
    return retired


def dependents(
    context: PlanningContext, ca: Certificate, moving: Iterable[ClusterLocation] = ()
) -> Iterator[ClusterObject]:
    """Where a certificate is stored that works only as long as the CA is trusted."""
    leaving = set(moving)
    for loc, each in context.pairs():
        if loc in leaving or each.not_after < context.now:
            continue
        # A CA's own Secret matters only if something signs or serves with it.
        is_idle_ca = is_pure_ca(each) and not loc.location.consumers
        if (each == ca or context.is_under(each, ca)) and not is_idle_ca:
            yield loc.obj
    for obj, leaf in context.reader.remote([ca]):
        if leaf and leaf.not_after > context.now and not leaf.is_ca:
            yield obj
