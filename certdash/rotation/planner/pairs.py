"""Plans a new pair for a Secret: in one pass, or in three where trust must change first."""

from certdash.discovery.names import LONGEST_NAME
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError, UsageError
from certdash.pki import chains, editing, roots
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair
from certdash.pki.profiles import CannotIssue
from certdash.rotation.actions import objects
from certdash.rotation.actions.waits import Pause
from certdash.rotation.actions.writes import Create
from certdash.rotation.errors import Refused
from certdash.rotation.goals import NewCa, PairSource, Reissue, Replace
from certdash.rotation.plan import OUTSIDE_CLIENTS, Place
from certdash.rotation.planner import replacements as successions
from certdash.rotation.planner import trust
from certdash.rotation.planner.checks import check_pair
from certdash.rotation.planner.context import Held, Survey
from certdash.rotation.planner.draft import Draft, Pass, some_of
from certdash.rotation.planner.outside import outside_signs
from certdash.rotation.planner.replacements import Succession, Swap

TLS = "kubernetes.io/tls"
MADE_BY_CERTDASH = {"app.kubernetes.io/managed-by": "certdash"}


def find_target(survey: Survey, place: Place, key: str) -> Held:
    within = survey.within(place)
    pairs = [held for held in within if held.has_key or held.location.key == "tls.crt"]
    if key:
        chosen = [held for held in pairs if held.location.key == key]
    else:
        leaves = [held for held in pairs if not (held.leaf and held.leaf.is_ca)]
        chosen = [held for held in pairs if held.location.key == "tls.crt"] or leaves or pairs
    if not chosen:
        found = ", ".join(held.location.key for held in pairs)
        hint = f"Its pairs are under {found}." if found else "For a CA bundle, add or remove a CA."
        under = f" under {key}" if key else ""
        raise CertdashError(f"{place} holds no certificate with its private key{under}. {hint}")
    if len({held.leaf for held in chosen}) > 1:
        found = ", ".join(held.location.key for held in chosen)
        raise UsageError(f"{place} holds several pairs ({found}); name one with --data-key.")
    return min(chosen, key=lambda held: held.location.format != "pem")


def plan_pair(draft: Draft, goal: Replace) -> None:
    survey = draft.survey
    target = find_target(survey, draft.target, goal.key)
    stored = target.location.certificates
    draft.facts |= {"key": target.location.key, "replaces_copies": goal.copies}
    draft.facts["keeps_old_ca"] = goal.keep_old_ca
    draft.facts["old_der"] = tuple(each.der for each in chains.order_chain(stored))
    for place in successions.copies_of(survey, target)[1] if goal.copies else ():
        survey.include(place.cluster)
    succession = choose_succession(draft, target, goal)
    new = succession.swaps[0].new
    draft.facts["new_der"] = tuple(each.der for each in new.chain)
    check_pair(draft, target.leaf, new)
    add_copies(draft, succession, goal.copies)
    if new.matches:
        plan_passes(draft, succession, goal)


def choose_succession(draft: Draft, target: Held, goal: Replace) -> Succession:
    source = goal.source
    try:
        if isinstance(source, PairSource):
            return successions.by_pair(draft, target, source)
        if target.leaf is None:
            raise CannotIssue(f"{target} holds no certificate to take the names from.")
        if isinstance(source, Reissue):
            return successions.by_reissue(draft, target, target.leaf, source)
        assert isinstance(source, NewCa)
        return successions.by_new_ca(draft, target, target.leaf, source)
    except CannotIssue as error:
        raise Refused.because("cannot-issue", str(error)) from None


