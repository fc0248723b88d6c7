"""The certificates and key in PKCS#12, with a bound on the work that a file can ask for."""

import hashlib
import hmac
import math
from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.hazmat.primitives.serialization.pkcs12 import load_key_and_certificates

from certdash.pki import der, keys

_DUMMY_KEY = ed25519.Ed25519PrivateKey.generate()
_SALT = bytes(8)


@dataclass
class Outline:
    """What a PKCS#12 file shows without a password."""

    certificates: list[bytes] = field(default_factory=list)
    bags: list[Any] = field(default_factory=list)  # of those certificates, and of keys
    encrypted: list[Any] = field(default_factory=list)  # encrypted parts, which may hold more
    rounds: int = 0


def outline(value: bytes) -> Outline:
    from asn1crypto.pkcs12 import Pfx, SafeContents

    found = Outline()
    for part in Pfx.load(value).authenticated_safe:
        if part["content_type"].native == "data":
            for bag in SafeContents.load(part["content"].native):
                _note_bag(found, bag)
        else:
            found.encrypted.append(part)
            encrypted = part["content"]["encrypted_content_info"]
            found.rounds += keys.kdf_rounds(encrypted["content_encryption_algorithm"])
    return found


def _note_bag(found: Outline, bag: Any) -> None:
    kind, value = bag["bag_id"].native, bag["bag_value"]
    if kind == "safe_contents":
        for inner in value:
            _note_bag(found, inner)
    elif kind == "cert_bag" and value["cert_id"].native == "x509":
        found.certificates.append(bytes(value["cert_value"]))
        found.bags.append(bag)
    elif kind.endswith("key_bag") and len(value.contents) <= keys.MAX_KEY_BYTES:
        found.rounds += 0 if kind == "key_bag" else keys.kdf_rounds(value["encryption_algorithm"])
        found.bags.append(bag)


def unlock(found: Outline, password: str = "") -> tuple[Any, list[bytes]] | None:
    """The private key, if any, and the certificates; None where the password does not open it."""
    # The older ciphers tell an empty password from none, and tools write either.
    for spelling in [f"{password}\0"] if password else ["\0", ""]:
        try:
            repacked = _repacked(found, spelling.encode("utf-16-be"))
            key, leaf, others = load_key_and_certificates(repacked, password.encode() or None)
        except (*keys.REFUSALS, *der.DAMAGE):
            continue
        is_own = key and keys.fingerprint(key) != keys.fingerprint(_DUMMY_KEY)
        certificates = [each.public_bytes(Encoding.DER) for each in (leaf, *others) if each]
        return key if is_own else None, certificates
    return None


def _repacked(found: Outline, password: bytes) -> bytes:
    """The same file, in which only the rounds that were counted can run.

    An encrypted part may hide a key that asks for any number more. OpenSSL opens only the first
    key that it meets, so the visible ones and then a stand-in go before those parts.
    """
    from asn1crypto.keys import PrivateKeyInfo
    from asn1crypto.pkcs12 import AuthenticatedSafe, Pfx, SafeContents

    key = _DUMMY_KEY.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())
    bags = SafeContents([*found.bags, {"bag_id": "key_bag", "bag_value": PrivateKeyInfo.load(key)}])
    parts = AuthenticatedSafe([{"content_type": "data", "content": bags.dump()}, *found.encrypted])
    content = parts.dump()
    mac = {"digest_algorithm": {"algorithm": "sha256"}, "digest": _mac(content, password)}
    store = {
        "version": "v3",
        "auth_safe": {"content_type": "data", "content": content},
        "mac_data": {"mac": mac, "mac_salt": _SALT, "iterations": 1},
    }
    return Pfx(store).dump()


def _mac(content: bytes, password: bytes) -> bytes:
    """RFC 7292, appendix B, for one round of SHA-256."""
    blocks = (password * 64)[: math.ceil(len(password) / 64) * 64]
    key = hashlib.sha256(b"\x03" * 64 + _SALT * 8 + blocks).digest()
    return hmac.digest(key, content, "sha256")
