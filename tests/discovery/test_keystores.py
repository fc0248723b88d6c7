"""Keystores open with the passwords that the cluster gives, and no password is kept."""

import datetime as dt
import json
import pickle
import random
from contextlib import closing

import pytest

from certdash.discovery import passwords
from certdash.discovery.annotations import Assignment
from certdash.discovery.history import carry_over
from certdash.discovery.manifests import Manifests
from certdash.discovery.snapshot import Declared, Gap, Ref
from certdash.kube.client import connect
from certdash.kube.errors import Unreachable
from certdash.kube.reading import ClusterReader
from certdash.kube.targets import Target
from certdash.lab.manifests import b64, config_map, manifest, secret, workload
from certdash.pki import budget
from certdash.pki.keystores import ciphers
from certdash.rules.assess import assess
from tests import certs
from tests.discovery.builders import ca, controlled_by, custom, location, running_pod
from tests.discovery.test_watching import follow  # noqa: F401

PASSWORD = "s3cr=t&w0rd"
EXPIRED = certs.issue("java.test", -3, ca())
STORE = EXPIRED.pkcs12(PASSWORD)
NOW = dt.datetime.now(dt.UTC)
HOLDER = secret("shop", "other", {"db": "wrong", "value": PASSWORD})
FROM_HOLDER = {"secretKeyRef": {"name": "other", "key": "value"}}
OPTION = f"-Djavax.net.ssl.keyStorePassword={PASSWORD}"


def stores(value=STORE, namespace="shop", beside=None, **meta):
    return secret(namespace, "stores", {"keystore.p12": value, **(beside or {})}, **meta)


def app(namespace="shop", secrets=None, config_maps=None, name="app", **container):
    found = workload(namespace, name, {"stores": "/stores", **(secrets or {})}, config_maps)
    found["spec"]["template"]["spec"]["containers"][0] |= container
    return found


def naming(where):
    return {"annotations": {"certdash.io/password-from": where}}


def certificate(**pkcs12):
    spec = {"secretName": "stores", "keystores": {"pkcs12": {"create": True, **pkcs12}}}
    return custom("cert-manager.io/v1", "Certificate", "shop", "java", spec)


def read(*documents):
    manifests = Manifests()
    manifests.add("test", json.dumps(documents).encode())
    return manifests


def store_in(snapshot, namespace=None):
    return location(snapshot, "stores", "keystore.p12", namespace)


def findings(snapshot):
    return {(each.code, each.severity): each.message for each in assess(snapshot, NOW).findings}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("keystore.password", PASSWORD),
        ("KEYSTORE_PASS", f"{PASSWORD}\n"),
        ("pin", f"{PASSWORD}\r\n"),
        ("anything", PASSWORD),
        ("app.properties", f"db.password=x\nserver.ssl.key-store-password = {PASSWORD}\nport=1"),
        ("escaped.properties", "a=b\nssl.keystore.password=s3cr\\=t&w0rd\n"),
        ("app.yaml", f"ssl:\n  key-store-password: '{PASSWORD}'  # rotate me\n"),
        ("bare.yaml", f"ssl:\n  keyStorePassword: {PASSWORD} # rotate me\n"),
        ("fallback.yaml", f"ssl:\n  password: ${{STORE_PASSWORD:{PASSWORD}}}\n"),
        ("app.json", json.dumps({"db": {"password": "x"}, "tls": {"passphrase": PASSWORD}})),
        ("broker.xml", f"<acceptor>tcp://:61617?keyStorePassword={PASSWORD};a=b</acceptor>"),
        ("server.xml", '<Connector keystorePass="s3cr=t&amp;w0rd" port="8443"/>'),
        ("tls.xml", "<tls>\n<password>s3cr=t&amp;w0rd</password></tls>"),
        ("hadoop.xml", f"<name>ssl.keystore.password</name>\n  <value>{PASSWORD}</value>"),
        ("beans.xml", f'<bean>\n<property name="keyStorePassword" value="{PASSWORD}"/>'),
        ("trino.properties", f"a=b\nhttp-server.https.keystore.key={PASSWORD}\n"),
        ("jvm.options", f"-Xmx1g {OPTION} -Dlast=1"),
    ],
)
def test_a_password_beside_the_store(key, value):
    snapshot = read(stores(beside={key: value, "url": "jdbc:h2:mem"}), app()).snapshot()
    found = store_in(snapshot)
    assert (found.certificates, found.key_state) == ((EXPIRED.parsed, ca().parsed), "matches")
    assert [str(each) for each in found.passwords] == [f"{key} of Secret shop/stores"]
    assert list(findings(snapshot)) == [("expired", "critical")]


