import datetime as dt

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from certdash.pki import chains, issuing
from certdash.pki.certificates import parse_certificate
from certdash.pki.issuing import CannotIssue, Pair
from tests import odd_certs as odd
from tests.certs import authority, issue, rsa_key

pytestmark = pytest.mark.filterwarnings("ignore")
NOW = dt.datetime.now(dt.UTC).replace(microsecond=0)


def pair(issued, *above):
    return Pair(issued.key, tuple(each.parsed for each in (issued, *above)))


@pytest.mark.parametrize(
    "key",
    [rsa_key(), ec.generate_private_key(ec.SECP384R1()), ed25519.Ed25519PrivateKey.generate()],
    ids=["RSA", "P-384", "Ed25519"],
)
def test_a_reissue_keeps_all_but_the_key(family, tool, key):
    names = ["a.test", "*.a.test", "10.0.0.1", "spiffe://mesh/a"]
    old = issue("a.test", 3, family.middle, names=names, lifetime=90, key=key).parsed
    made = issuing.reissue(old, pair(family.middle, family.root), NOW)
    new = made.certificate
    for kept in ("subject", "names", "usages", "key_usages", "lifetime", "key_type", "key_bits"):
        assert getattr(new, kept) == getattr(old, kept)
    assert made.matches
    assert new.key_sha256 != old.key_sha256
    assert new.not_before == NOW - dt.timedelta(minutes=5)
    assert made.chain[1:] == (family.middle.parsed,)
    command = "openssl verify -x509_strict -purpose sslclient -CAfile root -untrusted chain chain"
    assert b"OK" in tool(command, root=family.root.pem, chain=made.chain_pem)


def test_a_reissue_never_outlives_any_ca_above_it():
    root = authority("Root", 20)
    middle = authority("Middle", 200, root)
    new = issuing.reissue(issue().parsed, pair(middle, root), NOW).certificate
    assert new.not_after == root.parsed.not_after


def test_a_reissue_strengthens_a_weak_key_and_can_follow_a_policy():
    assert issuing.reissue(issue(key=rsa_key(1024)).parsed, None, NOW).certificate.key_bits == 2048
    week = dt.timedelta(days=7)
    new = issuing.reissue(issue().parsed, None, NOW, lifetime=week, min_bits=384).certificate
    assert (new.lifetime, new.key_bits, chains.is_self_signed(new)) == (week, 384, True)


def test_odd_certificates_can_be_reissued_and_can_issue():
    ca = authority()
    leaf = issue("odd.test", 9, ca)
    null = odd.wrap(0x30, odd.ECDSA_SHA256 + b"\x05\x00")
    odd_ca = parse_certificate(odd.altered(ca, signature=null, serial_number=b"\x02\x81\x01\x85"))
    twice = odd.extensions(*odd.extensions_of(leaf) * 2)
    forever = odd.validity(b"00010101000000Z", b"99991231235959Z")
    old = parse_certificate(odd.altered(leaf, extensions=twice, validity=forever))
    new = issuing.reissue(old, Pair(ca.key, (odd_ca,)), NOW)
    assert new.certificate.names == ("odd.test",)
    assert chains.is_trusted(new.chain, [odd_ca], NOW)
    assert issuing.reissue(old, None, NOW).certificate.not_after.year == 9999


def test_a_ca_that_cannot_issue_says_why():
    limits = x509.NameConstraints([x509.DNSName("corp.test")], None)
    for ca, reason in [
        (pair(authority(days=-1)), "expired on"),
        (pair(authority(days=20, lifetime=10)), "not valid until"),
        (pair(issue()), "is not a CA"),
        (Pair(authority().key, (authority().parsed,)), "does not belong"),
        (pair(authority(extensions=[x509.BasicConstraints(True, None), limits])), "do not allow"),
    ]:
        with pytest.raises(CannotIssue, match=reason):
            issuing.reissue(issue().parsed, ca, NOW)


@pytest.mark.parametrize("name", ["Old CA", "", "x" * 64])
def test_old_and_new_leaves_both_verify_while_a_ca_and_its_successor_share_a_bundle(tool, name):
    old_ca = authority(name or "a", extensions=[x509.BasicConstraints(True, None)])
    old = issue("a.test", 9, old_ca, extensions=[])
    new_ca = issuing.successor_ca(old_ca.parsed if name else issue("", extensions=[]).parsed, NOW)
    new = issuing.reissue(old.parsed, new_ca, NOW)
    files = {"bundle": old_ca.pem + new_ca.chain_pem, "old": old.pem, "new": new.chain_pem}
    assert tool("openssl verify -CAfile bundle old new", **files).count(b"OK") == 2


def test_a_successors_name_does_not_grow_and_always_differs():
    first = issuing.successor_ca(authority("ca").parsed, NOW).certificate
    second = issuing.successor_ca(first, NOW).certificate
    assert first.label == f"ca@{NOW.timestamp():.0f}"
    assert (len(second.label), second.label != first.label) == (len(first.label), True)


def test_a_new_leaf(tool):
    ca = issuing.new_ca("Ours", NOW)
    long_name = "a" * 60 + ".agones-system.svc"
    made = issuing.new_leaf(long_name, [long_name, " Bücher.test ", "[::1]", "::1"], ca, NOW)
    assert made.certificate.names == (long_name, "xn--bcher-kva.test", "::1")
    command = f"openssl verify -x509_strict -purpose sslserver -verify_hostname {long_name}"
    assert b"OK" in tool(f"{command} -CAfile ca leaf", ca=ca.chain_pem, leaf=made.chain_pem)
    assert "key" not in repr(made).split("chain")[0]


@pytest.mark.parametrize("name", ["", "a b", "a..b", "a.*.b", "a.test:443", "a\n.test", "x" * 64])
def test_a_bad_name_is_refused(name):
    with pytest.raises(CannotIssue, match="not a host name"):
        issuing.new_leaf("a", [name], None, NOW)


def test_a_request_asks_for_what_the_old_certificate_had(family):
    made = issuing.request_like(family.leaf.parsed)
    request = x509.load_pem_x509_csr(made.pem)
    assert request.is_signature_valid
    assert (request.subject, request.public_key()) == (
        family.leaf.cert.subject,
        made.key.public_key(),
    )
    for kind in (x509.SubjectAlternativeName, x509.ExtendedKeyUsage):
        expected = family.leaf.cert.extensions.get_extension_for_class(kind)
        assert request.extensions.get_extension_for_class(kind) == expected
