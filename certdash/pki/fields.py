"""The fields of a certificate, as the strict and the lenient parser both report them."""

from collections.abc import Iterable
from typing import Any

# By their names in `Certificate`, and "common_name". An absent extension has no entry.
Fields = dict[str, Any]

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


def usage_names(oids: Iterable[str]) -> tuple[str, ...]:
    return tuple([EXTENDED_USAGES.get(oid, oid) for oid in oids])