@pytest.mark.parametrize("password", ["changeit", "with a newline\n", "pässwörd€"])
def test_javas_default_and_unusual_passwords(password):
    beside = {} if password == "changeit" else {"password": password}
    assert not store_in(read(stores(EXPIRED.pkcs12(password), beside=beside)).snapshot()).locked


def test_a_store_in_a_variable_opens_with_another_variable():
    env = [{"name": "STORE", "value": b64(STORE)}, {"name": "STORE_PASS", "value": PASSWORD}]
    snapshot = read(app(env=env)).snapshot()
    assert ("expired", "critical") in findings(snapshot)
    assert PASSWORD.encode() not in pickle.dumps(snapshot)


def test_each_of_many_stores_has_its_own_password():
    data = {f"user-{n}.password": f"password {n}" for n in range(100)}
    snapshot = read(secret("shop", "users", data | {"user-99.p12": EXPIRED.pkcs12("password 99")}))
    assert not location(snapshot.snapshot(), "users", "user-99.p12").locked


INJECTED = app(env=[{"name": "STOREPASS", "value": PASSWORD}])["spec"]["template"]["spec"]
ELSEWHERE = {
    "annotation": ([stores(**naming("other/value")), HOLDER], "value of Secret shop/other"),
    "passwordSecretRef": (
        [stores(), HOLDER, certificate(passwordSecretRef=FROM_HOLDER["secretKeyRef"])],
        "value of Secret shop/other",
    ),
    "Certificate": (
        [stores(), certificate(password=PASSWORD)],
        "spec.keystores.pkcs12.password of Certificate shop/java",
    ),
    "Bundle": (
        [
            stores(labels={"trust.cert-manager.io/bundle": "roots"}),
            custom(
                *("trust.cert-manager.io/v1alpha1", "Bundle", "", "roots"),
                {"target": {"additionalFormats": {"pkcs12": {"password": PASSWORD}}}},
            ),
        ],
        "spec.target.additionalFormats.pkcs12.password of Bundle roots",
    ),
    "literal": (
        [stores(), app(env=[{"name": "KS", "value": PASSWORD}])],
        "KS of Deployment shop/app",
    ),
    "JAVA_OPTS": (
        [stores(), app(env=[{"name": "JAVA_OPTS", "value": f"-Xmx1g {OPTION} -Da=b"}])],
        "JAVA_OPTS of Deployment shop/app",
    ),
    "argument": (
        [stores(), app(args=["--keystore-password", PASSWORD, "--port", "1"])],
        "args of Deployment shop/app",
    ),
    "secretKeyRef": (
        [stores(), HOLDER, app(env=[{"name": "KS", "valueFrom": FROM_HOLDER}])],
        "value of Secret shop/other",
    ),
    "envFrom": (
        [stores(), HOLDER, app(envFrom=[{"secretRef": {"name": "other"}}])],
        "value of Secret shop/other",
    ),
    "mounted file": (
        [stores(), config_map("shop", "c", {"jvm": OPTION}), app(config_maps={"c": "/config"})],
        "jvm of ConfigMap shop/c",
    ),
    "second workload": (
        [stores(), app(), app(name="worker", args=[OPTION])],
        "args of Deployment shop/worker",
    ),
    "injected": (
        [
            *(stores(), app()),
            running_pod("app-0", INJECTED, ownerReferences=controlled_by("Deployment", "app")),
        ],
        "STOREPASS of Pod shop/app-0",
    ),
}


@pytest.mark.parametrize("case", ELSEWHERE)
def test_a_password_in_another_object(case):
    documents, where = ELSEWHERE[case]
    manifests = read(*documents)
    snapshot = manifests.snapshot()
    found = store_in(snapshot)
    assert (found.certificates[:1], [*map(str, found.passwords)]) == ((EXPIRED.parsed,), [where])
    collector = manifests.collector
    kept = repr([snapshot, collector._records, collector.unlocker._searches]).encode()
    kept += pickle.dumps(snapshot)
    assert PASSWORD.encode() not in kept and STORE not in kept and b64(STORE).encode() not in kept


