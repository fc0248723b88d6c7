"""The certificates in PKCS#7, PKCS#12, JKS and JCEKS. No password is ever guessed."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

from certdash.pki import der, keys

# Rounds of key derivation that one value may ask for. Tools write 2,048 to 600,000 for each of
# a keystore's three parts.
MAX_ROUNDS = 2_000_000

_JAVA_KEY, _JAVA_CERTIFICATE, _JAVA_SECRET = 1, 2, 3
_JAVA_CERTIFICATE_START = re.compile(rb"\x00\x05X\.509(?=\x00...\x30)", re.DOTALL)


def pkcs7_certificates(value: bytes) -> list[bytes]:
    from asn1crypto import cms

    choices = cms.ContentInfo.load(value)["content"]["certificates"]
    return [choice.chosen.dump() for choice in choices or () if choice.name == "certificate"]


@dataclass
class Pkcs12:
    """What a PKCS#12 file shows without a password."""

    certificates: list[bytes] = field(default_factory=list)
    sealed: bool = False  # it has encrypted parts that may hold certificates
    rounds: int = 0


def survey_pkcs12(value: bytes) -> Pkcs12:
    from asn1crypto.pkcs12 import Pfx, SafeContents

    store = Pfx.load(value)
    survey = Pkcs12()
    if store["mac_data"]:
        survey.rounds += abs(store["mac_data"]["iterations"].native)
    for part in store.authenticated_safe:
        if part["content_type"].native == "data":
            for bag in SafeContents.load(part["content"].native):
                _note_bag(survey, bag)
        else:
            survey.sealed = True
            sealed = part["content"]["encrypted_content_info"]
            survey.rounds += _rounds(sealed["content_encryption_algorithm"])
    return survey


def _note_bag(survey: Pkcs12, bag: Any) -> None:
    kind, value = bag["bag_id"].native, bag["bag_value"]
    if kind == "cert_bag" and value["cert_id"].native == "x509":
        survey.certificates.append(bytes(value["cert_value"]))
    elif kind == "pkcs8_shrouded_key_bag":
        survey.rounds += _rounds(value["encryption_algorithm"])


def _rounds(algorithm: Any) -> int:
    try:
        return abs(algorithm.kdf_iterations)
    except der.DAMAGE:  # not a scheme that counts rounds
        return 0


def check_key_effort(encrypted_key: bytes) -> None:
    from asn1crypto.keys import EncryptedPrivateKeyInfo

    try:
        algorithm = EncryptedPrivateKeyInfo.load(encrypted_key)["encryption_algorithm"]
    except der.DAMAGE:
        raise keys.UnreadableKey("The encrypted private key is damaged.") from None
    check_effort(_rounds(algorithm))


def check_effort(rounds: int) -> None:
    if rounds > MAX_ROUNDS:
        raise keys.UnreadableKey(
            f"Its encryption asks for more than {MAX_ROUNDS:,} rounds. Export it with fewer."
        )


def open_pkcs12(value: bytes, password: str = "") -> tuple[Any, list[bytes]] | None:
    """The private key, if any, and the certificates; None where the password does not open it."""
    try:
        key, leaf, others = pkcs12.load_key_and_certificates(value, password.encode() or None)
    except keys.REFUSALS:
        return None
    return key, [each.public_bytes(Encoding.DER) for each in (leaf, *others) if each]


def java_certificates(value: bytes) -> Iterator[bytes]:
    """From JKS or JCEKS, whose password guards only keys. Raises ValueError on reaching damage."""
    stream = _Stream(value, position=4)
    version = stream.number(">I")
    if version not in (1, 2):
        raise ValueError("unknown version")
    for _ in range(stream.number(">I")):
        entry = stream.number(">I")
        stream.sized(">H")  # alias
        stream.number(">Q")  # creation time
        if entry == _JAVA_SECRET:
            yield from _after_secret(stream)
            return
        if entry == _JAVA_KEY:
            stream.sized(">I")
        elif entry != _JAVA_CERTIFICATE:
            raise ValueError("unknown entry")
        for _ in range(stream.number(">I") if entry == _JAVA_KEY else 1):
            if version == 2:
                stream.sized(">H")  # "X.509"
            yield stream.sized(">I")


def _after_secret(stream: "_Stream") -> Iterator[bytes]:
    """A secret key is a serialized Java object of unstated length, so search past it."""
    while found := _JAVA_CERTIFICATE_START.search(stream.data, stream.position):
        stream.position = found.end()
        yield stream.sized(">I")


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
