"""Private and public keys. No error from here quotes one."""

import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from cryptography.exceptions import InternalError, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

from certdash.errors import CertdashError
from certdash.pki import der, pem

PrivateKey = (
    rsa.RSAPrivateKey
    | ec.EllipticCurvePrivateKey
    | ed25519.Ed25519PrivateKey
    | ed448.Ed448PrivateKey
)
REFUSALS = (ValueError, TypeError, UnsupportedAlgorithm, InternalError)
MAX_KEY_BYTES = 16 * 1024  # an RSA key of 16,384 bits takes 9 KiB
# Rounds of key derivation that one value may ask for. Tools write 2,048 to 600,000 for each of
# a keystore's parts.
MAX_ROUNDS = 2_000_000

# The OIDs of Diffie-Hellman. Loading such a key tests its primes, which can take minutes.
_DH, _DH_X942 = bytes.fromhex("06092a864886f70d010301"), bytes.fromhex("06072a8648ce3e0201")
_DSA = bytes.fromhex("06072a8648ce380401")
_SCRYPT = "1.3.6.1.4.1.11591.4.11"
_CURVES = {256: ec.SECP256R1(), 384: ec.SECP384R1(), 521: ec.SECP521R1()}
_TRADITIONAL_LABELS = ("RSA PRIVATE KEY", "EC PRIVATE KEY")


class UnreadableKey(CertdashError):
    pass


class PasswordNeeded(UnreadableKey):
    """None was given, or the wrong one."""


class KeyInfo(NamedTuple):
    type: str
    bits: int
    sha256: str


def key_info(key: PublicKeyTypes) -> KeyInfo:
    sha256 = public_fingerprint(key)
    if isinstance(key, ec.EllipticCurvePublicKey):
        return KeyInfo("EC", key.key_size, sha256)
    if isinstance(key, rsa.RSAPublicKey):
        return KeyInfo("RSA", key.key_size, sha256)
    if isinstance(key, dsa.DSAPublicKey):
        return KeyInfo("DSA", key.key_size, sha256)
    name = type(key).__name__.removesuffix("PublicKey")
    return KeyInfo(name, {"Ed25519": 256, "Ed448": 456}.get(name, 0), sha256)


def may_be_slow(encoded: bytes) -> bool:
    """Whether a key in this DER must not be loaded. No such key can sign."""
    return _DH in encoded or _DH_X942 in encoded


def load_public_key(public_key_info: bytes) -> PublicKeyTypes:
    if may_be_slow(public_key_info[:32]):
        raise UnsupportedAlgorithm("Diffie-Hellman")
    return serialization.load_der_public_key(public_key_info)


def _is_slow_private_key(encoded: bytes) -> bool:
    start = encoded[:32]
    try:  # a DSA key's public half is computed from its secret, which has at most 256 bits
        return may_be_slow(start) or (_DSA in start and len(der.children(encoded)[2]) > 40)
    except der.DAMAGE:
        return True


def key_info_from_der(public_key_info: bytes) -> KeyInfo:
    try:
        return key_info(load_public_key(public_key_info))
    except REFUSALS:
        return KeyInfo("unknown", 0, hashlib.sha256(public_key_info).hexdigest())


def public_fingerprint(key: PublicKeyTypes) -> str:
    """SHA-256 of the SubjectPublicKeyInfo: what `Certificate.key_sha256` holds."""
    encoded = key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return hashlib.sha256(encoded).hexdigest()


def fingerprint(key: PrivateKeyTypes) -> str:
    return public_fingerprint(key.public_key())


def fingerprint_of_der(encoded: bytes) -> str | None:
    """The fingerprint of an unencrypted private key, or None where `encoded` is not one."""
    if len(encoded) > MAX_KEY_BYTES or _is_slow_private_key(encoded):
        return None
    try:
        # Checking an RSA key's primes is very slow, and only its public half is used here.
        key = serialization.load_der_private_key(encoded, None, unsafe_skip_rsa_key_validation=True)
        return fingerprint(key)
    except REFUSALS:
        return None


def load_key(value: bytes) -> PrivateKey:
    """The first private key in a PEM or DER value, checked in full."""
    for block in pem.blocks(value):
        if block.is_private_key:
            return load_block(block)
    return load_der_key(value)


