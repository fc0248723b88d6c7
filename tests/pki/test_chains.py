import datetime as dt
import itertools
from ipaddress import ip_network

import pytest
from cryptography import x509

from certdash.pki import chains, names
from certdash.pki.certificates import parse_certificate
from tests.certs import authority, issue

NOW = dt.datetime.now(dt.UTC)


def parsed(*issued):
    return tuple(each.parsed for each in issued)


def test_a_ca_of_the_same_name_did_not_sign_it(family):
    assert chains.signed_by(family.leaf.parsed, family.middle.parsed)
    assert not chains.signed_by(family.leaf.parsed, authority("Middle CA").parsed)
    assert not chains.signed_by(family.leaf.parsed, authority("B", key=family.middle.key).parsed)


def test_any_order_is_put_right(family):
    chain, stranger = parsed(family.leaf, family.middle, family.root), authority("Other").parsed
    for order in itertools.permutations((*chain, stranger, chain[1])):
        assert chains.order_chain(order) == (*chain, stranger)


def test_the_leaf_of_a_chain_of_cas_is_the_lowest(family):
    assert chains.find_leaf(parsed(family.root, family.middle)) == family.middle.parsed


def test_trust(family):
    chain = parsed(family.leaf, family.middle)
    assert chains.is_trusted(chain, parsed(authority("Root CA"), family.root), NOW)
    assert chains.is_trusted(chain[:1], parsed(family.middle), NOW)
    assert chains.is_trusted(chain[:1], chain[:1], NOW)
    assert not chains.is_trusted(chain[:1], parsed(family.root), NOW)
    assert not chains.is_trusted((*chain, family.root.parsed), (), NOW)
    assert not chains.is_trusted(chain, parsed(family.root), NOW + dt.timedelta(days=91))


def test_an_expired_ca_trusts_nothing_but_its_renewal_does():
    old = authority(days=-1)
    leaf = parsed(issue(issuer=old))
    assert not chains.is_trusted(leaf, parsed(old), NOW)
    assert chains.is_trusted(leaf, parsed(old), None)
    assert chains.is_trusted(leaf, parsed(old, authority(key=old.key)), NOW)


def test_an_issuer_is_held_to_its_constraints():
    not_a_ca = issue("plain")
    assert not chains.is_trusted(parsed(issue(issuer=not_a_ca)), parsed(not_a_ca), NOW)

    shallow = authority(extensions=[x509.BasicConstraints(True, 0)])
    middle = authority("Middle", issuer=shallow)
    assert chains.is_trusted(parsed(issue(issuer=shallow)), parsed(shallow), NOW)
    assert not chains.is_trusted(parsed(issue(issuer=middle), middle), parsed(shallow), NOW)

    limits = x509.NameConstraints([x509.DNSName("corp.test")], [x509.DNSName("hr.corp.test")])
    narrow = authority(extensions=[x509.BasicConstraints(True, None), limits])
    for host, allowed in {
        "a.corp.test": True,
        "acorp.test": False,
        "a.hr.corp.test": False,
    }.items():
        assert chains.is_trusted(parsed(issue(host, 9, narrow)), parsed(narrow), NOW) == allowed


def test_every_network_of_a_name_constraint_counts():
    def subtrees(*networks):
        return [x509.IPAddress(ip_network(each)) for each in networks]

    permitted = subtrees("fd00::/8", "10.1.2.0/24", *(f"10.{n}.0.0/16" for n in range(1, 200, 2)))
    excluded = subtrees(*(f"10.3.{n}.0/24" for n in range(100)))
    limits = x509.NameConstraints(permitted, excluded)
    narrow = authority(extensions=[x509.BasicConstraints(True, None), limits]).parsed
    inside = ["10.1.0.0", "10.1.3.0", "10.3.100.0", "10.199.255.255", "fd00::1", "a.test"]
    outside = ["10.0.255.255", "10.2.0.0", "10.3.99.255", "10.200.0.0", "fe00::", "::10.1.0.0"]
    assert chains.forbidden_names(narrow, inside + outside) == outside


def test_a_network_with_host_bits_still_constrains():
    trees = [x509.IPAddress(ip_network("10.0.0.0/8")), x509.DNSName("Corp.test")]
    tidy = authority(extensions=[x509.NameConstraints(trees, None)]).parsed.der
    odd = parse_certificate(tidy.replace(bytes([10, 0, 0, 0, 255]), bytes([10, 0, 0, 9, 255])))
    wanted = ["10.0.0.1", "11.0.0.1", "a.corp.test", "a.test"]
    assert chains.forbidden_names(odd, wanted) == ["11.0.0.1", "a.test"]


@pytest.mark.parametrize(
    ("pattern", "host", "expected"),
    [
        ("a.test", "A.Test.", True),
        ("*.a.test", "b.a.test", True),
        ("*.a.test", "*.a.test", True),
        ("*.a.test", "a.test", False),
        ("*.a.test", "c.b.a.test", False),
        ("b*.a.test", "bb.a.test", False),
        ("*", "localhost", False),
        ("*.0.0.1", "10.0.0.1", False),
        ("2001:db8::1", "[2001:DB8:0::1]", True),
        ("xn--bcher-kva.test", "bücher.test", True),
        ("", "", False),
    ],
)
def test_covers(pattern, host, expected):
    assert names.covers(pattern, host) == expected
