"""Certificates are compared with the revocation lists of their CA."""

import datetime as dt

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from certdash.lab.manifests import secret
from certdash.pki import revocation
from certdash.pki.reading import read_value
from tests import certs
from tests.discovery.builders import snapshot_of
from tests.rules.test_acceptance import (
    CLIENT,
    DEEP,
    MIDDLE,
    REKEYED,
    ROOT,
    WEB,
    app,
    found,
    tls,
    trust,
    warnings,
)
from tests.rules.test_proxies import nginx
from tests.snapshots import NOW

EDWARDS = certs.authority("Edwards", key=ed25519.Ed25519PrivateKey.generate())
OF_EDWARDS = certs.issue("worker", 200, EDWARDS)


def revoking(ca, *pairs, days=25):
    return certs.revocation_list(ca, days, revoked=[each.cert.serial_number for each in pairs])


def unusual(ca, pair, *extensions, reason=x509.ReasonFlags.key_compromise):
    start, end = NOW - dt.timedelta(days=1), NOW + dt.timedelta(days=25)
    entry = x509.RevokedCertificateBuilder(pair.cert.serial_number, start)
    entries = [entry.add_extension(x509.CRLReason(reason), False).build()]
    builder = x509.CertificateRevocationListBuilder(ca.cert.subject, start, end, [], entries)
    for each in extensions:
        builder = builder.add_extension(each, False)
    signed = builder.sign(ca.key, None if ca is EDWARDS else hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM)


def key_id(ca):
    return x509.AuthorityKeyIdentifier.from_issuer_public_key(ca.key.public_key())


def lists(value, namespace="shop"):
    return secret(namespace, "lists", {"ca.crl": value})


def worker(pair, *chain, **options):
    namespace = options.get("namespace", "shop")
    return tls(pair, *chain, name="worker", **options), app("worker", namespace=namespace)


REVOKED = ["revoked critical worker"]
RELEASE = unusual(ROOT, CLIENT, x509.DeltaCRLIndicator(1), reason=x509.ReasonFlags.remove_from_crl)
CASES = {
    "in one Secret": (
        [
            secret("shop", "worker", CLIENT.tls(ca=ROOT) | {"ca.crl": revoking(ROOT, WEB, CLIENT)}),
            app("worker"),
        ],
        REVOKED,
    ),
    "another certificate is revoked": ([*worker(CLIENT, ca=ROOT), lists(revoking(ROOT, WEB))], []),
    "nothing uses it": ([tls(WEB, ca=ROOT), lists(revoking(ROOT, WEB))], ["revoked warning tls"]),
    "its CA is stored nowhere": ([*worker(CLIENT), lists(revoking(ROOT, CLIENT))], REVOKED),
    "its verifier is in another namespace": (
        [
            *worker(CLIENT, namespace="jobs"),
            *nginx({"ca.crt": ROOT.pem, "ca.crl": revoking(ROOT, CLIENT)}),
        ],
        REVOKED,
    ),
    "the verifier has only the list of its intermediate": (
        [
            *worker(DEEP, MIDDLE, namespace="jobs"),
            *nginx(
                {
                    "ca.crt": ROOT.pem,
                    "ca.crl": revoking(ROOT) + unusual(MIDDLE, DEEP, key_id(MIDDLE)),
                }
            ),
        ],
        REVOKED,
    ),
    "its intermediate is revoked": (
        [*worker(DEEP, MIDDLE, ca=ROOT), lists(revoking(ROOT, MIDDLE))],
        REVOKED,
    ),
    "a bundle has a revoked intermediate": (
        [trust(ROOT, MIDDLE), app(maps=["trust"]), lists(revoking(ROOT, MIDDLE))],
        ["revoked warning trust"],
    ),
    "another CA of that name revokes its serial": (
        [*worker(CLIENT, ca=ROOT), lists(revoking(REKEYED, CLIENT))],
        [],
    ),
    "only the key identifier tells the CAs apart": (
        [*worker(CLIENT), lists(unusual(REKEYED, CLIENT, key_id(REKEYED)))],
        [],
    ),
    "a newer list no longer has it": (
        [*worker(CLIENT, ca=ROOT), lists(revoking(ROOT, CLIENT, days=20) + revoking(ROOT))],
        [],
    ),
    "a delta list takes it off hold": ([*worker(CLIENT, ca=ROOT), lists(RELEASE)], []),
    "a signature that cannot be checked": (
        [*worker(OF_EDWARDS, ca=EDWARDS), lists(unusual(EDWARDS, OF_EDWARDS))],
        REVOKED,
    ),
    "another tenant could have forged that": (
        [*worker(OF_EDWARDS, ca=EDWARDS), lists(unusual(EDWARDS, OF_EDWARDS), "other")],
        [],
    ),
    "or a list whose CA is stored nowhere": (
        [*worker(CLIENT), lists(revoking(REKEYED, CLIENT), "other")],
        [],
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_findings(objects, expected):
    assert found(*objects) == expected


def test_the_finding_names_nothing_in_the_lists_namespace():
    snapshot = snapshot_of(*worker(CLIENT, ca=ROOT), lists(revoking(ROOT, CLIENT), "private"))
    (finding,) = warnings(snapshot)
    assert finding.sha256 == CLIENT.sha256
    assert "Shop Root" in finding.message
    assert "private" not in finding.message


def test_a_list_that_is_too_long_to_keep_is_reported_as_not_checked(monkeypatch):
    monkeypatch.setattr(revocation, "MOST_SERIALS", 2)
    assert found(*worker(CLIENT), lists(revoking(ROOT, WEB, CLIENT))) == REVOKED
    too_long = lists(revoking(ROOT, WEB, DEEP, CLIENT))
    assert found(*worker(CLIENT), too_long) == ["chain-unchecked warning lists"]


def test_among_many_cas_of_its_name_a_lists_own_is_tried_first():
    crowd = trust(*(certs.authority("Shop Root") for _ in range(20)), namespace="crowd")
    others = crowd, *worker(CLIENT, namespace="jobs")
    crl = revoking(ROOT, CLIENT)

    assert found(*others, lists(crl), trust(ROOT)) == REVOKED
    hinted = lists(unusual(ROOT, CLIENT, key_id(ROOT)))
    assert found(*others, hinted, trust(ROOT, namespace="pki")) == REVOKED
    assert found(*others, lists(crl)) == ["chain-unchecked warning lists"]


def test_a_list_that_was_stored_without_its_serials_is_still_read():
    (crl,) = read_value(revoking(ROOT, CLIENT)).revocation_lists
    stored = msgspec.to_builtins(crl)
    assert msgspec.convert(stored, revocation.RevocationList) == crl
    del stored["serials"]
    assert msgspec.convert(stored, revocation.RevocationList).serials is None


def test_the_higher_number_is_the_newer_of_two_lists_from_one_second():
    [first] = read_value(revoking(ROOT, WEB)).revocation_lists
    older, newer = (msgspec.structs.replace(first, number=each) for each in ("9", "10"))
    assert revocation.in_force([newer, older], NOW) == [newer]