def load_block(block: pem.Block, password: str = "") -> PrivateKey:
    if block.label == "OPENSSH PRIVATE KEY":
        raise UnreadableKey("This is an SSH key. Give the key that belongs to the certificate.")
    try:
        encoded = block.decode()
    except ValueError as error:
        raise UnreadableKey(f"The private key is damaged: {error}.") from None
    cipher = block.headers().get("DEK-Info")
    if cipher is None:
        return load_der_key(encoded, password)
    begin, rest = pem.encode(block.label, encoded).split(b"\n", 1)
    tidy = begin + f"\nProc-Type: 4,ENCRYPTED\nDEK-Info: {cipher}\n\n".encode() + rest
    return _decrypt(serialization.load_pem_private_key, tidy, password)


def load_der_key(encoded: bytes, password: str = "") -> PrivateKey:
    if len(encoded) > MAX_KEY_BYTES:
        raise UnreadableKey(f"The private key is larger than {MAX_KEY_BYTES // 1024} KiB.")
    try:
        return usable(serialization.load_der_private_key(encoded, None))
    except TypeError:  # how cryptography says that it is encrypted
        check_rounds(_rounds_to_decrypt(encoded))
        return _decrypt(serialization.load_der_private_key, encoded, password)
    except REFUSALS:
        raise UnreadableKey("The private key is damaged, or of an unknown type.") from None


def _rounds_to_decrypt(encrypted_key: bytes) -> int:
    from asn1crypto.keys import EncryptedPrivateKeyInfo

    try:
        return kdf_rounds(EncryptedPrivateKeyInfo.load(encrypted_key)["encryption_algorithm"])
    except der.DAMAGE:
        raise UnreadableKey("The encrypted private key is damaged.") from None


def kdf_rounds(algorithm: Any) -> int:
    """The rounds of key derivation that an encryption algorithm's parameters ask for."""
    try:
        if algorithm["algorithm"].native == "pbes2":
            derivation = algorithm["parameters"]["key_derivation_func"]
            if derivation["algorithm"].dotted == _SCRYPT:
                costs = der.children(derivation["parameters"].dump())[1:4]
                return math.prod(int.from_bytes(der.content(cost)) for cost in costs)
        return abs(algorithm.kdf_iterations)
    except der.DAMAGE:  # what cannot be counted is not tried
        return MAX_ROUNDS + 1


def check_rounds(rounds: int) -> None:
    if rounds > MAX_ROUNDS:
        raise UnreadableKey(
            f"The file's encryption takes more than {MAX_ROUNDS:,} rounds. Export it with fewer."
        )


def _decrypt(load: Callable[..., PrivateKeyTypes], encoded: bytes, password: str) -> PrivateKey:
    if not password:
        raise PasswordNeeded("The private key is encrypted. Give its password.")
    try:
        return usable(load(encoded, password.encode()))
    except REFUSALS:
        raise PasswordNeeded("The password does not open the private key.") from None


def usable(key: PrivateKeyTypes) -> PrivateKey:
    if not isinstance(key, PrivateKey):
        kind = key_info(key.public_key()).type
        raise UnreadableKey(f"TLS cannot use a {kind} key. Use an RSA, EC or Ed25519 key.")
    return key


def dump_key(key: PrivateKey, like: bytes = b"") -> bytes:
    """Unencrypted PEM: PKCS#8, unless `like`, the value that it replaces, has the older form.

    Some programs read only the one form or the other.
    """
    was_traditional = any(block.label in _TRADITIONAL_LABELS for block in pem.blocks(like))
    can_be = isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey)
    forms = serialization.PrivateFormat
    form = forms.TraditionalOpenSSL if was_traditional and can_be else forms.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


def generate_key(key_type: str = "EC", bits: int = 0) -> PrivateKey:
    """A new key of that type, made stronger where that size is weak or TLS has no use for it."""
    if key_type == "Ed25519":
        return ed25519.Ed25519PrivateKey.generate()
    if key_type == "Ed448":
        return ed448.Ed448PrivateKey.generate()
    if key_type == "EC":
        return ec.generate_private_key(_CURVES[min((b for b in _CURVES if b >= bits), default=521)])
    return rsa.generate_private_key(65537, min(max(bits, 2048), 8192))
