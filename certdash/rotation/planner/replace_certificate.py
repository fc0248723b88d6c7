"""Plans a Secret's new certificate: in one phase, or in three where trust must change first."""

from certdash.discovery.names import LONGEST_NAME
from certdash.discovery.snapshot import Ref
from certdash.discovery.values import TLS_TYPE
from certdash.errors import UsageError
from certdash.pki import chains, editing, issuing, roots
from certdash.pki.certificates import Certificate, parse_certificate
from certdash.pki.issuing import Pair
from certdash.pki.profiles import CannotIssue
from certdash.rotation.actions import objects
from certdash.rotation.actions.writes import Create
from certdash.rotation.errors import Refused
from certdash.rotation.goals import (
    FromIssuer,
    NewCa,
    Reissue,
    RenewedIntermediate,
    Replace,
    Upload,
    as_der,
)
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner import intermediates, leaks, meshes, plain_pem, same_key, trust
from certdash.rotation.planner.checks import check_pair
from certdash.rotation.planner.client_needs import wait_for_outside_clients
from certdash.rotation.planner.context import ClusterLocation, PlanningContext
from certdash.rotation.planner.copies import plan_copies
from certdash.rotation.planner.draft import Draft
from certdash.rotation.planner.one_secret import bundles_to_update
from certdash.rotation.planner.operator_cas import refuse_operator_cas
from certdash.rotation.planner.replacements import (
    Replacement,
    Replacements,
    by_new_ca,
    by_reissue,
    by_upload,
    copies_of,
)
from certdash.rotation.planner.split_pairs import write_split_pair
from certdash.rotation.planner.trust import TrustBundle

MADE_BY_CERTDASH = {"app.kubernetes.io/managed-by": "certdash"}


def plan_certificate(draft: Draft, goal: Replace) -> None:
    context = draft.context
    if isinstance(goal.source, RenewedIntermediate):
        intermediates.plan_intermediate(draft, goal.source)
        return
    uploaded = goal.source.chain_der if isinstance(goal.source, Upload) else ()
    target = context.find_target(goal.ref, goal.key, *map(parse_certificate, uploaded[:1]))
    draft.fields |= {"key": target.location.key, "replaces_copies": goal.copies}
    draft.fields["keeps_old_ca"] = goal.keep_old_ca
    draft.fields["old_der"] = as_der(chains.order_chain(target.location.certificates))
    for obj in copies_of(context, target)[1] if goal.copies else ():
        context.include(obj.cluster)
    if isinstance(goal.source, FromIssuer):
        plan_with_placeholder(draft, target, goal.copies)
        return

    replacements = choose_replacements(draft, target, goal)
    new = replacements.pairs[0].new
    draft.fields["new_der"] = as_der(new.chain)
    refuse_operator_cas(replacements)
    meshes.check_signers(replacements)
    check_pair(draft, target.leaf, new)
    add_copies(draft, replacements, goal.copies)
    same_key.add_other_certificates(draft, replacements, goal.copies)
    if new.matches:
        plan_phases(draft, replacements, goal)


def plan_with_placeholder(draft: Draft, target: ClusterLocation, copies: bool) -> None:
    """The writes and restarts that any certificate would need. Such a plan is never started."""
    placeholder = issuing.new_ca("certdash placeholder", draft.context.now)
    replacements = Replacements([Replacement(target, target.leaf, placeholder)])
    add_copies(draft, replacements, copies)
    draft.begin("Replace the certificate")
    for replacement in replacements.pairs:
        write_pair(draft, replacements, replacement, [])
    draft.note(
        "The issuer was not contacted, so the new certificate has not been checked. The real plan "
        "checks it, and also updates any CA bundle or pinned certificate that needs it."
    )


def choose_replacements(draft: Draft, target: ClusterLocation, goal: Replace) -> Replacements:
    source = goal.source
    try:
        if isinstance(source, Upload):
            return by_upload(draft, target, source)
        if target.leaf is None:
            raise CannotIssue(f"{target} holds no certificate to take the names from.")
        if isinstance(source, Reissue):
            return by_reissue(draft, target, target.leaf, source)
        assert isinstance(source, NewCa)
        return by_new_ca(draft, target, target.leaf, source)
    except CannotIssue as error:
        raise Refused.because("cannot-issue", str(error)) from None


