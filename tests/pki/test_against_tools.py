"""What openssl and keytool write, certdash reads; and what they read, certdash reads the same."""

import datetime as dt
import re
from pathlib import Path

import certifi
import pytest

from certdash.pki import budget, chains
from certdash.pki.reading import read_value
from certdash.runtime.processes.programs import find_program
from tests.certs import authority, issue, rsa_key

pytestmark = pytest.mark.filterwarnings("ignore")

SYSTEM = Path("/etc/ssl/certs/ca-certificates.crt")
BUNDLE = (SYSTEM if SYSTEM.exists() else Path(certifi.where())).read_bytes()
SECRET_KEY = b"SealedObjectForKeyProtector"
KEYTOOL = "keytool -J-Duser.language=en -J-XX:TieredStopAtLevel=1"


def fingerprints(keytool_output):
    found = re.findall(rb"SHA-?256\)?: ([0-9A-F:]{95})", keytool_output)
    return [each.decode().replace(":", "").lower() for each in found]


def test_the_system_bundle_as_openssl_reads_it(tool, tmp_path):
    tool("openssl crl2pkcs7 -nocrl -certfile bundle -outform DER -out p7b", bundle=BUNDLE)
    printed = tool("openssl pkcs7 -inform DER -in p7b -print_certs -text -noout").decode()
    ours = read_value(BUNDLE).certificates
    ends = [
        dt.datetime.strptime(f"{text} +0000", "%b %d %H:%M:%S %Y %z")
        for text in re.findall(r"Not After : (.*) GMT", printed)
    ]
    assert len(ours) > 50
    assert [each.not_after for each in ours] == ends
    bits = re.findall(r"Public-Key: \((\d+) bit", printed)
    assert [each.key_bits for each in ours] == list(map(int, bits))
    assert set(read_value((tmp_path / "p7b").read_bytes()).certificates) == set(ours)


def test_the_system_bundle_as_keytool_reads_it(tool):
    printed = tool(f"{KEYTOOL} -printcert -file bundle", bundle=BUNDLE)
    ours = read_value(BUNDLE).certificates
    assert [each.sha256 for each in ours] == fingerprints(printed)
    serials = re.findall(rb"Serial number: ([0-9a-f:]+)", printed)
    assert [int(each.serial, 16) for each in ours] == [
        int(s.replace(b":", b""), 16) for s in serials
    ]


def test_javas_own_truststore(tool):
    store = (find_program("keytool").resolve().parents[1] / "lib/security/cacerts").read_bytes()
    printed = tool(f"{KEYTOOL} -list -keystore store -storepass changeit", store=store)
    ours = read_value(store).certificates
    assert len(ours) > 50
    assert {each.sha256 for each in ours} == set(fingerprints(printed))


@pytest.mark.parametrize("kind", ["jks", "jceks"])
def test_java_keystores_need_no_password(tool, tmp_path, family, kind):
    store = f"-keystore store -storetype {kind} -storepass secret1 -keypass secret1 -noprompt"
    tool(f"{KEYTOOL} -importcert -alias root -file root {store}", root=family.root.pem)
    tool(f"{KEYTOOL} -genkeypair -alias own -keyalg EC -dname CN=own {store}")
    if kind == "jceks":  # a secret key's entry is of unknown length, and must be searched past
        for alias in ("a", "z"):
            tool(f"{KEYTOOL} -genseckey -alias {alias} -keyalg AES -keysize 128 {store}")
    listed = fingerprints(tool(f"{KEYTOOL} -list -keystore store -storepass secret1"))
    value = (tmp_path / "store").read_bytes()
    contents = read_value(value)
    assert (contents.format, contents.locked, contents.problems) == (kind, False, ())
    assert len(listed) == 2
    assert {each.sha256 for each in contents.certificates} == set(listed)

    ends = [value.index(each.der) + len(each.der) for each in contents.certificates]
    assert (SECRET_KEY in value[: max(ends)]) == (kind == "jceks")
    for length in range(12, max(ends)):
        cut = read_value(value[:length])
        assert cut.problems == ("The Java keystore is damaged or cut short.",), length
        assert len(cut.certificates) == sum(end <= length for end in ends)


def test_javas_passwordless_truststore(tool, tmp_path, family):
    options = (
        "-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE"
    )
    command = f"{KEYTOOL} {options} -importcert -file root -keystore store -storetype pkcs12"
    tool(f"{command} -noprompt", root=family.root.pem)
    assert read_value((tmp_path / "store").read_bytes()).certificates == (family.root.parsed,)


@pytest.mark.parametrize(
    ("options", "locked"),
    [
        ("-passout pass:", False),
        ("-passout pass: -nokeys", False),
        ("-passout pass: -nomac", False),
        ("-passout pass: -legacy", False),
        ("-passout pass:secret -certpbe NONE", False),
        ("-passout pass:secret", True),
        ("-passout pass:secret -legacy", True),
    ],
)
def test_pkcs12_from_openssl(tool, family, options, locked):
    value = tool(
        f"openssl pkcs12 -export -in pair {options}",
        pair=family.leaf.key_pem + family.leaf.chain_pem,
    )
    contents = read_value(value)
    expected = () if locked else (family.leaf.parsed, family.middle.parsed)
    assert (contents.certificates, contents.locked, contents.problems) == (expected, locked, ())


def test_a_keystore_that_asks_for_too_much_work_is_left_locked(tool, family, monkeypatch):
    value = tool("openssl pkcs12 -export -nokeys -in root -passout pass:", root=family.root.pem)
    assert not read_value(value).locked
    monkeypatch.setattr(budget, "OBJECT_WORK", 2047)
    assert read_value(value).locked


@pytest.mark.parametrize(
    "options", ["-text", "-addtrust serverAuth -setalias ours", "-outform DER"]
)
def test_what_openssl_x509_prints(tool, family, options):
    contents = read_value(tool(f"openssl x509 -in root {options}", root=family.root.pem))
    assert (contents.certificates, contents.problems) == ((family.root.parsed,), ())


@pytest.mark.parametrize("options", ["-sha1", "-sha512", "-sigopt rsa_padding_mode:pss"])
def test_links_each_kind_of_signature(tool, options):
    ca, other = authority(key=rsa_key()), authority(key=rsa_key(number=1))
    command = f"openssl x509 -in leaf -CA ca -CAkey ca -set_serial 2 {options}"
    [signed] = read_value(tool(command, leaf=issue().pem, ca=ca.pem + ca.key_pem)).certificates
    assert chains.signed_by(signed, ca.parsed)
    assert not chains.signed_by(signed, other.parsed)


@pytest.mark.parametrize(
    "options",
    [
        "ed448",
        "rsa-pss -pkeyopt rsa_keygen_bits:1024",
        "ec -pkeyopt ec_paramgen_curve:P-384",
        "ec -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:explicit",
    ],
)
def test_matches_each_kind_of_key(tool, options):
    contents = read_value(tool(f"openssl req -x509 -nodes -keyout - -subj /CN=a -newkey {options}"))
    [certificate] = contents.certificates
    assert contents.keys == (certificate.key_sha256,)
    assert chains.is_self_signed(certificate)
