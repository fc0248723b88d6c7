"""Each operator's objects as its source writes them, from the markers to the findings."""

import re
from pathlib import Path

import pytest
from cryptography import x509

from certdash.discovery import owners
from certdash.discovery.managers import MANAGERS
from certdash.discovery.served_only import with_probes
from certdash.discovery.snapshot import Gap, Probe, Ref
from certdash.lab.manifests import b64, config_map, ingress, manifest, secret
from certdash.rules.assess import assess
from tests.certs import authority, issue
from tests.discovery.builders import custom, location, snapshot_of
from tests.snapshots import NOW, days

ROOT = authority("Root", 3000, now=NOW)
MANAGED_BY = "app.kubernetes.io/managed-by"
STRIMZI = {"strimzi.io/cluster": "events", "strimzi.io/kind": "Kafka"}
KYVERNO = {"cert.kyverno.io/managed-by": "kyverno"}
SEALING = {"sealedsecrets.bitnami.com/sealed-secrets-key": "active"}
ISSUED = {"cert-manager.io/certificate-name": "web"}


def owned(api_version, kind, name="main", controller=True):
    reference = {"apiVersion": api_version, "kind": kind, "name": name, "controller": controller}
    return {"ownerReferences": [reference]}


CNPG = owned("postgresql.cnpg.io/v1", "Cluster")
ECK = owned("elasticsearch.k8s.elastic.co/v1", "Elasticsearch")
KAFKA = owned("kafka.strimzi.io/v1", "Kafka", "events", controller=False)
KAFKA_USER = owned("kafka.strimzi.io/v1", "KafkaUser", controller=False) | {"labels": STRIMZI}
VAULT = owned("secrets.hashicorp.com/v1beta1", "VaultPKISecret", controller=False)


def tls(name, pair, extra=(), namespace="shop", **meta):
    data = {"tls.crt": pair.pem, "tls.key": pair.key_pem, **dict(extra)}
    return secret(namespace, name, data, **meta)


def ca_secret(name, ca, **meta):
    return secret("shop", name, {"ca.crt": ca.pem, "ca.key": ca.key_pem}, **meta)


def hook(name, pem, **meta):
    hooks = [{"name": "a.example.com", "clientConfig": {"caBundle": b64(pem)}}]
    return manifest("ValidatingWebhookConfiguration", "", name, {"webhooks": hooks}, **meta)


def alarms(*objects, after=0):
    findings = assess(snapshot_of(*objects), days(after)).findings
    return {f"{each.code} {each.ref.name}" for each in findings if each.severity != "info"}


def leaf(lifetime, issuer=ROOT):
    return issue("a.test", lifetime, issuer, lifetime=lifetime, now=NOW)


def ca(lifetime, name="CA", **options):
    return authority(name, lifetime, lifetime=lifetime, now=NOW, **options)


def cloudnative_pg():
    own = ca(90)
    yield ca_secret("db-ca", own, **CNPG)
    yield tls("db-server", leaf(90, own), **CNPG)
    yield ca_secret("cnpg-ca-secret", operators := ca(90, "cnpg"))
    yield tls("cnpg-webhook-cert", served := leaf(90, operators))
    yield hook("cnpg-validating-webhook-configuration", served.pem)


def eck():
    own, webhooks = ca(365), ca(365, "elastic-webhook-ca")
    served, marks = leaf(365, own), "eck.k8s.elastic.co/owner"
    labels = {
        f"{marks}-kind": "Elasticsearch",
        f"{marks}-namespace": "shop",
        f"{marks}-name": "main",
    }
    yield tls("main-es-http-ca-internal", own, **ECK)
    yield tls("main-es-http-certs-internal", served, {"ca.crt": own.pem}, **ECK)
    yield secret("shop", "public", {"tls.crt": served.pem, "ca.crt": own.pem}, labels=labels)
    yield tls("elastic-webhook-server-cert", leaf(365, webhooks))
    yield hook("elastic-webhook.k8s.elastic.co", webhooks.pem)


def strimzi():
    own = ca(365)
    labels = STRIMZI | {MANAGED_BY: "strimzi-cluster-operator"}
    # With generateSecretOwnerReference off.
    yield secret("shop", "events-cluster-ca-cert", {"ca.crt": own.pem}, labels=labels)
    yield tls("events-pool-0", leaf(365, own), **KAFKA)
    yield tls("app", leaf(365, own), {"ca.crt": own.pem}, **KAFKA_USER)


