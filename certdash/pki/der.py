"""Slices DER without interpreting it: signatures and fingerprints cover the bytes as stored."""

from asn1crypto import parser

# asn1crypto parses lazily, and lets any of these escape from damaged input.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def _span(data: bytes, at: int = 0) -> tuple[int, int, int]:
    """Where the content of the element at `at` starts and ends, and where the element ends."""
    if at + 2 > len(data):
        raise ValueError("it is cut short")
    length, start = data[at + 1], at + 2
    if length == 0x80 or data[at] & 0x1F == 0x1F:  # BER's open length, or a long tag
        *_, header, body, trailer = parser.parse(data[at:])
        end = at + len(header) + len(body)
        return at + len(header), end, end + len(trailer)
    if length > 0x80:
        start += length - 0x80
        length = int.from_bytes(data[at + 2 : start])
    if start + length > len(data):
        raise ValueError("it is cut short")
    return start, start + length, start + length


def first(data: bytes) -> bytes:
    """The first element, less whatever follows it."""
    return data[: _span(data)[2]]


def content(element: bytes) -> bytes:
    start, end, _ = _span(element)
    return element[start:end]


def children(element: bytes, limit: int = 10) -> list[bytes]:
    inside, at = content(element), 0
    found: list[bytes] = []
    while at < len(inside) and len(found) < limit:
        end = _span(inside, at)[2]
        found.append(inside[at:end])
        at = end
    return found


def signed_field(certificate: bytes, position: int) -> bytes:
    """Counted from the serial number."""
    signed = content(certificate)
    at = _span(signed)[0]
    for _ in range(position + (signed[at] == 0xA0)):  # the version is optional
        at = _span(signed, at)[2]
    return signed[at : _span(signed, at)[2]]


def issuer(certificate: bytes) -> bytes:
    return signed_field(certificate, 2)


def public_key_info(certificate: bytes) -> bytes:
    return signed_field(certificate, 5)
