"""The certificates in PKCS#7, JKS and JCEKS, none of which needs a password for them."""

import io
import re
from collections.abc import Iterator

_JAVA_KEY, _JAVA_CERTIFICATE, _JAVA_SECRET = 1, 2, 3
_JAVA_OBJECT_START = b"\xac\xed\x00\x05"
_JAVA_CERTIFICATE_START = re.compile(rb"\x00\x05X\.509(?=\x00...\x30)", re.DOTALL)


class _Stream(io.BytesIO):
    def take(self, size: int) -> bytes:
        if len(data := self.read(size)) < size:
            raise ValueError("cut short")
        return data

    def number(self) -> int:
        return int.from_bytes(self.take(4))

    def sized(self, length_bytes: int = 4) -> bytes:
        return self.take(int.from_bytes(self.take(length_bytes)))


def pkcs7_certificates(value: bytes) -> list[bytes]:
    from asn1crypto import cms

    choices = cms.ContentInfo.load(value)["content"]["certificates"]
    return [choice.chosen.dump() for choice in choices or () if choice.name == "certificate"]


def java_certificates(value: bytes) -> Iterator[bytes]:
    """From JKS or JCEKS, whose password guards only keys. Raises ValueError on reaching damage."""
    stream = _Stream(value[4:])
    version = stream.number()
    if version not in (1, 2):
        raise ValueError("unknown version")
    for remaining in range(stream.number(), 0, -1):
        entry = stream.number()
        stream.sized(2)  # alias
        stream.take(8)  # creation time
        if entry == _JAVA_SECRET:
            yield from _after_secret(stream, remaining)
            return
        if entry == _JAVA_KEY:
            stream.sized()
        elif entry != _JAVA_CERTIFICATE:
            raise ValueError("unknown entry")
        for _ in range(stream.number() if entry == _JAVA_KEY else 1):
            if version == 2:
                stream.sized(2)  # "X.509"
            yield stream.sized()


def _after_secret(stream: _Stream, entries: int) -> Iterator[bytes]:
    """A secret key is a serialized Java object of unstated length, so search past it."""
    data = stream.getvalue()
    missing = entries - data.count(_JAVA_OBJECT_START, stream.tell())
    while found := _JAVA_CERTIFICATE_START.search(data, stream.tell()):
        stream.seek(found.end())
        yield stream.sized()
        missing -= 1
    if missing > 0:
        raise ValueError("cut short")
