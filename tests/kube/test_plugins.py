import json
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from certdash.kube import errors, plugins
from tests.certs import b64

API = "client.authentication.k8s.io/v1"


@pytest.fixture
def with_plugin(client_with, lab_entry, tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "_hung", set())

    def make(script, user=(), **options):
        (tmp_path / "plugin").write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n")
        (tmp_path / "plugin").chmod(0o700)
        plugin = {"apiVersion": API, "command": "./plugin", **options}
        return client_with(lab_entry, {"exec": plugin, **dict(user)})

    return make


def credential(token, expiry=None):
    status = {"token": token, "expirationTimestamp": expiry}
    return json.dumps({"apiVersion": API, "kind": "ExecCredential", "status": status})


@pytest.mark.parametrize(
    ("expiry", "runs"), [("2999-01-01T00:00:00Z", 1), ("2001-01-01T00:00:00Z", 3)]
)
def test_a_plugin_runs_again_only_once_its_token_has_expired(
    with_plugin, lab, tmp_path, expiry, runs
):
    client = with_plugin(f"echo run >> runs; echo '{credential(lab.token, expiry)}'")
    for _ in range(3):
        assert client.get("/api/v1/namespaces/default")["kind"] == "Namespace"
    assert (tmp_path / "runs").read_text().count("run") == runs


def test_a_token_that_the_cluster_rejects_is_fetched_again(with_plugin, lab):
    first, second = credential("revoked"), credential(lab.token)
    client = with_plugin(f"if [ -e ran ]; then echo '{second}'; else touch ran; echo '{first}'; fi")
    assert client.get("/api/v1/namespaces/default")["kind"] == "Namespace"


def test_a_plugin_gets_its_arguments_variables_and_cluster(with_plugin, lab, tmp_path):
    client = with_plugin(
        f"""echo "$1 $REGION" > given; echo "$KUBERNETES_EXEC_INFO" > info
        echo '{credential(lab.token)}'""",
        args=["get-token"],
        env=[{"name": "REGION", "value": "north"}],
        provideClusterInfo=True,
    )
    client.get("/api")
    assert (tmp_path / "given").read_text() == "get-token north\n"
    cluster = {"server": lab.url, "certificate-authority-data": b64(lab.ca_file.read_bytes())}
    assert json.loads((tmp_path / "info").read_text())["spec"]["cluster"] == cluster


@pytest.mark.parametrize("form", ["token", "tokenFile", "token beside a missing file"])
def test_a_stored_token_comes_before_the_plugin(with_plugin, lab, tmp_path, form):
    (tmp_path / "token").write_text(lab.token)
    user = {"tokenFile": "token"} if form == "tokenFile" else {"token": lab.token}
    user |= {"tokenFile": "missing"} if "missing" in form else {}
    client = with_plugin("touch ran; exit 1", user)
    assert client.get("/api/v1/namespaces/default")["kind"] == "Namespace"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        ("echo 'login expired' >&2; exit 2", {}, "exited with status 2: login expired"),
        ("echo hunter2", {}, "printed something other than an ExecCredential"),
        ("""echo '{"status": {}}'""", {}, "neither a token nor a client certificate"),
        ("", {"command": "no-such-plugin"}, "cannot be run"),
        ("", {"command": "no-such-plugin", "installHint": "Install\nit."}, "Install it"),
        ("""echo '{"status": {"clientKeyData": "hunter2"}}'""", {}, "only one of"),
        ("", {"args": "one"}, "is misconfigured"),
    ],
)
def test_a_failing_plugin_is_a_clear_error(with_plugin, script, options, cause):
    with pytest.raises(errors.Unauthorized, match=cause) as caught:
        with_plugin(script, **options).get("/version")
    assert "hunter2" not in str(caught.value)


def test_a_plugin_that_hangs_is_killed(with_plugin, monkeypatch):
    monkeypatch.setattr(plugins, "PLUGIN_SECONDS", 0.2)
    with pytest.raises(errors.Unauthorized, match="did not finish"):
        with_plugin("sleep 1000").get("/version")


def test_plugins_take_turns_to_start_and_a_slow_one_gives_up_its_turn(
    with_plugin, lab, tmp_path, monkeypatch
):
    monkeypatch.setattr(plugins, "_starting", turns := threading.Semaphore(0))
    monkeypatch.setattr(plugins, "START_SECONDS", 0.05)
    until_both_run = 'touch run.$$; until [ "$(ls run.* | wc -l)" -ge 2 ]; do sleep 0.02; done'
    clients = [with_plugin(f"{until_both_run}\necho '{credential(lab.token)}'") for _ in "ab"]
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(client.get, "/version") for client in clients]
        wait(answers, timeout=0.2)
        started_early = list(tmp_path.glob("run.*"))
        turns.release()
        assert all(answer.result()["major"] == "1" for answer in answers)
    assert not started_early


def test_a_plugin_that_hung_last_time_takes_no_healthy_ones_place(with_plugin, monkeypatch):
    monkeypatch.setattr(plugins, "PLUGIN_SECONDS", 0.2)
    client = with_plugin("sleep 1000")
    for _ in range(2):
        with pytest.raises(errors.Unauthorized, match="did not finish"):
            client.get("/version")
        monkeypatch.setattr(plugins, "_starting", None)
