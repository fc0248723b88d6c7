"""A CA's ConfigMap that is not there stops pods just as a Secret does."""

import json

import pytest

from certdash.discovery.history import carry_over
from certdash.discovery.manifests import Manifests
from certdash.discovery.snapshot import Gap
from certdash.lab.manifests import config_map, secret, workload
from certdash.rules.assess import assess
from tests.discovery.builders import ca, custom, snapshot_of
from tests.rules.test_absent_keys import monitor
from tests.snapshots import NOW


def missing(snapshot):
    return [f.severity for f in assess(snapshot, NOW).findings if f.code == "missing-secret"]


def in_files(*objects):
    manifests = Manifests()
    manifests.add("all.json", json.dumps(objects).encode())
    return manifests.snapshot()


def mounting(name, path="/data", is_mounted=True, **options):
    found = workload("shop", "web", None, {name: path})
    pod = found["spec"]["template"]["spec"]
    pod["volumes"][0]["configMap"] |= options
    if not is_mounted:
        pod["containers"][0]["volumeMounts"] = []
    return found


def with_variable(name, key):
    found = workload("shop", "web")
    source = {"configMapKeyRef": {"name": name, "key": key}}
    found["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "valueFrom": source}]
    return found


def in_volume(name):
    return json.loads(json.dumps(mounting("corp")).replace("volume-0", name))


def unmounted_secret():
    found = workload("shop", "web", {"web-tls": "/tls"})
    found["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = []
    return found


def scaled_to_zero(found):
    return found | {"spec": found["spec"] | {"replicas": 0}}


def cron_job():
    spec = {"jobTemplate": {"spec": mounting("db-ca")["spec"]}}
    return custom("batch/v1", "CronJob", "shop", "nightly", spec)


def bundle(name, *sources):
    return custom("trust.cert-manager.io/v1alpha1", "Bundle", "", name, {"sources": list(sources)})


CASES = {
    "by its name": ([mounting("db-ca")], ["critical"], ["info"]),
    "a trust bundle": ([mounting("trust-bundle")], ["critical"], ["info"]),
    "by its path": ([mounting("corp", "/etc/ssl/certs")], ["critical"], ["info"]),
    "by its key": (
        [mounting("corp", items=[{"key": "root.pem", "path": "a"}])],
        ["critical"],
        ["info"],
    ),
    "a variable": ([with_variable("corp", "ca.crt")], ["critical"], ["info"]),
    "a monitor": ([monitor(ca={"configMap": {"name": "corp", "key": "a"}})], ["warning"], ["info"]),
    "a Bundle's source": ([bundle("all", {"configMap": {"name": "corp"}})], ["warning"], ["info"]),
    "a Secret has its name": (
        [mounting("db-ca"), secret("shop", "db-ca", {"ca.crt": ca().pem})],
        ["critical"],
        ["info"],
    ),
    "trusted CAs": ([mounting("trusted-cas")], ["critical"], ["info"]),
    "by its volume": ([in_volume("ca-bundle")], ["critical"], ["info"]),
    "by its file": (
        [mounting("corp", items=[{"key": "a", "path": "ca.crt"}])],
        ["critical"],
        ["info"],
    ),
    "scaled to zero": ([scaled_to_zero(mounting("db-ca"))], ["critical"], ["info"]),
    "a CronJob": ([cron_job()], ["critical"], ["info"]),
    "a region": ([mounting("ca-central-1-settings")], [], []),
    "a region's CA": ([mounting("rds-ca-central-1-ca")], ["critical"], ["info"]),
    "a locale": ([mounting("messages-fr-ca")], [], []),
    "no locale": ([mounting("token-ca")], ["critical"], ["info"]),
    "cert-manager's settings": ([mounting("cert-manager-config")], [], []),
    "cert-manager's CA": ([mounting("cert-manager-webhook-ca")], ["critical"], ["info"]),
    "a Secret that nothing mounts": ([unmounted_secret()], [], []),
    "settings": ([mounting("settings")], [], []),
    "optional": ([mounting("db-ca", optional=True)], [], []),
    "a volume that nothing mounts": ([mounting("db-ca", is_mounted=False)], [], []),
    "there, and not yet filled": ([mounting("db-ca"), config_map("shop", "db-ca", {})], [], []),
    "the cluster's CA": ([mounting("kube-root-ca.crt")], [], []),
    "OpenShift's service CA": ([mounting("openshift-service-ca.crt")], [], []),
    "Istio's root": ([mounting("istio-ca-root-cert")], ["critical"], []),
    "a Bundle's target": ([mounting("db-ca"), bundle("db-ca")], ["critical"], []),
}


@pytest.mark.parametrize(("objects", "of_cluster", "of_files"), CASES.values(), ids=CASES)
def test_an_absent_config_map(objects, of_cluster, of_files):
    assert missing(snapshot_of(*objects)) == of_cluster
    assert missing(in_files(*objects)) == of_files


def test_it_is_not_absent_where_it_was_not_looked_for():
    assert missing(snapshot_of(mounting("db-ca"), gaps=[Gap("ConfigMap", "", "forbidden")])) == []
    sourced = bundle("all", {"configMap": {"name": "corp"}})
    assert missing(snapshot_of(sourced, namespaces=["shop"])) == []


def test_one_that_held_a_certificate_is_missed_whatever_its_name_until_it_is_back():
    pods, stored = mounting("corp"), config_map("shop", "corp", {"a": ca().pem})
    known, seen = None, []
    for objects in ([pods, stored], [pods], [pods], [pods, stored]):
        known = carry_over(known, snapshot_of(*objects), NOW, NOW)
        seen.append(missing(known))
    assert seen == [[], ["critical"], ["critical"], []]
