"""One tenant's costly objects. These count operations, with budgets made small."""

import datetime as dt
import random
import threading

import pytest
from asn1crypto import core, parser
from asn1crypto import x509 as asn1_x509
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12
from msgspec.structs import replace

from benchmarks import costly
from certdash.discovery.snapshot import Ref
from certdash.kube.client import connect
from certdash.kube.reading import read_cluster
from certdash.kube.targets import Target
from certdash.lab.manifests import b64, config_map, ingress, manifest, secret, service, workload
from certdash.pki import budget, keys, names, signatures
from certdash.pki.budget import Ledger
from certdash.pki.certificates import parse_certificate
from certdash.pki.keystores import derivation
from certdash.rotation.goals import NewCa, Reissue, Replace
from certdash.rules.assess import assess
from tests.certs import authority, issue
from tests.discovery.test_keystores import naming
from tests.discovery.test_watching import Following, follow  # noqa: F401
from tests.rotation.test_planner import Manifests, Result
from tests.rules.test_trust import verifications  # noqa: F401

NOW = dt.datetime.now(dt.UTC)


def findings(*documents):
    found = assess(Manifests(documents).snapshot("test"), NOW).findings
    return [(f.ref.namespace, f.ref.name, f.code, f.severity) for f in found]


def of_the_tenant(*documents):
    """Its findings, once it is seen that the neighbour's are as they were."""
    found = findings(*costly.neighbour(), *documents)
    assert [each for each in found if each[0] == "shop"] == findings(*costly.neighbour()) != []
    return [each[1:] for each in found if each[0] != "shop"]


@pytest.fixture
def small(monkeypatch):
    """A bundle of 15 takes 16,000."""
    monkeypatch.setattr(budget, "OBJECT_WORK", 30_000)
    monkeypatch.setattr(budget, "NAMESPACE_WORK", 30_000)


def test_many_keystores_cost_one_budget_and_only_once(monkeypatch):
    monkeypatch.setattr(budget, "OBJECT_WORK", 40_000)
    rounds, real = [], derivation.hashlib.pbkdf2_hmac
    monkeypatch.setattr(
        derivation.hashlib, "pbkdf2_hmac", lambda *args: rounds.append(args[3]) or real(*args)
    )
    documents = costly.keystores(1, rounds=13_000)
    first, spent = of_the_tenant(*documents), sum(rounds)
    assert first == [("stores-0", "locked-keystore", "warning")] * 24
    assert 0 < spent <= 40_000
    assert of_the_tenant(*documents) == first and sum(rounds) == spent


def test_past_its_budget_an_object_is_a_finding_and_no_plan_passes_over_it(small):
    large = costly.full_bundles(1, each=40)
    assert of_the_tenant(*large) == [("bundle-000", "over-budget", "warning")]
    target = Ref("Secret", costly.TENANT, "bundle-000")
    (refusal,) = Result(Replace(target, Reissue()), *large).plan.refusals
    assert "far more certificates" in refusal.message
    in_use = (*costly.neighbour(), *large, workload(costly.TENANT, "app", {"bundle-000": "/ca"}))
    assert Result(Reissue(), *in_use).codes == Result(NewCa(), *costly.neighbour()).codes == set()
    assert Result(NewCa(), *in_use).codes == {"unknown-holder"}


def test_past_a_namespaces_budget_only_its_large_objects_are_left_unread(small):
    ordinary = secret(costly.TENANT, "web", issue("web", -1).tls())
    elsewhere = config_map("other", "bundle", {"ca": bundle_of(15)})
    assert of_the_tenant(*costly.full_bundles(4, each=15), ordinary, elsewhere) == [
        ("web", "expired", "critical"),
        ("bundle-002", "over-budget", "warning"),
        ("bundle-003", "over-budget", "warning"),
    ]


def bundle_of(count):
    return b"".join(authority(f"CA {n}").pem for n in range(count))


