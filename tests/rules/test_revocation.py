import base64
import datetime as dt

import pytest

from certdash.lab.manifests import ingress, secret, workload
from certdash.pki.reading import read_value
from certdash.rules.assess import assess
from certdash.rules.types import Policy
from tests.certs import authority, revocation_list, rsa_key
from tests.discovery.builders import location, routes, snapshot_of
from tests.snapshots import NOW

CA = authority("Clients")


def evaluated(value, *others, **options):
    snapshot = snapshot_of(secret("shop", "clients", {"ca.crl": value}), *others)
    assessment = assess(snapshot, NOW, **options)
    (status,) = assessment.statuses.values()
    return status, [f"{each.code} {each.severity}" for each in assessment.findings]


@pytest.mark.parametrize("encoding", ["PEM", "DER"])
@pytest.mark.parametrize("wrap", [bytes, base64.b64encode])
def test_a_list_is_read(encoding, wrap):
    contents = read_value(wrap(revocation_list(CA, 9, number=7, revoked=[5, 6], encoding=encoding)))
    (crl,) = contents.revocation_lists
    assert (crl.issuer, crl.number, crl.revoked, contents.problems) == ("CN=Clients", "7", 2, ())
    assert crl.next_update - crl.this_update == dt.timedelta(days=30)


@pytest.mark.parametrize("encoding", ["PEM", "DER"])
def test_a_list_that_is_cut_short_is_unreadable(encoding):
    assert evaluated(revocation_list(CA, 9, encoding=encoding)[:-40])[1] == ["unreadable warning"]


@pytest.mark.parametrize(
    ("days", "lifetime", "expected"),
    [
        (-2, 30, ["expired critical"]),
        (1, 30, ["expiring critical"]),
        (8, 30, ["expiring warning"]),
        (20, 30, []),
        (25, 365, ["expiring warning"]),
        (0.5, 3, []),  # when Vault rebuilds its list
        (0.3, 3, ["expiring warning"]),
        (0.3, 1, []),
        (-0.01, 1, ["expired critical"]),
        (40, 30, ["not-yet-valid warning"]),
    ],
)
def test_it_is_evaluated_by_its_next_update(days, lifetime, expected):
    status, findings = evaluated(revocation_list(CA, days, lifetime))
    assert findings == expected
    assert abs(status.expires_at - NOW - dt.timedelta(days=days)) < dt.timedelta(hours=1)


def test_a_policy_does_not_make_a_fresh_list_warn():
    fresh = revocation_list(CA, 6, 7)
    assert evaluated(fresh, policy_for=lambda _: Policy(warning_days=60))[1] == []


def test_only_the_newest_list_of_each_ca_counts():
    old, new = revocation_list(CA, -5), revocation_list(CA, 25, number=2)
    assert evaluated(old + new)[1] == []
    assert evaluated(new + revocation_list(authority("Other"), -5))[1] == ["expired critical"]


def test_a_list_stored_with_its_ca_sets_the_expiry():
    status, findings = evaluated(CA.pem + revocation_list(CA, -1))
    assert (status.primary, findings) == (CA.sha256, ["expired critical"])
    assert status.expires_at < NOW


@pytest.mark.parametrize("options", [{}, {"key": rsa_key()}], ids=["ec", "rsa"])
def test_a_list_must_be_signed_by_the_ca_of_its_name_that_it_is_stored_with(options):
    signer = authority("Clients", **options)
    crl = revocation_list(signer, 25)

    assert evaluated(CA.pem + crl)[1] == ["untrusted-certificate warning"]
    assert evaluated(signer.pem + crl)[1] == []
    assert evaluated(CA.pem + signer.pem + crl)[1] == []
    assert evaluated(CA.pem + crl + revocation_list(CA, 26))[1] == []
    assert evaluated(authority("Other").pem + crl)[1] == []


def test_a_foreign_list_is_found_among_many_cas():
    cas = [authority(f"Team {number}") for number in range(12)]
    healthy = b"".join(each.pem + revocation_list(each, 25) for each in cas)
    foreign = CA.pem + revocation_list(authority("Clients"), 25)

    assert evaluated(healthy)[1] == []
    assert evaluated(healthy + foreign)[1] == ["untrusted-certificate warning"]


def test_too_many_lists_and_cas_of_one_name_are_reported_as_not_checked():
    cas = [authority("Clients") for _ in range(9)]
    stored, foreign = b"".join(each.pem for each in cas), revocation_list(CA, 25)

    assert evaluated(stored + b"".join(revocation_list(each, 25) for each in cas))[1] == []
    assert evaluated(stored + foreign)[1] == ["untrusted-certificate warning"]
    assert evaluated(stored + foreign + revocation_list(CA, 26))[1] == ["chain-unchecked warning"]


def test_pods_and_ingress_nginx_are_consumers_and_nginx_needs_pem():
    route = ingress("shop", "web", "web.test", "")
    route["metadata"]["annotations"] = {"nginx.ingress.kubernetes.io/auth-tls-secret": "clients"}
    pods = workload("shop", "app", {"clients": "/tls"})
    der = revocation_list(CA, 20, encoding="DER")
    snapshot = snapshot_of(secret("shop", "clients", {"ca.crl": der}), route, pods)
    assert routes(location(snapshot, "clients", "ca.crl")) == {
        ("Ingress shop/web", "ingress-client-ca"),
        ("Deployment shop/app", "volume"),
    }
    assert evaluated(der, pods)[1] == []
    # ingress-nginx also needs a ca.crt there.
    assert evaluated(der, route)[1] == ["load-refused critical", "missing-secret warning"]
    assert evaluated(revocation_list(CA, 20), route)[1] == ["missing-secret warning"]
