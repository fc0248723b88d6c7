import base64
import codecs
import json
import textwrap

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs7

from certdash.pki import issuing, reading, search
from certdash.pki.reading import Reader, read_value
from tests.certs import authority, b64, issue, rsa_key
from tests.odd_certs import as_pem

CA = authority()
LEAF = issue("shop.test", 90, CA)
CLEAN = LEAF.pem + CA.pem
TEXT = CLEAN.decode()
BOTH = (LEAF.parsed, CA.parsed)
REQUEST = issuing.new_request("shop.test", []).pem
PKCS7 = pkcs7.serialize_certificates([CA.cert], serialization.Encoding.DER)

PASTED = {
    "BOM": codecs.BOM_UTF8 + CLEAN,
    "BOM on each": codecs.BOM_UTF8 + LEAF.pem + codecs.BOM_UTF8 + CA.pem,
    "UTF-16": TEXT.encode("utf-16"),
    "CRLF": CLEAN.replace(b"\n", b"\r\n"),
    "CR": CLEAN.replace(b"\n", b"\r"),
    "accented comment": "# Főtanúsítvány\n".encode() + CLEAN,
    "Latin-1 comment": LEAF.pem + "Autorité\n".encode("latin-1") + CA.pem,
    "indented": textwrap.indent(TEXT, "    ").encode(),
    "tabs and trailing spaces": CLEAN.replace(b"\n", b"  \n\t"),
    "no-break spaces": TEXT.replace("\n", "\n\xa0").replace(" ", "\xa0").encode(),
    "spaces for line breaks": CLEAN.replace(b"\n", b" "),
    "no line breaks": CLEAN.replace(b"\n", b""),
    "blank lines": CLEAN.replace(b"\n", b"\n\n"),
    "escaped line breaks": CLEAN.replace(b"\n", b"\\n"),
    "joined without a line break": LEAF.pem.strip() + CA.pem.strip(),
    "first dash missed": CLEAN[1:],
    "last dash missed": CLEAN[:-2],
    "no padding": CLEAN.replace(b"=", b""),
    "other blocks between": LEAF.pem + LEAF.key_pem + REQUEST + CA.pem,
    "bag attributes": b"Bag Attributes\n  localKeyID: 01\nsubject=CN = a\n" + CLEAN,
    "trust data": as_pem(LEAF.der + b"\x30\x03\x0c\x01a", "TRUSTED CERTIFICATE") + CA.pem,
    "old label": CLEAN.replace(b" CERTIFICATE", b" X509 CERTIFICATE"),
}
KUBECONFIG = {
    "users": [{"user": {"exec": {"command": "false"}, "client-certificate-data": b64(LEAF.pem)}}],
    "clusters": [{"cluster": {"certificate-authority-data": b64(CA.pem)}}],
    "contexts": [],
}
WRAPPED = textwrap.indent(base64.encodebytes(CLEAN).decode(), "  ")
FORMATS = [
    ("der", LEAF.der + CA.der),
    ("text", b'"' + CLEAN + b'"'),
    ("base64+pem", base64.b64encode(CLEAN)),
    ("base64+pem", base64.encodebytes(CLEAN)),
    ("base64+base64+pem", base64.b64encode(base64.b64encode(CLEAN) + b"\n")),
    ("base64+der", base64.b64encode(LEAF.der + CA.der)),
    ("text", b"<x>" + base64.encodebytes(CLEAN).replace(b"\n", b"&#13;\n") + b"</x>"),
    ("pkcs12", LEAF.pkcs12()),
    ("base64+pkcs12", base64.b64encode(LEAF.pkcs12())),
    ("kubeconfig", yaml.safe_dump(KUBECONFIG, sort_keys=False).encode()),
    ("base64+kubeconfig", base64.b64encode(json.dumps(KUBECONFIG).encode())),
    ("json", json.dumps({"tlsClientConfig": {"caData": b64(CLEAN)}}).encode()),
    ("json", json.dumps({"ca": TEXT.replace("\n", "\r\n")}).encode()),
    ("json", json.dumps({"ca": TEXT}).replace("/", "\\/").replace("+", "\\u002B").encode()),
    ("json", json.dumps({"config": json.dumps({"ca": TEXT})}).encode()),
    ("json", json.dumps({"x5c": [b64(LEAF.der), b64(CA.der)]}).replace("=", "\\u003d").encode()),
    ("json", json.dumps({"a": b64(LEAF.pem), "b": CA.pem.decode()}).encode()),
    ("json", json.dumps({"lines": TEXT.splitlines()}, indent=2).encode()),
    *[("yaml", yaml.safe_dump({"ca": TEXT}, default_style=s, width=20).encode()) for s in "|>'\""],
    ("yaml", f"ca: !!binary |\n{WRAPPED}next: 1\n".encode()),
    ("text", f"<X509Certificate>\n{WRAPPED}</X509Certificate>".encode()),
    ("text", f"ssl.truststore={TEXT}".replace("\n", " \\\n  ").encode()),
    ("text", f"CA_BUNDLE={b64(CLEAN)}\nOTHER=1\n".encode()),
]
ORDINARY = [
    b"",
    b"hunter2",
    b"0" * 500,
    bytes(range(256)) * 8,
    base64.b64encode(bytes(range(256))),
    b'#!/bin/sh\ngrep -c -- "-----BEGIN CERTIFICATE-----" "$1"\n',
    b"sed -n '/-----BEGIN CERTIFICATE-----/,/-----END CERTIFICATE-----/p'",
    b"echo -----BEGIN CERTIFICATE-----\necho $CERT\necho -----END CERTIFICATE-----",
    b"cat <<EOF\n-----BEGIN CERTIFICATE-----\n$CERT\n-----END CERTIFICATE-----\nEOF",
    b"ca: |\n  -----BEGIN CERTIFICATE-----\n  <paste yours>\n  -----END CERTIFICATE-----",
    b"Example:\n" + LEAF.pem[:93] + b"...\n-----END CERTIFICATE-----\n",
    b"-----BEGIN CERTIFICATE-----\n{{ .certificate }}\n-----END CERTIFICATE-----\n",
    b"-----BEGIN CERTIFICATE-----",
    b"grep -e '-----BEGIN CERTIFICATE-----' f\nsum=" + b"ab12" * 16 + b"\n",
    b"sum=" + b"ab12" * 16 + b"\ngrep -e '-----END CERTIFICATE-----' f\n",
    textwrap.indent(TEXT, "# ").encode() + b"enabled: false\n",
    REQUEST,
    base64.b64decode(b"".join(REQUEST.splitlines()[1:-1])),
    as_pem(b"x" * 300, "OPENSSH PRIVATE KEY"),
    as_pem(b"x" * 300, "PGP PUBLIC KEY BLOCK"),
    b"a: &a [*b, *b]\n" * 1000,
    b"[" * 100_000,
]
THIRD = issue("third.test").pem
DAMAGED = {
    "line lost": (b"\n".join(THIRD.split(b"\n")[:2] + THIRD.split(b"\n")[3:]), "cut short"),
    "stray characters": (THIRD[:100] + b"!?" + THIRD[100:], "not valid base64"),
    "no END": (THIRD[:300] + b"\n", "no END line"),
    "no BEGIN": (THIRD[200:], "no BEGIN line"),
    "not a certificate": (as_pem(b"hello"), "not an X.509 certificate"),
    "empty": (as_pem(b""), "is empty"),
}


