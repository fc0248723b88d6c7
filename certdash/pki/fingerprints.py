"""Works out which key someone means, from a fingerprint or a file. No error quotes the input."""

import base64
import re
from contextlib import suppress
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import serialization

from certdash.errors import CertdashError
from certdash.pki import chains, keys, pem
from certdash.pki.certificates import Certificate
from certdash.pki.reading import read_value

MAX_BYTES = 1024 * 1024
SHA256_DIGITS = 64
LONGEST_FINGERPRINT = 300
# What openssl, keytool, sha256sum, curl and browsers put around the digits.
LABEL = re.compile(
    r"^(?:pin-)?sha(?:2?-?256|-?1)(?:\s*fingerprint|\([^)]*\))?\s*(?:[:=]|/{1,2})?\s*", re.I
)
HINT = "Give the SHA-256 fingerprint of a certificate or its public key, or a PEM file."


class NamedKey(NamedTuple):
    fingerprint: str
    is_key: bool = False  # else it may be a certificate's fingerprint, by SHA-256 or SHA-1
    certificate: Certificate | None = None


def parse_fingerprint(text: str) -> str:
    """Lower-case hex of 64 digits, or 40 for SHA-1; "" if it is neither."""
    if len(text) > LONGEST_FINGERPRINT:
        return ""
    text = LABEL.sub("", text.strip(" \t\r\n\"'\ufeff\u200e")).strip("\"'")
    digits = re.sub(r"[\s:-]", "", text.lower().removeprefix("0x"))
    if re.fullmatch(r"[0-9a-f]{64}|[0-9a-f]{40}", digits):
        return digits
    return base64.b64decode(text).hex() if re.fullmatch(r"[A-Za-z0-9+/]{43}=", text) else ""


def named_key(value: bytes) -> NamedKey:
    if len(value) > MAX_BYTES:
        raise CertdashError(f"That is over 1 MiB. {HINT}")
    if digits := parse_fingerprint(value.decode(errors="replace")):
        return NamedKey(digits)
    contents = read_value(value)
    if contents.problems:
        raise CertdashError(f"{contents.problems[0]} Copy or export it again.")
    stored = contents.certificates
    # A chain names its first certificate, and never the CAs that are sent with it.
    chain = chains.build_chain(chains.find_leaf(stored), stored) if stored else ()
    named = {*contents.keys, *_public_keys(value)}
    if not any(each.key_sha256 in named for each in stored):
        named |= {each.key_sha256 for each in stored if each not in chain[1:]}
    if len(named) > 1:
        raise CertdashError(f"That names {len(named)} keys. Give only the one that is meant.")
    if not named:
        is_locked = contents.locked or contents.encrypted_key
        why = "That is encrypted" if is_locked else "That is no fingerprint, certificate or key"
        raise CertdashError(f"{why}. {HINT}")
    key = named.pop()
    return NamedKey(key, True, next((each for each in stored if each.key_sha256 == key), None))


def _public_keys(value: bytes) -> set[str]:
    found = set()
    for block in pem.blocks(value):
        with suppress(*keys.REFUSALS, x509.InvalidVersion):
            if block.label.endswith("PUBLIC KEY"):
                found.add(
                    keys.public_fingerprint(serialization.load_der_public_key(block.decode()))
                )
            elif block.label.endswith("CERTIFICATE REQUEST"):
                request = x509.load_der_x509_csr(block.decode())
                found.add(keys.public_fingerprint(request.public_key()))
    return found
