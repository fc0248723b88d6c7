import json
import random

import pytest
import yaml

from certdash.discovery.documents import Unparsable, documents
from certdash.discovery.manifests import Manifests
from certdash.errors import CertdashError
from certdash.lab.manifests import ingress, manifest, workload
from tests.discovery.builders import custom, leaf, location, routes, tls_data, tls_secret

OBJECTS = [tls_secret(), workload("shop", "web", {"web-tls": "/tls"})]
CLEAN = yaml.safe_dump_all(OBJECTS)
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}


def read(*contents, namespaces=()):
    manifests = Manifests(namespaces)
    for content in contents:
        manifests.add("app.yaml", content.encode() if isinstance(content, str) else content)
    return manifests.snapshot()


def as_string_data():
    text = {key: value.decode() for key, value in tls_data().items()}
    return yaml.safe_dump_all(
        [OBJECTS[0] | {"data": {"tls.crt": "b2xk"}, "stringData": text}, OBJECTS[1]]
    )


def as_typed_lists():
    def typed(item):
        bare = {key: value for key, value in item.items() if key not in ("kind", "apiVersion")}
        return {"apiVersion": item["apiVersion"], "kind": f"{item['kind']}List", "items": [bare]}

    return "\n".join(json.dumps(typed(item)) for item in OBJECTS)


FORMS = {
    "helm": "Pulled: chart:1.0\nDigest: sha256:0\n---\n# Source: a.yaml\n---\n" + CLEAN + "---\n",
    "list": yaml.safe_dump(LIST),
    "json-list": json.dumps(LIST, indent="\t"),
    "json-array": json.dumps(OBJECTS),
    "json-stream": "".join(map(json.dumps, OBJECTS)),
    "json-documents": "\n---\n".join(map(json.dumps, OBJECTS)),
    "typed-lists": as_typed_lists(),
    "string-data": as_string_data(),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": CLEAN.encode("utf-16"),
    "latin-1-comment": ("# Société\n" + CLEAN).encode("latin-1"),
    "empty-fields": CLEAN.replace("\nmetadata:\n", "\nmetadata:\n  annotations:\n  labels: ~\n"),
    "merge-key": CLEAN.replace(
        "\nmetadata:\n", "\nx: &x {name: overridden}\nmetadata:\n  <<: *x\n"
    ),
    "other-kinds": CLEAN + "---\napiVersion: example.com/v1\nkind: Secret\nspec: 3\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_snapshot(form):
    assert routes(location(read(CLEAN))) == {("Deployment shop/web", "volume")}
    assert read(FORMS[form]) == read(CLEAN)


def test_an_object_without_a_namespace_goes_where_kubectl_would_put_it():
    bare = yaml.safe_dump(tls_secret(namespace="", labels={"version": 1.5, "on": True}))
    assert location(read(bare)).ref.namespace == "default"
    assert location(read(bare, namespaces=["shop"])).ref.namespace == "shop"
    assert dict(location(read(bare)).labels) == {"on": "true", "version": "1.5"}
    assert read(CLEAN, namespaces=["other"]).locations == ()


def test_pem_put_under_data_is_explained():
    wrong = tls_secret()
    wrong["data"]["tls.crt"] = leaf().pem.decode()
    snapshot = read(json.dumps(wrong))
    assert "stringData" in location(snapshot).problems[0]
    assert location(snapshot, key="ca.crt").certificates


def test_a_secret_that_is_not_in_the_files_may_be_in_the_cluster():
    user = json.dumps(ingress("shop", "web", "web.example.com", "web-tls"))
    assert [each.reason for each in read(user).broken_references] == ["not-in-files"]
    issued = custom("cert-manager.io/v1", "Certificate", "shop", "web", {"secretName": "web-tls"})
    assert read(user, json.dumps(issued)).broken_references == ()


def test_a_secret_that_hides_another_of_its_name_is_reported():
    assert read(CLEAN, CLEAN).gaps == ()
    (gap,) = read(CLEAN, json.dumps(tls_secret(pair=leaf("other.example.com")))).gaps
    assert "appears twice" in gap.reason


@pytest.mark.parametrize(
    ("namespace", "name"), [("SHOP", "web-tls"), ("shop", "web-tls."), ("shop", "")]
)
def test_a_name_that_kubernetes_would_refuse_is_reported_and_still_checked(namespace, name):
    snapshot = read(json.dumps(tls_secret(namespace, name)))
    assert [gap.reason.endswith("would refuse.") for gap in snapshot.gaps] == [True]
    assert len(snapshot.locations) == 2


def test_a_sops_file_is_unknown_and_not_damaged():
    fields = {"data": {"tls.crt": "ENC[AES256_GCM,data:AAAA]"}, "sops": {"version": "3"}}
    snapshot = read(json.dumps(manifest("Secret", "shop", "web-tls", fields)))
    assert (snapshot.locations, [gap.minor for gap in snapshot.gaps]) == ((), [True])


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("kind: Secret\ndata:\n  a: hunter2: b\n", "line 3 is not valid YAML"),
        ('{"kind": "Secret",\n"data": "hunter2', "line 2 is not valid JSON"),
        ("kind: Secret\nname: {{ .Values.hunter2 }}\n", "line 2 looks like a template"),
        (CLEAN.replace("---\n", ""), "put a line of ---"),
        ("apiVersion: v1\nmetadata: {name: a}\n", "has no kind"),
        ("```yaml\n" + CLEAN, "Markdown fence"),
        (CLEAN.replace("  ", "\t"), "not tabs"),
        (CLEAN.replace("  ", "\xa0\xa0"), "no-break space"),
        (CLEAN.replace("kind: Secret", "kind: secret"), "must be spelt Secret"),
        (CLEAN.replace("kind: Secret", "kind: Secret."), "must be spelt Secret"),
        ("a: &a [*a]", "no anchor"),
        ("a: *hunter2", "no anchor"),
        ("hunter2\0", "control characters"),
        (BOMB, "aliases that expand"),
        ("a: " + "[" * 100_000, "nest"),
        ("[" * 100_000, "nested more than 200"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_cannot_be_read_is_refused_without_being_quoted(content, cause):
    with pytest.raises(CertdashError, match=cause) as refusal:
        read(content)
    assert "app.yaml" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def random_document(rng, depth=0):
    words = ["", "null", "true", "1.10", "a: b", "- x", "é\n\n z", "#", "~", True, False]
    if depth == 4 or (depth and rng.random() < 0.3):
        return rng.choice(words)
    children = [random_document(rng, depth + 1) for _ in range(rng.randrange(4))]
    children += children[:1]  # the same object twice is written as an alias
    return children if rng.random() < 0.5 else {f"k{n}": child for n, child in enumerate(children)}


def test_whatever_pyyaml_writes_is_read_back_and_damage_is_only_ever_refused():
    rng = random.Random(3)
    for _ in range(300):
        written = [random_document(rng) for _ in range(2)]
        text = yaml.safe_dump_all(written, default_flow_style=rng.choice([True, False, None]))
        assert list(documents(text)) == written
        cut = rng.randrange(len(text))
        try:
            list(documents(text[:cut] + rng.choice("{}[]&*!:?<\"'\t") + text[cut + 1 :]))
        except Unparsable as refusal:
            assert "line" in str(refusal)
