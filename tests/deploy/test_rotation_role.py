"""The chart's rotation role, held against what the API server saw its token do."""

import json
from contextlib import closing

import pytest

from certdash.gitops.deployments import deployments
from certdash.kube.client import connect
from certdash.kube.rights import ROTATION_RULES
from certdash.kube.targets import Target
from certdash.lab.cert_manager import CertManager
from certdash.lab.certs import issue
from certdash.lab.manifests import (
    b64,
    config_map,
    ingress,
    manifest,
    owned_by,
    pod_template,
    secret,
    service,
    workload,
)
from certdash.lab.stacks import cert_manager
from certdash.lab.stacks.stack import Stack, webhook_configuration
from tests.deploy.chart import RULES, install, rights
from tests.fixtures.rotations import in_background
from tests.labs import control_plane
from tests.rotation.custom_workloads import Strimzi, add_rollout, argo_rollouts

SHOP = "shop"
ACCOUNT = "system:serviceaccount:certs:certdash"
GRANTED = rights([*RULES["rotate"]["namespaced"], *RULES["rotate"]["clusterScoped"]])
READING = rights([*RULES["read"]["namespaced"], *RULES["read"]["clusterScoped"]])
RENEWERS = {"Certificate": "cert-manager.io/v1", "ExternalSecret": "external-secrets.io/v1"}


@pytest.fixture
def lab(tmp_path):
    rule = {"level": "Metadata", "users": [ACCOUNT], "omitStages": ["RequestReceived"]}
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    flags = ["--audit-policy-file=policy.json", "--audit-log-path=audit.log"]
    with control_plane(tmp_path, api_server_flags=flags) as cluster:
        yield cluster


def calls(lab):
    """(verb, group, resource) and status of each request that the token made, dry runs apart."""
    for event in map(json.loads, (lab.state / "audit.log").read_text().splitlines()):
        if (target := event.get("objectRef")) and "dryRun" not in event["requestURI"]:
            resource = "/".join(filter(None, (target["resource"], target.get("subresource"))))
            right = event["verb"], target.get("apiGroup", ""), resource
            yield right, event["responseStatus"]["code"]


