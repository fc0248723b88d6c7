"""Rotations through a checkout and through real Gitea, on the real control plane."""

import datetime as dt
from base64 import b64decode
from contextlib import closing

import pytest
import yaml
from django.test import Client
from django.utils import timezone

from certdash.accounts.access import Role
from certdash.accounts.models import AuditEntry
from certdash.gitops import forges
from certdash.gitops.deployments import deployments
from certdash.gitops.errors import Unavailable
from certdash.gitops.trees import Root
from certdash.inventory.registry import register
from certdash.kube.client import connect
from certdash.kube.targets import Target
from certdash.lab import manifests
from certdash.pki import chains
from certdash.rotation.models import Repository, Rotation
from certdash.rotation.runner import checks, loop
from certdash.runtime.encryption import seal
from tests import certs
from tests.gitops.tools import SealingKey

FILE = "apps/tls.yaml"


def as_yaml(manifest):
    return yaml.dump(manifest, sort_keys=False)


def secret_file(site, **extra):
    return as_yaml(manifests.secret(site.namespace, "tls", site.old.tls() | extra))


@pytest.fixture
def shop(transactional_db, new_site, new_fleet, age, lab, gitea):
    """`web` mounts the Secret `tls`, which Flux applies from a SOPS file."""
    site = new_site()
    site.fleet = fleet = new_fleet(site.namespace)
    fleet.put({FILE: age.encrypt(secret_file(site, password=b"hunter2"))})
    fleet.apply()
    site.secret("ca", site.ca)
    site.deploy("web")
    site.repository = Repository.objects.create(
        name="fleet",
        provider="gitea",
        url=fleet.url,
        encrypted_token=seal(gitea.token.encode()),
        cluster=register(Target(str(lab.kubeconfig))),
    )
    return site


@pytest.fixture
def start(command, shop):
    def rotate(*words):
        outcome = command("rotate", shop.target, *(words or ["--reissue"]), "--git", "--yes")
        assert outcome.status == 5, outcome.output
        return outcome

    return rotate


def test_a_pull_request_is_merged_applied_and_reverted(command, shop, start, gitea):
    fleet, old, old_pods = shop.fleet, shop.data(), shop.pods("web")
    started = start()
    (pull,) = fleet.pulls()
    assert f"Pull request {pull['html_url']} is open" in started.output
    assert pull["title"] == f"Reissue Secret {shop.target}"
    assert f"Restart Deployment {shop.namespace}/web" in pull["body"]
    # No thread waits: the scheduler finds it due again.
    assert Rotation.objects.due(timezone.now() + dt.timedelta(minutes=1)).get().pk == started.id

    fleet.merge()
    assert "is merged. Waiting for the cluster" in command("resume", started.id).output
    assert (shop.data(), shop.pods("web")) == (old, old_pods)
    fleet.apply()
    assert command("resume").status == 0
    new = shop.data()
    assert chains.signed_by(shop.leaf(), shop.ca.parsed)
    assert (new["tls.key"] != old["tls.key"], new["password"]) == (True, b"hunter2")
    assert shop.pods("web").isdisjoint(old_pods)

    assert command("rollback", started.id).status == 5
    assert fleet.merge()["title"] == f"Revert: Reissue Secret {shop.target}"
    fleet.apply()
    assert "The old content has been restored" in command("resume", started.id).output
    assert (shop.data(), shop.restarts("web")) == (old, 2)

    traces = fleet.everything() + str(list(AuditEntry.objects.values())).encode()
    for key in (old["tls.key"], new["tls.key"]):
        assert key.splitlines()[1] not in traces
        assert manifests.b64(key)[60:100].encode() not in traces
    assert gitea.token.encode() not in traces
    assert AuditEntry.objects.filter(action="pull-request.opened").count() == 2


