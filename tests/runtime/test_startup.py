import socket
import stat

import pytest

from certdash.environment import public_address
from certdash.errors import CertdashError
from certdash.lab.processes import free_port


def only_line(done):
    [line] = done.stderr.splitlines()
    return line


def test_a_busy_port_is_one_sentence(certdash, lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = certdash("serve", "--bind", f"127.0.0.1:{port}", "--kubeconfig", lab.kubeconfig)
    assert done.returncode == 1
    assert f"port {port} is already in use" in only_line(done)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({}, "absent.yaml does not exist"),
        ({"CERTDASH_URL": "certs.example.com"}, "CERTDASH_URL is 'certs.example.com'"),
        ({"CERTDASH_SCAN_SECONDS": "5m"}, "CERTDASH_SCAN_SECONDS is '5m'"),
        ({"DATABASE_URL": "postgres://u:hunter2@127.0.0.1:1/x"}, "check DATABASE_URL"),
        ({"DATABASE_URL": "hunter2"}, "DATABASE_URL must start with"),
        ({"DATABASE_URL": "postgres://u:hunter2/@127.0.0.1:1/x"}, "write / # ? as"),
        ({"REDIS_URL": "redis://:hunter2/@127.0.0.1:1"}, "REDIS_URL has no valid host"),
    ],
)
def test_a_wrong_setting_is_one_sentence(certdash, env, cause):
    certdash.skip_migrations()
    bind = f"127.0.0.1:{free_port()}"
    done = certdash("serve", "--bind", bind, "--kubeconfig", "absent.yaml", env=env)
    assert done.returncode == 1
    assert cause in only_line(done)
    assert "hunter2" not in done.stderr


def test_keys_are_generated_once_for_this_user_alone(certdash):
    def files():
        assert certdash("rekey").returncode == 0
        return {path.name: path.read_bytes() for path in certdash.home.glob("*.key")}

    assert files() == files()
    for name in ("secret.key", "encryption.key", "db.sqlite3"):
        assert stat.S_IMODE((certdash.home / name).stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("db.sqlite3", "x" * 4096, "file is not a database"), ("encryption.key", "", "is empty")],
    ids=["database", "key"],
)
def test_a_damaged_data_folder_is_one_sentence(certdash, name, content, cause):
    certdash.home.mkdir(parents=True, exist_ok=True)
    (certdash.home / name).write_text(content)
    line = only_line(certdash("rekey"))
    assert cause in line
    assert name in line


def test_the_public_address_is_spelt_as_a_browser_does(monkeypatch):
    monkeypatch.setenv("URL", " HTTPS://Certs.Example.com:443/ ")
    assert public_address("URL", "") == "https://certs.example.com"
    for wrong in ("https://a.example:abc", "https://a.example/certs", "https://[::1"):
        monkeypatch.setenv("URL", wrong)
        with pytest.raises(CertdashError, match="give a scheme and host"):
            public_address("URL", "")
