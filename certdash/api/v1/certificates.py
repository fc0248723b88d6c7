import datetime as dt
from typing import Annotated

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Path, Router, Schema

from certdash.accounts.access import access_of
from certdash.api.v1.errors import answers
from certdash.inventory import models
from certdash.inventory.queries import scope

router = Router(tags=["inventory"])


class Certificate(Schema):
    sha256: str
    subject: str
    issuer: str
    names: list[str]
    serial: str = Field(description="Lower-case hex")
    not_before: dt.datetime
    not_after: dt.datetime
    is_ca: bool
    key_type: str
    key_bits: int
    usages: list[str]


class CertificateWithPem(Certificate):
    pem: str

    @staticmethod
    def resolve_pem(certificate: models.Certificate) -> str:
        return certificate.parsed().pem.decode()


@router.get("/certificates/{sha256}", response=answers({200: CertificateWithPem}, 404))
def get_certificate(
    request: HttpRequest,
    sha256: Annotated[str, Path(pattern="^[0-9a-f]{64}$")],
) -> models.Certificate:
    """Get one certificate, with its PEM. `/locations?holds=SHA256` lists where it is stored."""
    return get_object_or_404(scope.certificates(access_of(request)), pk=sha256)
