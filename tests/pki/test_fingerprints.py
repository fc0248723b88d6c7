import base64
import hashlib
import random

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from certdash.errors import CertdashError
from certdash.pki import issuing
from certdash.pki.fingerprints import named_key
from tests import certs

CA = certs.authority("CA")
LEAF = certs.issue("shop.test", 9, CA)
HEX = LEAF.sha256
COLONS = bytes.fromhex(HEX).hex(":").upper()
PIN = base64.b64encode(bytes.fromhex(HEX)).decode()
PUBLIC = LEAF.key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


@pytest.mark.parametrize(
    "text",
    [
        *(HEX, COLONS, f" sha256:{HEX}\n", f"sha256 Fingerprint={COLONS}", f"SHA256: {COLONS}"),
        *(f"SHA2-256(stdin)= {HEX}", f"{HEX}  -", COLONS.replace(":", " "), f"\u200e{HEX}"),
        *(f"sha256//{PIN}", f'pin-sha256="{PIN}"', f"SHA-256 {COLONS[:48]}\n{COLONS[48:]}"),
    ],
    ids=lambda _: "pasted",
)
def test_a_fingerprint_is_read_as_tools_print_it(text):
    assert named_key(text.encode()) == (HEX, False, None)


def test_a_thumbprint_is_kept_for_a_look_up():
    sha1 = hashlib.sha1(LEAF.der).hexdigest()
    assert named_key(f"SHA1 Fingerprint={sha1.upper()}".encode()).fingerprint == sha1


def test_a_file_names_its_own_key_and_never_that_of_its_ca():
    files = [LEAF.pem, LEAF.der, LEAF.key_pem, PUBLIC, LEAF.pkcs12(), base64.b64encode(LEAF.pem)]
    files += [LEAF.pem + CA.pem, CA.pem + LEAF.pem, LEAF.key_pem + LEAF.pem + CA.pem]
    assert {named_key(each).fingerprint for each in files} == {LEAF.parsed.key_sha256}
    request = issuing.request_like(LEAF.parsed)
    assert named_key(request.pem) == named_key(request.key_pem)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (HEX[:-1].encode(), "no fingerprint"),
        (b"", "no fingerprint"),
        (LEAF.pem + certs.issue("other.test").pem, "names 2 keys"),
        (LEAF.pem + certs.issue("other.test").key_pem, "names 2 keys"),
        (LEAF.pkcs12("hunter2"), "encrypted"),
    ],
    ids=range(5),
)
def test_what_is_unclear_is_refused(value, cause):
    with pytest.raises(CertdashError, match=cause):
        named_key(value)


def test_damage_gives_an_error_that_quotes_no_key():
    chance = random.Random(1)
    for _ in range(300):
        value = bytearray(chance.choice([LEAF.key_pem, LEAF.pem, PUBLIC, COLONS.encode()]))
        value[chance.randrange(len(value))] = chance.randrange(256)
        try:
            assert len(named_key(bytes(value)).fingerprint) == 64
        except CertdashError as error:
            assert LEAF.key_pem.splitlines()[1][:12].decode() not in str(error)
