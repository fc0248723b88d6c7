"""Which certificates of a compromised key have to be revoked, and who can do that."""

from contextlib import suppress
from typing import NamedTuple

from cryptography import x509
from cryptography.x509.oid import AuthorityInformationAccessOID
from django.db.models import Q
from django.utils import timezone

from certdash.accounts.access import Access
from certdash.inventory import models
from certdash.inventory.queries import scope
from certdash.inventory.queries.certificate_details import is_visible
from certdash.pki import chains
from certdash.pki.certificates import STRICT_REFUSALS, Certificate, printable
from certdash.pki.reading import read_value
from certdash.text import listed

MOST_CERTIFICATES = 200
MOST_SIGNERS = 20


class Revocation(NamedTuple):
    certificate: Certificate
    is_needed: bool  # it has not expired, and has an issuer
    where: str
    is_stored: bool  # it has a page


def revocations(mark: models.CompromisedKey, access: Access) -> list[Revocation]:
    """With those that were replaced: they stay valid until they are revoked."""
    rows = models.Certificate.objects.filter(key_sha256=mark.fingerprint).order_by("-not_after")
    stored = [row.parsed() for row in rows[:MOST_CERTIFICATES] if is_visible(row, access)]
    may_see_given = access.sees_everything or access.actor == mark.marked_by
    given = read_value(mark.certificate_pem.encode()).certificates if may_see_given else ()
    found = []
    for each in dict.fromkeys([*stored, *given]):
        is_needed = each.not_after > timezone.now() and not chains.is_self_signed(each)
        found.append(Revocation(each, is_needed, where_to_revoke(each, access), each in stored))
    return found


def where_to_revoke(certificate: Certificate, access: Access) -> str:
    if certificate.not_after <= timezone.now():
        return "It has expired, so it need not be revoked."
    if chains.is_self_signed(certificate):
        return (
            "It is self-signed, so nobody can revoke it. Remove it from everything that trusts "
            "it, outside the clusters too."
        )
    addresses = status_addresses(certificate)
    check = f" Its status is published at {listed(addresses, 3)}." if addresses else ""
    if "O=Let's Encrypt" in certificate.issuer:
        command = "certbot revoke --cert-path CERT --key-path KEY --reason keyCompromise"
        return f"Revoke it at Let's Encrypt with the leaked key itself: {command}.{check}"
    if signer := stored_signer(certificate, access):
        return (
            f"Its CA's key is in {signer.ref} of cluster {signer.cluster}. certdash and "
            "cert-manager publish no revocation list, so add the serial to your own, if your "
            f"clients check one. Otherwise only a change of that CA ends their trust.{check}"
        )
    return f"Ask its issuer to revoke this serial, with the reason keyCompromise.{check}"


def stored_signer(certificate: Certificate, access: Access) -> models.Location | None:
    named = Q(has_key=True, certificate__subject=certificate.issuer, certificate__is_ca__in=[True])
    rows = scope.locations(access).filter(named).select_related("cluster", "certificate")
    for row in rows.order_by("pk")[:MOST_SIGNERS]:
        if row.certificate and chains.signed_by(certificate, row.certificate.parsed()):
            return row
    return None


def status_addresses(certificate: Certificate) -> list[str]:
    """Of its revocation lists and OCSP responders. They are shown, and never contacted."""
    names: list[x509.GeneralName] = []
    with suppress(*STRICT_REFUSALS):
        for value in (e.value for e in x509.load_der_x509_certificate(certificate.der).extensions):
            if isinstance(value, x509.CRLDistributionPoints):
                names += (name for point in value for name in point.full_name or ())
            elif isinstance(value, x509.AuthorityInformationAccess):
                ocsp = AuthorityInformationAccessOID.OCSP
                names += (each.access_location for each in value if each.access_method == ocsp)
    return [
        printable(n.value[:200]) for n in names if isinstance(n, x509.UniformResourceIdentifier)
    ]
