"""The certificates in PKCS#7, JKS and JCEKS, none of which needs a password for them."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

_JAVA_KEY, _JAVA_CERTIFICATE, _JAVA_SECRET = 1, 2, 3
_JAVA_OBJECT_START = b"\xac\xed\x00\x05"
_JAVA_CERTIFICATE_START = re.compile(rb"\x00\x05X\.509(?=\x00...\x30)", re.DOTALL)


def pkcs7_certificates(value: bytes) -> list[bytes]:
    from asn1crypto import cms

    choices = cms.ContentInfo.load(value)["content"]["certificates"]
    return [choice.chosen.dump() for choice in choices or () if choice.name == "certificate"]


def java_certificates(value: bytes) -> Iterator[bytes]:
    """From JKS or JCEKS, whose password guards only keys. Raises ValueError on reaching damage."""
    stream = _Stream(value, position=4)
    version = stream.number(">I")
    if version not in (1, 2):
        raise ValueError("unknown version")
    for remaining in range(stream.number(">I"), 0, -1):
        entry = stream.number(">I")
        stream.sized(">H")  # alias
        stream.number(">Q")  # creation time
        if entry == _JAVA_SECRET:
            yield from _after_secret(stream, remaining)
            return
        if entry == _JAVA_KEY:
            stream.sized(">I")
        elif entry != _JAVA_CERTIFICATE:
            raise ValueError("unknown entry")
        for _ in range(stream.number(">I") if entry == _JAVA_KEY else 1):
            if version == 2:
                stream.sized(">H")  # "X.509"
            yield stream.sized(">I")


def _after_secret(stream: "_Stream", entries: int) -> Iterator[bytes]:
    """A secret key is a serialized Java object of unstated length, so search past it."""
    missing = entries - stream.data.count(_JAVA_OBJECT_START, stream.position)
    while found := _JAVA_CERTIFICATE_START.search(stream.data, stream.position):
        stream.position = found.end()
        yield stream.sized(">I")
        missing -= 1
    if missing > 0:
        raise ValueError("cut short")


@dataclass
class _Stream:
    data: bytes
    position: int

    def take(self, size: int) -> bytes:
        self.position += size
        if self.position > len(self.data):
            raise ValueError("cut short")
        return self.data[self.position - size : self.position]

    def number(self, layout: str) -> int:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))[0]

    def sized(self, layout: str) -> bytes:
        return self.take(self.number(layout))
