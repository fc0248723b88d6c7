"""Plans the hand-over of a Secret to cert-manager.

The ordinary plan is made first, for a trial certificate from the same issuer. cert-manager's first
issuance then takes the place of the write. If that plan changes the Secret in several phases, as
where ca.crt must hold both CAs for a while, it runs in full, and the hand-over is a last phase.
"""

from functools import partial

import msgspec
import yaml
from msgspec.structs import replace

from certdash.discovery import owners
from certdash.discovery.snapshot import Ref
from certdash.pki import chains, roots
from certdash.pki.certificates import Certificate, parse_certificate
from certdash.pki.reading import read_value
from certdash.rotation.actions import ownership
from certdash.rotation.actions.base import Action
from certdash.rotation.actions.certificates import CommitCertificate, CreateCertificate
from certdash.rotation.actions.commits import Commit
from certdash.rotation.actions.hand_over import AwaitIssuance, Release, Signer
from certdash.rotation.actions.objects import dig
from certdash.rotation.actions.writes import Edit, Write
from certdash.rotation.errors import Refused
from certdash.rotation.goals import Order, Replace, Upload, as_der
from certdash.rotation.plan import ClusterObject, Problem
from certdash.rotation.planner.certificate_specs import (
    KEYSTORES,
    OUTPUT_FORMATS,
    cannot,
    certificate_for,
)
from certdash.rotation.planner.context import ClusterLocation
from certdash.rotation.planner.draft import Change, Draft
from certdash.rotation.planner.git import APPLIED_FROM_GIT
from certdash.rotation.planner.trust import is_anchor, is_bundle
from certdash.text import listed

TITLE = "Hand it over to cert-manager"
FLUX_PRUNE = "kustomize.toolkit.fluxcd.io/prune"
ARGO_PRUNE = "argocd.argoproj.io/sync-options"
# Without these, Flux or Argo CD deletes the Secret once it is gone from Git.
NO_PRUNING = {
    FLUX_PRUNE: "disabled",
    ARGO_PRUNE: "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
}


def refuse_unfit(draft: Draft, goal: Replace, order: Order) -> None:
    """What would break at this or a later issuance, whichever certificate is issued."""
    context, obj = draft.context, draft.target
    target = context.find_target(goal.ref, goal.key)
    location, old, owner = target.location, target.leaf, target.location.owner
    is_usual = (location.key, location.private_key) == ("tls.crt", "tls.key")
    if not (old and is_usual and obj.ref.kind == "Secret" and target.key_obj == obj):
        raise cannot("cert-manager writes only the keys tls.crt and tls.key of one Secret.")
    if location.immutable:
        raise cannot(f"{obj} is immutable, so cert-manager could not write it.")
    if order.spec.get("isCA") or location.mesh:
        raise cannot(f"{old.label} is a CA, and cert-manager would change its key unwatched.")
    is_in_git = context.defined_in and owner and owner.manager in APPLIED_FROM_GIT
    if owner and (owner.renews or owner.direct_write == "undone") and not is_in_git:
        advice = " Make the change through Git." if owner.manager in APPLIED_FROM_GIT else ""
        raise cannot(f"Two tools would write {obj}. {owners.explain(owner, 'Secret')}{advice}")
    if owner and owner.direct_write != "kept" and not is_in_git:
        draft.note(
            f"Stop {owners.tool_name(owner)} from writing or deleting {obj}. cert-manager issues "
            "again each time that the Secret is overwritten."
        )
    if context.reader.listed(resource := certificate_object(draft)):
        raise cannot(f"{resource} exists already. Renew the Secret with it, or delete it.")
    written = written_keys(draft, True)
    for loc in (each for each in context.locations if old in each.location.certificates):
        if loc.obj == obj and loc.location.key not in written:
            raise cannot(f"cert-manager would leave the old certificate in {loc}. Remove that key.")
        if loc.obj != obj and is_bundle(loc) and not (is_anchor(old) or goal.this_secret_only):
            message = f"{loc} pins the certificate, so each renewal would break it. Trust its CA."
            raise Refused([Problem("cannot-hand-over", message, loc.obj)])


