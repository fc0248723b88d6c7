"""A shortcut for the values that nearly every Secret has: a few certificates, or one key, in PEM.

It gives what `Search` would, and leaves anything else to that.
"""

import binascii
import re
from collections.abc import Callable

from certdash.pki import gopem, keys
from certdash.pki.certificates import Certificate, UnreadableCertificate
from certdash.pki.contents import Contents

MAX_BYTES = 64 * 1024
_BLOCK = re.compile(rb"-----BEGIN ([A-Z ]+)-----\n([^-]+\n)-----END \1-----\n")


def read_plain(value: bytes, parse: Callable[[bytes], Certificate]) -> Contents | None:
    certificates: list[Certificate] = []
    position = 0
    while len(value) <= MAX_BYTES and (block := _BLOCK.match(value, position)):
        label, position = block[1].decode(), block.end()
        try:
            text = block[2].replace(b"\n", b"")
            der = binascii.a2b_base64(text, strict_mode=True)
            if len(text) != (len(der) + 2) // 3 * 4:
                return None  # Go refuses surplus padding
            if label != gopem.CERTIFICATE:
                return _key(label, der) if block[0] == value else None
            certificates.append(parse(der))
        except (binascii.Error, UnreadableCertificate):
            return None
        if position == len(value):
            return Contents(tuple(certificates), "pem")
    return None


def _key(label: str, der: bytes) -> Contents | None:
    is_plain = gopem.is_plain_key(gopem.Decoded(0, label, False, der))
    fingerprint = keys.fingerprint_of_der(der) if is_plain else None
    return Contents(format="pem", keys=(fingerprint,)) if fingerprint else None
