"""The plans that get rid of one compromised key: a single one, wherever that can do it all."""

from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Q
from msgspec.structs import replace

from certdash.accounts.access import Access, Role
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster, CompromisedKey, Location
from certdash.inventory.queries.keys import Copy, copies_of
from certdash.pki import chains
from certdash.pki.certificates import Certificate
from certdash.rotation import goals, plan_requests
from certdash.rotation.actions.objects import WRITABLE_KINDS
from certdash.rotation.forms.sources import Replaceable
from certdash.rotation.models import PlanRequest
from certdash.rotation.planner.git import APPLIED_FROM_GIT

MOST_PLANS = 100
MOST_CANDIDATES = 50
NOTHING_TO_PLAN = (
    "certdash can plan nothing for this key by itself. Rotate each copy with a new certificate "
    "and key, or replace it at its source."
)


class Proposal(NamedTuple):
    cluster: Cluster
    goal: goals.Replace | goals.EditTrust | goals.RestartStale


def request_plans(mark: CompromisedKey, access: Access) -> list[PlanRequest]:
    access.require_somewhere(Role.OPERATOR)
    asked = []
    for cluster, goal in proposals(copies_of(mark.fingerprint, access), access):
        wanted = replace(goal, git=None) if isinstance(goal, goals.Editing) else goal
        asked.append(plan_requests.for_plan(cluster, wanted, access, mark.get_absolute_url()))
    if not asked:
        raise CertdashError(NOTHING_TO_PLAN)
    plan_requests.submit(*asked)
    return asked


def proposals(copies: list[Copy], access: Access) -> list[Proposal]:
    own = [each for each in copies if each.location_id and each.allows(access)]
    stored = Location.objects.select_related("cluster", "certificate")
    rows = stored.in_bulk([each.location_id for each in own])

    def writable(holds: str) -> list[Location]:
        chosen = (rows.get(each.location_id) for each in own if each.holds == holds)
        return [row for row in chosen if row and is_writable(row)]

    certificates = list(dict.fromkeys(c for each in copies for c in each.certificates))
    pairs = [row for row in writable("pair") if is_in_secret(row)]
    if cas := [each for each in certificates if each.may_sign and not each.names]:
        starts = [highest_ca(row, access) for row in pairs] or issued_by(cas, access)
        found = list(replacements(starts, access, is_ca=True))
        is_relied_on = bool(starts)
    else:
        found = list(replacements(pairs, access, is_ca=False))
        is_relied_on = any(each.holds in ("pair", "served") for each in copies)
    for row in () if is_relied_on else writable("trust"):
        if not is_followed(row):
            held = {
                c.sha256 for each in own if each.location_id == row.pk for c in each.certificates
            }
            found.append(Proposal(row.cluster, goals.EditTrust(row.ref, row.key, (), (*held,))))
    stale = (rows.get(each.location_id) for each in own if each.holds == "pods")
    found += [
        Proposal(row.cluster, goals.RestartStale(row.ref, row.key))
        for row in stale
        if row and not row.details.removed
    ]
    return found[:MOST_PLANS]


def replacements(starts: list[Location], access: Access, is_ca: bool) -> Iterator[Proposal]:
    """cert-manager renews each of its own. One plan takes all the rest, as copies."""
    is_covered = False
    for row in dict.fromkeys(starts):
        source = (
            Replaceable(row, access).obvious_source() if not is_covered or row.manager else None
        )
        if isinstance(source, goals.Renewal):
            # A renewal under a leaked CA would not get away from it.
            if not is_ca or (row.certificate and row.certificate.is_ca):
                yield Proposal(row.cluster, goals.Replace(row.ref, source, row.key))
        elif (source or is_ca) and not (is_covered or is_followed(row)):
            source = goals.NewCa() if is_ca and not has_signed_only_itself(row) else goals.Reissue()
            yield Proposal(row.cluster, goals.Replace(row.ref, source, row.key, copies=True))
            is_covered = True


def has_signed_only_itself(row: Location) -> bool:
    """`openssl req -x509` makes a server a CA. A new CA would lose the name that clients match."""
    if not (own := row.certificate) or not chains.is_self_signed(own.parsed()):
        return False
    named = Location.objects.filter(certificate__issuer=own.issuer)
    return not named.exclude(certificate__key_sha256=own.key_sha256).exists()


def highest_ca(row: Location, access: Access) -> Location:
    """A root vouches for a leaked intermediate until that expires, so the root has to change."""
    path = [row]
    while (
        len(path) < chains.MAX_PATH and not (last := Replaceable(path[-1], access)).is_self_signed
    ):
        if not (last.signer and is_writable(last.signer)):
            break
        path.append(last.signer)
    return path[-1]


def issued_by(cas: list[Certificate], access: Access) -> list[Location]:
    """For a CA whose key is in no Secret: where a change of CA can start from."""
    named = Q(has_key=True, certificate__issuer__in={each.subject for each in cas})
    rows = Location.objects.filter(access.q(Role.OPERATOR), named).order_by("manager", "pk")
    return [
        row
        for row in rows.select_related("cluster", "certificate")[:MOST_CANDIDATES]
        if row.certificate and is_writable(row) and is_in_secret(row)
        if chains.signed_by(row.certificate.parsed(), cas[0])
    ]


def is_writable(row: Location) -> bool:
    limits = row.cluster.namespaces
    is_watched = not limits or row.namespace in limits
    return row.kind in WRITABLE_KINDS and is_watched and not row.never_rotate


def is_in_secret(row: Location) -> bool:
    return (row.details.key_holder or row.ref).kind == "Secret"


def is_followed(row: Location) -> bool:
    """A controller keeps it like its source, which is what has to change."""
    owner = row.details.owner
    return bool(
        owner
        and owner.source
        and owner.direct_write == "undone"
        and owner.manager not in APPLIED_FROM_GIT
    )
