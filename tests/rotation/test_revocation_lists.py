"""nginx rejects a client whose CA has no revocation list, once it checks any."""

import pytest

from certdash.lab.manifests import ingress, secret
from certdash.rotation.goals import NewCa, Reissue
from tests import certs
from tests.rotation.test_planner import CA, OLD, Result, app, tls, upload

CODE = "no-revocation-list"


def proxy(*listing_cas, in_use=True):
    lists = b"".join(certs.revocation_list(ca, 20) for ca in listing_cas)
    annotations = {"nginx.ingress.kubernetes.io/auth-tls-secret": "shop/clients"} if in_use else {}
    return (
        secret("shop", "clients", {"ca.crt": CA.pem, "ca.crl": lists}),
        ingress("shop", "web", "web.test", "", annotations=annotations),
    )


def codes(source, *documents):
    return Result(source, tls("ca", CA), tls("tls", OLD), app("caller", ["tls"]), *documents).codes


def test_a_new_ca_needs_confirmation_where_the_old_ones_list_is_checked():
    assert codes(NewCa(), *proxy(CA)) == {CODE}
    assert codes(NewCa(), *proxy(CA, in_use=False)) == set()
    assert codes(NewCa(), *proxy(certs.authority("Old CA"))) == set()
    assert codes(Reissue(), *proxy(CA)) == set()


@pytest.mark.parametrize("name", ["Old CA", "New CA"])
def test_a_list_from_the_new_cas_own_key_settles_it(name):
    new = certs.authority(name)
    source = upload(certs.issue("shop.test", 90, new), new)
    assert CODE in codes(source, *proxy(CA))
    assert CODE not in codes(source, *proxy(CA, new))


def test_another_intermediate_under_the_same_root_needs_a_list_too():
    middle = certs.authority("Middle", 900, CA)
    source = upload(certs.issue("shop.test", 90, middle), middle)
    assert codes(source, *proxy(CA)) == {CODE}
    assert codes(source, *proxy(CA, middle)) == set()


def test_a_revoked_certificate_is_refused_wherever_its_list_is_stored():
    middle = certs.authority("Middle", 900, CA)
    new = certs.issue("shop.test", 90, middle)

    def with_list(ca, *pairs):
        listed = certs.revocation_list(ca, 20, revoked=[p.cert.serial_number for p in pairs])
        return codes(upload(new, middle), secret("pki", "list", {"ca.crl": listed}))

    assert with_list(middle, new) == with_list(CA, middle) == {"unsafe-plan"}
    assert with_list(CA, OLD) == set()
    assert with_list(certs.authority("Middle"), new) == set()  # another key made it
