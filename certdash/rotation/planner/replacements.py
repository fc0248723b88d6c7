"""Decides which certificates are replaced by which, for each source of a new certificate."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from certdash.discovery.snapshot import Ref
from certdash.pki import chains, issuing, roots
from certdash.pki.certificates import Certificate, parse_certificate
from certdash.pki.issuing import Pair
from certdash.pki.keys import PrivateKey, load_key
from certdash.rotation.errors import Refused
from certdash.rotation.goals import NewCa, Reissue, Upload
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner.checks import check_chain
from certdash.rotation.planner.context import ClusterLocation, PlanningContext
from certdash.rotation.planner.draft import Draft


class Replacement(NamedTuple):
    loc: ClusterLocation
    old: Certificate | None
    new: Pair


@dataclass
class Replacements:
    pairs: list[Replacement]  # the target's comes first
    root: Certificate | None = None  # added to bundles so that they trust the new certificates
    unstored_ca: Pair | None = None  # a new CA that is written to no existing Secret
    is_new_ca: bool = False
    # Self-signed successors of other certificates that had the target's compromised key.
    other_roots: list[Certificate] = field(default_factory=list)
    unwritten: list[ClusterLocation] = field(default_factory=list)  # cannot be rewritten

    @property
    def objects(self) -> set[ClusterObject]:
        return {replacement.loc.obj for replacement in self.pairs}

    @property
    def successors(self) -> dict[Certificate, Pair]:
        return {replacement.old: replacement.new for replacement in self.pairs if replacement.old}

    @property
    def renewed(self) -> dict[Certificate, Pair]:
        """The CAs that keep their name and key."""
        return {
            old: new for old, new in self.successors.items() if is_renewal(old, new.certificate)
        }


def is_renewal(old: Certificate, new: Certificate) -> bool:
    is_same_ca = (old.key_sha256, old.subject) == (new.key_sha256, new.subject)
    return is_same_ca and old != new and old.is_ca and new.may_sign


def is_pure_ca(certificate: Certificate) -> bool:
    """A CA with no host names, so that nothing serves it as its own certificate."""
    return certificate.is_ca and not certificate.names


def by_reissue(
    draft: Draft,
    target: ClusterLocation,
    old: Certificate,
    source: Reissue,
    new_key: PrivateKey | None = None,
) -> Replacements:
    context = draft.context
    reissue = partial(
        issuing.reissue, old, lifetime=source.lifetime, min_bits=source.min_bits, key=new_key
    )
    if chains.is_self_signed(old):
        draft.fields["source"] = "a new key, self-signed like the old one"
        if context.has_issued(old) or target.location.mesh:
            draft.fields["title"] = f"Change the CA of {target.obj}"
            new = issuing.successor_ca(old, context.now)
        else:
            new = reissue(None, context.now)
        return with_descendants(context, Replacement(target, old, new), new.certificate)
    holder = ca_holder(context, target, old, source.ca_secret)
    assert holder.leaf
    draft.fields |= {"reads": (holder.obj,), "source": f"the CA in {holder.obj}"}
    key = draft.private_key(holder)
    ca = Pair(key, chains.build_chain(holder.leaf, context.ancestors(holder.leaf)))
    new = with_cross_signatures(context, target, reissue(ca, context.now))
    if new.certificate.lifetime < (source.lifetime or old.lifetime):
        day = new.certificate.not_after.date()
        draft.note(f"Its CA expires on {day}, so the new certificate lasts only until then.")
    return with_descendants(context, Replacement(target, old, new), None)


def ca_holder(
    context: PlanningContext, target: ClusterLocation, old: Certificate, wanted: Ref | None
) -> ClusterLocation:
    holders = [
        loc
        for loc, certificate in context.pairs()
        if loc.location.key_state == "matches"
        and chains.issued_by(old, certificate)
        and wanted in (None, loc.location.ref)
    ]
    if not holders:
        where = f"{wanted} does not hold" if wanted else "No readable Secret holds"
        raise Refused.because(
            "no-ca-key",
            f"{where} the key of a CA that issued {old.label}, so it cannot be reissued here. "
            "Upload a certificate and key, or change to a new CA.",
        )
    if not (allowed := [loc for loc in holders if context.reader.allows(loc.obj)]):
        raise Refused.because(
            "out-of-scope",
            "The key of its CA is in a namespace where you are not an operator. Ask someone who "
            "is, or upload a certificate and key.",
        )

    def preference(loc: ClusterLocation) -> tuple[object, ...]:
        assert loc.leaf
        is_near = loc.obj.ref.namespace == target.obj.ref.namespace
        return loc.leaf.not_after, loc.cluster == target.cluster, is_near

    return max(allowed, key=preference)


def by_upload(draft: Draft, target: ClusterLocation, source: Upload) -> Replacements:
    old = target.leaf
    new = Pair(load_key(source.key_pem), tuple(map(parse_certificate, source.chain_der)))
    draft.fields["source"] = source.label
    extra = tuple(map(parse_certificate, source.ca_der))
    for note in source.notes:
        draft.note(note)
    if (ordered := chains.order_chain(new.chain, new.certificate)) != new.chain:
        draft.note("The chain was in the wrong order, and has been reordered.")
        new = Pair(new.key, ordered)
    missing = chains.build_chain(new.chain[-1], extra)[1:-1]
    if intermediates := tuple(each for each in missing if each not in new.chain):
        draft.note("The intermediates that came with the CA have been added to the chain.")
        new = Pair(new.key, new.chain + intermediates)
    check_chain(draft, target, new, extra)
    root = offered_root(old, new, extra)
    return with_descendants(draft.context, Replacement(target, old, new), root)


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


def with_descendants(
    context: PlanningContext, first: Replacement, root: Certificate | None
) -> Replacements:
    """Where the target is itself a CA, what it has signed must follow it."""
    replacements = Replacements([first], root)
    old, new = first.old, first.new.certificate
    if old and first.new.matches and new.may_sign and context.has_issued(old):
        refuse_cluster_ca(context, old)
        if (old.key_sha256, old.subject) != (new.key_sha256, new.subject):
            replacements.pairs += reissued_under(context, old, first.new)
    return replacements


def by_new_ca(
    draft: Draft, target: ClusterLocation, old: Certificate, source: NewCa
) -> Replacements:
    context = draft.context
    is_the_ca = context.has_issued(old) or is_pure_ca(old)
    old_ca = old if is_the_ca else next(iter(context.issuers(old)), None)
    if target.location.mesh and context.ancestors(old):
        # A mesh keeps its shape: a new root, and a new signing CA under it.
        is_the_ca, old_ca = False, context.ancestors(old)[-1]
    refuse_cluster_ca(context, old, *context.ancestors(old))
    if any(map(roots.is_public_root, context.ancestors(old))):
        message = "A public CA issued the old certificate; its other certificates are not changed."
        draft.note(message)
        old_ca = None
    if old_ca:
        ca = issuing.successor_ca(old_ca, context.now)
        pairs = reissued_under(context, old_ca, ca)
        ca_secrets = [loc for loc, each in context.pairs() if each.key_sha256 == old_ca.key_sha256]
        ca_secrets = [loc for loc in ca_secrets if loc is target or draft.has_key_of_leaf(loc)]
        if source.ca_secret and not is_the_ca:
            ca_secrets = []
    else:
        name = f"{target.obj.ref.name[:40]}-ca@{int(context.now.timestamp())}"
        ca = issuing.new_ca(name, context.now, key_type=old.key_type, bits=old.key_bits)
        new = issuing.reissue(old, ca, context.now)
        pairs = [Replacement(loc, old, new) for loc, each in context.pairs() if each == old]
        ca_secrets = []
    pairs += [Replacement(loc, loc.leaf, ca) for loc in ca_secrets]
    pairs.sort(key=lambda replacement: replacement.loc is not target)
    draft.fields["source"] = f"a new private CA, {ca.certificate.label}"
    if ca_secrets:
        draft.note(f"The new CA replaces the old one in {ca_secrets[0]}.", ca_secrets[0].obj)
    return Replacements(pairs, ca.certificate, None if ca_secrets else ca, is_new_ca=True)


def reissued_under(context: PlanningContext, old_ca: Certificate, ca: Pair) -> list[Replacement]:
    """A new certificate and key for each one under the old CA. Copies stay copies."""
    under = [(loc, each) for loc, each in context.pairs() if context.is_under(each, old_ca)]
    successors: dict[Certificate, Pair] = {}
    for _, each in sorted(under, key=lambda pair: len(context.ancestors(pair[1]))):
        if each not in successors:
            issuers = (successors[up] for up in context.ancestors(each) if up in successors)
            successors[each] = issuing.reissue(each, next(issuers, ca), context.now)
    return [
        Replacement(loc, each, with_cross_signatures(context, loc, successors[each]))
        for loc, each in under
    ]


def with_cross_signatures(context: PlanningContext, loc: ClusterLocation, new: Pair) -> Pair:
    """The stored chain may lead on to a former root, which some clients still rely on."""
    stored = [
        each
        for each in loc.location.certificates
        if each.valid_at(context.now) and not chains.is_self_signed(each)
    ]
    return Pair(new.key, (*new.chain, *chains.build_chain(new.chain[-1], stored)[1:]))


def refuse_cluster_ca(context: PlanningContext, *certificates: Certificate) -> None:
    if own := next((c for c in certificates if c.key_sha256 in context.cluster_ca_keys), None):
        message = (
            f"{own.label} is the cluster's own CA, which certdash does not change. "
            "Use the tool that runs the control plane."
        )
        raise Refused.because("cluster-ca", message)


def copies_of(
    context: PlanningContext, target: ClusterLocation
) -> tuple[list[ClusterLocation], list[ClusterObject]]:
    """The other objects with the same certificate and key, in every scanned cluster."""
    if (old := target.leaf) is None:
        return [], []
    near = [loc for loc, each in context.pairs() if each == old and loc.obj != target.obj]
    return near, [each.obj for each in context.reader.remote([old]) if each.leaf == old]