def kyverno():
    own = ca(150)
    yield tls("kyverno-tls-ca", own, labels=KYVERNO)
    yield tls("kyverno-tls-pair", leaf(150, own), labels=KYVERNO)
    yield hook("policy", own.pem, labels={"webhook.kyverno.io/managed-by": "kyverno"})


def gatekeeper():
    own, helm = ca(365, "gatekeeper-ca"), {"meta.helm.sh/release-name": "gatekeeper"}
    beside = {"ca.crt": own.pem, "ca.key": own.key_pem}
    yield tls("gatekeeper-webhook-server-cert", leaf(365, own), beside, annotations=helm)
    yield hook("gatekeeper", own.pem, labels={"gatekeeper.sh/system": "yes"}, annotations=helm)


def mesh(name, root):
    data = {"ca-cert.pem": root.pem, "ca-key.pem": root.key_pem, "root-cert.pem": root.pem}
    yield secret("istio-system", name, data)
    copy = {"root-cert.pem": root.pem}
    yield config_map("shop", "istio-ca-root-cert", copy, labels={"istio.io/config": "true"})
    yield hook("istio-validator", root.pem, labels={"istio.io/rev": "default"})


def kubevirt():
    own, labels = ca(7), {MANAGED_BY: "virt-operator"}
    yield tls("kubevirt-ca", own, labels=labels)
    yield tls("kubevirt-virt-api-certs", leaf(7, own), labels=labels)
    yield config_map("shop", "bundle", {"ca-bundle": own.pem}, labels=labels)
    yield hook("virt-api-validator", own.pem, labels=labels)


def cert_managers_webhook():
    own, allowed = ca(365), {"cert-manager.io/allow-direct-injection": "true"}
    yield tls("cert-manager-webhook-ca", own, {"ca.crt": own.pem}, annotations=allowed)
    source = {"cert-manager.io/inject-ca-from-secret": "shop/cert-manager-webhook-ca"}
    yield hook("cert-manager-webhook", own.pem, annotations=source)


def openshift_service_ca():
    own, injected = ca(790), {"service.beta.openshift.io/inject-cabundle": "true"}
    yield tls("signing-key", own, namespace="openshift-service-ca")
    yield config_map("shop", "service-ca", {"service-ca.crt": own.pem}, annotations=injected)


def knative():
    own = ca(7, x509.Name.from_rfc4514_string("CN=webhook.shop.svc,O=knative.dev"))
    served = leaf(7, own)
    data = {"server-cert.pem": served.pem, "server-key.pem": served.key_pem, "ca-cert.pem": own.pem}
    yield secret("shop", "webhook-certs", data, annotations={"meta.helm.sh/release-name": "tekton"})
    yield hook("webhook.pipeline.tekton.dev", own.pem, **owned("v1", "Namespace"))


def olm():
    own = ca(730, "olm-selfsigned-275dd2a363db7513")
    marks = owned("operators.coreos.com/v1alpha1", "ClusterServiceVersion", controller=False)
    marks["annotations"] = {"olmcahash": "0"}
    yield tls("db-service-cert", leaf(730, own), {"olmCAKey": own.pem}, **marks)
    yield hook("db", own.pem)


INJECTED = leaf(1, ca(3650, "Agent Inject CA"))


def vault_injector():
    yield secret("shop", "vault-injector-certs", {"cert": INJECTED.pem, "key": INJECTED.key_pem})


def consul():
    served = leaf(1, ca(3650, "Consul Webhook Certificates CA"))
    yield tls("connect-inject-webhook-cert", served, labels={"managed-by": "consul-k8s"})


def spire():
    names = (x509.Name.from_rfc4514_string(f"2.5.4.5={7**n},O=SPIFFE") for n in range(40, 44))
    cas = [
        authority(name, left, lifetime=1, now=NOW, names=["spiffe://example.org"])
        for name, left in zip(names, (-0.5, 0, 0.5, 1), strict=True)
    ]
    yield config_map("shop", "spire-bundle", {"bundle.crt": b"".join(each.pem for each in cas)})


def alone(lifetime, **meta):
    return lambda: [tls("own", leaf(lifetime), **meta)]


