"""Signing requests. Their private keys never leave certdash."""

import datetime as dt
from collections.abc import Iterator
from typing import Any

from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404
from msgspec.structs import replace
from ninja import Field, Query, Router, Schema, Status

from certdash.accounts.access import Role, access_of
from certdash.api.v1.bodies import Name, Pem, Request
from certdash.api.v1.errors import answers
from certdash.api.v1.listing import Page, Paging, check_parameters, page_of
from certdash.api.v1.rotation_shapes import RotationWithPlan, with_plan
from certdash.api.v1.rotations import FAILURES, answer_to
from certdash.errors import CertdashError, UsageError
from certdash.inventory.queries import scope
from certdash.pki.uploads import read_certificates
from certdash.rotation import goals, models, plan_requests
from certdash.rotation.errors import Refused
from certdash.rotation.sources import signing
from certdash.rotation.views.lookups import request_to_change
from certdash.rotation.views.source import holds_pair

router = Router(tags=["signing requests"])


class NewSigningRequest(Request):
    cluster: Name = Field(description="Its name")
    namespace: Name
    name: Name = Field(description="The Secret's name")
    key: Name = Field("", description="The certificate's data key, if the Secret holds several")
    names: list[Name] = Field([], max_length=1000, description="Default: the old certificate's")


class SignedCertificate(Request):
    certificate: Pem = Field(description="With its chain: PEM, or base64 of DER, PKCS#7 or ZIP")
    ca: Pem = Field("", description="The root CA, to add to bundles that lack it")
    copies: bool = Field(False, strict=True, description="Also replace the old one's copies")
    git: bool = Field(False, strict=True, description="Change it by pull request")


class SigningRequest(Schema):
    id: int
    cluster: str
    namespace: str
    name: str
    key: str
    names: list[str]
    pem: str = Field(description="The request, to send to the CA")
    key_sha256: str
    created_by: str
    created_at: dt.datetime
    expires_at: dt.datetime = Field(description="When its key is erased")
    installed_by: int | None = Field(description="The rotation that installed its certificate")


class SigningRequestPage(Page):
    items: list[SigningRequest]


def describe(rows: list[models.SigningRequest]) -> Iterator[dict[str, Any]]:
    for row in rows:
        rotation = row.installed_by()
        yield vars(row) | {"cluster": row.cluster.name, "installed_by": rotation and rotation.pk}


@router.get("/signing-requests", response=answers({200: SigningRequestPage}))
def list_signing_requests(request: HttpRequest, paging: Query[Paging]) -> Any:
    """List the signing requests in the namespaces where this token is an operator."""
    check_parameters(request, ())
    rows = signing.live_requests().filter(access_of(request).q(Role.OPERATOR))
    return page_of(request, rows, paging, describe)


@router.post("/signing-requests", response=answers({201: SigningRequest}, 403, 404, 409))
def create_signing_request(request: HttpRequest, body: NewSigningRequest) -> Any:
    """Make a new key and a request for it, modelled on the certificate that the last scan saw."""
    access = access_of(request)
    cluster = get_object_or_404(scope.clusters(access), name=body.cluster)
    access.require(Role.OPERATOR, cluster.name, body.namespace)
    within = cluster.locations.filter(kind="Secret", namespace=body.namespace, name=body.name)
    pairs = [each for each in within if holds_pair(each) and body.key in ("", each.key)]
    pairs = [each for each in pairs if each.key == "tls.crt"] or pairs
    if not pairs:
        raise Http404
    location, *others = pairs
    if others:
        keys = ", ".join(sorted(each.key for each in pairs))
        raise UsageError(f"{location.ref} holds several certificates; set key to one of {keys}.")
    if location.never_rotate:
        raise Refused.because("never-rotate", location.why_never_rotated)
    if location.certificate is None:
        raise CertdashError(f"{location} holds no certificate to model the request on.")
    old, names = location.certificate.parsed(), list(dict.fromkeys(body.names))
    made = signing.open_request(cluster, location.ref, location.key, old, names, access)
    return Status(201, next(describe([made])))


@router.get("/signing-requests/{id}", response=answers({200: SigningRequest}, 403, 404))
def get_signing_request(request: HttpRequest, id: int) -> Any:
    """Get one signing request."""
    return next(describe([request_to_change(request, id)]))


@router.post(
    "/signing-requests/{id}/certificate", response=answers({201: RotationWithPlan}, *FAILURES, 503)
)
def answer_signing_request(request: HttpRequest, id: int, body: SignedCertificate) -> Any:
    """Make a plan that installs the certificate which the CA sent back."""
    asked, access = request_to_change(request, id), access_of(request)
    cas = read_certificates(body.ca.encode()) if body.ca else ()
    upload = signing.answer([asked], body.certificate.encode(), cas=cas)
    goal = replace(goals.Replace(asked.ref, upload, asked.key, body.copies), git=body.git)
    rotation = answer_to(plan_requests.for_plan(asked.cluster, goal, access))
    return Status(201, with_plan(rotation, access))


@router.delete("/signing-requests/{id}", response=answers({204: None}, 403, 404))
def discard_signing_request(request: HttpRequest, id: int) -> Any:
    """Erase a signing request and its key."""
    signing.discard(request_to_change(request, id), access_of(request))
    return Status(204, None)
