"""What the chart's switches render."""

import json
import tomllib

import pytest
import yaml

from certdash.discovery.resources import RESOURCES
from certdash.kube.rights import PORT_FORWARD_RULES
from tests.deploy.chart import CHART, RULES, helm, render, rights

CREDENTIALS = {
    "DATABASE_URL": ("database", "url"),
    "REDIS_URL": ("queue", "url"),
    "CERTDASH_EMAIL_URL": ("mail", "url"),
    "CERTDASH_HEARTBEAT_URL": ("heartbeat", "url"),
    "CERTDASH_OIDC_CLIENT_SECRET": ("oidc", "clientSecret"),
}


def of_kind(manifests, *kinds):
    return [body for body in manifests if body["kind"] in kinds]


def pod_of(manifests):
    return of_kind(manifests, "Deployment")[0]["spec"]["template"]["spec"]


def secret_variables(container):
    sourced = [entry for entry in container["env"] if "valueFrom" in entry]
    return {entry["name"]: entry["valueFrom"]["secretKeyRef"] for entry in sourced}


def test_the_chart_passes_lint_and_names_this_release(tmp_path):
    project = tomllib.loads((CHART.parents[1] / "pyproject.toml").read_text())["project"]

    assert helm(tmp_path, "lint", "--strict", CHART).returncode == 0
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


@pytest.mark.parametrize(("scope", "namespaced"), [("namespaced", True), ("clusterScoped", False)])
def test_the_read_rules_are_exactly_what_a_scan_lists(scope, namespaced):
    listed = [resource for resource in RESOURCES if resource.namespaced == namespaced]
    needed = {(verb, r.group, r.plural) for r in listed for verb in ("list", "watch")}

    assert rights(RULES["read"][scope]) == needed, "update deploy/helm/rules.yaml"


def test_by_default_it_can_only_list_and_watch(tmp_path):
    (role,) = of_kind(render(tmp_path), "Role", "ClusterRole")

    assert {verb for verb, _, _ in rights(role["rules"])} == {"list", "watch"}


@pytest.mark.parametrize("namespaces", [[], ["shop"]])
def test_port_forward_is_granted_on_request(tmp_path, namespaces):
    manifests = render(tmp_path, namespaces=namespaces, probes={"portForward": True})

    granted = [rights(role["rules"]) for role in of_kind(manifests, "Role", "ClusterRole")]
    assert rights(PORT_FORWARD_RULES) in granted


def test_a_namespace_scope_grants_nothing_across_the_cluster(tmp_path):
    rotation = {"enabled": True, "namespaces": ["shop"]}
    manifests = render(tmp_path, namespaces=["shop", "1234"], rotation=rotation)

    assert not of_kind(manifests, "ClusterRole", "ClusterRoleBinding")
    roles = {
        (r["metadata"]["namespace"], r["metadata"]["name"]) for r in of_kind(manifests, "Role")
    }
    assert roles == {
        ("shop", "certs-certdash-read"),
        ("1234", "certs-certdash-read"),
        ("shop", "certs-certdash-rotate"),
    }
    (web,) = [c for c in pod_of(manifests)["containers"] if c["name"] == "web"]
    assert {"--namespace=shop", "--namespace=1234"} <= set(web["args"])


def test_rbac_and_the_service_account_can_be_left_to_the_user(tmp_path):
    account = {"create": False, "name": "own"}
    manifests = render(tmp_path, rbac={"create": False}, serviceAccount=account)

    kinds = {body["kind"] for body in manifests}
    assert kinds == {"ConfigMap", "Deployment", "PersistentVolumeClaim", "Secret", "Service"}
    assert pod_of(manifests)["serviceAccountName"] == "own"


def test_every_credential_can_come_from_an_existing_secret(tmp_path):
    sections = [section for section, _ in CREDENTIALS.values()] + ["keys", "kubeconfig", "issuers"]
    values = {section: {"existingSecret": f"own-{section}"} for section in sections}
    manifests = render(tmp_path, replicas=2, **values)

    assert not of_kind(manifests, "Secret", "PersistentVolumeClaim")
    pod = pod_of(manifests)
    mounted = {volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume}
    assert mounted == {"own-kubeconfig", "own-issuers"}
    expected = {name: f"own-{section}" for name, (section, _) in CREDENTIALS.items()}
    expected |= dict.fromkeys(["CERTDASH_SECRET_KEY", "CERTDASH_ENCRYPTION_KEYS"], "own-keys")
    for container in pod["containers"]:
        assert {name: ref["name"] for name, ref in secret_variables(container).items()} == expected


def test_a_credential_given_as_a_value_is_only_in_a_secret(tmp_path):
    values = {section: {key: "hunter2: {a} #'\""} for section, key in CREDENTIALS.values()}
    manifests = render(tmp_path, **values)

    assert "hunter2" not in json.dumps(manifests)
    stored = {body["metadata"]["name"]: body["data"] for body in of_kind(manifests, "Secret")}
    assert stored["certdash"].keys() == CREDENTIALS.keys()
    for reference in secret_variables(pod_of(manifests)["containers"][0]).values():
        assert reference["key"] in stored[reference["name"]]


def test_the_ingress_serves_the_public_address(tmp_path):
    ingress = {"enabled": True, "tlsSecret": "certs-tls"}
    manifests = render(tmp_path, url="https://certs.example.com", ingress=ingress)

    spec = of_kind(manifests, "Ingress")[0]["spec"]
    assert spec["rules"][0]["host"] == "certs.example.com"
    assert spec["tls"] == [{"hosts": ["certs.example.com"], "secretName": "certs-tls"}]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replicas": 2}, "must share their database and queue"),
        ({"serviceAccount": {"create": False}}, "set serviceAccount.name"),
        ({"mail": {"url": "smtp://a", "existingSecret": "b"}}, "either mail.url or mail.existing"),
        ({"namespaces": ["a"], "rotation": {"enabled": True, "namespaces": ["b"]}}, "not scanned"),
        ({"ingress": {"enabled": True}}, "set url"),
        # Each of these would otherwise grant more than was meant.
        ({"namespace": ["shop"]}, "namespace"),
        ({"namespaces": [""]}, "namespaces"),
        ({"rotation": {"enabled": "false"}}, "boolean"),
    ],
)
def test_values_that_cannot_work_are_refused(tmp_path, values, cause):
    done = helm(tmp_path, "template", "certdash", CHART, values=values)

    assert done.returncode == 1
    assert cause in done.stderr


def test_each_process_has_a_liveness_probe_that_sees_it_alone(tmp_path):
    _, web, *others = pod_of(render(tmp_path))["containers"]
    files = [e["value"] for c in others for e in c["env"] if e["name"] == "CERTDASH_PULSE_FILE"]

    assert "httpGet" in web["livenessProbe"]
    assert [c["livenessProbe"]["exec"]["command"] for c in others] == [["certdash", "alive"]] * 3
    assert len(set(files)) == 3
