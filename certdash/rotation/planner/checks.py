"""The checks that refuse a plan, or make it need confirmation."""

from collections.abc import Iterator

from certdash.discovery import owners
from certdash.discovery.snapshot import Gap, Ref
from certdash.pki import chains, names, roots
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair
from certdash.rotation.actions.workloads import BUILT_IN_KINDS
from certdash.rotation.planner.context import ClusterLocation, PlanningContext
from certdash.rotation.planner.draft import Draft
from certdash.rotation.planner.git import APPLIED_FROM_GIT
from certdash.rules.strength import weakness
from certdash.text import listed

# Without these, the plan cannot know what it must restart.
ESSENTIAL_KINDS = ("Secret", "Pod", *BUILT_IN_KINDS)
RENEWING_OWNERS = ("cert-manager", "external-secrets")
# TLS uses these only with an RSA key.
RSA_USAGES = ("keyEncipherment", "dataEncipherment")


def check_pair(draft: Draft, old: Certificate | None, new: Pair) -> None:
    leaf = new.certificate
    if not new.matches:
        message = f"The private key does not match the certificate {leaf.label}."
        draft.problem("key-mismatch", message)
    for each in new.chain:
        check_dates(draft, each)
    if old and (lost := dropped_names(old, leaf)):
        draft.problem("name-dropped", f"The new certificate is not valid for {', '.join(lost)}.")
    if old and (lost := list(dropped_usages(draft.context, old, leaf))):
        draft.problem("usage-dropped", f"The new certificate cannot be used for {', '.join(lost)}.")
    if leaf.key_sha256 in draft.context.published_keys:
        message = "The new private key is public: anyone can impersonate the certificate."
        draft.problem("published-key", message)
    if flaw := weakness(leaf):
        draft.note(f"The new certificate has {flaw}.")
    if old and leaf.not_after.date() < old.not_after.date():
        draft.note("The new certificate expires before the old one.")
    usages = leaf.usages
    if old and not old.usages and usages and not {"serverAuth", "clientAuth"} <= set(usages):
        draft.note(f"The old certificate had every usage; the new has {', '.join(usages)}.")


def check_dates(draft: Draft, each: Certificate) -> None:
    check_expired(draft, each)
    if each.not_before > draft.context.now and each.not_after > draft.context.now:
        start = f"{each.not_before:%Y-%m-%d %H:%M} UTC"
        draft.problem("not-yet-valid", f"{each.label} is not yet valid: it starts at {start}.")


def check_expired(draft: Draft, each: Certificate) -> None:
    if each.not_after <= draft.context.now:
        draft.problem("expired", f"{each.label} expired at {each.not_after:%Y-%m-%d %H:%M} UTC.")


def dropped_names(old: Certificate, new: Certificate) -> list[str]:
    # With no other name, as is usual for a client, the subject is who it is.
    is_same = old.label == new.label or names.covered(new.names, old.label)
    if not old.names and not old.is_ca and old.subject and not is_same:
        return [old.subject]
    return [n for n in old.names if n not in new.names and not names.covered(new.names, n)]


def dropped_usages(context: PlanningContext, old: Certificate, new: Certificate) -> Iterator[str]:
    # A certificate that lists no usage has them all; its names tell which it is surely used for.
    needed = old.usages or (("serverAuth",) if any(map(names.is_host, old.names)) else ())
    if new.usages and "anyExtendedKeyUsage" not in new.usages:
        yield from (usage for usage in needed if usage not in new.usages)
    if new.key_usages:
        moot = () if new.key_type == "RSA" else RSA_USAGES
        yield from (usage for usage in old.key_usages if usage not in (*new.key_usages, *moot))
    if context.has_issued(old) and not new.may_sign:
        yield "signing certificates"


def check_chain(
    draft: Draft, target: ClusterLocation, new: Pair, cas: tuple[Certificate, ...]
) -> None:
    """cert.pem in place of fullchain.pem. Browsers would fail, even if no bundle here does."""
    if not target.leaf or chains.is_self_signed(top := new.chain[-1]):
        return
    before = chains.build_chain(target.leaf, target.location.certificates)[1:]
    sent = [each for each in before if not chains.is_self_signed(each)]
    known = (*draft.context.issuers(top), *cas, *(roots.public_roots() if sent else ()))
    if not sent or any(chains.signed_by(top, c) and chains.is_self_signed(c) for c in known):
        return
    if not new.chain[1:] or any(chains.issued_by(top, each) for each in sent):
        message = (
            f"The old certificate is stored with its intermediate, and the new chain lacks "
            f"{top.issuer}. Include the full chain, or that certificate if it is a root."
        )
        draft.problem("chain-dropped", message)


def check_owners(draft: Draft) -> None:
    written = {obj.ref for each in draft.phases for obj in each.changes}
    for each in draft.phases:
        for loc in each.affected:
            owner = loc.location.owner
            if loc.obj not in each.changes or not owner or owner.source in written:
                continue
            defined_in = draft.context.defined_in
            if defined_in and owner.manager in APPLIED_FROM_GIT and defined_in(loc.obj):
                continue
            message = f"{loc.obj}: {owners.explain(owner, loc.obj.ref.kind)}"
            if owner.manager in RENEWING_OWNERS and owner.source and loc.obj == draft.target:
                message += f" certdash can ask {owners.tool_name(owner)} to renew it instead."
            if owner.direct_write == "undone":
                draft.problem("owner-will-undo", message, loc.obj)
            elif owner.direct_write == "overwritten-later" or owner.note:
                draft.note(message, loc.obj)


def check_gaps(draft: Draft) -> None:
    """What was not read is always said, and must be accepted where it could hide an outage."""
    affected = {draft.target, *(loc.obj for each in draft.phases for loc in each.affected)}
    near = {(obj.cluster, obj.ref.namespace) for obj in affected}
    for loc in draft.context.locations if draft.phases else ():
        if loc.location.over_budget and (loc.cluster, loc.obj.ref.namespace) in near:
            draft.note(f"{loc.obj} is too costly to read, and may hold a copy.", loc.obj)
    for cluster, snapshot in draft.context.snapshots.items():
        gaps = [gap for gap in snapshot.gaps if gap.kind != "Namespace"]
        if not gaps:
            continue
        namespaces = {obj.ref.namespace for obj in affected if obj.cluster == cluster} - {""}
        if essential := [gap for gap in gaps if hides_workloads(gap, namespaces)]:
            message = "The plan may miss workloads that need a restart"
            draft.problem("partial-read", f"{message}: {unread(cluster, essential)}")
        elif draft.needs_whole_read:
            message = "The plan may miss CA bundles, certificates and copies"
            draft.problem("partial-read", f"{message}: {unread(cluster, gaps)}")
        else:
            draft.note(f"The plan may not list every copy and client: {unread(cluster, gaps)}")


def hides_workloads(gap: Gap, namespaces: set[str]) -> bool:
    refs = (Ref(kind, each, gap.name) for kind in ESSENTIAL_KINDS for each in namespaces)
    return any(map(gap.covers, refs))


def unread(cluster: str, gaps: list[Gap]) -> str:
    """By kind alone: a gap's own words may name objects that the reader may not see."""
    kinds = sorted({gap.kind for gap in gaps})
    if "" in kinds:
        return f"only some namespaces of cluster {cluster} were read."
    return f"cluster {cluster} did not let certdash list every {listed(kinds, 6)}."
