"""Finding an object's file and editing it, with the real sops and kubeseal."""

import json
import os
import random
import textwrap

import pytest
import yaml

from certdash.discovery.snapshot import Ref
from certdash.gitops import tools
from certdash.gitops.definitions import Tree
from certdash.gitops.editing import Change, Editor
from certdash.gitops.errors import CannotEdit
from certdash.gitops.manifests import Manifest
from certdash.gitops.trees import Root
from certdash.lab import manifests
from certdash.lab.manifests import b64
from tests import certs
from tests.gitops.tools import AgeKey, SealingKey, run

SECRET, TRUST = Ref("Secret", "shop", "tls"), Ref("ConfigMap", "shop", "trust")
OLD, NEW = certs.issue("old.test"), certs.issue("new.test")
LIVE = {"tls.crt": OLD.pem, "tls.key": OLD.key_pem, "password": b"hunter2"}
PAIR = {"tls.crt": NEW.pem, "tls.key": NEW.key_pem}
HEAD = "apiVersion: v1\nkind: {}\nmetadata:\n  name: {}\n  namespace: shop\n"
SECRET_HEAD, TRUST_HEAD = HEAD.format("Secret", "tls"), HEAD.format("ConfigMap", "trust")


def block(value, indent=4):
    return textwrap.indent(value.decode(), " " * indent)


def as_secret(values, name="tls"):
    return (
        HEAD.format("Secret", name)
        + "data:\n"
        + "".join(f"  {k}: {b64(v)}\n" for k, v in values.items())
    )


def edit(
    content, after, ref=SECRET, live=LIVE, files=None, cluster=None, sealing=b"", path="a.yaml"
):
    files = {path: content, **(files or {})}
    cluster = cluster or {ref: manifests.secret("shop", "tls", live)}
    editor = edit.editor = Editor(Tree(files), cluster.get, lambda: sealing)
    change = Change(ref, Tree(files).find(ref), {key: live.get(key) for key in after}, after)
    return editor.apply([change])[path]


def refusal(act, *arguments, **options):
    with pytest.raises(CannotEdit) as caught:
        act(*arguments, **options)
    return f"[{caught.value.code}] {caught.value}"


def as_json(pem, **options):
    return json.dumps(manifests.secret("shop", "tls", {"a": "1", "tls.crt": pem}), **options)


def wrapped(pem):
    return block("\n".join(textwrap.wrap(b64(pem), 64)).encode()) + "\n"


