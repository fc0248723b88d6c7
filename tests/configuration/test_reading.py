import codecs
import json
import random

import pytest
import yaml

from certdash.alerts.models import Route
from certdash.configuration.credentials import Credentials
from certdash.configuration.faults import Refusal
from certdash.configuration.reading import Source, read
from tests.configuration.samples import EVERYTHING, SLACK, VARIABLES

ROUTE = "name: a\nroutes:\n  - name: shop\n    addresses: [a@example.com]\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def values_of(content):
    declared = read([Source("a.yaml", content, Credentials.sent(VARIABLES, {}))])
    return [entry.values for entry in declared.entries]


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + EVERYTHING.encode(),
        EVERYTHING.replace("\n", "\r\n").encode(),
        EVERYTHING.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + EVERYTHING.encode("utf-16-be"),
        f"---\n# nothing\n---\n{EVERYTHING}".encode(),
        EVERYTHING.replace("routes:", "---\nname: platform\nroutes:").encode(),
        json.dumps(yaml.load(EVERYTHING, yaml.BaseLoader), indent="\t").encode(),
    ],
    ids=range(7),
)
def test_other_spellings_of_a_file_mean_the_same(content):
    assert values_of(content) == values_of(EVERYTHING.encode())


@pytest.mark.parametrize("name", ["no", "on", "true", "010", "1.10", "1e3", "12:30", "2026-01-02"])
def test_a_name_is_never_a_number_or_a_boolean(name):
    assert values_of(ROUTE.replace("shop", name).encode())[0]["name"] == name


def test_anchors_and_merges_work(apply):
    text = "name: a\nroutes:\n- &a {name: a, addresses: [a@example.com]}\n- {<<: *a, name: b}"

    assert apply(text) == ["create route a", "create route b"]
    assert Route.objects.get(name="b").addresses == ["a@example.com"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "a.yaml is empty"),
        ("# only a comment\n---\n", "a.yaml is empty"),
        ("routes: []", "line 1: name: This field is required"),
        ("name: a b", "line 1: name: Use 1 to 63 letters"),
        ("- name: a", "line 1: This must be a mapping"),
        (ROUTE + "    name: web", "line 5 repeats the key name of line 3"),
        (ROUTE + ROUTE, "line 5 repeats the key name of line 1"),
        (ROUTE + "    namespace: [a]", "line 5: routes[0].namespace: There is no such field. Did"),
        (ROUTE + "kind: x", "line 5: kind: There is no such field. The fields here are name,"),
        (ROUTE + "    namespaces:", "line 5: routes[0].namespaces: This has no value"),
        (ROUTE + "    namespaces:\n    - a\n    -", "line 7: routes[0].namespaces[1]: This has no"),
        (ROUTE + "    namespaces: [' ']", "routes[0].namespaces[0]: This item is empty"),
        (ROUTE + "    namespaces: shop", "This must be a list"),
        (ROUTE + "    cluster: ''", "routes[0].cluster: This is empty"),
        (ROUTE + "    enabled: maybe", "must be true or false"),
        (ROUTE + "    thresholds: [true]", "must be a whole number"),
        (ROUTE + "    level: all", "'standard', 'critical' or 'warning'"),
        (ROUTE + "    <<: 1", "line 5 merges something that is not a mapping"),
        (ROUTE + "\tdigest: no", "line 5 is not valid YAML (indent with spaces"),
        (ROUTE + "    labels: {{ .Values.x }}", "line 5 has a key that is not text"),
        (ROUTE + "    labels: !env X", "line 5 has a tag"),
        (ROUTE.encode() + b"# \xe9", "line 5 is not UTF-8"),
        (ROUTE + "---\n" + ROUTE, "line 8: routes[0]: This route is also at a.yaml, line 3"),
        ("a: &a [*a]", "line 1 has an alias with no anchor"),
        (BOMB, "over 300,000 values"),
        ("[" * 50, "nested more than 10 deep"),
        ("#" * (4 * 1024 * 1024 + 1), "over 4 MiB"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_fault_is_named_with_its_place(refused, text, expected):
    assert expected in refused(text)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (SLACK, "line 4: channels[0].url: A credential is never written in the file"),
        (f"[{SLACK!r}]", "A credential is never written in the file"),
        (f"{{value: {SLACK!r}}}", "The fields here are env, file, optional"),
        (f"{{{SLACK!r}: x}}", "url.(not shown): There is no such field"),
        (f"{{env: {SLACK!r}}}", "That variable is not in the request"),
        ("{env: CANARY0123456789ABCDEF0123456789}", "That variable is not in the request"),
        (f"{{file: {SLACK!r}}}", "That file is not in the request"),
        (f"'{SLACK}", "is not valid YAML"),
        ("{env: A, file: b}", "Give either env or file"),
        ("{env: OTHER_URL}", "The variable OTHER_URL is not"),
        ("{env: OTHER_URL, optional: true}", "Nothing is stored yet"),
        ("{env: BLANK, optional: true}", "That variable is empty"),
        ("{env: WRONG}", "channels[0].url: Give the webhook's https:// address"),
    ],
)
def test_a_credential_is_a_reference_and_is_never_repeated(refused, written, expected):
    text = f"name: a\nchannels:\n  - name: ops\n    url: {written}\n"

    assert expected in refused(text, variables={"BLANK": "\n", "WRONG": "canary"})


def test_a_credential_file_is_found_beside_the_configuration(tmp_path):
    (tmp_path / "url").write_text(f"{SLACK}\r\n", "utf-16")
    (tmp_path / "a.yaml").write_text("name: a\nchannels: [{name: ops, url: {file: url}}]")

    [entry] = read([Source.of_file(str(tmp_path / "a.yaml"))]).entries
    assert entry.values["url"].strip() == SLACK


def test_a_damaged_file_is_read_or_refused():
    chance, refusals = random.Random(1), 0
    pieces = [*"{}[]:,-&*!|>'\"#%?\n\t\0", ": ", "- ", "<<: ", "---\n", "null", "\xa0", ""]
    for _ in range(300):
        start = chance.randrange(len(EVERYTHING))
        end = start + chance.choice([0, 1, 5, 30])
        try:
            values_of((EVERYTHING[:start] + chance.choice(pieces) + EVERYTHING[end:]).encode())
        except Refusal:
            refusals += 1
    assert 100 < refusals < 300
