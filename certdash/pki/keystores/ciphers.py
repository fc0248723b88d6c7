"""Password-based encryption, as an AlgorithmIdentifier describes it."""

import hashlib
import itertools
import os
from typing import Any, NamedTuple

from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from certdash.pki import der
from certdash.pki.budget import Budget
from certdash.pki.keystores import asn1, derivation, rc2
from certdash.pki.keystores.passwords import NO_PASSWORD, UnknownCipher

_PBES2 = "1.2.840.113549.1.5.13"
_JKS, _JCEKS = "1.3.6.1.4.1.42.2.17.1.1", "1.3.6.1.4.1.42.2.19.1"
_TRIPLE_DES = "1.2.840.113549.1.12.1.3"
_RC2 = {"1.2.840.113549.1.12.1.5": 16, "1.2.840.113549.1.12.1.6": 5}
_PKCS12_KEY_SIZES = {_TRIPLE_DES: 24, "1.2.840.113549.1.12.1.4": 16, **_RC2}
_PBES2_CIPHERS: dict[str, tuple[Any, int]] = {
    "2.16.840.1.101.3.4.1.2": (algorithms.AES, 16),
    "2.16.840.1.101.3.4.1.22": (algorithms.AES, 24),
    "2.16.840.1.101.3.4.1.42": (algorithms.AES, 32),
    "1.2.840.113549.3.7": (TripleDES, 24),
}
_RC2_ROUNDS_PER_BYTE = 4


class _Cbc(NamedTuple):
    algorithm: Any  # None for RC2
    key: bytes
    iv: bytes

    def cipher(self) -> Cipher[modes.CBC]:
        return Cipher(self.algorithm(self.key), modes.CBC(self.iv))


def _derive(scheme: bytes, password: str, budget: Budget) -> _Cbc:
    identifier, parameters = asn1.items(scheme)
    kind = asn1.dotted(identifier)
    if kind == _PBES2:
        function, encryption = asn1.items(parameters)
        cipher, *iv = asn1.items(encryption)
        if asn1.dotted(cipher) not in _PBES2_CIPHERS:
            raise UnknownCipher
        algorithm, size = _PBES2_CIPHERS[asn1.dotted(cipher)]
        key = derivation.pkcs5_key(function, password, size, budget)
        return _Cbc(algorithm, key, der.content(iv[0]))
    if kind != _JCEKS and kind not in _PKCS12_KEY_SIZES:
        raise UnknownCipher
    salted, count = asn1.items(parameters)
    salt, rounds = der.content(salted), asn1.number(count)
    if kind == _JCEKS:
        derived = derivation.jceks_key(password, salt, rounds, budget)
        return _Cbc(TripleDES, derived[:24], derived[24:])
    key, start = (
        derivation.pkcs12_key("sha1", password, salt, rounds, purpose, size, budget)
        for purpose, size in ((derivation.KEY, _PKCS12_KEY_SIZES[kind]), (derivation.IV, 8))
    )
    return _Cbc(None, key, start) if kind in _RC2 else _Cbc(TripleDES, (key * 2)[:24], start)


def decrypt(scheme: bytes, data: bytes, password: str, budget: Budget) -> bytes | None:
    """The one ASN.1 SEQUENCE that was encrypted, or None if the password is wrong."""
    budget.spend(len(data) // 16)
    if asn1.dotted(asn1.items(scheme)[0]) == _JKS:
        plain = _jks_stream(password, data[:20], data[20:-20])
        return plain if _jks_check(password, plain) == data[-20:] else None
    cbc = _derive(scheme, password, budget)
    if not data or len(data) % len(cbc.iv or b"?"):
        raise ValueError("cut short")
    if cbc.algorithm:
        plain = cbc.cipher().decryptor().update(data)
    elif rc2.decrypt_cbc(cbc.key, cbc.iv, data[:8])[0] == 0x30:
        budget.spend(len(data) * _RC2_ROUNDS_PER_BYTE)
        plain = rc2.decrypt_cbc(cbc.key, cbc.iv, data)
    else:
        return None
    padding = plain[-1]
    if plain[0] != 0x30 or not padding or not plain.endswith(bytes([padding]) * padding):
        return None
    try:
        return plain[:-padding] if der.first(plain) == plain[:-padding] else None
    except der.DAMAGE:
        return None


def encrypt(like: bytes, plain: bytes, password: str) -> tuple[bytes, bytes]:
    """The scheme `like` with a new salt, and the data under it. `like` has opened something."""
    if asn1.dotted(asn1.items(like)[0]) == _JKS:
        salt = os.urandom(20)
        return like, salt + _jks_stream(password, salt, plain) + _jks_check(password, plain)
    scheme = _resalted(like)
    cbc = _derive(scheme, password, Budget())
    padding = len(cbc.iv) - len(plain) % len(cbc.iv)
    return scheme, cbc.cipher().encryptor().update(plain + bytes([padding]) * padding)


def _resalted(element: bytes) -> bytes:
    """The only strings in a scheme are its salt and IV. Whatever reads RC2 reads Triple DES."""
    if element[0] == 0x30:
        return asn1.sequence(*map(_resalted, asn1.items(element)))
    if element[0] == 0x04:
        return asn1.string(os.urandom(len(der.content(element))))
    is_rc2 = element[0] == 0x06 and asn1.dotted(element) in _RC2
    return asn1.oid(_TRIPLE_DES) if is_rc2 else element


def decrypt_key(protected: bytes, password: str, budget: Budget) -> bytes | None:
    """PKCS#8 from an EncryptedPrivateKeyInfo. A damaged one just stays closed."""
    try:
        scheme, data = asn1.items(protected)
        return decrypt(scheme, asn1.octets(data), password, budget)
    except der.DAMAGE:
        return None


def encrypt_key(like: bytes, key: bytes, password: str) -> bytes:
    scheme, data = encrypt(asn1.items(like)[0], key, password)
    return asn1.sequence(scheme, asn1.string(data))


def java_bytes(password: str) -> bytes:
    return password.removesuffix(NO_PASSWORD).encode("utf-16-be")


def _jks_stream(password: str, salt: bytes, data: bytes) -> bytes:
    secret = java_bytes(password)
    blocks = itertools.accumulate(
        range(0, len(data), 20), lambda last, _: hashlib.sha1(secret + last).digest(), initial=salt
    )
    stream = b"".join(blocks)[len(salt) :][: len(data)]
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))


def _jks_check(password: str, plain: bytes) -> bytes:
    return hashlib.sha1(java_bytes(password) + plain).digest()
