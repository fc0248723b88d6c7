"""The fast parser, for the certificates that keep to the standard."""

from typing import Any

from cryptography import x509

from certdash.pki import der
from certdash.pki.cache import Cache
from certdash.pki.fields import KEY_USAGES, Fields, usage_names

_NAME_TYPES = (x509.DNSName, x509.IPAddress, x509.UniformResourceIdentifier, x509.RFC822Name)
_issuers: Cache[bytes, str] = Cache(1024)  # most certificates have one of a few


def read_fields(certificate: x509.Certificate, encoded: bytes) -> Fields:
    name = der.issuer(encoded)
    issuer = _issuers.get(name) or _issuers.put(name, certificate.issuer.rfc4514_string())
    subject = certificate.subject
    common_names = subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    digest = certificate.signature_hash_algorithm
    fields: Fields = {
        "subject": subject.rfc4514_string(),
        "issuer": issuer,
        "common_name": str(common_names[-1].value) if common_names else "",
        "serial": f"{certificate.serial_number:x}",
        "not_before": certificate.not_valid_before_utc,
        "not_after": certificate.not_valid_after_utc,
        "version": certificate.version.value + 1,
        "signature_hash": digest.name if digest else "",
    }
    for extension in certificate.extensions:
        _note(fields, extension.value)
    return fields


def _note(fields: Fields, value: Any) -> None:
    # Compared by identity: isinstance on these abstract classes costs more than the parsing.
    match type(value), value:
        case x509.SubjectAlternativeName, names:
            fields["names"] = tuple(str(n.value) for n in names if type(n) in _NAME_TYPES)
        case x509.BasicConstraints, constraints:
            fields["is_ca"], fields["path_length"] = constraints.ca, constraints.path_length
        case x509.ExtendedKeyUsage, oids:
            fields["usages"] = usage_names(oid.dotted_string for oid in oids)
        case x509.KeyUsage, bits:
            fields["key_usages"] = tuple(v for k, v in KEY_USAGES.items() if getattr(bits, k))
        case x509.SubjectKeyIdentifier, identifier:
            fields["key_id"] = identifier.digest
        case x509.AuthorityKeyIdentifier, identifier:
            fields["issuer_key_id"] = identifier.key_identifier or b""
