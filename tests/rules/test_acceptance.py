"""Whether peers accept what loads: roles, usages, intermediates and trust relations."""

import datetime as dt
import ipaddress
import json

import pytest
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID
from msgspec.structs import replace

from certdash.discovery.snapshot import Version
from certdash.lab.manifests import b64, config_map, ingress, manifest, secret, service, workload
from certdash.rules.assess import assess
from certdash.rules.model import TrustModel
from tests import certs
from tests.discovery.builders import custom, location, snapshot_of

ROOT = certs.authority("Shop Root")
REKEYED = certs.authority("Shop Root")
OTHER = certs.authority("Database Root")
MIDDLE = certs.authority("Shop G1", 1000, ROOT)
HOST = "web.example.test"
WEB = certs.issue(HOST, 200, ROOT)
DEEP = certs.issue(HOST, 200, MIDDLE)
CLIENT = certs.issue("worker", 200, ROOT, usages=["clientAuth"], names=[])
SERVER_ONLY = certs.issue("worker", 200, ROOT, usages=["serverAuth"])
SERVED = ingress("shop", "web", HOST, "tls")


def tls(pair, *chain, name="tls", namespace="shop", ca=None):
    return secret(namespace, name, pair.tls(*chain, ca=ca))


def trust(*cas, namespace="shop", name="trust"):
    return config_map(namespace, name, {"ca.crt": b"".join(each.pem for each in cas)})


def app(*secrets, maps=(), name="web", namespace="shop"):
    mounts = [{each: f"/{each}" for each in names} for names in (secrets, maps)]
    return workload(namespace, name, *mounts)


def ca_issuer(name):
    return custom("cert-manager.io/v1", "Issuer", "shop", "ca", {"ca": {"secretName": name}})


def webhook(ca, policy="Fail"):
    client = {"service": {"namespace": "shop", "name": "web"}, "caBundle": b64(ca.pem)}
    hooks = [{"name": "check.example.test", "failurePolicy": policy, "clientConfig": client}]
    configuration = manifest("ValidatingWebhookConfiguration", "", "hook", {"webhooks": hooks})
    return configuration, service("shop", "web", "web"), app("tls")


def warnings(snapshot):
    findings = assess(snapshot, dt.datetime.now(dt.UTC)).findings
    return [each for each in findings if each.severity != "info"]


def found(*objects):
    return sorted(f"{f.code} {f.severity} {f.ref.name}" for f in warnings(snapshot_of(*objects)))


def test_roles():
    objects = [
        tls(DEEP),
        config_map("shop", "parts", {"chain.pem": MIDDLE.pem, "peer.crt": WEB.pem}),
        tls(CLIENT, name="worker"),
        tls(ROOT, name="ca"),
        trust(ROOT, MIDDLE),
        app("tls", maps=["parts"]),
    ]

    model = TrustModel(snapshot_of(*objects).locations)

    assert {f"{v.ref.name}/{v.location.key}": v.role for v in model.values} == {
        "tls/tls.crt": "served",
        "parts/chain.pem": "chain",
        "parts/peer.crt": "pinned",
        "worker/tls.crt": "client",
        "ca/tls.crt": "signing-ca",
        "trust/ca.crt": "trust-anchors",
    }
    (chain,) = (i.chain for v, i in model.identities.items() if v.ref.name == "tls")
    assert chain == (DEEP.parsed, MIDDLE.parsed)


def split(pair, key, name="tls.crt"):
    return config_map("shop", "cert", {name: pair.pem}), secret(
        "shop", "key", {"tls.key": key.key_pem}
    )


def test_a_key_stored_alone_is_linked_to_its_certificate_and_not_to_a_pinned_copy():
    pinned = config_map("shop", "key-peers", {"tls.crt": WEB.pem})

    snapshot = snapshot_of(*split(WEB, WEB), pinned, app("key", maps=["cert"]))

    own = location(snapshot, "cert")
    assert (own.key_state, own.key_holder.name, own.private_key) == ("matches", "key", "tls.key")
    assert {consumer.mount_path for consumer in own.consumers} == {"/cert", "/key"}
    assert location(snapshot, "key-peers").key_state == "none"


