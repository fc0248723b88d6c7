"""Checks who signed a certificate, on the raw bytes: old private CAs still sign with SHA-1."""

import functools
import hashlib
from typing import Any

from asn1crypto.algos import SignedDigestAlgorithmId
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils
from msgspec import Struct

from certdash.pki import der, keys
from certdash.pki.budget import SIGNATURE_WORK
from certdash.pki.cache import Cache
from certdash.pki.certificates import Certificate

_HASHES = {
    digest.name: digest
    for digest in (
        *(hashes.MD5(), hashes.SHA1()),
        *(hashes.SHA224(), hashes.SHA256(), hashes.SHA384(), hashes.SHA512()),
        *(hashes.SHA3_224(), hashes.SHA3_256(), hashes.SHA3_384(), hashes.SHA3_512()),
    )
}
_RSA_PSS = bytes.fromhex("06092a864886f70d01010a")
# Beyond these, one check can take a hundred times the usual. Go refuses such an exponent too.
MOST_BITS, MOST_EXPONENT_BITS = {"RSA": 16_384, "DSA": 3_072}, 32
_verified: Cache[tuple[str, str], bool] = Cache(100_000)


def key_signed(certificate: Certificate, issuer: Certificate) -> bool:
    """Whether `issuer`'s key made the signature, whatever the names say."""
    pair = certificate.sha256, issuer.key_sha256
    is_signed = _verified.get(pair)
    return _verified.put(pair, _verify(certificate, issuer)) if is_signed is None else is_signed


class DigestSignature(Struct, frozen=True):
    hash_name: str
    digest: bytes
    value: bytes


def digest_signature(signed_object: bytes) -> DigestSignature | None:
    """None unless it is ECDSA or PKCS#1 v1.5, which a digest is enough to check."""
    hash_name, _, scheme = signature_algorithm(signed_object).partition("-")
    if hash_name not in _HASHES or scheme not in ("rsa", "ecdsa"):
        return None
    try:
        signed, _, bits = der.children(signed_object)
        value = der.content(bits)[1:]
    except der.DAMAGE:
        return None
    if len(value) * 8 > MOST_BITS["RSA"]:
        return None
    digest = hashlib.new(hash_name, signed, usedforsecurity=False).digest()
    return DigestSignature(hash_name, digest, value)


@functools.lru_cache(maxsize=4096)
def signed_digest(signature: DigestSignature, issuer: Certificate) -> bool:
    digest = _HASHES.get(signature.hash_name)
    if not digest or issuer.key_type not in ("RSA", "EC") or is_too_costly(issuer):
        return False
    hashed = utils.Prehashed(digest)
    scheme = (ec.ECDSA(hashed),) if issuer.key_type == "EC" else (padding.PKCS1v15(), hashed)
    try:
        _public_key(issuer).verify(signature.value, signature.digest, *scheme)
    except (InvalidSignature, *der.DAMAGE, *keys.REFUSALS):
        return False
    return True


def check_work(issuer: Certificate) -> int:
    """What one check with its key counts for in a budget."""
    if issuer.key_type == "RSA":
        return SIGNATURE_WORK * max(1, (issuer.key_bits // 4096) ** 2)
    return SIGNATURE_WORK * (1 if issuer.key_bits <= 256 else 8)


@functools.lru_cache(maxsize=512)
def is_too_costly(issuer: Certificate) -> bool:
    """No signature is checked with such a key, so it counts as having signed nothing."""
    if issuer.key_type not in MOST_BITS:
        return False
    if issuer.key_bits > MOST_BITS[issuer.key_type]:
        return True
    try:
        key = _public_key(issuer)
    except (*der.DAMAGE, *keys.REFUSALS):
        return False
    is_rsa = isinstance(key, rsa.RSAPublicKey)
    return is_rsa and key.public_numbers().e.bit_length() > MOST_EXPONENT_BITS


def signature_algorithm(certificate: bytes) -> str:
    """Such as sha256-rsa or sha384-ecdsa. One with no known name is given as its OID."""
    try:
        return _algorithm_name(der.children(der.children(certificate, 2)[1], 1)[0])
    except der.DAMAGE:
        return ""


@functools.lru_cache(maxsize=64)
def _algorithm_name(oid: bytes) -> str:
    return str(SignedDigestAlgorithmId.load(oid).native).replace("_", "-")


def _verify(certificate: Certificate, issuer: Certificate) -> bool:
    if is_too_costly(issuer):
        return False
    try:
        signed, algorithm, bits = der.children(certificate.der)
        scheme = _scheme(issuer.key_type, certificate.signature_hash, _RSA_PSS in algorithm)
        _public_key(issuer).verify(der.content(bits)[1:], signed, *scheme)
    except (InvalidSignature, *der.DAMAGE, *keys.REFUSALS):
        return False
    return True


@functools.lru_cache(maxsize=64)
def _scheme(key_type: str, hash_name: str, is_pss: bool) -> tuple[Any, ...]:
    if key_type not in ("RSA", "EC", "DSA"):
        return ()
    digest = _HASHES[hash_name]
    if key_type == "EC":
        return (ec.ECDSA(digest),)
    if key_type == "DSA":
        return (digest,)
    if is_pss:
        return padding.PSS(padding.MGF1(digest), padding.PSS.AUTO), digest
    return padding.PKCS1v15(), digest


@functools.lru_cache(maxsize=512)
def _public_key(issuer: Certificate) -> Any:
    return keys.load_public_key(der.public_key_info(issuer.der))
