"""Plans a renewal by the controller that manages the Secret, and the restarts after it."""

from certdash.discovery.objects import text
from certdash.pki import chains
from certdash.pki.certificates import Certificate
from certdash.rotation.actions.base import Action
from certdash.rotation.actions.renewals import RenewWithCertManager
from certdash.rotation.actions.waits import AwaitRenewal
from certdash.rotation.errors import Refused
from certdash.rotation.goals import Replace
from certdash.rotation.plan import COMPROMISED_KEY, ClusterObject
from certdash.rotation.planner.context import ClusterLocation
from certdash.rotation.planner.draft import Draft
from certdash.rotation.planner.leaks import leaked_signer
from certdash.rotation.planner.renewal.ca_change import CaChange
from certdash.rotation.planner.renewal.hierarchy import Hierarchy, refusal, signing_secret
from certdash.rotation.planner.renewal.holders import Holders
from certdash.rotation.planner.trust import is_anchor, is_bundle
from certdash.rules.renewals import describe

# With these, cert-manager accepts the request and then waits for ever.
CERTAIN_FAILURES = ("issuer-missing", "issuer-not-ready")


def plan_renewal(draft: Draft, goal: Replace, request: Action) -> None:
    target = draft.context.find_target(goal.ref, goal.key)
    old, key = target.leaf, target.location.key
    draft.fields |= {"key": key, "old_der": (old.der,) if old else (), "source": str(request.obj)}
    refuse_if_futile(draft, target)
    if old and draft.context.compromised_keys and isinstance(request, RenewWithCertManager):
        refuse_compromised(draft, target, old, request.obj)
    holders = None
    if old and isinstance(request, RenewWithCertManager):
        check_issuer_is_trusted(draft, target)
        holders = Holders(Hierarchy(draft, target, old)) if is_anchor(old) else None
        if holders and not holders.hierarchy.keeps_key and holders.need_the_old_key:
            CaChange(holders, request, goal.keep_old_ca).plan()
            return
    phase = draft.begin("Renew the certificate")
    phase.first_steps += [request, AwaitRenewal(key, old.sha256 if old else "", obj=target.obj)]
    phase.affected += draft.context.within(target.obj)
    for bundle in holders.bundles if holders else ():
        if bundle.follows_ca:
            phase.first_steps.append(bundle.await_copies("hold the renewed CA"))
            phase.affected += bundle.copies
    if holders and holders.hierarchy.issued:
        draft.note("What this CA has issued stays trusted, and is not renewed with it.")
    draft.note(
        f"The controller of {request.obj} writes the new certificate, so certdash can neither "
        "check it beforehand nor undo it."
    )


def refuse_if_futile(draft: Draft, target: ClusterLocation) -> None:
    if target.location.immutable:
        raise Refused.because(
            "cannot-renew",
            f"{target.obj} is immutable, so no controller can write a new certificate to it. Have "
            "the controller write a Secret with a new name, and point the consumers at that.",
        )
    for fault in draft.context.snapshots[target.cluster].renewal_faults:
        if fault.secret == target.obj.ref and fault.cause in CERTAIN_FAILURES:
            raise Refused.because("cannot-renew", describe(fault)[1])


def refuse_compromised(
    draft: Draft, target: ClusterLocation, old: Certificate, certificate: ClusterObject
) -> None:
    context = draft.context
    policy = text(context.object(certificate), "spec.privateKey.rotationPolicy")
    if policy == "Never" and old.key_sha256 in context.compromised_keys:
        message = (
            f"{certificate} would keep its private key, which is marked as compromised. Set its "
            "privateKey.rotationPolicy to Always, and plan again."
        )
        raise Refused.because(COMPROMISED_KEY, message)
    signer = signing_secret(context, target)
    if signer and signer.leaf and (ca := leaked_signer(context, signer.leaf)):
        message = (
            f"The new certificate would rely on {ca.label}, whose key is marked as compromised."
        )
        raise Refused.because(COMPROMISED_KEY, f"{message} Renew or change that CA instead.")


def check_issuer_is_trusted(draft: Draft, target: ClusterLocation) -> None:
    """Its CA may have a new key already, which the bundles that trust it today do not have."""
    context, chain = draft.context, target.location.certificates
    signer = signing_secret(context, target)
    if not (signer and signer.leaf and target.leaf) or chains.signed_by(target.leaf, signer.leaf):
        return
    former, current = set(context.ancestors(target.leaf)), signer.location.certificates
    in_use = [loc for loc in context.locations if is_bundle(loc) and loc.location.consumers]
    ready = {loc for loc in in_use if chains.is_trusted(current, loc.location.certificates, None)}
    served = {use.ref for loc in ready for use in loc.location.consumers}
    for loc in in_use:
        held = loc.location.certificates
        if loc in ready or loc.obj == target.obj or former.isdisjoint(held):
            continue
        # A ca.crt beside a certificate counts only for those that have no other bundle.
        is_beside_pair = any(each.has_key for each in context.within(loc.obj))
        if is_beside_pair and all(use.ref in served for use in loc.location.consumers):
            continue
        if chains.is_trusted(chain, held, None):
            message = (
                f"The issuer of {target.obj} now signs with another CA, which {loc} does not "
                "trust. Add that CA there and restart its consumers first. If cert-manager issues "
                "the CA, renew the CA with certdash, which does all of this."
            )
            refusal(draft, message, loc.obj, "untrusted-issuer")
