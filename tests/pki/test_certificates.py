import datetime as dt
import hashlib

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed25519

from certdash.pki import chains, lenient, roots, strict
from certdash.pki.certificates import UnreadableCertificate, parse_certificate
from tests import odd_certs as odd
from tests.certs import authority, issue, rsa_key

pytestmark = pytest.mark.filterwarnings("ignore")

CA = authority("Odd CA")
LEAF = issue("odd.test", 90, CA)
EXTENSIONS = odd.extensions_of(LEAF)
SPELT_OUT_FALSE = bytes.fromhex("300c0603551d130101000402" + "3000")
ODDITIES = {
    "serial zero": {"serial_number": b"\x02\x01\x00"},
    "serial negative": {"serial_number": b"\x02\x01\x85"},
    "serial padded": {"serial_number": b"\x02\x03\x00\x00\x05"},
    "length in long form": {"serial_number": b"\x02\x81\x01\x05"},
    "NULL on ECDSA": {"signature": odd.wrap(0x30, odd.ECDSA_SHA256 + b"\x05\x00")},
    "repeated extension": {"extensions": odd.extensions(*EXTENSIONS, EXTENSIONS[0])},
    "default spelt out": {"extensions": odd.extensions(SPELT_OUT_FALSE, *EXTENSIONS[1:])},
    "garbled extension": {
        "extensions": odd.extensions(bytes.fromhex("30090603551d130402ffff"), *EXTENSIONS[1:])
    },
    "version 4": {"version": b"\xa0\x03\x02\x01\x03"},
}


def test_reads_the_fields():
    names = ["a.test", "*.b.test", "10.0.0.1", "::1", "spiffe://mesh/ns/a"]
    made = issue("a.test", 90, CA, names=names, usages=["clientAuth"], key=rsa_key())
    found = made.parsed
    assert (found.subject, found.issuer, found.label) == ("CN=a.test", "CN=Odd CA", "a.test")
    assert (found.names, found.usages) == (tuple(names), ("clientAuth",))
    assert (found.key_type, found.key_bits, found.signature_hash) == ("RSA", 2048, "sha256")
    assert (found.sha256, found.pem) == (made.sha256, made.pem)
    assert int(found.serial, 16) == made.cert.serial_number
    assert found.not_after == made.cert.not_valid_after_utc
    assert (found.is_ca, CA.parsed.is_ca) == (False, True)


def test_ed25519_has_no_separate_hash():
    found = issue(key=ed25519.Ed25519PrivateKey.generate()).parsed
    assert (found.key_type, found.signature_hash) == ("Ed25519", "")
    assert chains.is_self_signed(found)


@pytest.mark.parametrize("change", ODDITIES.values(), ids=ODDITIES)
def test_lists_and_links_what_a_strict_parser_refuses(change):
    der = odd.altered(LEAF, **change)
    found = parse_certificate(der)
    assert (found.subject, found.issuer, found.names) == ("CN=odd.test", "CN=Odd CA", ("odd.test",))
    assert found.not_after == LEAF.cert.not_valid_after_utc
    assert found.key_sha256 == LEAF.parsed.key_sha256
    assert found.sha256 == hashlib.sha256(der).hexdigest()
    assert chains.signed_by(found, CA.parsed)


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (odd.name(0x13, b"*.under_score"), "CN=*.under_score"),
        (odd.name(0x14, "Zoë".encode("latin-1")), "CN=Zoë"),
        (odd.name(0x1E, "Zoë".encode("utf-16-be")), "CN=Zoë"),
        (odd.name(0x0C, b"x" * 200), "CN=" + "x" * 200),
        (odd.name(0x13, b"Germany", oid="550406"), "C=Germany"),
        (odd.name(0x0C, b""), "CN="),
    ],
)
def test_odd_subjects(subject, expected):
    assert parse_certificate(odd.altered(LEAF, subject=subject)).subject == expected


def test_control_characters_stay_text():
    text = "a\x00b\r\nBcc: c\x1b[31m\u202e".encode()
    san = odd.wrap(0x04, odd.wrap(0x30, odd.wrap(0x82, b"a\x00.test\n")))
    extension = odd.wrap(0x30, bytes.fromhex("0603551d11") + san)
    name = odd.name(0x0C, text)
    found = parse_certificate(
        odd.altered(LEAF, subject=name, issuer=name, extensions=odd.extensions(extension))
    )
    assert found.label == r"a\00b\0D\0ABcc: c\1B[31m\E2\80\AE"
    assert found.subject == found.issuer == f"CN={found.label}"
    assert found.names == (r"a\00.test\0A",)


def test_a_certificate_without_a_name_gets_one():
    bare = issue("", extensions=[]).parsed
    assert (bare.subject, bare.label) == ("", f"unnamed certificate {bare.sha256[:8]}")
    assert issue("", names=["only.test"]).parsed.label == "only.test"
    organisation = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "nil1")])
    assert issue(organisation).parsed.label == "O=nil1"


@pytest.mark.parametrize(
    ("start", "year"), [(b"00010101000000Z", 1), (b"00000101000000Z", 1), (b"5001010000Z", 1950)]
)
def test_extreme_dates(start, year):
    found = parse_certificate(odd.altered(LEAF, validity=odd.validity(start, b"99991231235959Z")))
    assert found.not_before == dt.datetime(year, 1, 1, tzinfo=dt.UTC)
    assert found.not_after == dt.datetime(9999, 12, 31, 23, 59, 59, tzinfo=dt.UTC)


def test_a_key_of_an_unknown_type_is_still_listed():
    algorithm = odd.wrap(0x30, bytes.fromhex("06032a0304"))
    key = odd.wrap(0x30, algorithm + odd.wrap(0x03, b"\0abc"))
    found = parse_certificate(odd.altered(LEAF, subject_public_key_info=key))
    assert (found.key_type, found.key_sha256) == ("unknown", hashlib.sha256(key).hexdigest())


@pytest.mark.parametrize("der", [b"", b"\x30\x00", LEAF.der[:-1], LEAF.der + b"x"])
def test_refuses_what_is_no_certificate(der):
    with pytest.raises(UnreadableCertificate):
        parse_certificate(der)


def test_the_two_parsers_agree_on_every_public_root():
    assert len(roots.public_roots()) > 50
    for root in roots.public_roots():
        assert lenient.read_fields(root.der) == strict.read_fields(
            x509.load_der_x509_certificate(root.der), root.der
        )
        assert chains.is_self_signed(root)
        assert roots.is_public_root(root)
    assert not roots.is_public_root(CA.parsed)