def add_copies(draft: Draft, replacements: Replacements, wanted: bool) -> None:
    target, old, new = replacements.pairs[0]
    near, far = copies_of(draft.context, target)
    if wanted and same_key.leaked_key(draft, replacements):
        # One copy that cannot be replaced must not hold up the rest. The plan notes it.
        near = [loc for loc in near if not same_key.why_left(draft, loc)]
    # A node's file is never written, so it is not among the copies that are replaced.
    listed = [loc.obj for loc in near if not (wanted and loc.location.path)]
    draft.fields["copies"] = tuple(dict.fromkeys(listed + far))
    within = draft.context.within(target.obj)
    beside = [loc for loc in within if loc.may_have_key and old and loc.leaf == old]
    # A copy of the certificate that shares the target's key cannot keep the old one.
    beside += [loc for loc in near if loc.key_obj == target.key_obj]
    planned = {replacement.loc for replacement in replacements.pairs}
    extra = dict.fromkeys(loc for loc in beside + (near if wanted else []) if loc not in planned)
    replacements.pairs += [Replacement(loc, old, new) for loc in extra]
    if near and not far and planned.issuperset(near):
        draft.fields["replaces_copies"] = True
    draft.needs_whole_read |= wanted


def plan_phases(draft: Draft, replacements: Replacements, goal: Replace) -> None:
    context, (_, old, new) = draft.context, replacements.pairs[0]
    sent = intermediates.find_chain_values(context, replacements)
    bundles = [] if old == new.certificate else trust.find_bundles(context, replacements, sent)
    bundles = bundles_to_update(draft, replacements, bundles, goal.this_secret_only)
    changes_ca = replacements.is_new_ca or any(bundle.untrusted for bundle in bundles)
    # With no bundle in the cluster, whoever trusts the old CA is outside it.
    changes_ca |= not bundles and moves_to_private_ca(context, replacements.pairs[0])

    first = draft.begin("Trust the new CA" if changes_ca else "Add the new pinned certificate")
    if replacements.unstored_ca and isinstance(goal.source, NewCa):
        keep_ca(draft, replacements.unstored_ca, goal.source.ca_secret)
    trust.add_trust(draft, replacements, bundles)
    intermediates.note_older_root(draft, replacements, bundles)

    several = len(replacements.objects) > 1
    draft.begin("Replace the certificates" if several else "Replace the certificate")
    for replacement in replacements.pairs:
        stored = intermediates.as_stored(context, replacement, sent)
        write_pair(draft, replacements, stored, bundles)
    same_key.write_unpaired_keys(draft, replacements, goal.copies)
    intermediates.rewrite_chain_values(draft, replacements, sent)
    intermediates.replace_renewed(draft, replacements)
    intermediates.replace_in_bundles(draft, bundles)
    trust.replace_pins(draft, replacements, bundles)
    confirm_pins_without_overlap(draft, replacements, bundles)

    draft.begin("Remove the old CA" if changes_ca else "Remove the old pinned certificate")
    retires = changes_ca and not goal.keep_old_ca
    retired = trust.retired_cas(draft, replacements, bundles) if retires else set()
    trust.remove_trust(draft, replacements, bundles, retired)
    anchors = {anchor for bundle in bundles for anchor in bundle.anchors}
    leaks.check_distrusted(draft, replacements.successors, anchors - retired)
    plan_copies(draft)
    meshes.plan_members(draft, replacements)

    if changes_ca or first:
        draft.needs_whole_read = True
        old_trust = {c.sha256 for b in bundles if b.untrusted for c in b.anchors}
        old_trust |= {each.sha256 for each in replacements.successors}
        draft.fields["old_trust"] = tuple(sorted(old_trust))
        wait_for_outside_clients(draft, replacements, bundles)
    elif old in replacements.renewed:
        return
    elif old and old != new.certificate and chains.is_self_signed(new.certificate):
        draft.note("It is self-signed, so clients outside the cluster must be given the new one.")
    elif old and old != new.certificate and not same_issuer(context, old, new.certificate):
        issuer = new.certificate.issuer or "an unnamed CA"
        draft.note(f"The issuer changes to {issuer}; clients outside the cluster must trust it.")
        draft.needs_whole_read |= not chains.is_self_signed(old)


def confirm_pins_without_overlap(
    draft: Draft, replacements: Replacements, bundles: list[TrustBundle]
) -> None:
    """DER has room for one certificate, so it cannot hold the old and the new for a while."""
    changes_ca, written = any(each.untrusted for each in bundles), replacements.objects
    for bundle in (each for each in bundles if each.pins and not each.overlaps):
        loc = bundle.loc
        is_replaced = loc.obj not in written and loc.obj in draft.phases[-1].changes
        if is_replaced and (changes_ca or not trust.is_backed_by_ca(bundle, bundles)):
            message = (
                f"{loc} pins the old certificate and has no room for a second, so its readers will "
                "reject one of the two until every restart is done. Store it as PEM to avoid that."
            )
            draft.problem("trust-gap", message, loc.obj)