LAYOUTS = {
    "data": lambda pem: (
        f"# Ours\n{SECRET_HEAD}data:\n  tls.crt:   {b64(pem)}  # bought\n\n  a: Yg==\n"
    ),
    "quoted": lambda pem: f"{SECRET_HEAD}data:\n  'tls.crt': '{b64(pem)}'",
    "block": lambda pem: (
        f"{SECRET_HEAD}stringData:\n  tls.crt: | # bought\n{block(pem, 7)}\n# End\n"
    ),
    "quoted lines": lambda pem: SECRET_HEAD + yaml.dump({"stringData": {"tls.crt": pem.decode()}}),
    "wrapped": lambda pem: f"{SECRET_HEAD}data:\n  tls.crt: |\n{wrapped(pem)}type: Opaque\n",
    "flow": lambda pem: f'{SECRET_HEAD}data: {{a: Yg==, tls.crt: "{b64(pem)}"}}\n',
    "both sections": lambda pem: (
        f"{SECRET_HEAD}stringData:\n  tls.crt: |\n{block(pem)}data:\n  a: Yg==\n"
    ),
    "documents": lambda pem: (
        f"---\n{as_secret({'tls.crt': OLD.pem}, 'tls-2')}---\n# café\n"
        f"---\n{as_secret({'tls.crt': pem})}...\n"
    ),
    "list": lambda pem: (
        "kind: List\nitems:\n- " + block(as_secret({"tls.crt": pem}).encode(), 2)[2:]
    ),
    "json": lambda pem: as_json(pem, indent="\t"),
    "compact json": lambda pem: as_json(pem, separators=(",", ":")),
}
ENCODINGS = {
    "LF": str.encode,
    "CRLF with a BOM": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_only_the_value_changes(layout, encode):
    assert edit(encode(layout(OLD.pem)), {"tls.crt": NEW.pem}) == encode(layout(NEW.pem))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_key_is_added_and_removed_again(layout):
    original = layout(OLD.pem).encode()
    added = edit(original, {"ca.crt": NEW.pem})
    assert edit(added, {"ca.crt": None}, live={"ca.crt": NEW.pem}) == original


def test_a_bundle_and_a_ca_bundle_are_edited():
    def bundle(pem):
        return f"{TRUST_HEAD}data:\n  ca.crt: |\n{block(pem)}".encode()

    both = OLD.pem + NEW.pem
    assert edit(bundle(OLD.pem), {"ca.crt": both}, TRUST, {"ca.crt": OLD.pem}) == bundle(both)

    def hooks(pem):
        items = [
            {"name": n, "clientConfig": {"caBundle": b64(v)}}
            for n, v in (("a", OLD.pem), ("b", pem))
        ]
        return yaml.dump({"kind": ref.kind, "metadata": {"name": "x"}, "webhooks": items}).encode()

    ref = Ref("ValidatingWebhookConfiguration", "", "x")
    assert edit(hooks(OLD.pem), {"b/caBundle": both}, ref, {"b/caBundle": OLD.pem}) == hooks(both)


def test_any_text_survives_any_style():
    chance = random.Random(16)
    pieces = ["a", "B1", " ", "\n", "\n", ": ", "#", "'", '"', "-", "\t", "\r\n", "é", "true", "0"]
    for _ in range(200):
        old, new = ("x" * chance.randint(0, 1) + "".join(chance.choices(pieces, k=6)) for _ in "ab")
        style = chance.choice([None, "|", ">", '"', "'"])
        text = yaml.dump(
            {"a": {"k": old, "z": "1"}},
            default_style=style,
            default_flow_style=chance.random() < 0.2,
        )
        edited = Manifest("a.yaml", text).edited({(0, "a", "k"): new, (0, "a", "m"): old})
        assert yaml.safe_load(edited.text) == {"a": {"k": new, "z": "1", "m": old}}


@pytest.mark.parametrize(
    "value", [NEW.key_pem, NEW.pkcs12("changeit"), b64(NEW.key_pem).encode()], ids=range(3)
)
def test_a_plain_manifest_never_gets_a_private_key(value):
    said = refusal(edit, as_secret(LIVE).encode(), {"tls.key": value})
    assert said.startswith("[git-plain-key] a.yaml does not encrypt tls.key of Secret shop/tls")


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (f"data:\n  tls.crt: {b64(certs.issue().pem)}\n", "[git-differs] a.yaml does not hold"),
        ("data:\n  tls.crt: ${CERT}\n", "[git-template] Secret shop/tls is generated by a place"),
        ("data:\n  tls.crt: {{ .Values.crt }}\n", "generated by the template a.yaml"),
        (f"data:\n  tls.crt: &c {b64(OLD.pem)}\n  copy: *c\n", "YAML anchors"),
        ("data:\n\ttls.crt: x\n", "a.yaml may define Secret shop/tls, but line 7"),
    ],
    ids=["ahead", "variable", "template", "anchor", "broken"],
)
def test_what_cannot_be_edited_is_named(body, said):
    assert said in refusal(edit, (SECRET_HEAD + body).encode(), {"tls.crt": NEW.pem})


PLAIN = as_secret(LIVE).encode()
UNPLACED = PLAIN.replace(b"  namespace: shop\n", b"")


def overlay(namespace, *resources):
    return yaml.dump({"namespace": namespace, "resources": list(resources)}).encode()


def test_the_file_is_the_one_that_is_applied_in_the_namespace():
    files = {"a/s.yaml": UNPLACED, "a/kustomization.yaml": overlay("bank", "s.yaml")}
    assert Tree(files).find(SECRET) is None
    files |= {"b/s.yaml": UNPLACED, "prod/kustomization.yaml": overlay("shop", "../b")}
    assert Tree(files).find(SECRET).path == "b/s.yaml"
    files["test/kustomization.yaml"] = overlay("test", "../b")
    assert "is applied in other namespaces or" in refusal(Tree(files).find, SECRET)


def test_a_name_is_followed_through_prefixes_and_suffixes():
    files = {
        "base/s.yaml": PLAIN,
        "base/kustomization.yaml": b"{namePrefix: web-, nameSuffix: -v1, resources: [s.yaml]}",
        "blue/kustomization.yaml": b"{namePrefix: blue-, nameSuffix: -eu, resources: [../base]}",
    }
    renamed = Ref("Secret", "shop", "blue-web-tls-v1-eu")
    assert (Tree(files).find(renamed).path, Tree(files).find(SECRET)) == ("base/s.yaml", None)
    files["green/kustomization.yaml"] = b"{namePrefix: green-, resources: [../base]}"
    assert "under other names too" in refusal(Tree(files).find, renamed)
    files["base/kustomization.yaml"] = b"{namePrefix: a, resources: [s.yaml, .]}"  # a cycle
    assert Tree(files).find(SECRET) is None