def test_what_was_not_read_is_not_called_unloadable(small):
    large = secret("t", "web", issue("web.test").tls() | {"ca.crt": bundle_of(40)})
    found = of_the_tenant(large, ingress("t", "web", "web.test", "web"))
    assert found == [("web", "over-budget", "warning")]


@pytest.mark.parametrize("large", ["hook", "tls", "other"])
def test_a_webhook_is_not_called_broken_for_what_was_not_read(small, large):
    ca, padding = authority(), {large: bundle_of(40)}
    signer = authority("Wrong") if large == "other" else ca
    config = {"service": {"namespace": "t", "name": "app"}}
    config["caBundle"] = b64(ca.pem + padding.get("hook", b""))
    hooks = {"webhooks": [{"name": "a.test", "clientConfig": config}]}
    found = of_the_tenant(
        manifest("ValidatingWebhookConfiguration", "", "hook", hooks),
        service("t", "app", "app"),
        workload("t", "app", {"tls": "/tls", "other": "/metrics"}),
        *(
            secret("t", name, pair.tls() | ({"more": padding[name]} if name in padding else {}))
            for name, pair in (("tls", issue("app.t.svc", 90, signer)), ("other", issue("metrics")))
        ),
    )
    real = [("hook", "untrusted-webhook", "critical")] if large == "other" else []
    assert found == [*real, (large, "over-budget", "warning")]


def test_a_value_whose_changes_are_held_back_is_not_compared_with_others():
    pair = secret("t", "tls", issue("app", 90, authority()).tls())
    app = workload("t", "app", {"tls": "/tls"}, {"ca": "/ca"})
    snapshot = Manifests([pair, config_map("t", "ca", {"ca.crt": authority().pem}), app]).snapshot(
        ""
    )
    assert {each.code for each in assess(snapshot, NOW).findings} == {"untrusted-certificate"}
    held = tuple(
        replace(each, locked=True, over_budget="changes") if each.ref.name == "ca" else each
        for each in snapshot.locations
    )
    found = assess(replace(snapshot, locations=held), NOW).findings
    assert {each.code for each in found} == {"over-budget"}


def test_cheap_keystores_neither_use_a_namespaces_budget_nor_need_it(small):
    def user(name):
        pair, password = issue(name), b"of the user"
        cipher = serialization.PrivateFormat.PKCS12.encryption_builder().kdf_rounds(2048)
        cipher = cipher.key_cert_algorithm(pkcs12.PBES.PBESv2SHA256AndAES256CBC).build(password)
        store = pkcs12.serialize_key_and_certificates(b"user", pair.key, pair.cert, None, cipher)
        return secret(costly.TENANT, name, {"user.p12": store, "user.password": password})

    users = [user(f"{side}{n}") for side in "az" for n in range(6)]
    found = of_the_tenant(*users[:6], *costly.full_bundles(3, each=15), *users[6:])
    assert found == [("bundle-002", "over-budget", "warning")]


def test_copies_of_a_bundle_cost_little(small):
    value = bundle_of(15)
    assert of_the_tenant(*(config_map("t", f"c{n:02}", {"ca": value}) for n in range(12))) == []


def test_a_pods_variables_are_charged_to_its_own_namespace(small):
    def app(namespace, name):
        found = workload(namespace, name)
        env = [{"name": "CA", "value": bundle_of(15).decode()}]
        found["spec"]["template"]["spec"]["containers"][0]["env"] = env
        return found

    assert of_the_tenant(*(app("t", name) for name in "abc"), app("u", "d")) == [
        ("c", "over-budget", "warning")
    ]


def test_too_many_small_objects_are_a_gap_in_their_namespace(monkeypatch):
    monkeypatch.setattr(budget, "NAMESPACE_OBJECTS", 3)
    assert of_the_tenant(*costly.namesakes(5)) == [("", "scan-incomplete", "warning")]


