"""No keystore can make a scan do more work than it counted."""

import hashlib

import pytest
from asn1crypto import core
from asn1crypto.pkcs12 import AuthenticatedSafe, Pfx, SafeContents
from asn1crypto.x509 import Certificate
from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from certdash.pki.budget import OBJECT_WORK
from certdash.pki.reading import read_value
from tests.certs import authority

CA, SALT, IV = authority(), bytes(8), bytes(16)
CERTIFICATE = {
    "bag_id": "cert_bag",
    "bag_value": {"cert_id": "x509", "cert_value": Certificate.load(CA.der)},
}


class Scrypt(core.Sequence):
    _fields = [("salt", core.OctetString), *((name, core.Integer) for name in "nrp")]


def pbkdf2(rounds):
    salt = {"specified": SALT}
    return {"algorithm": "pbkdf2", "parameters": {"salt": salt, "iteration_count": rounds}}


def scheme(derivation):
    cipher = {"algorithm": "aes256_cbc", "parameters": IV}
    parameters = {"key_derivation_func": derivation, "encryption_scheme": cipher}
    return {"algorithm": "pbes2", "parameters": parameters}


def key_bag(derivation):
    value = {"encryption_algorithm": scheme(derivation), "encrypted_data": bytes(32)}
    return {"bag_id": "pkcs8_shrouded_key_bag", "bag_value": value}


def keystore(sealed, visible=()):
    padder = padding.PKCS7(128).padder()
    padded = padder.update(SafeContents(sealed).dump()) + padder.finalize()
    key = hashlib.pbkdf2_hmac("sha1", b"", SALT, 1, 32)
    info = {
        "content_type": "data",
        "content_encryption_algorithm": scheme(pbkdf2(1)),
        "encrypted_content": Cipher(algorithms.AES(key), modes.CBC(IV)).encryptor().update(padded),
    }
    encrypted = {"version": "v0", "encrypted_content_info": info}
    parts = [
        {"content_type": "encrypted_data", "content": encrypted},
        {"content_type": "data", "content": SafeContents(list(visible)).dump()},
    ]
    content = {"content_type": "data", "content": AuthenticatedSafe(parts).dump()}
    return Pfx({"version": "v3", "auth_safe": content}).dump()


SCRYPT = Scrypt({"salt": SALT, "n": 16_384, "r": 8, "p": 100})


@pytest.mark.parametrize("hidden", [True, False])
@pytest.mark.parametrize(
    ("bag", "obstacle"),
    [
        (key_bag(pbkdf2(5000)), ""),
        (key_bag(pbkdf2(OBJECT_WORK + 1)), "budget"),
        ({"bag_id": "safe_contents", "bag_value": [key_bag(pbkdf2(2**40))]}, "budget"),
        (key_bag({"algorithm": "1.3.6.1.4.1.11591.4.11", "parameters": SCRYPT}), "budget"),
        (key_bag({"algorithm": "1.2.3.4", "parameters": SCRYPT}), "cipher"),
    ],
)
def test_a_key_that_asks_for_too_much_is_not_derived(bag, obstacle, hidden):
    bags = ([bag, CERTIFICATE], []) if hidden else ([CERTIFICATE], [bag])
    contents = read_value(keystore(*bags))
    assert (contents.certificates, contents.locked, contents.keys) == ((CA.parsed,), False, ())
    assert (contents.keystore.needs_password, contents.keystore.obstacle) == (True, obstacle)
