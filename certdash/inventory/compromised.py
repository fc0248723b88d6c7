"""Marks keys as compromised, and takes that back. The pages, API and command line all come here."""

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access, Role
from certdash.errors import CertdashError
from certdash.inventory.models import Certificate, Cluster, CompromisedKey
from certdash.inventory.published_keys import marked_keys
from certdash.inventory.queries import keys, scope
from certdash.inventory.store.recording import Recorder
from certdash.pki.fingerprints import SHA256_DIGITS, NamedKey, named_key
from certdash.runtime.jobs.queues import enqueue
from certdash.text import storable

MOST_MARKS = 1000
MOST_LOOKED_UP = 5
LONGEST_REASON = 200
NOT_YOURS = (
    "You can mark only a key that is stored where you are an operator, and a CA's key only if you "
    "are an operator wherever that CA is. Ask someone who is an operator in every cluster."
)


def resolve(value: bytes) -> NamedKey:
    """A fingerprint is looked up among the certificates that scans and marks have seen."""
    named = named_key(value)
    digits = named.fingerprint
    if named.is_key:
        return named
    if row := Certificate.objects.filter(Q(pk=digits) | Q(sha1=digits)).first():
        return NamedKey(row.key_sha256, True, row.parsed())
    if earlier := CompromisedKey.objects.filter(certificate_sha256=digits).first():
        return NamedKey(earlier.fingerprint, True)
    return NamedKey(digits, Certificate.objects.filter(key_sha256=digits).exists())


def may_mark(access: Access, fingerprint: str) -> bool:
    """A mark alarms and binds every tenant, and anyone can copy a certificate."""
    if access.allows_everywhere(Role.OPERATOR):
        return True
    own = (each for each in keys.copies_of(fingerprint, access) if each.allows(access))
    if not any(each.holds in ("pair", "key") for each in own):
        return False
    everywhere = keys.locations_with(fingerprint, Access.unrestricted(access.actor))
    is_ca = Certificate.objects.filter(key_sha256=fingerprint, is_ca=True).exists()
    return not (is_ca and everywhere.exclude(access.q(Role.OPERATOR)).exists())


def mark(access: Access, value: bytes, reason: str = "") -> tuple[CompromisedKey, bool]:
    """With whether the mark is new."""
    access.require_somewhere(Role.OPERATOR)
    if len(reason) > LONGEST_REASON or "PRIVATE KEY-" in reason:
        raise CertdashError(f"A reason has {LONGEST_REASON} characters at most, and no key.")
    key, is_key, certificate = resolve(value)
    if not may_mark(access, key):
        raise PermissionDenied(NOT_YOURS)
    if len(key) != SHA256_DIGITS:
        raise CertdashError(
            "No scan has seen a certificate with that SHA-1 fingerprint. Give its SHA-256 "
            "fingerprint, or the certificate."
        )
    columns = {"is_key": is_key, "reason": storable(reason), "marked_by": access.actor}
    if certificate:
        columns["certificate_sha256"] = certificate.sha256
        columns["certificate_pem"] = certificate.pem.decode()
    with transaction.atomic():
        if certificate:  # an earlier mark by its fingerprint meant this key
            CompromisedKey.objects.filter(fingerprint=certificate.sha256, is_key=False).delete()
        row, is_new = CompromisedKey.objects.get_or_create(fingerprint=key, defaults=columns)
        if is_new:
            if CompromisedKey.objects.count() > MOST_MARKS:
                raise CertdashError(f"{MOST_MARKS:,} keys are marked already; remove an old mark.")
            record_change(access, "key.marked", row, reason=row.reason)
    return row, is_new


def may_unmark(access: Access, row: CompromisedKey) -> bool:
    is_own = access.actor == row.marked_by
    return access.is_admin or (is_own and may_mark(access, row.fingerprint))


@transaction.atomic
def unmark(access: Access, row: CompromisedKey) -> None:
    if not may_unmark(access, row):
        raise PermissionDenied("Only an admin, or whoever marked the key, can remove its mark.")
    if CompromisedKey.objects.filter(pk=row.pk).delete()[0]:
        record_change(access, "key.unmarked", row, marked_by=row.marked_by)


def record_change(access: Access, action: str, row: CompromisedKey, **detail: str) -> None:
    target = f"Key {row.fingerprint}"
    audit.record(access.actor, action, target=target, certificate=row.certificate_sha256, **detail)
    # The revision stops an evaluation that began earlier from being stored. The scan finds new
    # copies, and stands in for a job that is lost.
    for pk in Cluster.objects.order_by("pk").values_list("pk", flat=True):
        cluster = Cluster.objects.filter(pk=pk)
        cluster.update(revision=F("revision") + 1, scan_due_at=timezone.now())


def evaluate_clusters(in_worker: bool = True) -> None:
    """After a change, from what is stored, so that the findings wait for no cluster's answer."""
    for pk in Cluster.objects.exclude(read_at=None).values_list("pk", flat=True):
        if in_worker:
            enqueue("scans", evaluate, pk)
        else:
            evaluate(pk)


def evaluate(cluster_id: int) -> None:
    if cluster := Cluster.objects.filter(pk=cluster_id).first():
        Recorder(cluster).record(None)


def visible_marks(access: Access) -> QuerySet[CompromisedKey]:
    """Someone who is limited sees those whose key is, or has had a finding, in their scope."""
    marked = marked_keys()
    if access.sees_everything or not marked:
        return CompromisedKey.objects.all()
    found = scope.findings(access).filter(code="published-key")
    seen = {*found.values_list("certificate__key_sha256", flat=True).distinct()}
    seen |= {*found.filter(certificate=None).values_list("about", flat=True)}
    # One that they have just made has no finding yet.
    own = CompromisedKey.objects.filter(marked_by=access.actor, fingerprint__in=marked - seen)
    seen |= {
        each.fingerprint
        for each in own[:MOST_LOOKED_UP]
        if keys.copies_of(each.fingerprint, access)
    }
    return CompromisedKey.objects.filter(fingerprint__in=seen & marked)


def named(access: Access, fingerprint: str) -> QuerySet[CompromisedKey]:
    """The mark with this fingerprint, of its key or of the certificate that it was given as."""
    given = Q(certificate_sha256=fingerprint, is_key=True)
    return visible_marks(access).filter(Q(fingerprint=fingerprint) | given)


def mark_of(value: bytes) -> CompromisedKey | None:
    key, _, certificate = resolve(value)
    given = (key, certificate.sha256) if certificate else (key,)
    return CompromisedKey.objects.filter(fingerprint__in=given).first()


def reason_for(access: Access, row: CompromisedKey) -> str:
    """It may name anything that its author could see."""
    is_own = access.actor == row.marked_by
    return row.reason if access.sees_everything or (is_own and not access.token_id) else ""