def test_a_policy_can_name_the_password():
    manifests = Manifests()
    declared = Declared(password_from=("other", "value"))
    manifests.collector.assigned = (Assignment("java", ("shop",), ("stores",), declared),)
    manifests.add("test", json.dumps([stores(), HOLDER]).encode())
    found = store_in(manifests.snapshot())
    assert (found.locked, found.declared.policies) == (False, ("java",))


def test_only_its_own_namespace_and_what_leads_to_it_are_searched():
    unrelated = workload("shop", "unrelated", {"other": "/other"})
    opened = stores(namespace="bank", beside={"password": PASSWORD})
    snapshot = read(opened, stores(), app(), HOLDER, unrelated).snapshot()
    assert (store_in(snapshot, "bank").locked, store_in(snapshot, "shop").locked) == (False, True)


BCFKS = bytes.fromhex("30820d82 30820cc4 308195 06092a864886f70d01050d") + bytes(150)
UBER = (
    bytes.fromhex("00000001 00000014") + bytes(20) + b"\0\0\5\0" + random.Random(1).randbytes(320)
)
KDB = b"\x37\x48\x04\x02\0\0\0\0X509KEY\0" + bytes(200)


@pytest.mark.parametrize(
    ("store", "advice"),
    [
        (stores(), "Annotate this Secret with certdash.io/password-from"),
        (stores(**naming("absent/key")), "key key of Secret absent, which is missing or"),
        (stores(BCFKS), "BCFKS format"),
        (stores(UBER), "UBER format"),
        (stores(KDB), "gskcapicmd"),
    ],
)
def test_a_locked_store_is_a_warning_while_it_is_in_use(store, advice):
    assert list(findings(read(store).snapshot())) == [("locked-keystore", "info")]
    assert advice in findings(read(store, app()).snapshot())["locked-keystore", "warning"]


@pytest.mark.parametrize("password", ["changeit", "unknown"])
@pytest.mark.parametrize("expired", ["key", "trusted"])
def test_a_store_expires_with_its_first_entry_that_does(java, password, expired):
    valid = certs.issue("valid.test", 200, ca())
    store = java.make("JKS", password, a=("key", valid), b=(expired, EXPIRED), c=("trusted", ca()))
    assessed = assess(read(stores(store), app()).snapshot(), NOW)
    assert [(each.code, each.severity) for each in assessed.findings] == [("expired", "critical")]
    assert [each.expires_at for each in assessed.statuses.values()] == [EXPIRED.parsed.not_after]


@pytest.fixture
def derivations(monkeypatch):
    calls, derive = [], ciphers._derive
    monkeypatch.setattr(ciphers, "_derive", lambda *args: calls.append(1) or derive(*args))
    return calls


def test_no_key_is_derived_twice_even_by_another_scan(derivations):
    documents = stores(EXPIRED.pkcs12(PASSWORD)), app(args=[OPTION])
    first, count = read(*documents).snapshot(), len(derivations)
    assert count and read(*documents).snapshot() == first and len(derivations) == count


def test_a_namespace_uses_up_only_its_own_budget(monkeypatch):
    monkeypatch.setattr(budget, "NAMESPACE_WORK", 70_000)  # two of these stores
    documents = [
        secret(namespace, f"s{n}", {"p12": EXPIRED.pkcs12("word"), "password": "word"})
        for n, namespace in enumerate(["busy"] * 4 + ["shop"])
    ]
    snapshot = read(*documents).snapshot()
    assert [each.locked for each in snapshot.locations] == [False, False, True, True, False]
    assert "more work than a scan allows" in findings(snapshot)["locked-keystore", "warning"]
    assert read(*documents).snapshot() == snapshot  # whatever the process remembers


def test_an_object_has_a_budget_however_many_passwords_it_offers(monkeypatch, derivations):
    monkeypatch.setattr(budget, "OBJECT_WORK", 70_000)
    beside = {f"password-{n}": f"wrong {n}" for n in range(50)}
    found = store_in(read(stores(beside=beside)).snapshot())
    assert found.keystore.obstacle == "budget" and len(derivations) <= 5