@pytest.mark.parametrize("value", PASTED.values(), ids=PASTED)
def test_pem_as_people_paste_it(value):
    contents = read_value(value)
    assert (contents.certificates, contents.problems, contents.format) == (BOTH, (), "pem")


@pytest.mark.parametrize(("format", "value"), FORMATS, ids=[name for name, _ in FORMATS])
def test_formats_are_known_by_content(format, value):
    contents = read_value(value)
    assert (contents.certificates, contents.problems, contents.format) == (BOTH, (), format)


@pytest.mark.parametrize("value", [PKCS7, as_pem(PKCS7, "PKCS7"), as_pem(PKCS7)])
def test_pkcs7(value):
    assert read_value(value).certificates == (CA.parsed,)


@pytest.mark.parametrize("value", ORDINARY, ids=range(len(ORDINARY)))
def test_ordinary_values_hold_nothing(value):
    assert read_value(value) == reading.NOTHING


def test_a_script_may_mention_a_marker_and_hold_a_certificate():
    script = b"grep -- '-----BEGIN CERTIFICATE-----' f || cat >f <<EOF\n" + CA.pem + b"EOF\n"
    contents = read_value(script)
    assert (contents.certificates, contents.problems) == ((CA.parsed,), ())


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize(("block", "reason"), DAMAGED.values(), ids=DAMAGED)
def test_one_damaged_block_is_named_and_the_others_listed(block, reason, position):
    blocks = [b"subject=CN = a\n" + LEAF.pem, CA.pem]
    blocks.insert(position, block)
    contents = read_value(b"".join(blocks))
    assert contents.certificates == BOTH
    [problem] = contents.problems
    assert f"PEM block {position + 1} " in problem
    assert reason in problem