SERVICE = {"service.beta.openshift.io/originating-service-name": "web"}
TARGET = {"auth.openshift.io/managed-certificate-type": "target"}
# The manager, its objects, and the last day on which it is healthy and a day on which it is late.
OPERATORS = [
    ("cloudnative-pg", cloudnative_pg, 83.4, 84),
    ("eck", eck, 364, 364.2),
    ("strimzi", strimzi, 335, 335.2),
    ("kyverno", kyverno, 135.5, 136),
    ("gatekeeper", gatekeeper, 275.5, 276),
    ("istiod", lambda: mesh("istio-ca-secret", ca(3650)), 2920, 2921),
    ("kubevirt", kubevirt, 5.6, 5.7),
    ("cert-manager-webhook", cert_managers_webhook, 243.3, 244),
    ("openshift-service-ca", openshift_service_ca, 395.5, 397),
    ("openshift-service-ca", alone(730, annotations=SERVICE), 729.95, 729.99),
    ("openshift", alone(30, labels=TARGET), 24, 24.1),
    ("vault-secrets-operator", alone(4, **VAULT), 3.8, 3.96),
    ("cilium", alone(365, managedFields=[{"manager": "cilium-certgen"}]), 243, 246),
    ("knative", knative, 6.4, 6.5),
    ("olm", olm, 729.5, 729.6),
    ("vault-injector", vault_injector, 0.9, 0.95),
    ("consul", consul, 0.9, 0.95),
    ("spire", spire, 0.52, 0.6),
]


@pytest.mark.parametrize(("manager", "make", "healthy", "late"), OPERATORS)
def test_an_operator_and_its_copies_are_quiet_until_it_is_late(manager, make, healthy, late):
    objects = list(make())
    snapshot = snapshot_of(*objects)
    assert {each.owner.manager for each in snapshot.locations} - {"cainjector"} == {manager}
    assert alarms(*objects, after=healthy) == set()
    assert all(each.renews for each in assess(snapshot, days(healthy)).statuses.values())
    names = {each["metadata"]["name"] for each in objects}
    assert alarms(*objects, after=late) == {f"renewal-overdue {name}" for name in names}


def test_a_late_operator_names_the_resource_and_the_action():
    [finding] = assess(snapshot_of(tls("db", leaf(90), **CNPG)), days(85)).findings
    assert "by CloudNativePG" in finding.message
    assert finding.message.endswith("under spec.certificates of Cluster shop/main.")


@pytest.mark.parametrize(
    ("name", "meta"),
    [
        ("db", {"labels": {"cnpg.io/reload": ""}}),
        ("gatekeeper-webhook-server-cert", {"labels": {"gatekeeper.sh/system": "yes"}}),
        ("elastic-webhook-server-cert", {}),
        ("kyverno-svc.kyverno.svc.kyverno-tls-pair", {}),
        ("hubble-server-certs", {"annotations": {"meta.helm.sh/release-name": "cilium"}}),
        ("cilium-ca", {"managedFields": [{"manager": "cilium-certgen"}]}),
        ("events-cluster-ca-cert", {"labels": STRIMZI}),
        ("copied-user", {"labels": STRIMZI | {MANAGED_BY: "strimzi-user-operator"}}),
        ("mine", {"annotations": {"cert-manager.io/allow-direct-injection": "true"}}),
        ("static", owned("secrets.hashicorp.com/v1beta1", "VaultStaticSecret", controller=False)),
        ("other", owned("example.com/v1", "Cluster")),
        ("consul-server-cert", {"labels": {"managed-by": "consul-k8s"}}),
        ("vault-injector-certs", {}),
    ],
)
def test_what_an_operator_merely_reads_does_not_renew_itself(name, meta):
    assert alarms(tls(name, leaf(365), **meta), after=340) == {f"expiring {name}"}


def test_vaults_injector_also_renews_what_it_keeps_in_memory():
    pod, parent = Ref("Pod", "shop", "injector-0"), Ref("Service", "shop", "injector")
    probe = Probe("webhook", pod, 8080, parent=parent, certificates=(INJECTED.parsed,))
    snapshot = with_probes(snapshot_of(), [probe])
    assert not assess(snapshot, days(0.9)).findings
    assert [each.code for each in assess(snapshot, days(0.95)).findings] == ["renewal-overdue"]


def test_spire_does_not_renew_an_upstream_root():
    upstream = config_map("shop", "spire-bundle", {"bundle.crt": ca(365).pem})
    assert alarms(upstream, after=340) == {"expiring spire-bundle"}


