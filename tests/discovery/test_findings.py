"""From objects to findings, where a fault and a healthy habit look much alike."""

import json

import pytest

from certdash.lab.manifests import b64, config_map, ingress, manifest, secret, service, workload
from certdash.rules.assess import assess
from tests.certs import authority, issue
from tests.discovery.builders import ca, custom, leaf, location, routes, snapshot_of, tls_secret
from tests.snapshots import NOW

SERVING = leaf("hook.shop.svc")
MIDDLE, OTHER_MIDDLE = (authority("Middle", 900, ca()) for _ in range(2))
BELOW = issue("web.example.com", 90, MIDDLE)
CA_ONLY = secret("shop", "web-tls", {"tls.crt": "", "tls.key": "", "ca.crt": ca().pem})
INGRESS = ingress("shop", "web", "web.example.com", "web-tls")


def findings_for(*objects):
    findings = assess(snapshot_of(*objects), NOW).findings
    return [f"{each.code} {each.severity} {each.ref.name}" for each in findings]


def webhook(bundle, mounts=None):
    client = {"service": {"namespace": "shop", "name": "hook"}, "caBundle": b64(bundle)}
    hooks = {"webhooks": [{"name": "check.example.com", "clientConfig": client}]}
    return (
        manifest("ValidatingWebhookConfiguration", "", "hook", hooks),
        service("shop", "hook", "hook"),
        workload("shop", "hook", mounts),
    )


def chain(*issued):
    pem = b"".join(each.pem for each in issued)
    return secret("shop", "web-tls", {"tls.crt": pem, "tls.key": issued[0].key_pem})


def kubeconfig(*days):
    """For clusters whose CAs and administrators all have the same names."""
    users = [issue("admin", left, authority("kubernetes")) for left in days]
    config = {
        "clusters": [{"certificate-authority-data": b64(each.issuer.pem)} for each in users],
        "users": [
            {"client-certificate-data": b64(each.pem), "client-key-data": b64(each.key_pem)}
            for each in users
        ],
        "contexts": [],
    }
    return secret("shop", "config", {"config": json.dumps(config)})


