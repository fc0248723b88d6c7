"""Signing requests: the key waits here, encrypted, until an outside CA has answered."""

import datetime as dt
from collections.abc import Iterable, Sequence

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access, Role
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster
from certdash.pki import issuing, keys, uploads
from certdash.pki.certificates import Certificate
from certdash.pki.names import refuse_urls
from certdash.rotation.goals import Upload
from certdash.rotation.models import Rotation, SigningRequest
from certdash.runtime.encryption import seal, unseal

MOST_FOR_A_SECRET = 20


def live_requests() -> QuerySet[SigningRequest]:
    return SigningRequest.objects.filter(expires_at__gt=timezone.now()).select_related("cluster")


def requests_for(cluster: Cluster, ref: Ref) -> QuerySet[SigningRequest]:
    return live_requests().filter(cluster=cluster, namespace=ref.namespace, name=ref.name)


def unanswered(requests: Iterable[SigningRequest]) -> list[SigningRequest]:
    return [request for request in requests if not request.installed_by()]


@transaction.atomic
def open_request(
    cluster: Cluster, ref: Ref, key: str, old: Certificate, names: Sequence[str], access: Access
) -> SigningRequest:
    """With no `names`, it asks for those of the old certificate."""
    access.require(Role.OPERATOR, cluster.name, ref.namespace)
    if len(unanswered(requests_for(cluster, ref))) >= MOST_FOR_A_SECRET:
        raise CertdashError(f"{ref} has {MOST_FOR_A_SECRET} open signing requests; discard some.")
    made = make_request(old, names)
    request = SigningRequest.objects.create(
        cluster=cluster,
        namespace=ref.namespace,
        name=ref.name,
        key=key,
        pem=made.pem.decode(),
        names=list(names or old.names or [old.label]),
        private_key=seal(made.key_pem),
        key_sha256=keys.fingerprint(made.key),
        created_by=access.actor,
        expires_at=timezone.now() + SigningRequest.KEPT_FOR,
    )
    record(access.actor, "signing-request.created", request)
    return request


def make_request(old: Certificate, names: Sequence[str]) -> issuing.Request:
    if not names or tuple(names) == old.names:
        return issuing.request_like(old)
    refuse_urls(name for name in names if name not in old.names)
    common_name = names[0] if names[0].isascii() else ""
    return issuing.new_request(
        common_name, names, usages=old.usages, key_type=old.key_type, bits=old.key_bits
    )


def answered_by(requests: Iterable[SigningRequest], *values: bytes) -> SigningRequest | None:
    issued_for = {each.key_sha256 for each in uploads.read_certificates(*values)}
    return next((each for each in requests if each.key_sha256 in issued_for), None)


def answer(
    requests: Iterable[SigningRequest], *values: bytes, cas: Iterable[Certificate] = ()
) -> Upload:
    """The certificate in `values`, with the key of whichever request it was issued for."""
    request = answered_by(requests, *values)
    if request is None:
        raise uploads.KeyMismatch(
            "The certificate does not answer an open signing request for this Secret "
            "(key-mismatch). Give the one that the CA issued for the request."
        )
    key = keys.load_key(unseal(request.private_key))
    upload = uploads.read_upload(*values, key=key)
    return Upload.of(upload.pair, upload.notes, str(request), cas=cas)


@transaction.atomic
def discard(request: SigningRequest, access: Access) -> None:
    access.require(Role.OPERATOR, request.cluster.name, request.namespace)
    record(access.actor, "signing-request.discarded", request)
    request.delete()


def erase_spent(now: dt.datetime) -> None:
    """An installed key lasts through the undo window, so that an undone rotation can be redone."""
    if not SigningRequest.objects.exists():
        return
    past_undo = Rotation.objects.filter(
        state=Rotation.State.DONE,
        keys_kept_until__lte=now,
        touched__cluster=OuterRef("cluster"),
        touched__namespace=OuterRef("namespace"),
        touched__name=OuterRef("name"),
    )
    for request in SigningRequest.objects.filter(Q(expires_at__lte=now) | Exists(past_undo)):
        rotation = request.installed_by()
        until = rotation.keys_kept_until if rotation else None
        if min(request.expires_at, until or request.expires_at) <= now:
            request.delete()


def record(actor: str, action: str, request: SigningRequest) -> None:
    where = {"cluster": request.cluster.name, "namespace": request.namespace}
    audit.record(actor, action, **where, target=str(request.ref), request=request.pk)