def test_istiods_copies_follow_a_plug_in_ca_that_nothing_renews():
    objects = list(mesh("cacerts", ca(365)))
    names = ("cacerts", "istio-ca-root-cert", "istio-validator")
    assert alarms(*objects, after=340) == {f"expiring {name}" for name in names}
    # A tenant cannot pass off a Secret of its own as the source.
    forged = secret("app", "cacerts", {"root-cert.pem": objects[1]["data"]["root-cert.pem"]})
    owner = location(snapshot_of(*objects, forged), "istio-ca-root-cert", "root-cert.pem").owner
    assert (owner.manager, owner.direct_write, owner.renews) == ("istiod", "undone", False)
    assert owner.source == Ref("Secret", "istio-system", "cacerts")


@pytest.mark.parametrize("with_key", [False, True])
def test_a_tenant_cannot_silence_a_ca_by_calling_its_copy_self_renewing(with_key):
    root, marks = ca(365), {"certdash.io/renews-at-days": "1"}
    data = {"tls.crt": root.pem} | ({"tls.key": ROOT.key_pem} if with_key else {})
    forged = secret("tenant", "forged", data, annotations=marks)
    assert "expiring istio-ca-root-cert" in alarms(*mesh("cacerts", root), forged, after=340)


def test_what_eck_copies_from_a_users_secret_follows_that_secret():
    pair = leaf(365)
    objects = tls("bought", pair), tls("internal", pair, **ECK)
    assert alarms(*objects, after=340) == {"expiring bought", "expiring internal"}
    copy = location(snapshot_of(*objects), "internal").owner
    assert owners.advice(copy).startswith("Rotate Secret shop/bought")


def test_a_copy_made_by_hand_does_not_make_an_operators_certificate_the_users():
    own = ca(365)
    pair = leaf(365, own)
    objects = tls("ca", own, **ECK), tls("internal", pair, **ECK), tls("by-hand", pair)
    assert alarms(*objects, after=340) == {"expiring by-hand"}


def test_strimzi_renews_what_a_users_ca_signs_but_not_that_ca():
    own = ca(365)
    objects = (
        secret("shop", "events-clients-ca-cert", {"ca.crt": own.pem}, labels=STRIMZI),
        tls("app", issue("app", 360, own, now=NOW), {"ca.crt": own.pem}, **KAFKA_USER),
    )
    snapshot = snapshot_of(*objects)
    assert location(snapshot, "app").owner.renews
    assert not location(snapshot, "app", "ca.crt").owner.renews
    messages = {each.ref.name: each.message for each in assess(snapshot, days(340)).findings}
    assert "strimzi.io/ca-cert-generation" in messages["events-clients-ca-cert"]


def test_an_operators_resource_says_when_it_renews():
    def kafka(**spec):
        return custom("kafka.strimzi.io/v1", "Kafka", "shop", "events", spec)

    late = {"renewal-overdue own"}
    broker = tls("own", leaf(365), **KAFKA)
    assert alarms(broker, kafka(clusterCa={"renewalDays": 10}), after=350) == set()
    assert alarms(broker, kafka(clusterCa={"renewalDays": 60}), after=310) == late
    assert alarms(broker, kafka(clusterCa={"renewalDays": "x"}), after=336) == late
    assert alarms(broker, kafka(maintenanceTimeWindows=["* * 0-1 ? * SUN *"]), after=341) == set()
    user = tls("own", leaf(365), **KAFKA_USER)
    assert alarms(user, kafka(clientsCa={"renewalDays": 60}), after=310) == late
    taken_over = secret("shop", "events-cluster-ca-cert", {"ca.crt": ca(365).pem}, **KAFKA)
    supplied = kafka(clusterCa={"generateCertificateAuthority": False})
    assert alarms(taken_over, supplied, after=340) == {"expiring events-cluster-ca-cert"}

    def vault(**spec):
        return custom("secrets.hashicorp.com/v1beta1", "VaultPKISecret", "shop", "main", spec)

    issued = tls("own", leaf(4), **VAULT)
    assert alarms(issued, vault(), after=3.99) == set()
    assert alarms(issued, vault(expiryOffset="24h"), after=3.1) == set()
    assert alarms(issued, vault(expiryOffset="24h"), after=3.3) == late


def test_an_old_ca_is_quiet_while_it_overlaps_with_the_renewed_one():
    labels = {MANAGED_BY: "virt-operator"}
    old = authority("kubevirt.io@1700000000", 1.3, lifetime=7, now=NOW)
    new = authority("kubevirt.io@1700483840", 6.9, lifetime=7, now=NOW)
    assert not alarms(
        tls("kubevirt-ca", new, labels=labels),
        tls("api", issue("api", 0.8, old, lifetime=1, now=NOW), labels=labels),
        config_map("shop", "bundle", {"ca-bundle": new.pem + old.pem}, labels=labels),
    )


