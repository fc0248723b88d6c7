"""A consumer that names a key which the object lacks does not work."""

import datetime as dt

import pytest

from certdash.lab.manifests import config_map, secret, workload
from certdash.rules.assess import assess
from tests import certs
from tests.discovery.builders import custom, snapshot_of

PAIR, OTHER = certs.issue("web.example.test"), certs.issue("other")


def findings(*objects):
    found = assess(snapshot_of(*objects), dt.datetime.now(dt.UTC)).findings
    return [(each.code, each.severity) for each in found]


def mounting(**options):
    found = workload("shop", "web", {"tls": "/tls"})
    (volume,) = found["spec"]["template"]["spec"]["volumes"]
    volume["secret"] |= {"items": [{"key": "ca.crt", "path": "ca.crt"}], **options}
    return found


def with_variable(**options):
    found = workload("shop", "web", {})
    source = {"secretKeyRef": {"name": "tls", "key": "ca.crt", **options}}
    found["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "valueFrom": source}]
    return found


def monitor(**config):
    spec = {"endpoints": [{"tlsConfig": config}]}
    return custom("monitoring.coreos.com/v1", "ServiceMonitor", "shop", "web", spec)


@pytest.mark.parametrize(
    ("consumer", "severity"),
    [
        (mounting(), "critical"),
        (with_variable(), "critical"),
        (monitor(ca={"secret": {"name": "tls", "key": "ca.crt"}}), "warning"),
        (mounting(optional=True), None),
        (with_variable(optional=True), None),
    ],
)
def test_a_secret_without_its_ca(consumer, severity):
    expected = [("missing-secret", severity)] if severity else []
    assert findings(secret("shop", "tls", PAIR.tls()), consumer) == expected
    assert findings(secret("shop", "tls", PAIR.tls() | {"ca.crt": b""}), consumer) == []


@pytest.mark.parametrize(
    ("data", "is_missing"),
    [
        (None, True),
        ({"ca.crt": "later"}, True),
        ({"ca": PAIR.pem}, True),
        ({"ca.crt": PAIR.pem}, False),
    ],
    ids=["absent", "no certificate", "another key", "whole"],
)
def test_a_backend_policy_without_its_config_map(data, is_missing):
    spec = {"validation": {"caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "ca"}]}}
    policy = custom("gateway.networking.k8s.io/v1", "BackendTLSPolicy", "shop", "web", spec)
    stored = [config_map("shop", "ca", data)] if data else []
    assert findings(policy, *stored) == [("missing-secret", "warning")] * is_missing


@pytest.mark.parametrize(("key", "expected"), [(PAIR, []), (OTHER, [("key-mismatch", "critical")])])
def test_a_monitors_key_in_another_object(key, expected):
    scraper = monitor(
        cert={"configMap": {"name": "public", "key": "tls.crt"}},
        keySecret={"name": "private", "key": "tls.key"},
    )
    public = config_map("shop", "public", {"tls.crt": PAIR.pem})
    assert (
        findings(scraper, public, secret("shop", "private", {"tls.key": key.key_pem})) == expected
    )