def test_any_text_is_searched_without_a_crash_or_many_guesses():
    chance = random.Random(7)
    pieces = [
        "pass",
        "pw",
        "=",
        ":",
        " ",
        '"',
        "'",
        "\\",
        "${",
        "}",
        "\n",
        "&#",
        "9" * 9,
        ";",
        "\xe9",
    ]
    for size in (5, 20, 80, 20_000) * 20:
        value = "".join(chance.choices(pieces, k=size)).encode(chance.choice(["utf-8", "latin-1"]))
        found = list(passwords.in_values(Ref("Secret", "a", "b"), {"key": value}))
        assert len(found) <= 15 * passwords.MOST_SETTINGS + 3
        assert all(each.text.encode() is not None for each in found)


def test_a_scan_that_cannot_list_the_workload_keeps_what_was_known():
    before = read(stores(), app(args=[OPTION])).snapshot()
    partial = read(stores()).collector.snapshot([Gap("Deployment", "", "Forbidden.")])
    assert store_in(carry_over(before, partial, NOW, NOW)).certificates[0] == EXPIRED.parsed
    assert store_in(carry_over(before, read(stores()).snapshot(), NOW, NOW)).locked


def test_a_failed_request_is_a_gap_and_is_tried_again(lab, namespace, monkeypatch):
    lab.create(stores(namespace=namespace, **naming("other/value")))
    lab.create(secret(namespace, "other", {"value": PASSWORD}))
    with closing(connect(Target(str(lab.kubeconfig)))) as client:
        reading = ClusterReader(client, [namespace])
        reading.start()
        with monkeypatch.context() as patch:
            patch.setattr(
                client, "items", lambda *a, **k: (_ for _ in ()).throw(Unreachable("No."))
            )
            assert [gap.name for gap in reading.snapshot().gaps] == ["stores"]
        reading.list_new()
        snapshot = reading.snapshot()
    assert not snapshot.gaps and not store_in(snapshot).locked


def test_a_watch_follows_the_password_and_the_store(lab, namespace, follow, monkeypatch):  # noqa: F811
    fetched, fetch = [], ClusterReader.fetch_again
    monkeypatch.setattr(ClusterReader, "fetch_again", lambda s, r: fetched.append(r) or fetch(s, r))
    lab.create(stores(namespace=namespace))
    following = follow()
    spec = app(env=[{"name": "KS", "valueFrom": FROM_HOLDER}])["spec"]
    lab.create(manifest("Deployment", namespace, "app", {"spec": spec | {"replicas": 0}}))
    following.until(lambda seen: store_in(seen).consumers and store_in(seen).locked)

    lab.create(secret(namespace, "other", {"value": PASSWORD}))
    following.until(lambda seen: store_in(seen).certificates[:1] == (EXPIRED.parsed,))
    renewed = certs.issue("java.test", 90, ca())
    lab.patch("Secret", namespace, "stores", {"data": {"keystore.p12": b64(renewed.pkcs12("new"))}})
    following.until(lambda seen: store_in(seen).locked)
    lab.patch("Secret", namespace, "other", {"data": {"value": b64("new")}})
    following.until(lambda seen: store_in(seen).certificates[:1] == (renewed.parsed,))

    lab.wait_for_rollout(namespace, "app")
    for name in ("first", "second"):
        fetched.clear()
        lab.create(config_map(namespace, name, {"ca.crt": ca().pem}))
        following.until(lambda seen, name=name: name in {each.ref.name for each in seen.locations})
    assert fetched == []
    lab.delete("Secret", namespace, "other")
    following.until(lambda seen: store_in(seen).locked)


def test_a_password_that_arrives_is_no_change_of_the_certificate():
    created, written = "2020-01-01T00:00:00Z", "2020-06-01T00:00:00Z"
    fields = {"f:data": {"f:keystore.p12": {}, "f:password": {}}}
    meta = {
        "creationTimestamp": created,
        "managedFields": [{"manager": "helm", "time": written, "fieldsV1": fields}],
    }
    before = read(stores(**meta)).snapshot()
    after = read(stores(beside={"password": PASSWORD}, **meta)).snapshot()
    assert store_in(carry_over(before, after, NOW, NOW)).changed_after.month == 1
