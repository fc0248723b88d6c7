"""What certdash knows of one certificate revocation list."""

import contextlib
import datetime as dt
import hashlib
from collections.abc import Iterable, Iterator

from cryptography import x509
from msgspec import Struct

from certdash.pki.certificates import STRICT_REFUSALS, Certificate, printable
from certdash.pki.chains import name_key
from certdash.pki.signatures import DigestSignature, digest_signature, signed_digest

MOST_SERIALS = 20_000  # about as many of the usual length as a Secret can hold in PEM
_SERIAL_BYTES, _SERIAL_MODULUS = 8, 2**64 - 59  # a prime, so that every byte of a serial counts
_LONGEST_NAME = 1024
_NEVER = dt.datetime.max.replace(tzinfo=dt.UTC)


class RevocationList(Struct, frozen=True):
    """Stored as JSON with its location, so a new field needs a default."""

    sha256: str
    issuer: str
    label: str  # the issuer's common name, if it has one
    this_update: dt.datetime
    next_update: dt.datetime | None  # None for a list that never goes out of date
    revoked: int
    number: str = ""  # the cRLNumber in decimal; it may have 20 bytes
    issuer_key_id: str = ""
    # Tells apart the lists of one issuer that cover different certificates, and delta lists.
    scope: str = ""
    # Enough to check who signed it, without keeping a list that may have megabytes.
    signature: DigestSignature | None = None
    # The `short_serial` of each certificate that it revokes, joined. None if they were not kept.
    serials: bytes | None = None

    def each_serial(self) -> Iterator[bytes]:
        serials = self.serials or b""
        return (serials[at : at + _SERIAL_BYTES] for at in range(0, len(serials), _SERIAL_BYTES))


def short_serial(serial: int) -> bytes:
    return (serial % _SERIAL_MODULUS).to_bytes(_SERIAL_BYTES)


def parse_revocation_list(der: bytes) -> RevocationList:
    """Raises ValueError for anything else."""
    try:
        crl = x509.load_der_x509_crl(der)
        issuer = printable(crl.issuer.rfc4514_string()[:_LONGEST_NAME])
        names = crl.issuer.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        label = printable(str(names[-1].value)[:128]) if names else issuer
        dates = crl.last_update_utc, crl.next_update_utc
        number, key_id, scope = _details(crl)
        serials = _serials(crl, "delta" in scope) if len(crl) <= MOST_SERIALS else None
    except STRICT_REFUSALS:
        raise ValueError("it is cut short, or is not a revocation list") from None
    sha256 = hashlib.sha256(der).hexdigest()
    label = label or "an unnamed CA"
    return RevocationList(
        sha256,
        issuer,
        label,
        *dates,
        len(crl),
        number,
        key_id,
        scope,
        digest_signature(der),
        serials,
    )


def may_have_signed(ca: Certificate, crl: RevocationList) -> bool:
    """Where the signature cannot be checked, the name has to do."""
    is_named = name_key(crl.issuer) == name_key(ca.subject)
    return is_named and (not crl.signature or signed_digest(crl.signature, ca))


def in_force(lists: Iterable[RevocationList], now: dt.datetime) -> list[RevocationList]:
    """Of the lists for one CA and scope, the newest that has begun. The first to end is first."""
    by_age = sorted(lists, key=lambda c: (c.this_update <= now, c.this_update, int(c.number or 0)))
    newest = {(each.issuer, each.issuer_key_id, each.scope): each for each in by_age}
    return sorted(newest.values(), key=lambda each: each.next_update or _NEVER)


def _serials(crl: x509.CertificateRevocationList, is_delta: bool) -> bytes:
    """A delta list also has entries for the certificates that are no longer on hold."""
    released = x509.CRLReason(x509.ReasonFlags.remove_from_crl)
    return b"".join(
        short_serial(entry.serial_number)
        for entry in crl
        if not (is_delta and any(each.value == released for each in entry.extensions))
    )


def _details(crl: x509.CertificateRevocationList) -> tuple[str, str, str]:
    number = key_id = scope = ""
    with contextlib.suppress(*STRICT_REFUSALS):
        for extension in crl.extensions:
            match extension.value:
                case x509.CRLNumber(crl_number=value) if value.bit_length() <= 160:
                    number = str(value)
                case x509.AuthorityKeyIdentifier(key_identifier=bytes() as identifier):
                    key_id = identifier[:64].hex()
                case x509.DeltaCRLIndicator():
                    scope += "delta"
                case x509.IssuingDistributionPoint() as point:
                    scope += hashlib.sha256(point.public_bytes()).hexdigest()[:16]
    return number, key_id, scope
