import pytest
from cryptography import x509

from certdash.discovery.snapshot import Consumer, Ref, Snapshot
from certdash.pki import roots, signatures
from certdash.pki.certificates import parse_certificate
from certdash.pki.chains import id_of
from certdash.rules.blast import Affected, BlastRadii, BlastRadius
from tests import odd_certs as odd
from tests.certs import authority, issue, rsa_key
from tests.snapshots import bundle, evaluate, found, mounted, pair

pytestmark = pytest.mark.filterwarnings("ignore")
ROOT = authority("Root")


def limit_of(location, *others, **options):
    return evaluate(location, *others, **options).statuses[location.identity].limited_by


@pytest.fixture
def verifications(monkeypatch):
    calls, verify = [], signatures._verify
    monkeypatch.setattr(signatures, "_verify", lambda *pair: calls.append(pair) or verify(*pair))
    return calls


def namesakes(count, identifiers):
    """CAs that are all called "ca", and a leaf of each."""
    bare = {} if identifiers else {"extensions": [x509.BasicConstraints(True, None)]}
    cas = [authority("ca", **bare) for _ in range(count)]
    return cas, [issue("a", 90, ca, extensions=None if identifiers else []) for ca in cas]


@pytest.mark.parametrize("identifiers", [True, False])
def test_links_go_by_signature_across_namespaces(identifiers):
    cas, leaves = namesakes(12, identifiers)
    locations = [pair(leaf, name=str(number)) for number, leaf in enumerate(leaves)]
    issuers = evaluate(*locations, bundle(*cas[1:], namespace="elsewhere")).issuers
    assert issuers == {leaf.sha256: id_of(leaf.issuer.parsed) for leaf in leaves[1:]}


@pytest.mark.parametrize("identifiers", [True, False])
def test_cas_of_one_name_cost_no_more_checks_than_there_are_certificates(
    identifiers, verifications
):
    cas, leaves = namesakes(40, identifiers)
    locations = [pair(leaf, namespace=str(number)) for number, leaf in enumerate(leaves)]
    locations += [bundle(ca, namespace=str(number)) for number, ca in enumerate(cas)]
    assert len(evaluate(*locations).issuers) == 40
    assert len(verifications) == 80
    evaluate(*locations)
    assert len(verifications) == 80


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr("certdash.pki.budget.NAMESPACE_TRIES", 10)


def test_blind_tries_are_bounded_and_what_they_miss_is_not_green(verifications, small_budget):
    (cas, _), (_, [orphan]) = namesakes(20, False), namesakes(1, False)
    held = bundle(*cas, namespace="a"), pair(orphan, namespace="b")
    assert found(*held) == ["chain-unchecked warning tls"]
    assert len(verifications) == len(cas) + 10


def test_a_ca_that_is_stored_before_its_leaf_takes_no_search(small_budget):
    cas, leaves = namesakes(30, False)
    held = zip(cas, leaves, strict=True)
    assert found(*(pair(*each, name=each[1].sha256, format="kubeconfig") for each in held)) == []


def test_a_search_that_tried_every_ca_is_no_finding():
    (cas, _), (_, [orphan]) = namesakes(20, False), namesakes(1, False)
    assert found(bundle(*cas, namespace="a"), pair(orphan, namespace="b")) == []


@pytest.mark.parametrize("home", ["team", "pki"])
@pytest.mark.parametrize("same_key_id", [False, True])
def test_one_namespace_cannot_use_up_the_tries_of_another(home, same_key_id, small_budget):
    marks = [x509.SubjectKeyIdentifier(b"same")] if same_key_id else []
    named = [x509.AuthorityKeyIdentifier(b"same", None, None)] if same_key_id else []

    def new_ca(days):
        return authority("ca", days, extensions=[x509.BasicConstraints(True, None), *marks])

    ca, crowd = new_ca(3), [new_ca(900) for _ in range(40)]
    leaf = issue("web", 90, ca, extensions=named)
    orphans = [issue(str(number), 90, new_ca(900), extensions=named) for number in range(3)]
    findings = found(
        *(pair(each, name="orphan", namespace="crowd") for each in orphans),
        bundle(*crowd, ca, name="crowd", namespace="crowd"),
        pair(leaf, name="copy", namespace="crowd"),
        pair(leaf, name="web", namespace="team"),
        bundle(ca, name="ca", namespace=home),
    )
    assert "chain-expires-first critical web" in findings
    assert {each for each in findings if "unchecked" in each} == {"chain-unchecked warning orphan"}


def test_a_ca_in_another_cluster_limits_a_leaf_here():
    middle = authority("Middle", 20, ROOT)
    location = pair(issue("a", 90, middle))
    assessment = evaluate(location, known_cas=[middle.parsed, ROOT.parsed, authority("B").parsed])
    assert assessment.statuses[location.identity].limited_by == middle.sha256
    assert assessment.issuers[middle.sha256] == id_of(ROOT.parsed)


def test_sha1_is_linked_and_called_weak():
    old = authority("Old", 20, key=rsa_key())
    ca, leaf = (parse_certificate(odd.with_sha1(each)) for each in (old, issue("a", 90, old)))
    assert found(pair(leaf), bundle(ca)) == [
        "chain-expires-first warning tls",
        "expiring warning trust",
        "weak-key warning tls",
    ]