def add_copies(draft: Draft, succession: Succession, wanted: bool) -> None:
    target, old, new = succession.swaps[0]
    near, far = successions.copies_of(draft.survey, target)
    draft.facts["copies"] = tuple(dict.fromkeys([held.place for held in near] + far))
    beside = [
        h for h in draft.survey.within(target.place) if h.may_have_key and old and h.leaf == old
    ]
    planned = {swap.held for swap in succession.swaps}
    extra = [held for held in beside + (near if wanted else []) if held not in planned]
    succession.swaps += [Swap(held, old, new) for held in extra]
    if near and not far and planned.issuperset(near):
        draft.facts["replaces_copies"] = True
    draft.needs_whole_read |= wanted


def plan_passes(draft: Draft, succession: Succession, goal: Replace) -> None:
    survey, (_, old, new) = draft.survey, succession.swaps[0]
    bundles = [] if old == new.certificate else trust.find_bundles(survey, succession)
    changes_ca = succession.is_new_ca or any(bundle.lacks for bundle in bundles)
    # With no bundle in the cluster, whoever trusts the old CA is outside it.
    changes_ca |= not bundles and moves_to_private_ca(survey, succession.swaps[0])

    first = draft.begin("Trust the new CA" if changes_ca else "Pin the new certificate")
    if succession.homeless_ca and isinstance(goal.source, NewCa):
        keep_ca(draft, succession.homeless_ca, goal.source.ca_secret)
    trust.add_trust(draft, succession, bundles)

    several = len({swap.held.place for swap in succession.swaps}) > 1
    second = draft.begin("Replace the certificates" if several else "Replace the certificate")
    for swap in succession.swaps:
        write_pair(draft, succession, swap, bundles)
    trust.replace_pins(draft, succession, bundles)

    third = draft.begin("Remove the old CA" if changes_ca else "Unpin the old certificate")
    retires = changes_ca and not goal.keep_old_ca
    trust.remove_trust(
        draft, bundles, trust.retired_cas(draft, succession, bundles) if retires else set()
    )

    if changes_ca or first:
        draft.needs_whole_read = True
        old_trust = {c.sha256 for b in bundles if b.lacks for c in b.anchors}
        old_trust |= {each.sha256 for each in succession.successors}
        draft.facts["old_trust"] = tuple(sorted(old_trust))
        draft.facts["footprint"] = tuple(map(Place.token, trust.involved(survey, old_trust)))
        wait_for_outside_clients(draft, succession, bundles, (first, second, third))
    elif old and old != new.certificate and chains.is_self_signed(new.certificate):
        draft.note("It is self-signed: clients outside the cluster that check it must be given it.")
    elif old and old != new.certificate and not same_issuer(survey, old, new.certificate):
        issuer = new.certificate.issuer or "an unnamed CA"
        draft.note(f"The issuer changes to {issuer}; clients outside the cluster must trust it.")
        draft.needs_whole_read |= not chains.is_self_signed(old)


def moves_to_private_ca(survey: Survey, swap: Swap) -> bool:
    """Whether clients that trust the old certificate's root will need another."""
    held, old, new = swap
    if not old or chains.is_self_signed(old):
        return False
    before = (old, *held.location.certificates, *survey.ancestors(old))
    after = (*new.chain, *survey.ancestors(new.certificate))
    paths = chains.build_chain(old, before), chains.build_chain(new.certificate, after)
    if any(same_issuer(survey, a, b) for a in paths[0] for b in paths[1]):
        return False
    return not chains.is_trusted(after, roots.public_roots(), None)


def same_issuer(survey: Survey, old: Certificate, new: Certificate) -> bool:
    if issuers := [old] if chains.is_self_signed(old) else survey.issuers(old):
        return any(chains.signed_by(new, issuer) for issuer in issuers)
    # With no CA at hand to check by, the names are all there is to go on.
    return old.issuer == new.issuer