def test_a_key_is_never_linked_across_namespaces():
    elsewhere = secret("other", "key", {"tls.key": WEB.key_pem})
    assert location(snapshot_of(split(WEB, WEB)[0], elsewhere), "cert").key_holder is None


HOOK = certs.issue("web.shop.svc", 200, ROOT, usages=["clientAuth"])
STAGING = certs.authority("(STAGING) Counterfeit Cashew R10", 900, OTHER)
POLICY = x509.CertificatePolicies(
    [x509.PolicyInformation(x509.ObjectIdentifier("2.23.140.1.2.1"), None)]
)
NAMES = x509.SubjectAlternativeName([x509.DNSName(HOST)])
BOUGHT = certs.issue(HOST, 80, certs.authority("R11", 900, OTHER), extensions=[POLICY, NAMES])
BACKEND = {"annotations": {"nginx.ingress.kubernetes.io/proxy-ssl-secret": "shop/upstream"}}
GENERIC = certs.authority("ca"), certs.authority("ca")
UNTRUSTED = "untrusted-certificate warning"
FENCED = certs.authority(
    "Intranet CA",
    900,
    ROOT,
    extensions=[
        x509.BasicConstraints(True, None),
        x509.NameConstraints([x509.DNSName("corp.test")], None),
    ],
)
BY_A_LEAF = certs.issue(HOST, 100, SERVER_ONLY)
LOCALHOST = certs.issue("localhost"), certs.issue("localhost")
PEERS = certs.issue("node"), certs.issue("node")


def member(name, ca, release="a", secret_name="", **options):
    """A workload of a Helm release, with its own certificate and that one's CA."""
    labels = {"app.kubernetes.io/instance": release, "app.kubernetes.io/name": "search"}
    data = certs.issue(f"{name}.shop.svc", 200, ca, **options).tls(ca=ca)
    secret_name = secret_name or name
    return secret("shop", secret_name, data, labels=labels), app(secret_name, name=name)


def db_client(name, ca):
    pair = certs.issue(name, 200, ca, usages=["clientAuth"])
    return tls(pair, name=name, ca=ca), app(name, name=name)


def halves(name, pair, key):
    return (
        secret("shop", f"{name}-cert", {"tls.crt": pair.pem}),
        secret("shop", f"{name}-key", {"tls.key": key.key_pem}),
        app(f"{name}-cert", f"{name}-key"),
    )


STALE_COPY = trust(REKEYED, namespace="api"), app(maps=["trust"], namespace="api")

# The CA that ROOT has replaced, and each one's Secret.
FORMER = certs.authority("Shop Root", 3000, lifetime=3650)
BOTH_KEYS = tls(FORMER, name="ca-old"), tls(ROOT, name="ca")
BEHIND = tls(WEB), trust(FORMER), app("tls", maps=["trust"])

CA = x509.BasicConstraints(True, None)
FOR_USERS = certs.authority(
    "Users CA", 900, ROOT, extensions=[CA, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])]
)
PRIVATE_NETWORK = x509.NameConstraints([x509.IPAddress(ipaddress.ip_network("10.0.0.0/8"))], None)
INTERNAL = certs.authority("Internal CA", 900, ROOT, extensions=[CA, PRIVATE_NETWORK])
ENCIPHERS = x509.KeyUsage(False, False, True, True, False, False, False, False, False)
UNSIGNING = certs.issue(HOST, 200, ROOT, extensions=[ENCIPHERS, NAMES], key=certs.rsa_key())


def hook_at(address):
    return tls(certs.issue("web", 200, INTERNAL, names=["web.shop.svc", address]), INTERNAL)


def kubeconfig(pair, key):
    cluster = {"certificate-authority-data": b64(OTHER.pem)}
    user = {"client-certificate-data": b64(pair.pem), "client-key-data": b64(key.key_pem)}
    config = {"clusters": [{"cluster": cluster}], "contexts": [], "users": [{"user": user}]}
    return secret("shop", "remote", {"value": json.dumps(config)})