def test_two_files_for_one_object_need_a_folder_or_flux_to_choose():
    files = {"prod/s.yaml": PLAIN, "stage/s.yaml": PLAIN}
    said = refusal(Tree(files).find, SECRET)
    assert "more than once, in prod/s.yaml (document 1) and stage/s.yaml" in said
    assert Tree(files, "stage").find(SECRET).path == "stage/s.yaml"
    assert Tree(files, roots=[Root("./prod")]).find(SECRET).path == "prod/s.yaml"
    assert Tree(files, roots=[Root("prod", "bank")]).find(SECRET) is None


def test_generators_and_charts_are_named():
    files = {"kustomization.yaml": b"namePrefix: a-\nsecretGenerator:\n- name: tls\n"}
    said = refusal(Tree(files).find, Ref("Secret", "shop", "a-tls-7h2k9f5b8c"))
    assert "generated by the secretGenerator in kustomization.yaml" in said
    files = {"web/Chart.yaml": b"name: web", "web/templates/s.yaml": PLAIN}
    assert "the template web/templates/s.yaml" in refusal(Tree(files).find, SECRET)


def data_of(clear):
    return [each["data"] for each in yaml.safe_load_all(clear) if each]


def encoded(values):
    return {key: b64(value) for key, value in values.items()}


def outline(content):
    """The lines that have no ciphertext or time."""
    skeleton = content.split(b"sops:")[0].splitlines(keepends=True)
    return [line.split(b"ENC[")[0] for line in skeleton]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_sops_keeps_recipients_values_and_layout(age, newline, monkeypatch):
    colleague, calls, real = AgeKey(), [], tools.run
    made = age.encrypt("# Bought yearly\n" + as_secret(LIVE), also=[colleague])
    original = made.replace(b"kind: Secret\n", b"kind:   Secret\n\n").replace(b"\n", newline)

    def watched(program, arguments, folder, given, env):
        done = real(program, arguments, folder, given, env)
        calls.append(str([arguments, env, [each.read_bytes() for each in folder.iterdir()]]))
        return done

    monkeypatch.setattr(tools, "run", watched)
    edited = edit(original, PAIR)
    assert (
        data_of(age.decrypt(edited)) == data_of(colleague.decrypt(edited)) == [encoded(LIVE | PAIR)]
    )
    assert outline(edited) == outline(original)
    assert edited.count(newline) == edited.count(b"\n")
    for trace in (*calls, edited.decode()):
        assert b64(NEW.key_pem)[40:80] not in trace
    assert calls


def test_sops_with_json_string_data_and_a_new_key(age):
    body = json.loads(as_json(b"")) | {"stringData": {k: v.decode() for k, v in LIVE.items()}}
    del body["data"]
    original = age.encrypt(json.dumps(body), form="json")
    edited = edit(original, PAIR | {"ca.crt": OLD.pem}, path="a.json")
    expected = {k: v.decode() for k, v in (LIVE | PAIR | {"ca.crt": OLD.pem}).items()}
    assert json.loads(age.decrypt(edited, "json"))["stringData"] == expected


def test_sops_with_several_documents_and_an_encrypted_comment(age):
    other = {"token": b"abc"}
    text = as_secret(other, "other") + "---\n" + as_secret(LIVE).replace("data:", "data:\n  # Old")
    cluster = {
        Ref("Secret", "shop", name): manifests.secret("shop", name, values)
        for name, values in (("tls", LIVE), ("other", other))
    }
    edited = edit(age.encrypt(text), PAIR, cluster=cluster)
    assert data_of(age.decrypt(edited)) == [encoded(other), encoded(LIVE | PAIR)]
    assert "encrypted comments" in edit.editor.notes[-1]
    moved = {"kustomization.yaml": overlay("shop", "a.yaml")}
    edited = edit(age.encrypt(text.replace("shop", "default")), PAIR, cluster=cluster, files=moved)
    assert data_of(age.decrypt(edited))[0] == encoded(other)
    foreign = age.encrypt(text.replace("shop", "bank", 1))
    assert "Give it a file of its own" in refusal(edit, foreign, PAIR, cluster=cluster)