PAIR = {"cert.pem": leaf().pem, "key.pem": leaf().key_pem}
METRICS = tls_secret(name="metrics", pair=issue("metrics"))
BY_OPENSSL = authority("hook.shop.svc")
MESH_CA = authority("Mesh", 900, ca(), names=["istiod.istio-system.svc"])
CASES = {
    "a Secret that carries only a CA": ([CA_ONLY], ["unreadable info web-tls"]),
    "an Ingress that serves it": ([CA_ONLY, INGRESS], ["unreadable warning web-tls"]),
    "an Ingress whose pair has other key names": (
        [secret("shop", "web-tls", PAIR), INGRESS],
        ["missing-secret warning web"],
    ),
    "an Ingress whose Secret holds no certificate": (
        [secret("shop", "web-tls", {"a": "b"}), INGRESS],
        ["missing-secret warning web"],
    ),
    "an Ingress whose Secret has no key": (
        [secret("shop", "web-tls", {"tls.crt": leaf().pem}), INGRESS],
        ["missing-secret warning web"],
    ),
    "a webhook's self-signed pair with only a common name": (
        [tls_secret(pair=BY_OPENSSL), *webhook(BY_OPENSSL.pem, {"web-tls": "/tls"})],
        ["name-mismatch critical web-tls"],
    ),
    "a webhook that issues its own from an intermediate, as istiod does": (
        [tls_secret(pair=MESH_CA), *webhook(ca().pem, {"web-tls": "/cacerts"})],
        [],
    ),
    "an unrelated key beside someone else's certificate": (
        [secret("shop", "sso", {"idp.crt": leaf().pem, "private-key": SERVING.key_pem})],
        [],
    ),
    "an unrelated key beside one's own": (
        [secret("shop", "own", {"server.crt": leaf().pem, "private-key": SERVING.key_pem})],
        ["key-mismatch critical own"],
    ),
    "an app's key beside the certificate of the server that it calls": (
        [secret("shop", "app", {"github.crt": leaf().pem, "private-key.pem": SERVING.key_pem})],
        [],
    ),
    "a .crt beside an unrelated .key": (
        [secret("shop", "own", {"myapp.crt": leaf().pem, "private.key": SERVING.key_pem})],
        ["key-mismatch critical own"],
    ),
    "an unrelated key beside a certificate that is named after its host": (
        [secret("shop", "own", {"web_example_com.crt": leaf().pem, "key.pem": SERVING.key_pem})],
        ["key-mismatch critical own"],
    ),
    "the wrong intermediate": ([chain(BELOW, OTHER_MIDDLE)], ["chain-order warning web-tls"]),
    "a root in place of the intermediate": (
        [chain(BELOW, ca()), config_map("shop", "middle", {"ca.crt": MIDDLE.pem})],
        ["chain-order warning web-tls"],
    ),
    "a spare CA after a leaf that a root signed": (
        [chain(leaf(), MIDDLE), config_map("shop", "root", {"ca.crt": ca().pem})],
        [],
    ),
    "namesakes in a kubeconfig": ([kubeconfig(300, 3)], ["expiring critical config"]),
    "a placeholder for a caBundle": (webhook("\\n"), []),
    "a webhook that reads its pair through the API": (
        [tls_secret(pair=SERVING), *webhook(ca().pem)],
        [],
    ),
    "the same under the wrong caBundle": (
        [tls_secret(pair=SERVING), *webhook(authority().pem)],
        ["untrusted-webhook warning hook"],
    ),
    "the same with a pair mounted for its metrics": (
        [tls_secret(pair=SERVING), METRICS, *webhook(ca().pem, {"metrics": "/metrics"})],
        ["untrusted-webhook info hook"],
    ),
    "a webhook that has only the wrong pair": (
        [tls_secret(pair=issue("shop")), *webhook(ca().pem, {"web-tls": "/tls"})],
        ["name-mismatch critical web-tls", "untrusted-webhook critical hook"],
    ),
    "a webhook that serves from memory, and mounts a pair for its metrics": (
        [METRICS, *webhook(ca().pem, {"metrics": "/tls"})],
        ["untrusted-webhook info hook"],
    ),
    "that pair where the webhook's own belongs": (
        [METRICS, *webhook(ca().pem, {"metrics": "/k8s-webhook-server/serving-certs"})],
        ["name-mismatch critical metrics", "untrusted-webhook critical hook"],
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_findings(objects, expected):
    assert findings_for(*objects) == expected


def test_a_served_certificate_that_openssl_marked_as_a_ca_is_not_called_one():
    served = tls_secret(pair=authority("web", 3, names=["web.example.com"]))
    (finding,) = assess(snapshot_of(served, INGRESS), NOW).findings
    assert finding.message.startswith("The certificate web expires")
    assert finding.message.endswith("Rotate it.")


def test_a_kubeconfig_expires_with_its_first_certificate():
    (status,) = assess(snapshot_of(kubeconfig(300, 3.5)), NOW).statuses.values()
    assert (status.expires_at - NOW).days == 3


@pytest.mark.parametrize("home", ["cert-manager", "issuing"])
def test_an_external_issuer_does_not_move_cert_managers_namespace(home):
    controllers = [workload(namespace, "controller") for namespace in ("aws", home, "step")]
    for each in controllers:
        container = each["spec"]["template"]["spec"]["containers"][0]
        container["args"] = ["--cluster-resource-namespace=$(POD_NAMESPACE)"]
    issuer = custom("cert-manager.io/v1", "ClusterIssuer", "", "ca", {"ca": {"secretName": "ca"}})
    snapshot = snapshot_of(tls_secret(home, "ca", ca()), issuer, *controllers)
    assert routes(location(snapshot, "ca")) == {("ClusterIssuer ca", "ca-issuer")}
    assert snapshot.broken_references == ()