def test_a_ca_change_is_one_pull_request_for_each_phase(command, shop, start):
    fleet = shop.fleet
    bundles = [manifests.config_map(shop.namespace, n, {"ca.crt": shop.ca.pem}) for n in "ab"]
    original = "---\n".join(map(as_yaml, bundles)).encode()
    fleet.put({"apps/trust.yaml": original})
    fleet.apply()
    shop.deploy("client", (), ("a", "b"))
    started, seen = start("--new-ca", "--settle=0"), []
    for status in (5, 5, 0):
        pull = fleet.merge()
        fleet.apply()
        changed = fleet.git("diff", "--name-only", "main^", "main").decode().split()
        seen.append((pull["title"][-14:], changed, fleet.file("apps/trust.yaml").count(b"BEGIN")))
        assert command("resume", started.id).status == status
    assert seen == [
        ("(phase 1 of 3)", ["apps/trust.yaml"], 4),
        ("(phase 2 of 3)", [FILE], 4),
        ("(phase 3 of 3)", ["apps/trust.yaml"], 2),
    ]
    assert not chains.signed_by(shop.leaf(), shop.ca.parsed)
    assert (shop.restarts("web"), shop.restarts("client")) == (1, 2)


def test_each_trouble_is_named_and_nothing_is_lost(command, shop, start, gitea, age):
    fleet, started = shop.fleet, start()
    planned = Rotation.objects.get().plan.new[0]

    def look():
        return command("resume").output

    fleet.set_state(1, "closed")
    assert "pulls/1 was closed without being merged" in look()
    fleet.set_state(1, "open")
    assert "pulls/1 is open" in look()

    shop.repository.encrypted_token = seal(b"revoked")
    shop.repository.save()
    assert "rejected the token of repository fleet" in look()
    Repository.objects.update(encrypted_token=seal(gitea.token.encode()), branch="renamed")
    assert "has no branch renamed" in look()
    Repository.objects.update(branch="main")

    fleet.put({"README.md": b"Unrelated"})
    assert "pulls/1 is open" in look()
    fleet.put({FILE: age.encrypt(secret_file(shop, password=b"changed in Git"))})
    assert f"out of date, since {FILE} has changed on branch main" in look()
    assert "has a value for data.password" in command("resume", started.id).output
    fleet.apply()
    assert "pulls/2 is open" in look()
    assert [each["state"] for each in fleet.pulls()] == ["closed", "open"]

    fleet.put({"NOTES.md": b"Reviewed"}, fleet.pulls()[1]["head"]["ref"])
    assert "someone has pushed to its branch" in look()
    fleet.merge()
    fleet.apply()
    assert command("resume").status == 0
    assert (shop.leaf(), shop.data()["password"]) == (planned, b"changed in Git")


def test_stopping_closes_the_pull_request_even_if_its_reply_was_lost(
    command, shop, start, monkeypatch
):
    real = forges.Gitea.open

    def lose_reply(*arguments):
        real(*arguments)
        raise Unavailable("No answer.")

    monkeypatch.setattr(forges.Gitea, "open", lose_reply)
    assert "Nothing had been written" in command("rollback", start().id).output
    second = start()
    assert "pulls/2 is open" in command("resume", second.id).output
    assert [each["state"] for each in shop.fleet.pulls()] == ["closed", "open"]


def test_stopping_after_the_merge_reverts_what_the_cluster_has_yet_to_get(command, shop, start):
    old, started = shop.data(), start()
    shop.fleet.merge()
    assert command("rollback", started.id).status == 5
    shop.fleet.merge()
    assert "has been restored" in command("resume").output
    shop.fleet.apply()
    assert (shop.data(), shop.restarts("web")) == (old, 0)


def test_other_content_or_a_new_workload_holds_the_restarts(command, shop, start, monkeypatch):
    start()
    shop.deploy("late")
    stranger = {"data": {"tls.crt": manifests.b64(certs.issue().pem)}}
    shop.lab.patch("Secret", shop.namespace, "tls", stranger)
    assert "holds other content than planned" in command("resume").output
    monkeypatch.setattr(checks, "MAX_PLAN_AGE", dt.timedelta(0))
    shop.fleet.merge()
    shop.fleet.apply()
    assert f"Deployment {shop.namespace}/late began to use" in command("resume").output
    assert shop.restarts("web") == 0