ONLY_CODE = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING])
INTRANET = x509.NameConstraints([x509.DNSName("corp.test")], None)
FENCED_ROOT = certs.authority("Intranet Root", extensions=[CA, INTRANET])
OUTSIDER = certs.issue(HOST, 200, FENCED_ROOT)
EARLY = certs.authority("Shop G1", 900, ROOT, lifetime=898, key=MIDDLE.key)
STAMPED = certs.authority("k3s-server-ca@1700000000"), certs.authority("k3s-server-ca@1710000000")

CASES = {
    "a certificate that only signs code": (
        [tls(certs.issue("release", 200, ROOT, extensions=[ONLY_CODE])), app("tls")],
        [],
    ),
    "a served chain outside its root's name constraints": (
        [tls(OUTSIDER, FENCED_ROOT), SERVED],
        ["not-a-ca critical tls"],
    ),
    "the same once the root was issued again without them": (
        [
            tls(OUTSIDER, FENCED_ROOT),
            SERVED,
            trust(certs.authority("Intranet Root", key=FENCED_ROOT.key)),
        ],
        [],
    ),
    "an intermediate that is not yet valid": (
        [tls(DEEP, EARLY), SERVED],
        ["not-yet-valid critical tls"],
    ),
    "the same, sent with its current form": ([tls(DEEP, MIDDLE, EARLY), SERVED], []),
    "a sent root that is not yet valid": (
        [tls(WEB, certs.authority("Shop Root", 900, lifetime=898, key=ROOT.key)), SERVED],
        [],
    ),
    "a mounted bundle with another installation's timestamped CA": (
        [tls(certs.issue(HOST, 200, STAMPED[0])), trust(STAMPED[1]), app("tls", maps=["trust"])],
        [],
    ),
    "its own ca.crt has another timestamp": (
        [tls(certs.issue(HOST, 200, STAMPED[0]), ca=STAMPED[1])],
        [f"{UNTRUSTED} tls"],
    ),
    "an expired CA beside one of another series": (
        [trust(certs.authority("Corp E1", -1), certs.authority("Corp R3"))],
        ["expired critical trust"],
    ),
    "an expired CA beside the next of its series": (
        [
            trust(
                *(
                    certs.authority(f"Corp {n}", d)
                    for n, d in (("E1", -1), ("E2", 900), ("R3", 999))
                )
            )
        ],
        [],
    ),
    "an Ingress under a CA for clients": (
        [tls(certs.issue(HOST, 200, FOR_USERS), FOR_USERS), SERVED],
        ["wrong-usage critical tls"],
    ),
    "a webhook under a CA for clients": (
        [tls(certs.issue("web.shop.svc", 200, FOR_USERS), FOR_USERS), *webhook(ROOT)],
        ["wrong-usage critical tls"],
    ),
    "a webhook whose pods mount only a database user's certificate": (
        [tls(certs.issue("reader", 200, OTHER, names=[])), *webhook(ROOT)],
        [],
    ),
    "a webhook's certificate with only a common name, and a stale caBundle": (
        [tls(certs.issue("admission", 200, REKEYED, names=[])), *webhook(ROOT)],
        ["name-mismatch critical tls", "untrusted-webhook critical hook"],
    ),
    "a client under a CA for clients": (
        [tls(certs.issue("worker", 200, FOR_USERS), FOR_USERS), app("tls")],
        [],
    ),
    "an Ingress without digitalSignature": ([tls(UNSIGNING), SERVED], ["wrong-usage warning tls"]),
    "a pod without digitalSignature": ([tls(UNSIGNING), app("tls")], []),
    "a webhook with an address outside its CA's constraints": (
        [hook_at("127.0.0.1"), *webhook(ROOT)],
        ["untrusted-webhook critical hook"],
    ),
    "a webhook with an address within them": ([hook_at("10.1.2.3"), *webhook(ROOT)], []),
    "a kubeconfig with another's key": (
        [kubeconfig(CLIENT, WEB)],
        ["key-mismatch critical remote"],
    ),
    "a kubeconfig with its own key": ([kubeconfig(CLIENT, CLIENT)], []),
    "a proxy that names its backend's own Secret for the CA": (
        [
            tls(WEB),
            *member("upstream", ROOT, usages=["serverAuth"]),
            ingress("shop", "web", HOST, "tls", **BACKEND),
        ],
        [],
    ),
    "certbot's cert.pem beside its fullchain.pem": (
        [
            secret(
                "shop",
                "tls",
                {
                    "cert.pem": DEEP.pem,
                    "fullchain.pem": DEEP.chain_pem,
                    "privkey.pem": DEEP.key_pem,
                },
            ),
            app("tls"),
        ],
        [],
    ),
    "a bought certificate that a pod mounts": (
        [tls(BOUGHT), app("tls")],
        ["missing-intermediate warning tls"],
    ),
    "the same for signing SAML requests": ([tls(BOUGHT, name="saml-sp"), app("saml-sp")], []),
    "a bundle with the former CA, whose key and Issuer were kept": (
        [*BOTH_KEYS, ca_issuer("ca-old"), *BEHIND],
        [f"{UNTRUSTED} tls"],
    ),
    "an older CA of that name that has signed something": (
        [*BOTH_KEYS, *BEHIND, tls(certs.issue("db", 90, FORMER), name="db")],
        [],
    ),
    "an older CA of that name whose key a pod has": (
        [*BOTH_KEYS, *BEHIND, app("ca-old", name="signer")],
        [],
    ),
    "two clients that their server's bundle no longer verifies": (
        [*db_client("a", ROOT), *db_client("b", ROOT), trust(REKEYED), app(maps=["trust"])],
        [f"{UNTRUSTED} a", f"{UNTRUSTED} b"],
    ),
    "a CA and another's key, in twin Secrets": (
        halves("consul-ca", ROOT, REKEYED),
        ["key-mismatch critical consul-ca-cert"],
    ),
    "a CA and its key, in twin Secrets": (halves("consul-ca", ROOT, ROOT), []),
    "a peer's tls.crt beside an unrelated key": (
        [
            config_map("shop", "idp", {"tls.crt": WEB.pem}),
            split(WEB, CLIENT)[1],
            app("key", maps=["idp"]),
        ],
        [],
    ),
    "an application whose name begins with client": (
        [tls(SERVER_ONLY, name="client-portal-tls"), app("client-portal-tls")],
        [],
    ),
    "what a server shows to its clients": (
        member("zk", ROOT, secret_name="zk-client-crt", usages=["serverAuth"]),
        [],
    ),
    "two releases of such a server": (
        [*member("a", ROOT, "a", "a-client-crt"), *member("b", REKEYED, "b", "b-client-crt")],
        [],
    ),
    "a server.crt without serverAuth": (
        [secret("shop", "db", {"server.crt": CLIENT.pem, "server.key": CLIENT.key_pem}), app("db")],
        ["wrong-usage warning db"],
    ),
    "a served chain through a leaf": (
        [tls(BY_A_LEAF, SERVER_ONLY), SERVED],
        ["not-a-ca critical tls"],
    ),
    "a mounted chain outside its name constraints": (
        [tls(certs.issue(HOST, 200, FENCED), FENCED), app("tls")],
        ["not-a-ca warning tls"],
    ),
    "a mounted chain within its name constraints": (
        [tls(certs.issue("a.corp.test", 200, FENCED), FENCED), app("tls")],
        [],
    ),
    "its own ca.crt is no CA": (
        [tls(BY_A_LEAF, ca=SERVER_ONLY), app("tls")],
        [f"{UNTRUSTED} tls"],
    ),
    "one Secret of a release was made again": (
        [*member("data", ROOT), *member("ingest", REKEYED), *member("master", ROOT)],
        [f"{UNTRUSTED} ingest"],
    ),
    "a release with a CA for each purpose": ([*member("data", ROOT), *member("ui", OTHER)], []),
    "two releases in one namespace": ([*member("a", ROOT), *member("b", REKEYED, "b")], []),
    "one pod mounts two releases' Secrets": (
        [*member("a", ROOT), *member("b", REKEYED, "b"), app("a", "b")],
        [],
    ),
    "clients of two outside databases": ([*db_client("a", ROOT), *db_client("b", REKEYED)], []),
    "a peer that is also called localhost": (
        [tls(LOCALHOST[0]), trust(LOCALHOST[1]), app("tls", maps=["trust"])],
        [],
    ),
    "a pinned peer of the same name": (
        [
            *(tls(PEERS[0]), trust(PEERS[1]), app("tls", maps=["trust"])),
            *(tls(PEERS[1], name="peer"), app("peer", name="peer")),
        ],
        [],
    ),
    "a client has its server's earlier CA": (
        [tls(SERVER_ONLY), app("tls"), trust(REKEYED), app(maps=["trust"], name="caller")],
        [f"{UNTRUSTED} tls"],
    ),
    "a server's client CA has its own CA's name": (
        [secret("shop", "tls", WEB.tls() | {"client-ca.crt": REKEYED.pem}), app("tls")],
        [],
    ),
    "a certificate and another's key, in two objects": (
        [*split(WEB, CLIENT), app("key", maps=["cert"])],
        ["key-mismatch critical cert"],
    ),
    "a peer's certificate beside an unrelated key": (
        [*split(WEB, CLIENT, "idp.crt"), app("key", maps=["cert"])],
        [],
    ),
    "a webhook without serverAuth": ([tls(HOOK), *webhook(ROOT)], ["wrong-usage critical tls"]),
    "the same where failures are ignored": (
        [tls(HOOK), *webhook(ROOT, "Ignore")],
        ["wrong-usage warning tls"],
    ),
    "an Ingress without serverAuth": (
        [tls(certs.issue(HOST, 200, ROOT, usages=["clientAuth"])), SERVED],
        ["wrong-usage critical tls"],
    ),
    "a proxy's client certificate without clientAuth": (
        [
            tls(WEB),
            tls(SERVER_ONLY, name="upstream"),
            ingress("shop", "web", HOST, "tls", **BACKEND),
        ],
        ["wrong-usage critical upstream"],
    ),
    "a pod's client certificate without clientAuth": (
        [tls(SERVER_ONLY, name="db-client"), app("db-client")],
        ["wrong-usage warning db-client"],
    ),
    "a server that is called client": (
        [
            tls(certs.issue("client.shop.svc", 200, ROOT, usages=["serverAuth"]), name="client"),
            app("client"),
        ],
        [],
    ),
    "an intermediate that is stored elsewhere": (
        [tls(DEEP), SERVED, trust(ROOT, MIDDLE)],
        ["missing-intermediate warning tls"],
    ),
    "an intermediate that is only in ca.crt": (
        [tls(DEEP, ca=MIDDLE), SERVED],
        ["missing-intermediate warning tls"],
    ),
    "a bought certificate alone": ([tls(BOUGHT), SERVED], ["missing-intermediate warning tls"]),
    "a whole chain": ([tls(DEEP, MIDDLE), SERVED, trust(ROOT)], []),
    "a leaf from an unknown private root": ([tls(WEB), SERVED], []),
    "an intermediate that pods trust directly": ([tls(DEEP, ca=MIDDLE), app("tls")], []),
    "a staging certificate that is served": (
        [tls(certs.issue(HOST, 80, STAGING), STAGING), SERVED],
        ["staging-certificate warning tls"],
    ),
    "an issuer that signs with a leaf": ([tls(WEB), ca_issuer("tls")], ["not-a-ca critical tls"]),
    "a signer whose chain does not lead to its root": (
        [tls(MIDDLE, ca=OTHER), ca_issuer("tls")],
        [f"{UNTRUSTED} tls"],
    ),
    "a sound signer": ([tls(MIDDLE, ca=ROOT), ca_issuer("tls")], []),
    "its own ca.crt has the CA's new key": ([tls(WEB, ca=REKEYED)], [f"{UNTRUSTED} tls"]),
    "its own ca.crt is for its clients": ([tls(WEB, ca=OTHER), app("tls")], []),
    "the mounted bundle has the CA's new key": (
        [tls(WEB, ca=ROOT), trust(REKEYED), app("tls", maps=["trust"])],
        [f"{UNTRUSTED} tls"],
    ),
    "the mounted bundle has the CA's next generation": (
        [tls(WEB), trust(certs.authority("Shop Root 2031")), app("tls", maps=["trust"])],
        [f"{UNTRUSTED} tls"],
    ),
    "the mounted bundle has both keys": (
        [tls(WEB), trust(REKEYED, ROOT), app("tls", maps=["trust"])],
        [],
    ),
    "the mounted bundle is for a database": (
        [tls(WEB), trust(OTHER), app("tls", maps=["trust"])],
        [],
    ),
    "two live CAs share a name": (
        [
            tls(WEB),
            tls(ROOT, name="a"),
            tls(REKEYED, name="b"),
            trust(REKEYED),
            app("tls", maps=["trust"]),
        ],
        [],
    ),
    "a client that its server's bundle no longer verifies": (
        [tls(CLIENT, ca=ROOT), app("tls"), trust(REKEYED), app(maps=["trust"], name="server")],
        [f"{UNTRUSTED} tls"],
    ),
    "the same with the server in another namespace": (
        [tls(CLIENT), trust(REKEYED, namespace="api"), app(maps=["trust"], namespace="api")],
        [f"{UNTRUSTED} tls", f"{UNTRUSTED} trust"],
    ),
    "two releases of a chart that makes its own CA": (
        [
            tls(CLIENT, ca=ROOT),
            app("tls"),
            tls(certs.issue(HOST, 200, REKEYED), namespace="b", ca=REKEYED),
            app("tls", namespace="b"),
        ],
        [],
    ),
    "two teams with a CA called ca": (
        [
            tls(certs.issue("worker", 200, GENERIC[0], usages=["clientAuth"])),
            trust(GENERIC[1], namespace="api"),
            app(maps=["trust"], namespace="api"),
        ],
        [],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_findings(case):
    objects, expected = CASES[case]
    assert found(*objects) == expected


def test_a_broken_relation_names_both_sides_but_not_across_namespaces():
    (near,) = warnings(snapshot_of(*CASES["the mounted bundle has the CA's new key"][0]))
    apart = warnings(snapshot_of(*CASES["the same with the server in another namespace"][0]))

    assert "ConfigMap shop/trust, key ca.crt" in near.message
    assert "Secret shop/tls, key tls.crt" in near.message
    assert [("api/trust" in f.message, "shop/tls" in f.message) for f in apart] == [
        (True, False),
        (False, True),
    ]


def test_a_bundle_that_dropped_the_ca_of_what_is_mounted_with_it():
    snapshot = snapshot_of(tls(WEB), trust(OTHER), app("tls", maps=["trust"]))

    (finding,) = warnings(with_earlier(snapshot, "shop", "ca.crt", ROOT))

    assert finding.code == "untrusted-certificate"


def with_earlier(snapshot, namespace, key, *held):
    """As the server has it, once it has seen that value change."""
    before = (Version(tuple(each.parsed for each in held)),)
    changed = tuple(
        replace(each, earlier=before)
        if (each.ref.namespace, each.key) == (namespace, key)
        else each
        for each in snapshot.locations
    )
    return replace(snapshot, locations=changed)


def test_only_history_tells_a_reinstalled_server_from_another_release():
    server = tls(certs.issue("db", 200, REKEYED), namespace="db", ca=REKEYED)
    objects = *db_client("a", ROOT), *db_client("b", ROOT), server, app("tls", namespace="db")
    snapshot = snapshot_of(*objects)

    reinstalled = warnings(with_earlier(snapshot, "db", "ca.crt", ROOT))

    assert warnings(snapshot) == warnings(with_earlier(snapshot, "db", "ca.crt", OTHER)) == []
    assert {(each.code, each.ref.name) for each in reinstalled} == {
        ("untrusted-certificate", name) for name in ("a", "b", "tls")
    }
    still_served = snapshot_of(*objects, tls(WEB, ca=ROOT), app("tls"))
    assert warnings(with_earlier(still_served, "db", "ca.crt", ROOT)) == []


def test_a_servers_earlier_ca_in_another_namespace_warns_once_it_was_seen_to_verify_it():
    def warned(*objects):
        snapshot = snapshot_of(tls(SERVER_ONLY), app("tls"), *STALE_COPY, *objects)
        changed = with_earlier(snapshot, "shop", "tls.crt", certs.issue("worker", 100, REKEYED))
        return sorted(each.ref.name for each in warnings(changed))

    assert warned() == ["tls", "trust"]
    assert warned(tls(certs.issue(HOST, 200, REKEYED), namespace="api")) == []


def test_a_caller_that_was_left_on_the_former_ca_is_reported_for_a_few_servers():
    def server(name):
        return tls(certs.issue(name, 90, ROOT), name=name, ca=ROOT), app(name, name=name)

    servers = [each for number in range(60) for each in server(f"s{number}")]
    caller = app(maps=["trust"], name="caller")

    assert len(found(*servers, trust(FORMER), caller)) == 3
    assert found(*servers, trust(FORMER, ROOT), caller) == []
    with_both = trust(ROOT, name="new"), app(maps=["trust", "new"], name="caller")
    assert found(*servers, trust(FORMER), *with_both) == []
    assert found(*servers, trust(FORMER), caller, tls(certs.issue("db", 90, FORMER))) == []
    assert found(*servers, trust(REKEYED), caller) == []


def test_a_mirror_that_trusts_only_another_kafka_was_not_left_behind():
    subject = x509.Name.from_rfc4514_string("CN=cluster-ca v0,O=io.strimzi")
    own, source = certs.authority(subject), certs.authority(subject, 200, lifetime=365)
    broker = tls(certs.issue("kafka", 200, own)), trust(own), app("tls", maps=["trust"])
    assert found(*broker, trust(source, name="source"), app(maps=["source"], name="mirror")) == []


def test_a_stale_bundle_is_found_however_much_the_new_ca_has_signed():
    others = [tls(certs.issue(f"s{n}", 90, ROOT), name=f"s{n}") for n in range(60)]
    objects, expected = CASES["a client has its server's earlier CA"]
    assert found(*others, *objects) == expected


def test_a_ca_that_did_sign_is_not_said_to_have_another_key():
    (finding,) = warnings(snapshot_of(tls(certs.issue(HOST, 200, FENCED), ca=FENCED), app("tls")))
    assert "Intranet CA has name constraints" in finding.message


def test_many_live_cas_of_one_name_stay_unrelated():
    others = [tls(certs.authority("Shop Root"), namespace=f"n{n}") for n in range(60)]
    assert found(*others, *CASES["two live CAs share a name"][0]) == []


def test_a_certificate_is_reported_against_only_a_few_bundles():
    bundles = [trust(certs.authority("Shop Root"), name=f"t{n}") for n in range(10)]
    mounting = app("tls", maps=[f"t{n}" for n in range(10)])
    assert found(tls(WEB), *bundles, mounting) == [f"{UNTRUSTED} tls"] * 3


def test_a_servers_earlier_ca_in_another_namespace_is_only_a_hint():
    def severities(*objects):
        snapshot = snapshot_of(tls(SERVER_ONLY), app("tls"), *STALE_COPY, *objects)
        return [each.severity for each in assess(snapshot, dt.datetime.now(dt.UTC)).findings]

    release = certs.issue(HOST, 200, certs.authority("Shop Root"))

    assert severities() == ["info", "info"]
    assert severities(tls(release, namespace="b"), app("tls", namespace="b")) == []
