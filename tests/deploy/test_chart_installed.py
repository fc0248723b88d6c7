"""The chart on a real control plane, used with its ServiceAccount's own token."""

import json

import pytest

from certdash.lab.api import Api, LabError
from certdash.lab.certs import issue
from certdash.lab.manifests import secret, workload
from tests.deploy.chart import helm, install, render
from tests.deploy.pod import run_pod
from tests.labs import control_plane


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Its own, since these tests read across the cluster and leave releases in it."""
    with control_plane(tmp_path_factory.mktemp("lab")) as cluster:
        yield cluster


def add_app(lab, namespace):
    ca = issue("Example CA", 900, ca=True)
    lab.create(secret(namespace, "ca", ca.tls()))
    lab.create(secret(namespace, "web-tls", issue(f"{namespace}.example.com", 3, ca).tls()))
    lab.create(workload(namespace, "web", {"web-tls": "/etc/tls"}))
    lab.wait_for_rollout(namespace, "web")
    return lab.secret_data(namespace, "web-tls")


def scanned(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_default_pod_scans_and_mails_but_cannot_write(
    lab, namespace, certdash, mailbox, wait_for
):
    before = add_app(lab, namespace)
    # The mail has no other recipient, so it shows that the configuration was applied.
    route = {"name": "all", "cluster": "in-cluster", "addresses": ["operator@example.com"]}
    install(lab, "read-only", mail={"url": mailbox.url}, configuration={"routes": [route]})
    # A pod exists, so the namespace's restricted Pod Security level admitted it.
    (pod,) = wait_for(lambda: lab.items("Pod", "read-only"))

    run_pod(certdash, lab, pod)

    (mail, *_) = wait_for(lambda: mailbox.messages)
    assert f"{namespace}.example.com" in mail.get_body("plain").get_content()
    findings = scanned(certdash("scan", "--in-cluster", "--format=json"))["findings"]
    assert "scan-incomplete" not in {finding["code"] for finding in findings}

    refused = certdash("rotate", f"{namespace}/web-tls", "--reissue", "--yes", "--in-cluster")
    assert refused.returncode == 3, refused.stderr
    account = Api(lab.url, lab.token_of("read-only", "certdash"), lab.ca_file)
    with pytest.raises(LabError, match="403"):
        account.patch("Secret", namespace, "web-tls", {"data": {"tls.crt": ""}})
    assert lab.secret_data(namespace, "web-tls") == before


def test_a_scoped_release_scans_and_rotates_only_where_it_is_told(lab, new_namespace, certdash):
    certdash.skip_migrations()
    writable, readable, hidden = new_namespace(), new_namespace(), new_namespace()
    before = {namespace: add_app(lab, namespace) for namespace in (writable, readable, hidden)}
    rotation = {"enabled": True, "namespaces": [writable]}
    kubeconfig = install(lab, "scoped", namespaces=[writable, readable], rotation=rotation)
    account = ["--kubeconfig", kubeconfig]

    scope = [f"--namespace={namespace}" for namespace in before]
    found = scanned(certdash("scan", *account, *scope, "--format=json"))
    assert {place["namespace"] for place in found["locations"]} == {writable, readable}

    for namespace, status in ((writable, 0), (readable, 3)):
        done = certdash("rotate", f"{namespace}/web-tls", "--reissue", "--yes", *account)
        assert done.returncode == status, done.stdout + done.stderr
        assert (lab.secret_data(namespace, "web-tls") != before[namespace]) == (status == 0)


def test_nothing_regenerates_a_key(lab):
    install(lab, "kept")
    keys = lab.secret_data("kept", "certdash-keys")
    assert len({*keys.values()}) == 2

    install(lab, "kept", rotation={"enabled": True})
    assert lab.secret_data("kept", "certdash-keys") == keys

    assert helm(lab.state, "uninstall", "certdash", "--namespace=kept").returncode == 0
    assert lab.find("PersistentVolumeClaim", "kept", "certdash")
    install(lab, "kept")
    assert lab.secret_data("kept", "certdash-keys") == keys

    # As Argo CD renders it: with no cluster to look the old keys up in.
    (fresh,) = [body for body in render(lab.state) if body["kind"] == "Secret"]
    with pytest.raises(LabError, match="immutable"):
        lab.patch("Secret", "kept", "certdash-keys", {"data": fresh["data"]})


def test_the_api_server_accepts_every_switch_and_the_way_back(lab):
    own = {"existingSecret": "own"}
    install(
        lab,
        "switches",
        url="https://certs.example.com",
        replicas=2,
        ingress={"enabled": True, "className": "nginx", "tlsSecret": "certs-tls"},
        oidc={"issuer": "https://sso.example.com", "clientId": "1234", "clientSecret": "secret"},
        kubeconfig=own | {"contexts": ["staging"]},
        extraEnv=[{"name": "CERTDASH_LOG_FORMAT", "value": "text"}],
        extraEnvFrom=[{"secretRef": {"name": "own"}}],
        extraVolumes=[{"name": "extra", "configMap": {"name": "own"}}],
        extraVolumeMounts=[{"name": "extra", "mountPath": "/etc/extra"}],
        tolerations=[{"operator": "Exists"}],
        podLabels={"team": "platform"},
        podAnnotations={"example.com/note": "1"},
        **dict.fromkeys(("database", "queue", "mail", "heartbeat", "keys", "issuers"), own),
    )

    lab.wait_for_rollout("switches", "certdash")
    assert len(lab.items("Pod", "switches")) == 2

    install(lab, "switches")
    assert lab.get("Deployment", "switches", "certdash")["spec"]["strategy"] == {"type": "Recreate"}
