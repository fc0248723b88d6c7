"""Decides which pair takes over from which, for each source of a new certificate."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from certdash.discovery.snapshot import Ref
from certdash.pki import chains, issuing, roots
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair
from certdash.pki.keys import load_key
from certdash.rotation.errors import Refused
from certdash.rotation.goals import NewCa, PairSource, Reissue, Upload
from certdash.rotation.plan import UPLOADED_CAS, UPLOADED_PAIR, Place, Problem
from certdash.rotation.planner.checks import check_chain
from certdash.rotation.planner.context import Held, Survey
from certdash.rotation.planner.draft import Draft


class Swap(NamedTuple):
    held: Held
    old: Certificate | None
    new: Pair


@dataclass
class Succession:
    swaps: list[Swap]  # the target's comes first
    root: Certificate | None = None  # what a bundle may be given, so that it trusts the new pairs
    homeless_ca: Pair | None = None  # a new CA that no existing Secret takes in
    is_new_ca: bool = False
    unwritten: list[Held] = field(default_factory=list)  # swaps that turned out impossible

    @property
    def successors(self) -> dict[Certificate, Pair]:
        return {swap.old: swap.new for swap in self.swaps if swap.old}


def by_reissue(draft: Draft, target: Held, old: Certificate, source: Reissue) -> Succession:
    survey, draft.facts["chosen_ca"] = draft.survey, source.ca_secret
    reissue = partial(issuing.reissue, old, lifetime=source.lifetime, min_bits=source.min_bits)
    if chains.is_self_signed(old):
        draft.facts["source"] = "a new key, self-signed like the old one"
        if survey.has_issued(old):
            draft.facts["title"] = f"Change the CA in {target.place}"
            new = issuing.successor_ca(old, survey.now)
        else:
            new = reissue(None, survey.now)
        return with_descendants(survey, Swap(target, old, new), new.certificate)
    holder = ca_holder(survey, target, old, source.ca_secret)
    assert holder.leaf
    draft.facts |= {"reads": (holder.place,), "source": f"the CA in {holder.place}"}
    key = load_key(draft.values(holder.place)[holder.location.private_key])
    ca = Pair(key, chains.build_chain(holder.leaf, survey.ancestors(holder.leaf)))
    new = reissue(ca, survey.now)
    if new.certificate.lifetime < (source.lifetime or old.lifetime):
        day = new.certificate.not_after.date()
        draft.note(f"Its CA expires on {day}, so the new certificate lasts only until then.")
    return with_descendants(survey, Swap(target, old, new), None)


def ca_holder(survey: Survey, target: Held, old: Certificate, wanted: Ref | None) -> Held:
    holders = [
        held
        for held, certificate in survey.pairs()
        if held.location.key_state == "matches"
        and chains.issued_by(old, certificate)
        and wanted in (None, held.location.ref)
    ]
    if not holders:
        where = f"{wanted} does not hold" if wanted else "No Secret that can be read holds"
        raise Refused.because(
            "no-ca-key",
            f"{where} the key of a CA that issued {old.label}, so it cannot be reissued here. "
            "Upload a pair, or change to a new CA (--new-ca).",
        )
    if not (allowed := [held for held in holders if survey.reader.allows(held.place)]):
        raise Refused.because(
            "out-of-scope",
            "The key of its CA is in a namespace where you are not an operator. Ask someone who "
            "is, or upload a pair.",
        )

    def preference(held: Held) -> tuple[object, ...]:
        assert held.leaf
        is_near = held.place.ref.namespace == target.place.ref.namespace
        return held.leaf.not_after, held.cluster == target.cluster, is_near

    return max(allowed, key=preference)


def by_pair(draft: Draft, target: Held, source: PairSource) -> Succession:
    old, new = target.leaf, source.pair(target.leaf)
    draft.facts["source"] = source.label
    extra = source.cas if isinstance(source, Upload) else ()
    for note in source.notes:
        draft.note(note)
    if (ordered := chains.order_chain(new.chain, new.certificate)) != new.chain:
        draft.note("The chain was in the wrong order, and has been put right.")
        new = Pair(new.key, ordered)
    missing = chains.build_chain(new.chain[-1], extra)[1:-1]
    if intermediates := tuple(each for each in missing if each not in new.chain):
        draft.note("The intermediates that came with the CA have been added to the chain.")
        new = Pair(new.key, new.chain + intermediates)
    check_chain(draft, target, new, extra)
    draft.material[UPLOADED_PAIR] = new.key_pem + new.chain_pem
    draft.material[UPLOADED_CAS] = b"".join(each.pem for each in extra)
    return with_descendants(draft.survey, Swap(target, old, new), offered_root(old, new, extra))


def offered_root(
    old: Certificate | None, new: Pair, extra: tuple[Certificate, ...]
) -> Certificate | None:
    """Only what was handed over may be added to a bundle, never a CA that merely fits."""
    top = chains.build_chain(new.certificate, (*new.chain[1:], *extra))[-1]
    if top in extra:
        return top
    # A lone self-signed certificate does not take the place of a CA unasked.
    stands_alone = top == new.certificate and not (old and chains.is_self_signed(old))
    return top if chains.is_self_signed(top) and not stands_alone else None


def with_descendants(survey: Survey, first: Swap, root: Certificate | None) -> Succession:
    """Where the target is itself a CA, what it has signed must follow it."""
    succession = Succession([first], root)
    old, new = first.old, first.new
    if old and new.matches and new.certificate.may_sign and survey.has_issued(old):
        renewed = (old.key_sha256, old.subject) == (
            new.certificate.key_sha256,
            new.certificate.subject,
        )
        if not renewed:
            refuse_cluster_ca(survey, old)
            succession.swaps += reissued_under(survey, old, new)
    return succession


def by_new_ca(draft: Draft, target: Held, old: Certificate, source: NewCa) -> Succession:
    survey = draft.survey
    is_the_ca = survey.has_issued(old) or (old.is_ca and not old.names)
    old_ca = old if is_the_ca else next(iter(survey.issuers(old)), None)
    refuse_cluster_ca(survey, old, *survey.ancestors(old))
    if any(map(roots.is_public_root, survey.ancestors(old))):
        draft.note("A public CA issued the old certificate; whatever else it issued is left alone.")
        old_ca = None
    if old_ca:
        ca = issuing.successor_ca(old_ca, survey.now)
        swaps = reissued_under(survey, old_ca, ca)
        homes = [h for h, each in survey.pairs() if each.key_sha256 == old_ca.key_sha256]
        homes = [held for held in homes if held is target or draft.has_key_of_leaf(held)]
        if source.ca_secret and not is_the_ca:
            homes = []
    else:
        name = f"{target.place.ref.name[:40]}-ca@{int(survey.now.timestamp())}"
        ca = issuing.new_ca(name, survey.now, key_type=old.key_type, bits=old.key_bits)
        new = issuing.reissue(old, ca, survey.now)
        swaps, homes = [Swap(held, old, new) for held, each in survey.pairs() if each == old], []
    swaps += [Swap(held, held.leaf, ca) for held in homes]
    swaps.sort(key=lambda swap: swap.held is not target)
    draft.facts["source"] = f"a new private CA, {ca.certificate.label}"
    if homes:
        draft.facts["ca_secret"] = homes[0].place
        draft.note(f"The new CA takes the old one's place in {homes[0]}.", homes[0].place)
    return Succession(swaps, ca.certificate, None if homes else ca, is_new_ca=True)


def reissued_under(survey: Survey, old_ca: Certificate, ca: Pair) -> list[Swap]:
    """A successor for each pair under the old CA. Copies of one pair stay copies."""
    under = [(held, each) for held, each in survey.pairs() if survey.is_under(each, old_ca)]
    successors: dict[Certificate, Pair] = {}
    for _, each in sorted(under, key=lambda pair: len(survey.ancestors(pair[1]))):
        if each not in successors:
            issuers = (successors[up] for up in survey.ancestors(each) if up in successors)
            successors[each] = issuing.reissue(each, next(issuers, ca), survey.now)
    return [Swap(held, each, successors[each]) for held, each in under]


def refuse_cluster_ca(survey: Survey, *certificates: Certificate) -> None:
    if own := next(filter(survey.is_cluster_ca, certificates), None):
        message = (
            f"{own.label} is the cluster's own CA, which certdash does not change. "
            "Use the tool that runs the control plane."
        )
        raise Refused([Problem("cluster-ca", message)])


def copies_of(survey: Survey, target: Held) -> tuple[list[Held], list[Place]]:
    """The other objects with the same pair: in the clusters that were read, and in the rest."""
    if (old := target.leaf) is None:
        return [], []
    near = [held for held, each in survey.pairs() if each == old and held.place != target.place]
    return near, [each.place for each in survey.reader.remote([old]) if each.leaf == old]
