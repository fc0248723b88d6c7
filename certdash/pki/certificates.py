"""What certdash knows of one X.509 certificate."""

import datetime as dt
import hashlib
import warnings

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from msgspec import Struct

from certdash.errors import CertdashError
from certdash.pki import der as slices
from certdash.pki import keys, pem, strict
from certdash.pki.fields import Fields

MAX_CERTIFICATE_BYTES = 256 * 1024
_MAX_LABEL = 128
STRICT_REFUSALS = (
    *slices.DAMAGE,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)

# cryptography warns of each oddity that it still accepts. Reading those is the job here.
warnings.filterwarnings("ignore", module=r"certdash\.pki\.")


class UnreadableCertificate(CertdashError):
    pass


class Certificate(Struct, frozen=True, kw_only=True, gc=False, cache_hash=True):
    """Every field follows from `der`."""

    sha256: str
    der: bytes
    label: str  # never empty, whatever the subject lacks
    subject: str
    issuer: str
    names: tuple[str, ...]
    serial: str  # lowercase hex
    not_before: dt.datetime
    not_after: dt.datetime
    is_ca: bool = False
    key_type: str  # RSA, EC, Ed25519, ...
    key_bits: int
    key_sha256: str  # of the SubjectPublicKeyInfo
    signature_hash: str  # sha256, sha1, ...; "" where the key type fixes it
    usages: tuple[str, ...] = ()  # extended ones: serverAuth, ...
    key_usages: tuple[str, ...] = ()  # digitalSignature, ...
    version: int = 3
    path_length: int | None = None
    # Hints at which key signed what. Only a signature proves it.
    key_id: bytes = b""
    issuer_key_id: bytes = b""

    def __repr__(self) -> str:
        return f"<Certificate {self.label} {self.sha256[:8]}>"

    @property
    def pem(self) -> bytes:
        return pem.encode("CERTIFICATE", self.der)

    @property
    def lifetime(self) -> dt.timedelta:
        return self.not_after - self.not_before

    @property
    def may_sign(self) -> bool:
        """Whether clients accept it as an issuer. A version 1 root had no way to say so."""
        permitted = not self.key_usages or "keyCertSign" in self.key_usages
        return permitted and (self.is_ca or (self.version < 3 and self.subject == self.issuer))

    def valid_at(self, moment: dt.datetime) -> bool:
        return self.not_before <= moment <= self.not_after


def parse_certificate(der: bytes) -> Certificate:
    if len(der) > MAX_CERTIFICATE_BYTES:
        raise UnreadableCertificate(f"it is larger than {MAX_CERTIFICATE_BYTES // 1024} KiB")
    try:
        fields, key = _read(der)
    except STRICT_REFUSALS:
        raise UnreadableCertificate("it is cut short, or is not an X.509 certificate") from None
    sha256 = hashlib.sha256(der).hexdigest()
    subject, names = fields.pop("subject"), fields.pop("names", ())
    label = fields.pop("common_name").strip() or next(filter(str.strip, names), subject)
    return Certificate(
        sha256=sha256,
        der=der,
        label=printable(label[:_MAX_LABEL]) or f"unnamed certificate {sha256[:8]}",
        subject=printable(subject),
        issuer=printable(fields.pop("issuer")),
        names=tuple(map(printable, names)),
        key_type=key.type,
        key_bits=key.bits,
        key_sha256=key.sha256,
        **fields,
    )


def _read(der: bytes) -> tuple[Fields, keys.KeyInfo]:
    try:
        certificate = x509.load_der_x509_certificate(der)
        fields = strict.read_fields(certificate, der)
        if keys.may_be_slow(der):
            return fields, keys.key_info_from_der(slices.public_key_info(der))
        return fields, keys.key_info(certificate.public_key())
    except STRICT_REFUSALS:
        from certdash.pki import lenient  # slow to import, and seldom needed

    return lenient.read_fields(der), keys.key_info_from_der(slices.public_key_info(der))


def printable(text: str) -> str:
    """Control and invisible characters as RFC 4514 escapes, so that they stay text everywhere."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    return "".join(f"\\{byte:02X}" for byte in char.encode("utf-8", "surrogatepass"))
