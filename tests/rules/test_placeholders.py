"""Values that hold no certificate, where that may be intended."""

import json

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from certdash.discovery.manifests import Manifests
from certdash.lab.manifests import ingress, secret
from tests.discovery.builders import custom, snapshot_of
from tests.rules.test_acceptance import (
    HOST,
    ROOT,
    SERVED,
    WEB,
    app,
    found,
    warnings,
    webhook,
    with_earlier,
)

PUBLIC = WEB.key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
BLANK = {"tls.crt": "", "tls.key": ""}
EMPTY = secret("shop", "tls", BLANK)
OPAQUE = EMPTY | {"type": "Opaque"}
UNREADABLE = ["unreadable warning tls"]
KEY_PAIR = secret("shop", "tls", {"tls.crt": PUBLIC, "tls.key": WEB.key_pem})
IN_A_CLUSTER = {
    "Cluster API's key pair for tokens": ([KEY_PAIR | {"type": "cluster.x-k8s.io/secret"}], []),
    "a mounted public key": ([secret("shop", "tls", {"jwt.crt": PUBLIC}), app("tls")], []),
    "a served public key": ([KEY_PAIR, SERVED], ["load-refused critical tls"]),
    "a ca.crt of one newline": ([secret("shop", "tls", WEB.tls() | {"ca.crt": "\n"}), SERVED], []),
    "a chart's optional pair": ([OPAQUE, app("tls")], []),
    "the same when it is served": ([OPAQUE, SERVED], UNREADABLE),
    "a key whose certificate is empty": (
        [secret("shop", "tls", BLANK | {"tls.key": WEB.key_pem}) | {"type": "Opaque"}],
        UNREADABLE,
    ),
    "a TLS Secret that no controller has filled": ([EMPTY, *webhook(ROOT)], UNREADABLE),
}

CERTIFICATE = custom("cert-manager.io/v1", "Certificate", "shop", "web", {"secretName": "tls"})
REPLICATED = {"replicator.v1.mittwald.de/replicate-from": "pki/wildcard"}
ISSUED = {"cert-manager.io/cluster-issuer": "acme"}
IN_FILES = {
    "nothing names it": ([EMPTY], []),
    "a webhook mounts it": ([EMPTY, *webhook(ROOT)], []),
    "a Certificate writes it": ([EMPTY, CERTIFICATE, SERVED], []),
    "its Ingress names an issuer": (
        [EMPTY, ingress("shop", "web", HOST, "tls", annotations=ISSUED)],
        [],
    ),
    "it is replicated": ([secret("shop", "tls", BLANK, annotations=REPLICATED), SERVED], []),
    "an Ingress serves it, and nothing fills it": ([EMPTY, SERVED], UNREADABLE),
    "a pod mounts it, and nothing fills it": ([EMPTY, app("tls")], UNREADABLE),
}


@pytest.mark.parametrize(("objects", "expected"), IN_A_CLUSTER.values(), ids=IN_A_CLUSTER)
def test_in_a_cluster(objects, expected):
    assert found(*objects) == expected


@pytest.mark.parametrize(("objects", "expected"), IN_FILES.values(), ids=IN_FILES)
def test_an_empty_tls_secret_in_a_rendered_chart(objects, expected):
    manifests = Manifests()
    manifests.add("chart.json", json.dumps({"kind": "List", "items": objects}).encode())
    findings = warnings(manifests.snapshot())
    assert [f"{f.code} {f.severity} {f.ref.name}" for f in findings] == expected


def test_a_value_that_was_emptied_warns():
    emptied = with_earlier(snapshot_of(OPAQUE, app("tls")), "shop", "tls.crt", WEB)
    assert [each.code for each in warnings(emptied)] == ["unreadable"]