def add_everything_under_one_ca(stack):
    """An immutable pair and bundle, with every kind that is restarted, repointed or trusts."""
    ca = issue("Shop CA", 900, ca=True)
    leaf = issue(f"web.{SHOP}.svc", 100, ca)
    frozen = {"immutable": True}
    stack.add(secret(SHOP, "web-tls", leaf.tls()) | frozen)
    stack.add(config_map(SHOP, "trust", {"ca.crt": ca.pem}) | frozen)
    stack.add(workload(SHOP, "web", {"web-tls": "/etc/tls"}))
    stack.add(workload(SHOP, "db", None, {"trust": "/etc/trust"}, kind="StatefulSet"))
    stack.add(workload(SHOP, "agent", None, {"trust": "/etc/trust"}, kind="DaemonSet"))
    stack.add(service(SHOP, "web", "web"))
    stack.add(ingress(SHOP, "web", f"web.{SHOP}.svc", "web-tls"))
    template = pod_template("report", None, {"trust": "/etc/trust"})
    template["spec"]["restartPolicy"] = "Never"
    job = {"schedule": "@yearly", "jobTemplate": {"spec": {"template": template}}}
    stack.add(manifest("CronJob", SHOP, "report", {"spec": job}))

    backend = {"namespace": SHOP, "name": "web"}
    rule = {"apiGroups": ["shop.example.com"], "resources": ["orders"]}
    for kind in ("Validating", "Mutating"):
        stack.add(webhook_configuration(kind, "shop", "orders.example.com", backend, rule, ca))
    client = {"service": backend, "caBundle": b64(ca.pem)}
    api = {"group": "api.example.com", "version": "v1", **client}
    priorities = {"groupPriorityMinimum": 1, "versionPriority": 1}
    stack.add(manifest("APIService", "", "v1.api.example.com", {"spec": api | priorities}))
    stack.lab.define("shop.example.com/v1", "Order")
    webhook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
    conversion = {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
    stack.lab.patch("CustomResourceDefinition", "", "orders.shop.example.com", conversion)


def add_renewable(stack):
    data, add = issue("renewed.example.com", 100).tls(), stack.add
    body = manifest("Certificate", SHOP, "issued", {"spec": {"secretName": "issued"}})
    stack.add_custom(RENEWERS["Certificate"], body)
    add(secret(SHOP, "issued", data, annotations={"cert-manager.io/certificate-name": "issued"}))
    body = manifest("ExternalSecret", SHOP, "synced", {"spec": {"target": {"name": "synced"}}})
    owners = owned_by(stack.add_custom(RENEWERS["ExternalSecret"], body))
    add(secret(SHOP, "synced", issue("synced.example.com", 100).tls(), ownerReferences=owners))


def test_the_clusters_page_checks_the_rights_that_the_chart_grants():
    assert rights(ROTATION_RULES) - READING == GRANTED


def test_rotations_use_every_verb_of_the_role_and_need_no_other(lab, certdash):
    certdash.skip_migrations()
    kubeconfig = install(lab, "certs", rotation={"enabled": True})
    stack = Stack(lab)
    add_renewable(stack)
    add_everything_under_one_ca(stack)
    stack.settled()

    def run(status, *arguments):
        done = certdash(*arguments, "--yes", "--kubeconfig", kubeconfig)
        assert done.returncode == status, done.stdout + done.stderr

    accepted = "--accept=downtime,outside-clients,unknown-holder"
    run(0, "rotate", f"{SHOP}/web-tls", "--new-ca", "--settle=0", accepted)
    run(0, "rollback", 1)

    # No owner runs here, so each renewal is asked for and then waits for a person.
    run(5, "rotate", f"{SHOP}/issued", "--renew", "--timeout=1")
    run(5, "rotate", f"{SHOP}/synced", "--renew", "--timeout=1")

    controllers = CertManager(lab, cert_manager(lab).objects)
    with in_background(controllers.reconcile):
        run(0, "rotate", "cert-manager/services-ca", "--renew", "--settle=0", accepted)
        stack.add(secret(SHOP, "bought", issue("bought.example.com", 100).tls()))
        issuer = "--issuer=ClusterIssuer/services-ca"
        run(0, "rotate", f"{SHOP}/bought", issuer, "--hand-over", accepted)
        run(0, "rollback", 5)

    # A StatefulSet whose pod is unready replaces nothing until that pod is evicted.
    ca = issue("Queue CA", 900, ca=True)
    stack.add(secret(SHOP, "queue-ca", ca.tls()))
    stack.add(secret(SHOP, "queue-tls", issue("queue.example.com", 100, ca).tls()))
    stack.add(workload(SHOP, "queue", {"queue-tls": "/etc/tls"}, kind="StatefulSet"))
    stack.settled()
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    lab.patch("Pod", SHOP, "queue-0/status", {"status": {"conditions": [unready]}})
    add_rollout(lab, SHOP, "api", "queue-tls")
    strimzi = Strimzi(lab, SHOP, "kafka", "queue-tls")
    with in_background(lambda: argo_rollouts(lab, SHOP, "api")), in_background(strimzi):
        run(0, "rotate", f"{SHOP}/queue-tls", "--reissue", accepted)

    # tests/gitops has whole rotations through Git. This is what only they ask of the cluster.
    lab.define("kustomize.toolkit.fluxcd.io/v1", "Kustomization")
    lab.define("argoproj.io/v1alpha1", "Application")
    with closing(connect(Target(str(kubeconfig)))) as client:
        assert deployments(client) == []

    seen = set(calls(lab))
    assert {right for right, status in seen if status == 403} == set()
    assert GRANTED - {right for right, status in seen if status < 300} == set()
