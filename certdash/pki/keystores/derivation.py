"""Turns a password into a key, in each way that keystores do. The work is charged beforehand."""

import hashlib
import hmac
import math

from certdash.pki import der
from certdash.pki.budget import Budget
from certdash.pki.keystores import asn1
from certdash.pki.keystores.passwords import NO_PASSWORD, UnknownCipher

KEY, IV, MAC = 1, 2, 3  # what PKCS#12 derives
_PBKDF2, _PBMAC1 = "1.2.840.113549.1.5.12", "1.2.840.113549.1.5.14"
_SCRYPT = "1.3.6.1.4.1.11591.4.11"
_SHA2 = ("sha256", "sha384", "sha512", "sha224", "sha512_224", "sha512_256")
_DIGESTS = {
    "1.3.14.3.2.26": "sha1",
    **{f"2.16.840.1.101.3.4.2.{n}": name for n, name in enumerate(_SHA2, 1)},
    # The same, named as HMACs.
    **{f"1.2.840.113549.2.{n}": name for n, name in enumerate(("sha1", "sha224", *_SHA2[:3]), 7)},
}
_LONGEST_KEY = 64


def _digest_name(algorithm: bytes) -> str:
    if name := _DIGESTS.get(asn1.dotted(asn1.items(algorithm)[0])):
        return name
    raise UnknownCipher


def _cost(digest: str, rounds: int, size: int) -> int:
    each = hashlib.new(digest)
    return rounds * math.ceil(size / each.digest_size) * each.block_size // 64


def pkcs12_key(
    digest: str, password: str, salt: bytes, rounds: int, purpose: int, size: int, budget: Budget
) -> bytes:
    """RFC 7292, appendix B."""
    budget.spend(_cost(digest, rounds, size) + len(salt))
    new = getattr(hashlib, digest, None) or (lambda data=b"": hashlib.new(digest, data))
    width = new().block_size

    def filled(data: bytes) -> bytes:
        return (data * width)[: math.ceil(len(data) / width) * width]

    spelt = b"" if password == NO_PASSWORD else f"{password}\0".encode("utf-16-be")
    state, derived = filled(salt) + filled(spelt), b""
    while len(derived) < size:
        block = bytes([purpose]) * width + state
        for _ in range(max(rounds, 1)):
            block = new(block).digest()
        derived += block
        step = int.from_bytes(filled(block)) + 1
        sums = (int.from_bytes(state[at : at + width]) + step for at in range(0, len(state), width))
        state = b"".join(each.to_bytes(width + 1)[1:] for each in sums)
    return derived[:size]


def pkcs5_key(function: bytes, password: str, size: int | None, budget: Budget) -> bytes:
    """By PBKDF2 or scrypt. With no `size`, the function's parameters give it."""
    kind, parameters = asn1.items(function)
    salt, *rest = asn1.items(parameters)
    numbers = [asn1.number(each) for each in rest if each[0] == 0x02]
    secret = b"" if password == NO_PASSWORD else password.encode()
    size = size or min(numbers[-1], _LONGEST_KEY)
    if asn1.dotted(kind) == _PBKDF2:
        digest = _digest_name(rest[-1]) if rest[-1][0] == 0x30 else "sha1"
        budget.spend(_cost(digest, numbers[0], size))
        return hashlib.pbkdf2_hmac(digest, secret, der.content(salt), numbers[0], size)
    if asn1.dotted(kind) == _SCRYPT:
        n, r, p = numbers[:3]
        budget.spend(n * r * p)
        return hashlib.scrypt(secret, salt=der.content(salt), n=n, r=r, p=p, dklen=size)
    raise UnknownCipher


def jceks_key(password: str, salt: bytes, rounds: int, budget: Budget) -> bytes:
    """Java's own PBEWithMD5AndTripleDES: 24 bytes of key, and then the IV."""
    budget.spend(2 * rounds)
    secret, derived = bytes(ord(each) & 0x7F for each in password.removesuffix(NO_PASSWORD)), b""
    for block in (salt[:4], salt[4:8]):
        for _ in range(rounds):
            block = hashlib.md5(block + secret, usedforsecurity=False).digest()
        derived += block
    return derived


def pkcs12_mac(mac_data: bytes, password: str, content: bytes, budget: Budget) -> bytes:
    """What the MacData's digest should be for this content."""
    budget.spend(len(content) // 256)
    info, salt, *count = asn1.items(mac_data)
    algorithm = asn1.items(info)[0]
    kind, *parameters = asn1.items(algorithm)
    if asn1.dotted(kind) == _PBMAC1:  # RFC 9579
        function, scheme = asn1.items(parameters[0])
        key = pkcs5_key(function, password, None, budget)
        return hmac.digest(key, content, _digest_name(scheme))
    digest, rounds = _digest_name(algorithm), asn1.number(count[0]) if count else 1
    size = hashlib.new(digest).digest_size
    key = pkcs12_key(digest, password, asn1.octets(salt), rounds, MAC, size, budget)
    return hmac.digest(key, content, digest)