@pytest.mark.parametrize(
    "value",
    [
        *(LEAF.der[:200], PKCS7[:200], LEAF.pkcs12()[:200], b"\xfe\xed\xfe\xed\0\0\0\2\0\0\0\1"),
        *(LEAF.pem[:50], json.dumps({"ca": TEXT[:300]}).encode(), b64(LEAF.pem[:300]).encode()),
        b"-----BEGIN CERTIFICATE-----\nnot a certificate...\n-----END CERTIFICATE-----\n",
    ],
    ids=range(8),
)
def test_a_value_that_is_cut_short_says_so(value):
    contents = Reader().read(value)
    assert (contents.certificates, len(contents.problems)) == ((), 1)


def test_a_keystore_with_a_password_is_locked():
    contents = read_value(LEAF.pkcs12("changeit"))
    assert (contents.locked, contents.format, contents.problems) == (True, "pkcs12", ())


@pytest.mark.parametrize("key", [LEAF.key, rsa_key()], ids=["EC", "RSA"])
@pytest.mark.parametrize("encoding", [serialization.Encoding.PEM, serialization.Encoding.DER])
@pytest.mark.parametrize("form", ["PKCS8", "TraditionalOpenSSL"])
def test_a_key_gives_its_certificates_fingerprint(key, encoding, form):
    form = getattr(serialization.PrivateFormat, form)
    contents = read_value(key.private_bytes(encoding, form, serialization.NoEncryption()))
    assert contents.keys == (issue(key=key).parsed.key_sha256,)
    assert not contents


def test_keys_that_cannot_be_compared():
    encryption = serialization.BestAvailableEncryption(b"secret")
    for form in (serialization.PrivateFormat.PKCS8, serialization.PrivateFormat.TraditionalOpenSSL):
        encrypted = LEAF.key.private_bytes(serialization.Encoding.PEM, form, encryption)
        assert read_value(encrypted).encrypted_key
    assert read_value(LEAF.key_pem[:100]).damaged_key


def test_a_reader_parses_once_and_keeps_no_secret():
    reader = Reader()
    first = reader.read(CLEAN + LEAF.key_pem)
    assert reader.read(CLEAN + LEAF.key_pem) is first
    assert reader.read(CA.der).certificates[0] is first.certificates[1]
    remembered = repr([vars(cache) for cache in vars(reader).values() if cache])
    assert LEAF.key_pem.splitlines()[2].decode() not in remembered


def test_a_reader_forgets_past_its_capacity():
    reader = Reader(capacity=2)
    first = reader.read(CLEAN)
    for number in range(5):
        reader.read(CLEAN + b"\n" * (number + 1))
    assert reader.read(CLEAN) is not first


def test_bounds():
    value = CLEAN
    for _ in range(search.MAX_DEPTH):
        value = base64.b64encode(value)
    assert read_value(value).certificates == BOTH
    assert not read_value(base64.b64encode(value))
    assert "larger than 4 MiB" in read_value(CLEAN + b" " * search.MAX_VALUE_BYTES).problems[0]
    crowded = Reader().read(CA.pem * (search.MAX_ENTRIES + 1))
    assert len(crowded.certificates) == search.MAX_ENTRIES
    assert crowded.problems == ("Only the first 5,000 entries were read.",)
    assert len(read_value(as_pem(b"x") * 100).problems) == search.MAX_PROBLEMS + 1
