"""Handing a Secret that Flux applies over to cert-manager."""

import pytest
import yaml

from certdash.discovery.snapshot import Ref
from certdash.gitops import swapping
from certdash.gitops.definitions import Tree
from certdash.gitops.errors import CannotEdit
from certdash.gitops.manifests import Manifest
from certdash.lab import manifests
from certdash.rotation.planner.hand_over import NO_PRUNING
from tests.fixtures.rotations import in_background
from tests.gitops.test_rotations import FILE, secret_file, shop  # noqa: F401
from tests.sources.cert_manager_site import Issuers, define_kinds

SECRET = Ref("Secret", "shop", "tls")
CERTIFICATE = {"kind": "Certificate", "metadata": {"name": "tls"}, "spec": {"secretName": "tls"}}
SEALED = """kind: SealedSecret
metadata: {name: tls}
spec:
  template: {metadata: {labels: {team: shop}}}
  encryptedData:
    tls.key: AgB3 # rotated in May"""
PLAIN = "kind: Secret\nmetadata: {name: tls}\ndata: {tls.key: a2V5}\n"


def test_the_certificate_takes_the_place_of_the_secret_and_back(command, shop, age, tmp_path):  # noqa: F811
    fleet, lab, issuers = shop.fleet, shop.lab, Issuers(shop)
    define_kinds(lab)
    words = ("rotate", shop.target, "--issuer", issuers.add("same", shop.ca), "--hand-over", "-y")
    assert "does not write password" in " ".join(command(*words, "--git").output.split())
    fleet.put({FILE: (original := age.encrypt(secret_file(shop)))})
    fleet.apply()
    (checkout := tmp_path / "checkout").mkdir()
    (checkout / "tls.yaml").write_bytes(original)
    pruned = command(*words, "--output", checkout)
    assert pruned.codes == {"git-prune"} and "--field-manager=certdash" in pruned.output
    by_hand = {"metadata": {"annotations": NO_PRUNING}}
    lab.patch("Secret", shop.namespace, "tls", by_hand, "kubectl-annotate")
    assert "Flux undoes what kubectl" in " ".join(command(*words, "--git").output.split())
    lab.patch("Secret", shop.namespace, "tls", {"metadata": {"annotations": None}})
    lab.define("argoproj.io/v1alpha1", "Application")
    spec = {"spec": {"syncPolicy": {"syncOptions": ["Replace=true"]}}}
    body = manifests.manifest("Application", shop.namespace, "shop", spec)
    made = lab.create(body | {"apiVersion": "argoproj.io/v1alpha1"})
    status = {"resources": [{"kind": "Secret", "namespace": shop.namespace, "name": "tls"}]}
    issuers.set_status(made, status, "argocd")
    assert "Replace=true" in command(*words, "--git").output
    lab.delete("Application", shop.namespace, "shop")
    old = shop.data()

    with in_background(issuers.reconcile):
        started = command(*words, "--git")
        assert started.status == 5 and shop.data() == old
        marks = lab.get("Secret", shop.namespace, "tls")["metadata"]["annotations"]
        assert marks["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
        fleet.merge()
        assert yaml.safe_load(fleet.file(FILE))["spec"]["secretName"] == "tls"
        fleet.apply()
        assert command("resume").status == 0
        assert shop.leaf() != shop.old.parsed and shop.restarts("web") == 1

        assert command("rollback", started.id).status == 5
        fleet.merge()
        assert fleet.file(FILE) == original
        assert "If nothing prunes it" in " ".join(command("resume").output.split())
        lab.call("DELETE", lab.path("Certificate", shop.namespace, "tls"))
        assert command("resume").status == 0
    assert (shop.data(), shop.restarts("web")) == (old, 2)
    assert "annotations" not in lab.get("Secret", shop.namespace, "tls")["metadata"]
    assert old["tls.key"].splitlines()[1] not in fleet.everything()

    lab.patch("Secret", shop.namespace, "tls", {"metadata": {"annotations": NO_PRUNING}})
    with in_background(issuers.reconcile):
        assert command(*words, "--output", checkout).status == 0
    assert yaml.safe_load((checkout / "tls.yaml").read_text())["kind"] == "Certificate"
    assert (shop.data(), issuers.certificate()) == (old, None)


def swapped(text, **others):
    files = {"tls.yaml": text, **{f"{name}.yaml": each for name, each in others.items()}}
    tree = Tree({path: each.encode() for path, each in files.items()})
    manifest = Manifest("tls.yaml", text)
    return swapping.with_certificate(tree, manifest, tree.find(SECRET), SECRET, CERTIFICATE)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_other_documents_and_comments_stay(newline):
    text = f"# Shop\nkind: Service\n---\n# TLS\n{SEALED}\n\n---\nkind: Job\n".replace("\n", newline)
    content, removed = swapped(text)
    before, certificate, after = yaml.safe_load_all(content)
    assert (before, after) == ({"kind": "Service"}, {"kind": "Job"})
    assert certificate["spec"]["secretTemplate"] == {"labels": {"team": "shop"}}
    edited = Manifest.read("tls.yaml", content)
    assert swapping.with_secret(edited, (1,), SECRET, removed).content == text.encode()


def test_a_key_in_clear_is_never_written_back():
    content, removed = swapped(PLAIN)
    with pytest.raises(CannotEdit, match="Revert the change"):
        swapping.with_secret(Manifest.read("tls.yaml", content), (0,), SECRET, removed)


def test_a_file_that_others_depend_on_is_refused():
    with pytest.raises(CannotEdit, match=r"labels\.yaml patches it"):
        swapped(PLAIN, labels="kind: Secret\nmetadata: {name: tls, labels: {a: b}}")
    with pytest.raises(CannotEdit, match=r"the generator ksops\.yaml"):
        swapped(PLAIN, kustomization="generators: [ksops.yaml]", ksops="files: [./tls.yaml]")