def test_nothing_restarts_on_what_git_lacks_or_on_another_key(command, shop, start, age):
    new = certs.issue("shop.test", 90, shop.ca, key=shop.old.key)
    start(*shop.upload(new))
    by_hand = {"data": {"tls.crt": manifests.b64(new.chain_pem)}}
    shop.lab.patch("Secret", shop.namespace, "tls", by_hand)
    said = command("resume").output
    assert "has the planned content, but Git does not" in said
    assert "/tls: possibly updated to the new content" in said

    mixed = {"tls.crt": new.chain_pem, "tls.key": certs.issue().key_pem}
    branch = shop.fleet.pulls()[0]["head"]["ref"]
    shop.fleet.put({FILE: age.encrypt(secret_file(shop, **mixed))}, branch)
    shop.fleet.merge()
    shop.fleet.apply()
    assert "(key tls.key) has changed" in command("resume").output
    assert shop.restarts("web") == 0
    shop.lab.patch(
        "Secret", shop.namespace, "tls", {"data": {"tls.key": manifests.b64(new.key_pem)}}
    )
    assert (command("resume").status, shop.restarts("web")) == (0, 1)


def test_a_rollback_outlasts_a_slow_or_broken_git_server(command, shop, start, monkeypatch):
    started, real, looks = start(), forges.Gitea.get, []

    def slow(*arguments):
        looks.append(Rotation.objects.update(recheck_at=timezone.now()))  # its interval passes
        assert len(looks) == 1
        raise Unavailable("No answer.")

    monkeypatch.setattr(forges.Gitea, "get", slow)
    assert (command("resume").status, len(looks)) == (5, 1)
    monkeypatch.setattr(forges.Gitea, "get", real)

    Repository.objects.update(encrypted_token=seal(b"revoked"))
    assert "rejected the token" in command("rollback", started.id).output
    assert "The rollback cannot begin yet" in command("resume", started.id).output
    Repository.objects.update(encrypted_token=seal(shop.fleet.gitea.token.encode()))
    assert "Nothing had been written" in command("resume").output
    assert shop.fleet.pulls("open") == []


def test_a_rollout_that_fails_after_the_merge_is_reverted(shop, start, monkeypatch):
    old, started = shop.data(), start()
    shop.fail_pods(monkeypatch, lambda app: shop.data() != old)
    for said in ("The reverting pull request", "The old content has been restored"):
        shop.fleet.merge()
        shop.fleet.apply()
        loop.run(started.id)
        assert said in Rotation.objects.get().message
    assert (shop.data(), Rotation.objects.get().state) == (old, "rolled-back")


def test_a_plan_is_refused_before_anything_is_pushed(command, shop):
    def refused():
        return command("rotate", shop.target, "--reissue", "--git", "--yes").codes

    shop.fleet.put({"stage/tls.yaml": secret_file(shop).encode()})
    assert refused() == {"git-ambiguous"}
    Repository.objects.update(path="stage")
    assert refused() == {"git-plain-key"}
    shop.fleet.declare()  # Flux applies only apps/
    assert refused() == {"git-not-found"}
    Repository.objects.update(path="", encrypted_token=seal(b"revoked"))
    assert refused() == {"git-unreachable"}
    Repository.objects.update(namespaces=["bank"])
    assert refused() == {"git-not-found"}
    assert shop.fleet.git("branch").split() == [b"*", b"main"]


def test_argo_cd_says_what_it_applies_in_this_cluster(lab, namespace):
    lab.define("argoproj.io/v1alpha1", "Application")
    source = {"repoURL": "git@git.test:acme/fleet.git", "path": "./shop", "targetRevision": "HEAD"}
    for name in ("in-cluster", "elsewhere"):
        spec = {"sources": [source], "destination": {"name": name, "namespace": "shop"}}
        body = manifests.manifest("Application", namespace, name, {"spec": spec})
        lab.create(body | {"apiVersion": "argoproj.io/v1alpha1"})
    with closing(connect(Target(str(lab.kubeconfig)))) as client:
        found = [each[1:] for each in deployments(client) if each.by.namespace == namespace]
    assert found == [("https://git.test/acme/fleet", "", Root("shop", default_namespace="shop"))]