@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_the_ledger_comes_to_the_verdicts_of_a_scan(seed, monkeypatch):
    monkeypatch.setattr(budget, "NAMESPACE_WORK", 100)
    monkeypatch.setattr(budget, "FREE_WORK", 10)
    chance, account, objects, admitted = random.Random(seed), ("Secret", "t"), {}, {}

    def read(ledger, name):
        meter = ledger.meter_for(account, name)
        meter.note(objects[name], objects[name] * meter.is_admitted)
        ledger.enter(account, name, meter)
        return meter.is_admitted

    watch = Ledger()
    for name in chance.choices("abcdefgh", k=30):
        if chance.random() < 0.3:
            objects.pop(name, None), admitted.pop(name, None), watch.forget(account, name)
        else:
            objects[name] = chance.choice([10, 40, 70])
            admitted[name] = read(watch, name)
        while wrong := watch.misjudged():
            admitted[wrong[0][1]] = read(watch, wrong[0][1])
        scan = Ledger()
        assert admitted == {name: read(scan, name) for name in sorted(objects)}


@pytest.mark.parametrize(
    "make",
    [
        lambda count: costly.cross_signed(1, each=count),
        costly.namesakes,
        lambda count: costly.namesakes(count, identifiers=False),
    ],
    ids=["cross-signed", "namesakes", "without key ids"],
)
def test_a_scan_and_a_change_of_ca_check_each_signature_a_few_times(make, verifications):  # noqa: F811
    documents = make(60)
    assert of_the_tenant(*documents) == []
    result = Result(NewCa(), *costly.neighbour(), *documents)
    assert result.codes == set() and len(result.plan.phases) == 3
    assert len(verifications) < 60 * 6


@pytest.mark.parametrize("with_its_key_id", [True, False])
def test_imitations_of_an_outside_ca_leave_other_namespaces_quiet(with_its_key_id):
    outside = authority("Outside")
    key_id = [x509.SubjectKeyIdentifier(outside.parsed.key_id)] * with_its_key_id
    imitations = [authority("Outside", extensions=[*costly.BARE, *key_id]) for _ in range(120)]
    crowd = config_map("crowd", "cas", {"ca.crt": b"".join(each.pem for each in imitations)})
    assert findings(secret("shop", "tls", issue("a", 90, outside).tls()), crowd) == []


def test_a_plan_finds_what_its_ca_signed_where_a_scans_search_gives_up(monkeypatch):
    monkeypatch.setattr(budget, "NAMESPACE_TRIES", 0)
    ca = authority("ca", extensions=costly.BARE)
    mine, theirs = (issue(name, 90, ca, extensions=[]) for name in ("mine", "theirs"))
    documents = [
        *costly.namesakes(12, identifiers=False),
        config_map("shop", "trust", {"ca": ca.pem}),
        secret("shop", "tls", mine.tls()),
        secret("far", "tls", theirs.tls()),
    ]
    assert ("far", "tls", "chain-unchecked", "warning") in findings(*documents)
    result = Result(NewCa(), *documents)
    assert ("far", "tls") in {
        (s.action.obj.ref.namespace, s.action.obj.ref.name) for s in result.steps
    }


def test_comparing_with_a_crowded_bundle_is_bounded(monkeypatch, verifications):  # noqa: F811
    monkeypatch.setattr(budget, "OBJECT_WORK", 100_000)
    monkeypatch.setattr(budget, "NAMESPACE_TRIES", 0)
    found = assess(Manifests(costly.mounted_namesakes(30, crowd=30)).snapshot("t"), NOW).findings
    assert sum(each.about == "bundles" for each in found) == 14
    assert len(verifications) < 30 * 22


def test_no_signature_is_checked_with_a_huge_exponent(monkeypatch):
    used, real = [], signatures._scheme
    monkeypatch.setattr(signatures, "_scheme", lambda *args: used.append(args) or real(*args))
    found = findings(*costly.huge_keys(1, each=2))
    assert (costly.TENANT, "keys-0", "chain-unchecked", "warning") in found
    assert len(used) == 2  # each certificate, with the one key that is merely long