def keep_ca(draft: Draft, ca: Pair, name: str) -> None:
    target = draft.target.ref
    if name:
        chosen = draft.facts["chosen_ca"] = Ref("Secret", target.namespace, name)
        if not objects.is_valid(chosen):
            raise UsageError(f"{name!r} is not a valid name for a Secret.")
        if draft.survey.reader.object(Place(draft.target.cluster, chosen)):
            draft.problem("exists", f"{chosen} exists already; choose another name for the CA.")
    suffix = f"-ca-{ca.certificate.sha256[:8]}"
    name = name or target.name[: LONGEST_NAME - len(suffix)].rstrip(".-") + suffix
    place = Place(draft.target.cluster, Ref("Secret", target.namespace, name))
    values = {"tls.crt": draft.keep(ca.chain_pem), "tls.key": draft.keep(ca.key_pem)}
    frame = objects.frame_of({"type": TLS, "metadata": {"labels": MADE_BY_CERTDASH}}, [])
    create = Create(values, draft.keep(frame), "to keep the new CA and its key", place=place)
    draft.passes[-1].opening.append(create)
    draft.facts["ca_secret"] = place


def write_pair(
    draft: Draft, succession: Succession, swap: Swap, bundles: list[trust.Bundle]
) -> None:
    held, old, new = swap
    key, private_key = held.location.key, held.location.private_key or "tls.key"
    try:
        value = trust.writable_value(draft, held)
        if held.has_key and held.place != draft.target and not draft.has_key_of_leaf(held):
            draft.note(f"{held} is left as it is: its key is not its certificate's.", held.place)
            succession.unwritten.append(held)
            return
        is_trusted_here = any(b.held is held and old in b.anchors for b in bundles)
        if old and is_trusted_here and held.location.format == "pem":
            # Pods take this CA's own Secret as their bundle, so the old CA stays until the end.
            value = editing.remove_certificate(value, new.certificate)
            value = editing.add_certificate(editing.replace_pair(value, new, old), old)
        else:
            value = editing.replace_pair(value, new, old)
        values = {key: value}
        if private_key != key:
            stored_key = draft.values(held.place).get(private_key, b"")
            values[private_key] = editing.replace_key(stored_key, new.key)
    except editing.NotEditable as error:
        if swap is succession.swaps[0]:
            raise Refused.because("not-editable", f"{held}: {error}") from None
        draft.problem("stale-keystore", f"{held} keeps the old certificate. {error}", held.place)
        succession.unwritten.append(held)
        return
    draft.put(held, values, "Write the new certificate and key to", pair=True)
    for other in draft.survey.within(held.place):
        if other.location.locked:
            message = f"{other} needs a password, and keeps what it holds, likely the old pair."
            draft.problem("stale-keystore", message, other.place)
            succession.unwritten.append(held)


def wait_for_outside_clients(
    draft: Draft, succession: Succession, bundles: list[trust.Bundle], passes: tuple[Pass, ...]
) -> None:
    if not (signs := outside_signs(draft.survey, succession, bundles)):
        return
    first, second, third = passes
    _, old, new = succession.swaps[0]
    in_bundles = [each for bundle in bundles for each in (*bundle.anchors, *bundle.pins)]
    before = in_bundles or (draft.survey.ancestors(old)[-1:] if old else ())
    private = [each for each in before if not roots.is_public_root(each)]
    both = dict.fromkeys([*private, succession.root or new.chain[-1]])
    draft.facts["client_bundle"] = b"".join(each.pem for each in both).decode()
    draft.facts["outside_clients"] = some_of(signs)
    first.closing = Pause(
        OUTSIDE_CLIENTS,
        "clients outside the cluster trust both the old and the new",
        place=draft.target,
    )
    handed_out = [
        str(swap.held.place)
        for swap in succession.swaps
        if not (swap.held.location.consumers or swap.new.certificate.is_ca)
    ]
    where = f" (the new pair is in {handed_out[0]})" if len(handed_out) == 1 else ""
    if third:
        second.closing = Pause(
            OUTSIDE_CLIENTS,
            f"no client outside the cluster still uses an old certificate{where}",
            "clients outside the cluster trust the old CA again, and use their old certificates",
            place=draft.target,
        )
