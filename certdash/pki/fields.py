"""The fields of a certificate, as the strict and the lenient parser both report them."""

import datetime as dt
from dataclasses import dataclass

KEY_USAGES = {
    "digital_signature": "digitalSignature",
    "content_commitment": "nonRepudiation",
    "key_encipherment": "keyEncipherment",
    "data_encipherment": "dataEncipherment",
    "key_agreement": "keyAgreement",
    "key_cert_sign": "keyCertSign",
    "crl_sign": "cRLSign",
}
EXTENDED_USAGES = {
    "1.3.6.1.5.5.7.3.1": "serverAuth",
    "1.3.6.1.5.5.7.3.2": "clientAuth",
    "1.3.6.1.5.5.7.3.3": "codeSigning",
    "1.3.6.1.5.5.7.3.4": "emailProtection",
    "1.3.6.1.5.5.7.3.8": "timeStamping",
    "1.3.6.1.5.5.7.3.9": "OCSPSigning",
    "2.5.29.37.0": "anyExtendedKeyUsage",
}


@dataclass(slots=True)
class Fields:
    subject: str
    issuer: str
    common_name: str
    serial: int
    not_before: dt.datetime
    not_after: dt.datetime
    version: int
    signature_hash: str
    names: tuple[str, ...] = ()
    is_ca: bool = False
    path_length: int | None = None
    usage_oids: tuple[str, ...] = ()
    key_usages: tuple[str, ...] = ()
    key_id: bytes = b""
    issuer_key_id: bytes = b""