def certificate_object(draft: Draft) -> ClusterObject:
    return ClusterObject(draft.target.cluster, replace(draft.target.ref, kind="Certificate"))


def written_keys(draft: Draft, with_ca: bool) -> set[str]:
    values = draft.values(draft.target)
    stores = [keys for keys in KEYSTORES.values() if keys[0] in values]
    of_ca = {"ca.crt", *(trust for _, trust in stores)} if with_ca else set()
    formats = OUTPUT_FORMATS.keys() & values
    return {"tls.crt", "tls.key", *formats, *(key for key, _ in stores), *of_ca}


def plan_hand_over(draft: Draft, goal: Replace, order: Order, manifest: bytes) -> None:
    """After the ordinary plan. With a placeholder for the trial, trust is not looked at."""
    obj, trial = draft.target, goal.source if isinstance(goal.source, Upload) else None
    changing = [phase for phase in draft.phases if obj in phase.changes]
    if not changing:
        raise cannot(f"{obj} holds the trial certificate already. Start a new plan.")
    if changing[1:] or len(changing[0].changes) > 1:
        phase = draft.begin(TITLE)
        phase.changes[obj] = Change("", dict(draft.values(obj)), pair_keys={"tls.crt"})
    else:
        phase = changing[0]
        phase.title = TITLE
    with_ca = bool(trial.issuer_ca) if trial else order.issuer.type != "acme"
    keys, values = written_keys(draft, with_ca), draft.values(obj)
    check_other_keys(draft, keys)
    if trial and with_ca:
        predict_cas(draft, trial, keys)
    phase.changes[obj].after = {key: values[key] for key in sorted(keys) if key in values}
    phase.affected += (loc for loc in draft.context.within(obj) if loc.location.key in keys)
    chain = tuple(map(parse_certificate, draft.fields.get("new_der", ())))
    wait = AwaitIssuance(
        certificate_object(draft).ref,
        as_der(chain),
        as_der(anchors_of(draft, chain, trial) if trial else ()),
        tuple(each.sha256 for each in read_value(values.get("ca.crt", b"")).certificates),
        tuple(key for key, _ in KEYSTORES.values() if key in values),
        obj=obj,
    )
    phase.hand_over = partial(steps_for, draft, order, draft.keep(manifest), wait, keys)
    draft.fields["hand_over"] = yaml.dump(msgspec.json.decode(manifest), sort_keys=False)
    draft.note(
        "cert-manager issues a certificate of its own, and certdash rolls back unless that matches "
        "the trial certificate that this plan is checked with. Later renewals restart "
        "nothing: use Reloader, or a policy with Restart on change."
    )


def manifest_for(draft: Draft, goal: Replace, order: Order) -> bytes:
    refuse_unfit(draft, goal, order)
    old = draft.context.find_target(goal.ref, goal.key).leaf
    assert old
    return msgspec.json.encode(certificate_for(draft, old, order))


def check_other_keys(draft: Draft, written: set[str]) -> None:
    others = sorted(draft.values(draft.target).keys() - written)
    for key, trust_key in KEYSTORES.values():
        if key in written and trust_key in others:
            raise cannot(f"The issuer sends no CA, so cert-manager may remove {trust_key}.")
    for loc in filter(is_bundle, draft.context.within(draft.target)):
        key = loc.location.key
        if key == "keystore.p12" or (key == "keystore.jks" and "ca.crt" not in written):
            raise cannot(f"cert-manager would drop the trusted certificates in {loc}.")
    if others and draft.context.defined_in:
        raise cannot(
            f"The manifest of {draft.target} leaves Git, and cert-manager does not write "
            f"{listed(others, 5)}. Move that to another Secret first."
        )