def test_sops_never_gives_a_namesake_the_values_of_another_namespace(age):
    twin, its_own = Ref("Secret", "bank", "tls"), LIVE | {"password": b"hunter3"}
    both = age.encrypt(f"{as_secret(LIVE)}---\n{as_secret(its_own).replace('shop', 'bank')}")
    assert "Give it a file of its own" in refusal(edit, both, PAIR)
    tree, live = Tree({"a.yaml": both}), {SECRET: LIVE, twin: its_own}
    editor = Editor(tree, lambda ref: manifests.secret(ref.namespace, "tls", live[ref]), bytes)
    edited = editor.apply(Change(ref, tree.find(ref), LIVE, PAIR) for ref in live)["a.yaml"]
    assert data_of(age.decrypt(edited)) == [encoded(LIVE | PAIR), encoded(its_own | PAIR)]


def test_sops_asks_before_it_replaces_a_certificate_that_is_not_applied_yet(age):
    edit(age.encrypt(as_secret(OLD.tls())), PAIR)
    assert edit.editor.doubts == []
    edit(age.encrypt(as_secret(certs.issue("bought-by-a-colleague.test").tls())), PAIR)
    assert "has another value for key tls.crt" in edit.editor.doubts[0]


def test_sops_with_key_groups(age, tmp_path):
    second = AgeKey()
    groups = [{"age": [each.recipient]} for each in (age, second)]
    rule = {"key_groups": groups, "encrypted_regex": "^data$", "mac_only_encrypted": True}
    (tmp_path / ".sops.yaml").write_text(json.dumps({"creation_rules": [rule]}))
    original = run("sops", "encrypt", "--filename-override", "a.yaml", given=PLAIN, cwd=tmp_path)
    edited = edit(original, PAIR)
    with pytest.raises(AssertionError):
        age.decrypt(edited)
    second.private += f"\n{age.private}"
    assert data_of(second.decrypt(edited)) == [encoded(LIVE | PAIR)]


def test_sops_with_a_pgp_key_from_the_repository(tmp_path):
    env = {"GNUPGHOME": str(tmp_path), "PATH": os.environ["PATH"]}
    try:
        run("gpg", "--batch", "--passphrase=", "--quick-gen-key", "flux", "future-default", env=env)
        public = run("gpg", "--export", "--armor", env=env)
        listing = run("gpg", "--list-keys", "--with-colons", env=env).decode()
        fingerprint = listing.split("\nfpr:")[1].split(":")[8]
        options = ("--filename-override", "a.yaml", "--encrypted-regex", "^data$")
        original = run("sops", "encrypt", "--pgp", fingerprint, *options, given=PLAIN, env=env)
        assert "add each PGP recipient's public key" in refusal(edit, original, PAIR)
        edited = edit(original, PAIR, files={".sops.pub.asc": public})
        clear = run("sops", "decrypt", *options[:2], given=edited, env=env)
    finally:
        run("gpgconf", "--kill", "all", env=env)  # the agent of this folder alone
    assert data_of(clear) == [encoded(LIVE | PAIR)]


def test_sops_never_loses_a_value_or_leaves_a_key_in_clear(age):
    ahead = age.encrypt(as_secret(LIVE | {"password": b"a newer password"}))
    assert "has a value for data.password that Secret tls does not" in refusal(edit, ahead, PAIR)
    partly = age.encrypt(as_secret(LIVE), "--encrypted-regex", "^password$")
    assert refusal(edit, partly, PAIR).startswith("[git-plain-key]")
    whole = age.encrypt(as_secret(LIVE))
    service = whole.replace(b"sops:\n", b"sops:\n    kms:\n        - arn: none\n")
    assert "is encrypted with kms" in refusal(edit, service, PAIR)
    applied = [{"manager": "kustomize-controller", "time": "2020-01-01T00:00:00Z"}]
    edit(
        whole, PAIR, cluster={SECRET: manifests.secret("shop", "tls", LIVE, managedFields=applied)}
    )
    assert "was modified after it was last applied" in edit.editor.doubts[0]


@pytest.mark.parametrize("scope", ["strict", "namespace-wide", "cluster-wide"])
def test_a_sealed_secret_keeps_its_scope_and_other_values(scope, tmp_path):
    key = SealingKey(tmp_path)
    original = b"# Ours\n" + key.seal(manifests.secret("shop", "tls", LIVE), "--scope", scope)
    edited = edit(original, PAIR, sealing=key.pair.pem)
    assert key.unseal(edited) == LIVE | PAIR
    lines = zip(original.splitlines(), edited.splitlines(), strict=True)
    assert [old.split()[0] for old, new in lines if old != new] == [b"tls.crt:", b"tls.key:"]
