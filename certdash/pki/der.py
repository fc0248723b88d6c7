"""Slices DER without interpreting it: signatures and fingerprints cover the bytes as stored."""

from asn1crypto import parser

# asn1crypto parses lazily, and lets any of these escape from damaged input.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def first(data: bytes) -> bytes:
    """The first element, less whatever follows it."""
    return data[: parser.peek(data)]


def content(element: bytes) -> bytes:
    return parser.parse(element)[4]


def children(element: bytes, limit: int = 10) -> list[bytes]:
    rest = content(element)
    found: list[bytes] = []
    while rest and len(found) < limit:
        found.append(first(rest))
        rest = rest[len(found[-1]) :]
    return found


def public_key_info(certificate: bytes) -> bytes:
    fields = children(children(certificate, 1)[0], 7)
    has_version = fields[0][0] == 0xA0
    return fields[6 if has_version else 5]
