"""What is recorded of the values in a Secret or ConfigMap, and what never is."""

import base64
import json
import random

import msgspec
import pytest

from certdash.discovery.collector import Collector
from certdash.discovery.decoding import decode_page
from certdash.discovery.manifests import resource_of
from certdash.discovery.resources import SECRETS
from certdash.lab.manifests import b64, config_map, ingress, pod_template, secret, workload
from certdash.pki.reading import Reader
from tests.discovery.builders import ca, leaf, location, running_pod, snapshot_of, tls_secret

CERT, KEY, CA = leaf().pem, leaf().key_pem, ca().pem
OTHER = leaf("other.example.com")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"tls.crt": CERT, "tls.key": KEY}, {"tls.crt": ("matches", "tls.key")}),
        ({"tls.crt": CA + CERT, "tls.key": KEY}, {"tls.crt": ("matches", "tls.key")}),
        ({"tls.crt": CERT, "tls.key": OTHER.key_pem}, {"tls.crt": ("mismatch", "tls.key")}),
        ({"tls.crt": CERT + CA, "tls.key": ca().key_pem}, {"tls.crt": ("mismatch", "tls.key")}),
        ({"tls.crt": CERT, "tls.key": "nonsense"}, {"tls.crt": ("unreadable", "tls.key")}),
        ({"tls.crt": CA, "tls.key": ""}, {}),
        ({"tls.crt": CERT, "tls.key": KEY, "ca.crt": CERT}, {"tls.crt": ("matches", "tls.key")}),
        ({"ca": CA, "cert": CERT, "key": OTHER.key_pem}, {"cert": ("mismatch", "key")}),
        (
            {"server.pem": CERT, "server-key.pem": OTHER.key_pem},
            {"server.pem": ("mismatch", "server-key.pem")},
        ),
        ({"a": CERT, "b": KEY}, {"a": ("matches", "b")}),
        ({"haproxy.pem": KEY + CERT}, {"haproxy.pem": ("matches", "haproxy.pem")}),
        (
            {"cert.pem": CERT, "chain.pem": CA, "privkey.pem": KEY},
            {"cert.pem": ("matches", "privkey.pem")},
        ),
        ({"caFile": CERT, "identity": OTHER.key_pem}, {}),
        (
            {"a.crt": CERT, "a.key": KEY, "b.crt": OTHER.pem, "b.key": OTHER.key_pem},
            {"a.crt": ("matches", "a.key"), "b.crt": ("matches", "b.key")},
        ),
    ],
    ids=lambda value: "+".join(value),
)
def test_certificates_are_paired_with_their_keys(data, expected):
    locations = snapshot_of(secret("shop", "s", data)).locations
    assert locations
    assert {
        h.key: (h.key_state, h.private_key) for h in locations if h.key_state != "none"
    } == expected


def test_an_empty_tls_crt_is_explained_and_an_empty_ca_crt_is_not_a_fault():
    snapshot = snapshot_of(
        secret("shop", "pending", {"tls.crt": "", "tls.key": KEY, "ca.crt": CA}),
        secret("shop", "public", {"tls.crt": CERT, "tls.key": KEY, "ca.crt": ""}),
        secret("shop", "swapped", {"tls.crt": KEY, "tls.key": CERT}),
    )
    assert location(snapshot, "pending").problems == ("The value is empty.",)
    assert location(snapshot, "pending", "ca.crt").certificates == (ca().parsed,)
    assert [held.key for held in snapshot.locations if held.ref.name == "public"] == ["tls.crt"]
    assert "private key where" in location(snapshot, "swapped").problems[0]


def test_binary_data_is_read():
    holder = config_map("shop", "roots", {}) | {"binaryData": {"root": b64(ca().der)}}
    assert location(snapshot_of(holder), "roots", "root").format == "der"


def test_no_secret_value_reaches_a_snapshot():
    held = secret(
        "shop", "web-tls", {"tls.crt": CERT, "tls.key": KEY, "password": "hunter2hunter2"}
    )
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(held)}
    held["metadata"]["annotations"] = applied | {"note": "hunter2hunter2"}
    deployment = workload("shop", "web", {"web-tls": "/tls"}, annotations=applied)
    deployment["spec"]["template"]["spec"]["containers"][0]["args"] = ["--password=hunter2hunter2"]
    collector = Collector("test")
    for item in (held, deployment):
        page = msgspec.json.encode({"items": [item]})
        for parsed in decode_page(resource_of(item), page, Reader()):
            collector.put(resource_of(item), *parsed)
    snapshot = collector.snapshot()
    kept = repr(collector._records) + msgspec.json.encode(snapshot).decode()
    assert location(snapshot).consumers
    for value in ("hunter2", b64("hunter2hunter2"), KEY.splitlines()[1].decode(), b64(KEY)[40:100]):
        assert value not in kept
    assert base64.b64encode(leaf().der).decode() in kept


def test_one_odd_object_is_a_gap_and_the_rest_of_its_page_is_read():
    odd = tls_secret(name="odd") | {"immutable": "hunter2"}
    nulls = tls_secret(name="nulls", labels=None) | {"stringData": None}
    collector = Collector("test")
    page = msgspec.json.encode({"items": [odd, nulls, tls_secret()]})
    for parsed in decode_page(SECRETS, page, Reader()):
        collector.put(SECRETS, *parsed)
    snapshot = collector.snapshot()
    assert {held.ref.name for held in snapshot.locations} == {"nulls", "web-tls"}
    (gap,) = snapshot.gaps
    assert (gap.name, "$.immutable" in gap.reason, "hunter2" in gap.reason) == ("odd", True, False)


def mangled(node, rng):
    if rng.random() < 0.06:
        return rng.choice([None, True, 7, "", "\0", [], {}, [[]], {"name": 1}, [{"name": None}]])
    if isinstance(node, dict):
        return {key: mangled(value, rng) for key, value in node.items()}
    return [mangled(value, rng) for value in node] if isinstance(node, list) else node


def test_no_damage_to_an_object_fails_a_scan():
    managers = [{"manager": "a", "time": "2030-01-01T00:00:00Z", "fieldsV1": {"f:metadata": {}}}]
    objects = [
        tls_secret(managedFields=managers, creationTimestamp="2030-01-01T00:00:00Z"),
        workload("shop", "web", {"web-tls": "/tls"}),
        running_pod("p", pod_template("web", {"web-tls": "/tls"})["spec"]),
        ingress("shop", "web", "web.example.com", "web-tls"),
    ]
    rng, reader = random.Random(1), Reader()
    for _ in range(400):
        collector = Collector("test")
        for item in objects:
            page = msgspec.json.encode({"items": [mangled(item, rng)]})
            for parsed in decode_page(resource_of(item), page, reader):
                collector.put(resource_of(item), *parsed)
        for parsed in decode_page(
            SECRETS, msgspec.json.encode({"items": [tls_secret("b")]}), reader
        ):
            collector.put(SECRETS, *parsed)
        assert location(collector.snapshot(), namespace="b").key_state == "matches"
