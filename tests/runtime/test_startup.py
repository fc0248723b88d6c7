import socket
import stat

import pytest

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
        ({"REDIS_URL": "hunter2"}, "REDIS_URL must start with"),
    ],
)
def test_a_wrong_setting_is_one_sentence(certdash, env, cause):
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
