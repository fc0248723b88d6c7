import base64
import itertools

import pytest
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    pkcs7,
)

from certdash.errors import CertdashError, Exit
from certdash.pki import issuing, keys
from certdash.pki.keys import PasswordNeeded, UnreadableKey
from certdash.pki.uploads import KeyMismatch, read_certificates, read_pair, read_upload
from tests.certs import authority, issue
from tests.odd_certs import as_pem

CA = authority()
LEAF = issue("shop.test", 90, CA)
PASSWORD = "pässword"
LOCK = BestAvailableEncryption(PASSWORD.encode())
ENCRYPTED = {
    "PKCS#8": LEAF.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, LOCK),
    "PKCS#8 DER": LEAF.key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, LOCK),
    "traditional": LEAF.key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, LOCK),
    "PKCS#12": LEAF.pkcs12(PASSWORD),
}
SAVED = [
    lambda value: b"\xef\xbb\xbf" + value.replace(b"\n", b"\r\n"),
    lambda value: value.decode().encode("utf-16"),
    lambda value: value.replace(b"\n", b" "),
    lambda value: value.replace(b"\n", b"\\n"),
    lambda value: value.replace(b"\n", b"\n    "),
    lambda value: b"data:\n  tls: " + base64.b64encode(value) + b"\nkind: Secret\n",
    base64.encodebytes,
]


def test_pem_in_any_order_is_put_right_and_says_so(family):
    chain = (family.leaf, family.middle, family.root)
    for order in itertools.permutations(chain):
        upload = read_upload(order[0].pem + family.leaf.key_pem, order[1].pem + order[2].pem)
        assert upload.pair.chain == tuple(each.parsed for each in chain)
        assert upload.pair.matches
        assert ["wrong order" in note for note in upload.notes] == (
            [] if order == chain else [True]
        )


@pytest.mark.parametrize("save", SAVED)
@pytest.mark.parametrize(
    "key", [LEAF.key_pem, ENCRYPTED["traditional"]], ids=["plain", "encrypted"]
)
def test_files_as_people_save_them(save, key):
    pair = read_upload(save(LEAF.pem + CA.pem), save(key), password=PASSWORD).pair
    assert (pair.chain_pem, pair.key_pem) == (LEAF.pem + CA.pem, LEAF.key_pem)


def test_binary_formats_and_swapped_files():
    der_key = LEAF.key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())
    bundle = pkcs7.serialize_certificates([CA.cert, LEAF.cert], Encoding.DER)
    for values in [(der_key, CA.der, LEAF.der), (bundle, der_key), (LEAF.pkcs12(),) * 2]:
        pair = read_pair(*values)
        assert (pair.chain, pair.matches) == ((LEAF.parsed, CA.parsed), True)


@pytest.mark.parametrize("key", ENCRYPTED.values(), ids=ENCRYPTED)
def test_an_encrypted_key_needs_its_password(key):
    assert read_upload(LEAF.pem, key, password=PASSWORD).pair.key_pem == LEAF.key_pem
    with pytest.raises(PasswordNeeded, match="Give its password"):
        read_pair(LEAF.pem, key)
    with pytest.raises(PasswordNeeded, match="does not open"):
        read_upload(LEAF.pem, key, password="wrong")


@pytest.mark.parametrize("kind", ["PKCS#8", "PKCS#12"])
def test_encryption_that_asks_for_too_much_work_is_refused(kind, monkeypatch):
    monkeypatch.setattr(keys, "MAX_ROUNDS", 1000)
    with pytest.raises(UnreadableKey, match="more than 1,000 rounds"):
        read_upload(LEAF.pem, ENCRYPTED[kind], password=PASSWORD)


def test_an_unrelated_certificate_is_left_out_and_named():
    stranger = authority("Stranger")
    upload = read_upload(LEAF.pem + stranger.pem, LEAF.key_pem)
    assert upload.pair.chain == (LEAF.parsed,)
    assert "Stranger" in upload.notes[0]


def test_a_request_is_completed_with_the_key_that_was_kept():
    assert read_upload(CA.pem + LEAF.pem, key=LEAF.key).pair.certificate == LEAF.parsed


@pytest.mark.parametrize("key", [issue().key_pem, CA.key_pem], ids=["another", "the CA's"])
def test_the_wrong_key_is_refused(key):
    with pytest.raises(KeyMismatch, match=r"not match the certificate shop\.test") as refusal:
        read_pair(LEAF.pem + CA.pem, key)
    assert refusal.value.exit_status == Exit.REFUSED


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((b"", b""), "no certificate"),
        ((LEAF.pem,), "no private key"),
        ((LEAF.key_pem,), "a private key but no certificate"),
        ((issuing.new_request("a", []).pem, LEAF.key_pem), "signing request"),
        ((LEAF.pem, as_pem(b"x", "PUBLIC KEY")), "a public key"),
        ((LEAF.pem, as_pem(b"x", "OPENSSH PRIVATE KEY")), "SSH key"),
        ((LEAF.pem + CA.pem[:200], LEAF.key_pem), "PEM block 2 .* no END line"),
        ((LEAF.pem, LEAF.key_pem[:100]), "private key is damaged"),
        ((LEAF.pkcs12()[:300],), "PKCS#12 file is damaged"),
        ((LEAF.pem, issue(key=LEAF.key).pem, LEAF.key_pem), "only the one"),
        ((LEAF.pem, LEAF.key_pem * 9), "more than 8 private keys"),
        ((b" " * 2**20, LEAF.pem), "over 1 MiB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_input_names_its_cause(values, cause):
    with pytest.raises(CertdashError, match=cause):
        read_upload(*values)


def test_a_bundle_needs_no_key_nor_its_password():
    assert read_certificates(CA.pem + ENCRYPTED["PKCS#8"] + CA.pem) == (CA.parsed,)