def moves_to_private_ca(context: PlanningContext, replacement: Replacement) -> bool:
    """Whether clients that trust the old certificate's root will need another."""
    loc, old, new = replacement
    if not old or chains.is_self_signed(old):
        return False
    before = (old, *loc.location.certificates, *context.ancestors(old))
    after = (*new.chain, *context.ancestors(new.certificate))
    paths = chains.build_chain(old, before), chains.build_chain(new.certificate, after)
    if any(same_issuer(context, a, b) for a in paths[0] for b in paths[1]):
        return False
    return not chains.is_trusted(after, roots.public_roots(), None)


def same_issuer(context: PlanningContext, old: Certificate, new: Certificate) -> bool:
    if issuers := [old] if chains.is_self_signed(old) else context.issuers(old):
        return any(chains.signed_by(new, issuer) for issuer in issuers)
    # With no CA at hand to check by, the names are all there is to go on.
    return old.issuer == new.issuer


def keep_ca(draft: Draft, ca: Pair, name: str) -> None:
    target = draft.target.ref
    if name:
        chosen = Ref("Secret", target.namespace, name)
        if not objects.is_valid(chosen):
            raise UsageError(f"{name!r} is not a valid name for a Secret.")
        if draft.context.reader.object(ClusterObject(draft.target.cluster, chosen)):
            draft.problem("exists", f"{chosen} exists already; choose another name for the CA.")
    suffix = f"-ca-{ca.certificate.sha256[:8]}"
    name = name or target.name[: LONGEST_NAME - len(suffix)].rstrip(".-") + suffix
    obj = ClusterObject(draft.target.cluster, Ref("Secret", target.namespace, name))
    values = {"tls.crt": draft.keep(ca.chain_pem), "tls.key": draft.keep(ca.key_pem)}
    manifest = objects.encode_manifest(
        {"type": TLS_TYPE, "metadata": {"labels": MADE_BY_CERTDASH}}, []
    )
    create = Create(values, draft.keep(manifest), "to keep the new CA and its key", obj=obj)
    draft.phases[-1].first_steps.append(create)


def write_pair(
    draft: Draft, replacements: Replacements, replacement: Replacement, bundles: list[TrustBundle]
) -> None:
    loc, old, new = replacement
    key, private_key = loc.location.key, loc.location.private_key or "tls.key"
    try:
        value = trust.writable_value(draft, loc)
        is_split = loc.key_obj != loc.obj
        if loc.key_obj.ref.kind != "Secret":
            raise editing.NotEditable(
                "certdash writes a private key only to a Secret. Store this certificate's key in "
                "a Secret in the same namespace."
            )
        if key == "tls.crt" and "tls.key" in draft.values(loc.obj) and not is_split:
            private_key = "tls.key"  # Go takes the key from there, even if tls.crt has one too
        is_copy = loc.has_key and loc.obj != draft.target and not loc.location.keystore
        if is_copy and not draft.has_key_of_leaf(loc):
            draft.note(f"{loc} is skipped: its key does not match its certificate.", loc.obj)
            replacements.unwritten.append(loc)
            return
        is_trusted_here = any(b.loc is loc and old in b.anchors for b in bundles)
        if fresh := plain_pem.with_pair(
            loc.location, value, new, private_key == key and not is_split
        ):
            value = fresh
        elif old and is_trusted_here and loc.location.format == "pem":
            # Pods take this CA's own Secret as their bundle, so the old CA stays until the end.
            value = editing.remove_certificate(value, new.certificate)
            value = editing.add_certificate(editing.replace_pair(value, new, old), old)
        elif loc.location.keystore:
            whole = with_root(new, loc, replacements.root)
            value = editing.replace_pair(value, whole, old, draft.passwords(loc))
        else:
            value = editing.replace_pair(value, new, old)
        key_values = {}
        if private_key != key or is_split:
            stored_key = draft.values(loc.key_obj).get(private_key, b"")
            key_values[private_key] = plain_pem.with_key(loc.location, private_key, stored_key, new)
    except editing.NotEditable as error:
        if loc is replacements.pairs[0].loc:
            raise Refused.because("not-editable", f"{loc}: {error}") from None
        draft.problem("stale-keystore", f"{loc} keeps the old certificate. {error}", loc.obj)
        replacements.unwritten.append(loc)
        return
    if is_split:
        write_split_pair(draft, loc, value, key_values)
    else:
        draft.put(loc, {key: value} | key_values, "Write the new certificate and key to", pair=True)
    for other in draft.context.within(loc.obj):
        if other.location.locked:
            message = f"{other} is locked by a password, so it may keep the old certificate."
            draft.problem("stale-keystore", message, other.obj)
            replacements.unwritten.append(loc)


def with_root(new: Pair, loc: ClusterLocation, root: Certificate | None) -> Pair:
    """A keystore's chain that ended in its root still does, as keytool demands of a CA's reply."""
    if not (root and any(map(chains.is_self_signed, loc.location.certificates[1:]))):
        return new
    return Pair(new.key, (*new.chain, *chains.build_chain(new.chain[-1], [root])[1:]))