def predict_cas(draft: Draft, trial: Upload, keys: set[str]) -> None:
    """cert-manager overwrites ca.crt and the truststores with its issuer's CA alone."""
    values, cas = draft.values(draft.target), read_value(trial.issuer_ca).certificates
    for loc in draft.context.within(draft.target):
        key = loc.location.key
        if key not in keys or not is_bundle(loc) or loc.may_have_key:
            continue
        held = draft.read_at(loc.obj, key, values[key]).certificates
        lost = [each for each in held if each not in cas and each.der not in trial.chain_der]
        if needed := [each for each in lost if each.not_after > draft.context.now]:
            refuse_if_used(draft, loc, needed)
        if loc.location.keystore:
            for each in (each for each in cas if each not in held):
                values[key] = draft.add_certificate(values[key], each, None, draft.passwords(loc))
            for each in lost:
                values[key] = draft.remove_certificate(values[key], each, draft.passwords(loc))
    values["ca.crt"] = trial.issuer_ca


def refuse_if_used(draft: Draft, loc: ClusterLocation, lost: list[Certificate]) -> None:
    message = (
        f"cert-manager overwrites {loc} with its issuer's CA, which drops "
        f"{listed((each.label for each in lost), 5)}."
    )
    if loc.location.consumers:
        advice = "Mount only tls.crt and tls.key from it, or remove that CA there first."
        raise Refused.because("no-safe-order", f"{message} {advice}")
    draft.note(message)


def anchors_of(draft: Draft, chain: tuple[Certificate, ...], trial: Upload) -> list[Certificate]:
    """The trial certificate's root, and each intermediate by which alone a bundle trusts it."""
    given = map(parse_certificate, trial.ca_der)
    known = (*chain, *given, *draft.context.ancestors(chain[-1]), *roots.public_roots())
    path = chains.build_chain(chain[0], known)[1:]
    top = [each for each in path[-1:] if chains.is_self_signed(each)]
    bundles = {loc.location.certificates for loc in draft.context.locations if is_bundle(loc)}
    old = tuple(map(parse_certificate, draft.fields["old_der"]))
    rootless = (held for held in bundles if not (top and top[0] in held))
    alone = [held for held in rootless if chains.is_trusted(old, held, None)]
    return list(dict.fromkeys([*top, *(ca for ca in path if any(ca in held for held in alone))]))


def signer_of(draft: Draft, order: Order) -> Signer:
    for loc, leaf in draft.context.pairs():
        users = ((use.ref, use.via) for use in loc.location.consumers)
        if loc.cluster == draft.target.cluster and (order.issuer.ref, "ca-issuer") in users:
            return Signer(order.issuer, loc.obj.ref, leaf.sha256)
    return Signer(order.issuer)


def steps_for(
    draft: Draft, order: Order, manifest: str, wait: AwaitIssuance, keys: set[str], write: Write
) -> list[Action]:
    """In place of the write or the commit."""
    secret, resource = draft.target.ref, certificate_object(draft)
    absent = (Edit(key, "", "") for key in sorted(keys - set(write.keys)))
    release = Release(
        (*write.edits, *absent),
        "",
        write.expected,
        obj=draft.target,
        certificate=resource.ref.name,
        signer=signer_of(draft, order),
        annotations=against_pruning(draft, secret) if isinstance(write, Commit) else {},
    )
    if isinstance(write, Commit):
        commit = CommitCertificate(
            (), "", obj=resource, file=write.file, secret=secret, manifest=manifest
        )
        return [release, commit, wait]
    return [release, CreateCertificate(secret, manifest, str(order.issuer.ref), obj=resource), wait]


def against_pruning(draft: Draft, secret: Ref) -> dict[str, str]:
    """Those that it lacks. One that its manifest sets otherwise would be put back."""
    found = draft.context.object(draft.target)
    has = dig(found, "metadata", "annotations")
    for name, value in NO_PRUNING.items():
        if value not in map(str.strip, has.get(name, value).split(",")):
            raise cannot(f"Set {name} to include {value} in the manifest of {secret} first.")
    field = (*ownership.ANNOTATIONS, f"f:{FLUX_PRUNE}")
    setters = [e for e in ownership.entries_of(found) if field in ownership.fields_of(e)]
    if setters and all(each.get("manager", "").startswith("kubectl") for each in setters):
        raise cannot(
            f"Flux undoes what kubectl has set, and would then prune {secret}. First run: kubectl "
            f"annotate secret {secret.name} -n {secret.namespace} {FLUX_PRUNE}-"
        )
    return {name: value for name, value in NO_PRUNING.items() if name not in has}
