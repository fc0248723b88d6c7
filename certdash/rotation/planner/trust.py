"""Who trusts the old certificates, and what each of those bundles needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from certdash.pki import chains, editing, roots
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair
from certdash.rotation.actions.objects import WRITABLE_KINDS
from certdash.rotation.plan import Place
from certdash.rotation.planner.context import KEYSTORES, Held, Survey
from certdash.rotation.planner.draft import Draft
from certdash.rotation.planner.replacements import Succession, refuse_cluster_ca


@dataclass
class Bundle:
    held: Held
    anchors: list[Certificate] = field(default_factory=list)  # the old CAs in it
    lacks: Pair | None = None  # a new pair that it would not trust
    pins: dict[Certificate, Pair] = field(default_factory=dict)  # old leaves in it
    overlaps: bool = False  # its pins are held side by side with their successors for a while


def is_anchor(certificate: Certificate) -> bool:
    return certificate.is_ca or chains.is_self_signed(certificate)


def is_bundle(held: Held) -> bool:
    if not held.may_have_key:
        return True
    location = held.location
    if not location.format.endswith(("pem", "der", *KEYSTORES)):
        return True  # a document such as a kubeconfig, with a CA beside its pair
    is_mounted = any(consumer.uptake != "live" for consumer in location.consumers)
    return is_mounted and bool(held.leaf and held.leaf.is_ca and not held.leaf.names)


def find_bundles(survey: Survey, succession: Succession) -> list[Bundle]:
    successors = succession.successors
    vouches_for: dict[Certificate, list[Pair]] = defaultdict(list)
    for old, new in successors.items():
        for anchor in (*survey.ancestors(old), *([old] if is_anchor(old) else [])):
            vouches_for[anchor].append(new)
    verdicts: dict[tuple[Certificate, ...], Bundle] = {}  # bundles are copied by the thousand
    bundles = []
    for held in filter(is_bundle, survey.held):
        content = held.location.certificates
        if content not in verdicts:
            anchors = [each for each in content if each in vouches_for]
            wanted = (new for anchor in anchors for new in vouches_for[anchor])
            lacks = next((new for new in wanted if not trusts(survey, content, new)), None)
            pins = {c: successors[c] for c in content if c in successors and c not in vouches_for}
            verdicts[content] = Bundle(held, anchors, lacks, pins)
        found = verdicts[content]
        pins = {} if held.has_key else found.pins
        if found.anchors or pins:
            bundles.append(Bundle(held, found.anchors, found.lacks, pins))
    return bundles


def trusts(survey: Survey, bundle: Iterable[Certificate], new: Pair) -> bool:
    # A leaf that is out of date is refused for that, not for its issuer as well.
    now = survey.now if new.certificate.valid_at(survey.now) else None
    return chains.is_trusted(new.chain, bundle, now)


def add_trust(draft: Draft, succession: Succession, bundles: list[Bundle]) -> None:
    """The first pass."""
    written = {swap.held.place for swap in succession.swaps}
    for bundle in bundles:
        if bundle.lacks:
            refuse_cluster_ca(draft.survey, *bundle.anchors)
            add_root(draft, bundle, succession.root, bundle.held.place in written)
    changes_ca = any(bundle.lacks for bundle in bundles)
    for bundle in bundles:
        if bundle.pins and bundle.held.place not in written:
            needs_overlap = changes_ca or not is_backed_by_ca(bundle, bundles)
            bundle.overlaps = needs_overlap and add_pins(draft, bundle)


def add_root(draft: Draft, bundle: Bundle, root: Certificate | None, beside_pair: bool) -> None:
    held, new = bundle.held, bundle.lacks
    assert new
    verdict = (
        f"{held} trusts the old certificate, and would not trust one issued by "
        f"{new.certificate.issuer or 'an unnamed CA'}."
    )
    if root is None:
        advice = "Give that CA's root as well (--ca), and the plan will add it first."
    elif not trusts(draft.survey, [root], new):
        advice = f"Adding {root.label} would not help: it is out of date, or may not sign it."
    else:
        try:
            value = draft.add_certificate(writable_value(draft, held), root, bundle.anchors[-1])
            draft.put(held, {held.location.key: value}, "Add the new CA to")
            return
        except editing.NotEditable as error:
            if beside_pair:
                draft.problem("stale-keystore", f"{held} keeps the old CA. {error}", held.place)
                return
            advice = f"{error} Add the new CA there first."
    draft.problem("untrusted-issuer", f"{verdict} {advice}", held.place)


def writable_value(draft: Draft, held: Held) -> bytes:
    if (kind := held.place.ref.kind) not in WRITABLE_KINDS:
        raise editing.NotEditable(f"certdash does not write to a {kind}.")
    return draft.value(held)


def is_backed_by_ca(pinned: Bundle, bundles: list[Bundle]) -> bool:
    """Whether all who read the pinned copy read its CA too, and so trust old and new alike."""
    readers = {consumer.ref for consumer in pinned.held.location.consumers}
    return any(
        other.held.place == pinned.held.place
        and other.anchors
        and readers <= {consumer.ref for consumer in other.held.location.consumers}
        for other in bundles
    )


def add_pins(draft: Draft, bundle: Bundle) -> bool:
    try:
        value = writable_value(draft, bundle.held)
        for old, new in bundle.pins.items():
            value = editing.add_certificate(value, new.certificate, old)
    except editing.NotEditable:
        return False  # it may still be replaced outright
    draft.put(bundle.held, {bundle.held.location.key: value}, "Pin the new certificate in")
    return True


def replace_pins(draft: Draft, succession: Succession, bundles: list[Bundle]) -> None:
    """In the second pass, those that need or allow no overlap."""
    written = {swap.held.place for swap in succession.swaps}
    for bundle in (each for each in bundles if each.pins and not each.overlaps):
        held = bundle.held
        try:
            value = writable_value(draft, held)
            for old, new in bundle.pins.items():
                value = editing.replace_certificate(value, old, new.certificate)
            draft.put(held, {held.location.key: value}, "Replace the pinned certificate in")
        except editing.NotEditable as error:
            new = next(iter(bundle.pins.values()))
            is_harmless = held.place in written or trusts(draft.survey, bundle.anchors, new)
            code = "stale-keystore" if is_harmless or bundle.lacks else "untrusted-issuer"
            draft.problem(code, f"{held} keeps the old certificate. {error}", held.place)


def remove_trust(draft: Draft, bundles: list[Bundle], retired: set[Certificate]) -> None:
    """The third pass. An object's first change names its step, so CAs go before pins."""
    for bundle in sorted(bundles, key=lambda each: not each.anchors):
        held = bundle.held
        cas = [each for each in bundle.anchors if each in retired]
        leaving = [*cas, *(bundle.pins if bundle.overlaps else ())]
        if not leaving:
            continue
        try:
            value = writable_value(draft, held)
            for each in leaving:
                value = draft.remove_certificate(value, each)
        except editing.NotEditable as error:
            draft.note(f"{held} keeps trusting the old CA. {error}", held.place)
            continue
        purpose = "Remove the old CA from" if cas else "Unpin the old certificate in"
        draft.put(held, {held.location.key: value}, purpose)