@pytest.mark.parametrize("oid", ["1.2.840.113549.1.3.1", "1.2.840.10046.2.1"])
def test_a_diffie_hellman_key_is_never_loaded(oid, monkeypatch):
    def sequence(*parts):
        return parser.emit(0, 1, 16, b"".join(parts))

    def number(value):
        return core.Integer(value).dump()

    prime = 2**9689 - 1  # testing it takes about a minute
    kind = sequence(core.ObjectIdentifier(oid).dump(), sequence(number(prime), number(2)))
    public = sequence(kind, parser.emit(0, 0, 3, b"\0" + number(5)))
    old = issue().der
    own = asn1_x509.Certificate.load(old)["tbs_certificate"]["subject_public_key_info"].dump()
    signed, *rest = signatures.der.children(old)
    der = sequence(sequence(signatures.der.content(signed).replace(own, public)), *rest)
    for loader in ("load_der_public_key", "load_der_private_key"):
        monkeypatch.setattr(keys.serialization, loader, pytest.fail)
    certificate = parse_certificate(der)
    assert (certificate.label, certificate.key_type) == ("example.test", "unknown")
    assert not signatures.key_signed(certificate, certificate)
    private = sequence(number(0), kind, parser.emit(0, 0, 4, number(5)))
    assert keys.fingerprint_of_der(private) is None


def test_each_host_and_name_is_looked_at_once(monkeypatch):
    calls, real = [], names.canonical
    monkeypatch.setattr(names, "canonical", lambda name: calls.append(1) or real(name))
    assert of_the_tenant(*costly.many_names(1, each=200)) == [
        ("names-0", "name-mismatch", "warning")
    ]
    assert len(calls) <= 400


def over_budget(snapshot):
    return {each.ref.name for each in snapshot.locations if each.over_budget}


def test_a_watch_agrees_with_a_scan_as_large_objects_come_and_go(lab, namespace, follow, small):  # noqa: F811
    following = follow()
    for name in "cba":
        lab.create(secret(namespace, name, {"ca.crt": bundle_of(15)}))
    following.until(lambda seen: over_budget(seen) == {"c"} and len(seen.locations) == 4)
    client = connect(Target(str(lab.kubeconfig)))
    assert over_budget(read_cluster(client, [namespace])) == {"c"}
    client.close()
    lab.call("DELETE", lab.path("Secret", namespace, "a"))
    following.until(lambda seen: not over_budget(seen) and len(seen.locations) == 3)


@pytest.mark.parametrize("holder", ["stores", "other"])
def test_a_watch_goes_on_while_a_keystore_is_opened(lab, namespace, monkeypatch, holder):
    began, finish, real = threading.Event(), threading.Event(), derivation.pkcs5_key

    def slow(function, password, *rest):
        if password == namespace:
            began.set()
            finish.wait(60)
        return real(function, password, *rest)

    monkeypatch.setattr(derivation, "pkcs5_key", slow)
    java, late, neighbour = issue("java"), issue("late"), f"{namespace}-b"
    lab.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": neighbour}})
    lab.create(secret(namespace, "other", {"password": namespace}))
    following = Following(connect(Target(str(lab.kubeconfig))), namespace, neighbour)
    following.thread.start()
    try:
        following.until(lambda seen: True)
        data = {"p12": java.pkcs12(namespace)} | {"password": namespace * (holder == "stores")}
        lab.create(secret(namespace, "stores", data, **naming(f"{holder}/password")))
        assert began.wait(60)
        lab.create(secret(neighbour, "late", late.tls()))
        following.until(lambda seen: holds(seen, late))
        assert not any(holds(seen, java) for seen in following.seen)
        finish.set()
        following.until(lambda seen: holds(seen, java))
    finally:
        finish.set()
        following.end()
        lab.call("DELETE", f"/api/v1/namespaces/{neighbour}")


def holds(snapshot, issued):
    return any(issued.parsed in each.certificates for each in snapshot.locations)