def test_a_leaf_named_like_its_ca_and_a_ca_without_extensions():
    ca = issue("", 20, extensions=[])
    assert limit_of(pair(issue("", 90, ca, extensions=[])), bundle(ca)) == ca.sha256


def test_a_root_renewed_with_its_key_gives_the_better_path():
    old = authority("Twin", -1)
    leaf = issue("a", 90, old)
    assert found(pair(leaf), bundle(old, authority("Twin", key=old.key))) == ["expired info trust"]
    assert found(pair(leaf), bundle(old), known_cas=[authority("Twin", key=old.key).parsed]) == [
        "expired critical trust"
    ]


def test_a_renewed_intermediate_does_not_help_a_server_that_sends_the_old_one():
    old = authority("Middle", 5, ROOT)
    renewed = bundle(authority("Middle", 900, ROOT, key=old.key), ROOT)
    leaf = issue("a", 90, old)
    assert limit_of(pair(leaf, old), renewed) == old.sha256
    assert limit_of(pair(leaf), renewed, bundle(old, name="old")) == leaf.sha256


def test_an_expired_cross_signature_is_harmless_where_the_root_itself_is_known(monkeypatch):
    cross = authority("Root", -5, authority("Elder", -5), key=ROOT.key)
    middle = authority("Middle", 900, ROOT)
    served = pair(issue("a", 90, middle), middle, cross)
    assert found(served) == ["chain-expires-first critical tls"]
    assert found(served, bundle(ROOT)) == ["expired info tls"]
    monkeypatch.setattr(roots, "_public_keys", lambda: {ROOT.parsed.key_sha256})
    assert found(served) == ["expired info tls"]


@pytest.mark.parametrize("forged_by", ["a stranger", "a stored CA"])
def test_another_namespace_cannot_prolong_a_ca_by_putting_its_key_in_a_certificate(forged_by):
    root, forger = authority("Ending", 5), authority("Forger")
    middle = authority("Middle", 4, ROOT)
    forged = [authority(ca.parsed.label, 3000, forger, key=ca.key) for ca in (root, middle)]
    elsewhere = bundle(*forged, *[forger] * (forged_by == "a stored CA"), namespace="other")
    under_root, under_middle = pair(issue("a", 90, root)), pair(issue("b", 90, middle))
    assert limit_of(under_root, bundle(root, namespace="pki"), elsewhere) == root.sha256
    assert limit_of(under_middle, bundle(middle), elsewhere) == middle.sha256
    renewed = bundle(authority("Middle", 900, ROOT, key=middle.key), ROOT, namespace="pki")
    assert limit_of(under_middle, bundle(middle), renewed) == under_middle.certificates[0].sha256


def test_a_cross_signature_prolongs_a_root_in_the_namespace_that_stores_it():
    old = authority("Old", 5)
    leaf = issue("a", 90, old)
    trusted = bundle(old, authority("Old", 900, ROOT, key=old.key), ROOT)
    assert limit_of(pair(leaf), trusted) == leaf.sha256
    assert limit_of(pair(leaf, namespace="other"), trusted) == old.sha256


def test_cas_that_sign_each_other():
    a, b = authority("A"), authority("B")
    crossed = authority("A", 50, b, key=a.key), authority("B", 40, a, key=b.key)
    assert limit_of(pair(issue("a", 90, a), *crossed)) == crossed[1].sha256


def radius(of, *snapshots):
    cas = [c for s in snapshots for held in s.locations for c in held.certificates if c.is_ca]
    assessments = [evaluate(*snapshot.locations, known_cas=cas) for snapshot in snapshots]
    return BlastRadii(snapshots, assessments).of(of.sha256)


def test_the_blast_radius_reaches_through_intermediates_and_clusters():
    middle = authority("Middle", 900, ROOT)
    shop, hook, other = issue("a", 90, middle), issue("b", 90, ROOT), issue("c")
    ingress = Consumer(Ref("Ingress", "shop", "front"), "ingress-tls", hosts=("a",))
    webhook = Consumer(Ref("ValidatingWebhookConfiguration", "", "check"), "webhook")
    east = Snapshot("east", (pair(shop, middle, consumers=(ingress,)), pair(other, name="other")))
    west = Snapshot("west", (pair(hook, consumers=mounted()), bundle(ROOT, consumers=(webhook,))))
    front = Affected("east", "Ingress", "shop", "front")
    assert radius(ROOT, east, west) == BlastRadius(
        tuple(sorted([shop.sha256, hook.sha256])),
        (front, Affected("west", "Deployment", "shop", "web")),
        ("a",),
        (Affected("west", "ValidatingWebhookConfiguration", "", "check"),),
    )
    assert radius(middle, east, west) == BlastRadius((shop.sha256,), (front,), ("a",))
    assert radius(shop, east, west) == BlastRadius((), (front,), ("a",))
    assert radius(other, east, west) == BlastRadius()


def test_nothing_fails_with_a_spare_root():
    old = authority("Twin", 5)
    trusting = bundle(
        old, authority("Twin", key=old.key), *roots.public_roots(), consumers=mounted()
    )
    snapshot = Snapshot("", (pair(issue("a", 90, old), consumers=mounted()), trusting))
    assert radius(old, snapshot) == radius(roots.public_roots()[0], snapshot) == BlastRadius()