def retired_cas(draft: Draft, succession: Succession, bundles: list[Bundle]) -> set[Certificate]:
    """The old CAs that nothing will depend on."""
    survey, retired = draft.survey, set()
    moving = {swap.held for swap in succession.swaps} - set(succession.unwritten)
    news = list(succession.successors.values())
    for ca in dict.fromkeys(anchor for bundle in bundles for anchor in bundle.anchors):
        if roots.is_public_root(ca):
            draft.note(f"{ca.label} stays trusted: public roots are never removed.")
        elif any(trusts(survey, [ca], new) for new in news):
            continue
        elif stays := next(dependents(survey, ca, moving), None):
            draft.note(f"The old CA {ca.label} stays trusted: {stays} still depends on it.", stays)
        else:
            retired.add(ca)
    return retired


def involved(survey: Survey, old_trust: set[str]) -> set[Place]:
    """Every object that holds one of these certificates, or a pair under one."""
    return {
        held.place
        for held in survey.held
        for each in (
            *held.location.certificates,
            *(survey.ancestors(held.leaf) if held.has_key and held.leaf else ()),
        )
        if each.sha256 in old_trust
    }


def dependents(survey: Survey, ca: Certificate, moving: Iterable[Held] = ()) -> Iterator[Place]:
    """Where a pair is stored that works only as long as the CA is trusted."""
    leaving = set(moving)
    for held, each in survey.pairs():
        if held in leaving or each.not_after < survey.now:
            continue
        # A CA's own Secret matters only if something signs or serves with it.
        is_idle_ca = each.is_ca and not each.names and not held.location.consumers
        if (each == ca or survey.is_under(each, ca)) and not is_idle_ca:
            yield held.place
    for place, leaf in survey.reader.remote([ca]):
        if leaf and leaf.not_after > survey.now and not leaf.is_ca:
            yield place
