import base64
import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from certdash.kube import kubeconfig, uploads
from certdash.kube.client import connect
from certdash.kube.errors import KubeconfigError
from certdash.kube.targets import Target
from tests import certs

CA = certs.authority()
SERVER = "https://127.0.0.1:1"


def config(name="prod", cluster=(), user=(("token", "hunter2"),)):
    entry = {"server": SERVER, "certificate-authority-data": certs.b64(CA.pem), **dict(cluster)}
    return uploads.as_document(kubeconfig.Context(name, entry, dict(user)), name)


def test_files_are_merged_as_kubectl_merges_them(tmp_path, monkeypatch):
    (tmp_path / "b").mkdir()
    (tmp_path / "a.yaml").write_text(yaml.dump(config("one")))
    (tmp_path / "empty").touch()
    (tmp_path / "b/b.yaml").write_text(yaml.dump(config("two", user={"tokenFile": "token"})))
    names = ("missing", "empty", "a.yaml", "b/b.yaml")
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in names))
    assert kubeconfig.resolve(Target()).name == "one"
    assert kubeconfig.resolve(Target(context="two")).user == {"tokenFile": f"{tmp_path}/b/token"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        ("", "defines no context"),
        ("users:\n- token: hunter2: x", r"is not valid YAML \(line 2\)"),
        ("hunter2", "is not a kubeconfig"),
        ("kind: Secret", "is not a kubeconfig"),
        ("contexts: [hunter2]", "malformed entry under contexts"),
        (config() | {"current-context": "gone"}, "has no context 'gone'; choose one of: prod"),
        (config() | {"current-context": None}, "sets no current context"),
        (config() | {"users": []}, "does not define the user 'prod'"),
        (config(cluster={"server": "https://a:b"}), "no valid server address"),
        (config(cluster={"server": "https://u:hunter2@a"}), "no valid server address"),
    ],
    ids=lambda value: value if isinstance(value, str) and "hunter2" not in value else "file",
)
def test_a_wrong_kubeconfig_names_its_fault(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "k").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(KubeconfigError, match=cause) as caught:
        connect(Target(str(tmp_path / "k")))
    assert "hunter2" not in str(caught.value)


def test_in_cluster_uses_the_service_account_and_is_never_implied(lab, tmp_path, monkeypatch):
    with pytest.raises(KubeconfigError, match="only inside a pod"):
        connect(Target(in_cluster=True))
    (tmp_path / "token").write_text(lab.token + "\n")
    (tmp_path / "ca.crt").write_bytes(lab.ca_file.read_bytes())
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", lab.url.rpartition(":")[2])
    assert connect(Target(in_cluster=True)).can("list", "", "secrets")
    with pytest.raises(KubeconfigError, match="does not exist"):
        connect(Target())


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (config(user={"exec": {"command": "true"}}), "runs a credential plugin"),
        (config(user={"auth-provider": {"name": "gcp"}}), "runs a credential plugin"),
        (config(user={"tokenFile": "token"}), "names a file"),
        (config(user={"token": "x", "client-key": "key.pem"}), "names a file"),
        (config(cluster={"certificate-authority": "ca.crt"}), "names a file"),
        (config(cluster={"server": "http://127.0.0.1:1"}), "must be an https address"),
        (config(cluster={"certificate-authority-data": "AAAA"}), "is not a PEM certificate"),
        (config(user={"token": "REDACTED"}), "no token or client key"),
    ],
)
def test_an_upload_is_refused(document, cause):
    with pytest.raises(KubeconfigError, match=cause):
        uploads.from_kubeconfig(json.dumps(document).encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_upload_reads_the_same_however_it_was_saved(encoding):
    saved = yaml.dump(config()).replace("\n", "\r\n").encode(encoding)
    assert uploads.as_document(uploads.from_kubeconfig(saved), "prod") == config()


@pytest.mark.parametrize("authority", [CA.pem.decode(), certs.b64(CA.pem)], ids=["pem", "base64"])
def test_a_pasted_authority_may_be_pem_or_base64(authority):
    context = uploads.from_token(f" {SERVER}/ ", authority, "ab\ncd\n")
    assert (context.server, context.user) == (SERVER, {"token": "abcd"})
    assert base64.b64decode(context.cluster["certificate-authority-data"]) == CA.pem


scalars = st.none() | st.booleans() | st.integers() | st.text(max_size=8)
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=4)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(st.sampled_from(uploads.CLUSTER_FIELDS), values, max_size=2),
    st.dictionaries(
        st.sampled_from([*uploads.USER_FIELDS, "exec", "tokenFile"]), values, max_size=2
    ),
)
def test_any_upload_is_either_refused_or_harmless(cluster, user):
    content = json.dumps(config(cluster=cluster, user={"token": "x"} | user)).encode()
    with suppress(KubeconfigError):
        accepted = uploads.from_kubeconfig(content)
        assert not {"exec", "tokenFile"} & accepted.user.keys()
        assert accepted.server.startswith("https://")