def test_output_edits_a_checkout_and_leaves_the_cluster_alone(
    command, site, tmp_path_factory, age, new_namespace
):
    folder = tmp_path_factory.mktemp("checkout")
    file, before = folder / "tls.yaml", site.versions()
    clear = secret_file(site, **{"ca.crt": site.ca.pem})

    def rotate(*words):
        return command("rotate", site.target, *words, "--output", folder, "--yes")

    file.write_text(clear)
    assert rotate("--reissue").codes == {"git-plain-key"}
    file.write_bytes(encrypted := age.encrypt(clear))
    assert rotate("--reissue", "--dry-run").status == 0
    assert rotate("--new-ca").codes == {"git-not-found"}  # the CA's own Secret
    ca_file = folder / "ca.yaml"
    ca_file.write_bytes(age.encrypt(as_yaml(manifests.secret(site.namespace, "ca", site.ca.tls()))))
    assert rotate("--new-ca").codes == {"git-phases"}
    assert file.read_bytes() == encrypted

    new = certs.issue("shop.test", 90, site.ca)
    assert f"Changed {file}" in rotate(*site.upload(new)).output
    data = yaml.safe_load(age.decrypt(file.read_bytes()))["data"]
    assert {k: b64decode(v) for k, v in data.items()} == new.tls(ca=site.ca)

    key = SealingKey(site.folder)
    file.write_bytes(key.seal(yaml.safe_load(clear)))
    assert rotate(*site.upload(new)).codes == {"no-sealing-certificate"}
    assert rotate(*site.upload(new), "--sealing-cert", key.certificate).status == 0
    assert key.unseal(file.read_bytes())["tls.key"] == new.key_pem
    # The controller's own key is found in kube-system, and a tenant's newer one is ignored.
    active = {"labels": {"sealedsecrets.bitnami.com/sealed-secrets-key": "active"}}
    controller = manifests.secret("kube-system", site.namespace, key.pair.tls(), **active)
    site.lab.create(manifests.secret(new_namespace(), "key", certs.issue().tls(), **active))
    site.lab.create(controller)
    try:
        assert rotate("--reissue").status == 0
    finally:
        site.lab.call("DELETE", site.lab.path("Secret", "kube-system", site.namespace))
    assert key.unseal(file.read_bytes())["tls.key"] not in (new.key_pem, site.old.key_pem)
    assert (site.versions(), Rotation.objects.count()) == (before, 0)
    assert sorted(folder.iterdir()) == [ca_file, file]


def test_the_api_opens_a_pull_request_which_closes_if_its_key_leaks(shop, worker, make_token):
    client = Client(headers={"Authorization": f"Bearer {make_token(Role.OPERATOR)}"})
    body = {"cluster": shop.repository.cluster.name, "namespace": shop.namespace, "name": "tls"}
    body |= {"method": "reissue", "git": True}
    pk = client.post("/api/v1/rotations", body, "application/json").json()["id"]
    assert client.post(f"/api/v1/rotations/{pk}/start", {}, "application/json").status_code == 200
    loop.run(pk)
    shown, (pull,) = client.get(f"/api/v1/rotations/{pk}").json(), shop.fleet.pulls("open")
    assert (shown["waiting_for"], shown["steps"][0]["pull_request"]) == ("merge", pull["html_url"])

    client.post("/api/v1/compromised-keys", {"key": shown["new"][0]["sha256"]}, "application/json")
    Rotation.objects.update(recheck_at=timezone.now())
    loop.run(pk)
    assert "(compromised-key)" in Rotation.objects.get(state="refused").message
    assert (shop.fleet.pulls("open"), shop.leaf()) == ([], shop.old.parsed)
