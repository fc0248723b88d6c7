"""Compromised keys. inventory.compromised checks roles and writes the audit log."""

import datetime as dt
from functools import partial
from typing import Annotated, Any

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from msgspec.structs import asdict
from ninja import Field, Path, Query, Router, Schema, Status

from certdash.accounts.access import Access, Role, access_of
from certdash.api.v1.bodies import Pem, Reason, Request
from certdash.api.v1.certificates import Certificate
from certdash.api.v1.errors import answers
from certdash.api.v1.listing import Page, Paging, check_parameters, page_of
from certdash.api.v1.locations import Object
from certdash.api.v1.rotation_shapes import RotationWithPlan, with_plan
from certdash.api.v1.rotations import FAILURES, await_answers
from certdash.inventory import compromised, models
from certdash.inventory.queries import keys
from certdash.inventory.queries.revocations import revocations
from certdash.rotation import key_replacement

router = Router(tags=["compromised keys"])

Fingerprint = Annotated[str, Path(pattern="^[0-9a-f]{64}$")]


class MarkRequest(Request):
    key: Pem = Field(description="A certificate or key as PEM, or the fingerprint of either")
    reason: Reason = ""


class CompromisedKey(Schema):
    id: int
    fingerprint: str = Field(description="SHA-256 of the public key, or as given if none is known")
    reason: str = Field(description="Empty if the token is limited to clusters or namespaces")
    marked_by: str
    marked_at: dt.datetime


class CompromisedKeyPage(Page):
    items: list[CompromisedKey]


class KeyCopy(Object):
    cluster: str
    key: str
    location_id: int | None
    holds: str = Field(description="; ".join(f"{k}: {v.lower()}" for k, v in keys.HOLDS.items()))
    certificates: list[str] = Field(description="The SHA-256 of those that have the key")
    users: list[Object]
    pods: list[str]


class Revocation(Schema):
    certificate: Certificate
    is_needed: bool = Field(description="It has not expired, and has an issuer that can revoke it")
    where: str


class CompromisedKeyWithCopies(CompromisedKey):
    copies: list[KeyCopy] = Field(description=f"Of {keys.MOST_LOCATIONS:,} locations at most")
    revoke: list[Revocation]


class KeyPlan(Object):
    cluster: str
    rotation: RotationWithPlan | None
    error: str = Field(description="Why no plan could be made")


class KeyPlans(Schema):
    items: list[KeyPlan]


def summary(access: Access, mark: models.CompromisedKey) -> dict[str, Any]:
    return vars(mark) | {"reason": compromised.reason_for(access, mark)}


def with_copies(access: Access, mark: models.CompromisedKey) -> dict[str, Any]:
    copies = [
        vars(each)
        | asdict(each.ref)
        | {"cluster": each.cluster.name, "certificates": [c.sha256 for c in each.certificates]}
        for each in keys.copies_of(mark.fingerprint, access)
    ]
    return summary(access, mark) | {"copies": copies, "revoke": revocations(mark, access)}


@router.get("/compromised-keys", response=answers({200: CompromisedKeyPage}))
def list_compromised_keys(request: HttpRequest, paging: Query[Paging]) -> Any:
    """List the keys that are marked as compromised."""
    check_parameters(request, ())
    describe = partial(summary, access := access_of(request))
    return page_of(request, compromised.visible_marks(access), paging, partial(map, describe))


@router.post(
    "/compromised-keys", response=answers(dict.fromkeys((200, 201), CompromisedKeyWithCopies), 403)
)
def mark_key(request: HttpRequest, body: MarkRequest) -> Any:
    """Mark a key as compromised. The answer is 200 if it was marked already."""
    access = access_of(request)
    mark, is_new = compromised.mark(access, body.key.encode(), body.reason)
    compromised.evaluate_clusters()
    return Status(201 if is_new else 200, with_copies(access, mark))


@router.get("/compromised-keys/{sha256}", response=answers({200: CompromisedKeyWithCopies}, 404))
def get_compromised_key(request: HttpRequest, sha256: Fingerprint) -> Any:
    """Get one, with everywhere that it is and the certificates to revoke."""
    access = access_of(request)
    return with_copies(access, get_object_or_404(compromised.named(access, sha256)))


@router.delete("/compromised-keys/{sha256}", response=answers({204: None}, 403, 404))
def unmark_key(request: HttpRequest, sha256: Fingerprint) -> Any:
    """Remove a mistaken mark."""
    access = access_of(request)
    compromised.unmark(access, get_object_or_404(compromised.named(access, sha256)))
    compromised.evaluate_clusters()
    return Status(204, None)


@router.post("/compromised-keys/{sha256}/plans", response=answers({201: KeyPlans}, *FAILURES, 503))
def plan_key_replacement(request: HttpRequest, sha256: Fingerprint) -> Any:
    """Plan the replacement of every copy. It writes nothing; start each rotation."""
    access = access_of(request)
    access.require_somewhere(Role.OPERATOR)
    mark = get_object_or_404(compromised.named(access, sha256))
    requests = key_replacement.request_plans(mark, access)
    await_answers(requests)
    if all(each.error for each in requests):
        raise requests[0].exception()
    items = [
        vars(each)
        | {
            "cluster": each.cluster.name,
            "rotation": each.rotation and with_plan(each.rotation, access),
        }
        for each in requests
    ]
    return Status(201, {"items": items})