def test_a_leaf_may_outlive_a_ca_that_the_same_operator_renews():
    own = authority("CA", 20, lifetime=365, now=NOW)
    objects = tls("ca", own, labels=KYVERNO), tls("pair", leaf(150, own), labels=KYVERNO)
    assert alarms(*objects) == set()
    assert alarms(*objects, after=6) == {"renewal-overdue ca", "chain-expires-first pair"}


@pytest.mark.parametrize("meta", [{"labels": KYVERNO}, {}])
def test_a_renewed_ca_after_the_expired_one_is_info_unless_it_is_served(meta):
    old = authority("Engine CA", -20)
    new = authority("Engine CA", 330, key=old.key)
    both = secret("shop", "ca", {"tls.crt": old.pem + new.pem, "tls.key": old.key_pem}, **meta)
    findings = assess(snapshot_of(both, tls("pair", issue("a", 99, new))), NOW).findings
    assert [(each.code, each.severity) for each in findings] == [("expired", "info")]
    assert "chain-order ca" in alarms(both, ingress("shop", "web", "a.test", "ca"))


def test_only_the_newest_sealing_key_matters():
    old = tls("old", authority("", -5, lifetime=3650), labels=SEALING)
    ending = tls("ending", authority("", 5, lifetime=3650), labels=SEALING)
    new = tls("new", ca(3650), labels=SEALING)
    [finding] = assess(snapshot_of(old, ending, new), NOW).findings
    assert (finding.code, finding.severity, finding.ref.name) == ("expired", "info", "old")
    assert "Keep this Secret" in finding.message
    assert alarms(old, ending) == {"expiring ending"}
    assert alarms(old, tls("new", ca(3650), namespace="other", labels=SEALING)) == {"expired old"}


def test_an_owner_need_not_be_a_controller():
    def owner_of(**meta):
        return location(snapshot_of(tls("web-tls", leaf(90), **meta))).owner

    owner = owner_of(**owned("example.com/v1", "Database", controller=False))
    assert (owner.source, owner.direct_write) == (Ref("Database", "shop", "main"), "undone")
    assert owner_of(**owned("apps/v1", "Deployment", controller=False)) is None


@pytest.mark.parametrize(
    ("manager", "meta"),
    [
        ("flux", {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}),
        ("sealed-secrets", owned("bitnami.com/v1alpha1", "SealedSecret")),
        ("external-secrets", owned("external-secrets.io/v1", "ExternalSecret")),
        ("argocd", {"managedFields": [{"manager": "argocd-controller"}]}),
    ],
)
def test_a_leftover_cert_manager_annotation_hides_no_real_owner(manager, meta):
    def manager_of(*others, gaps=()):
        held = tls("web-tls", leaf(90), annotations=ISSUED, **meta)
        return location(snapshot_of(held, *others, gaps=gaps)).owner.manager

    spec = {"secretName": "web-tls"}
    assert manager_of() == manager
    assert (
        manager_of(custom("cert-manager.io/v1", "Certificate", "shop", "web", spec))
        == "cert-manager"
    )
    assert manager_of(gaps=[Gap("Certificate", "", "forbidden")]) == "cert-manager"


def test_the_manual_lists_every_manager():
    manual = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    assert set(re.findall(r"(?m)^\| `([a-z-]+)` \| (?!Recognised)", manual)) == {
        each.id for each in MANAGERS
    }


def test_a_vault_pki_secret_shows_its_error_and_a_missing_offset():
    spec = {"destination": {"name": "own", "create": True}}
    resource = custom("secrets.hashicorp.com/v1beta1", "VaultPKISecret", "shop", "main", spec)
    pair = leaf(4)
    issued = secret("shop", "own", {"certificate": pair.pem, "private_key": pair.key_pem}, **VAULT)
    healthy = resource | {"status": {"valid": True, "error": ""}}
    failing = resource | {"status": {"valid": False, "error": "K8sClientError"}}

    assert alarms(issued, healthy) == set()
    assert alarms(issued, failing) == {"issuance-failing own"}
    owner = location(snapshot_of(issued, healthy), "own", "certificate").owner
    assert "no expiryOffset" in owner.note
