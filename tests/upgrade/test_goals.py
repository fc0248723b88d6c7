"""The goals that test_upgrade.py does not store, because they need a controller or an issuer."""

import subprocess
import sys
from importlib import import_module

import msgspec
import pytest

from certdash.discovery.snapshot import Ref
from certdash.rotation.goals import FromIssuer, Goal, Renewal, Replace
from tests.upgrade.releases import extract

unpacked = import_module("certdash.rotation.migrations.0005_store_goals").unpacked

PACK = """
import sys, django_stubs_ext, msgspec
django_stubs_ext.monkeypatch()
from certdash.discovery.snapshot import Ref
from certdash.rotation import goals, wishes
from certdash.rotation.sources import issuers, renewal

sources = [
    renewal.Renewal(),
    issuers.issuer_source("corp vault", "prod", "shop", ""),
    issuers.issuer_source("web", "prod", "shop", "web"),
]
packed = [wishes.pack(goals.Replace(Ref("Secret", "shop", "tls"), each, "k")) for each in sources]
sys.stdout.buffer.write(msgspec.msgpack.encode(packed))
"""
ISSUERS = """
"corp vault" = {type = "vault", address = "https://v.invalid", role = "r", credential_file = "f"}
web = {type = "azure-key-vault", address = "https://a.invalid", auth = "client-secret"}
"""


@pytest.fixture
def packed(tmp_path):
    extract("11ee5d7", tmp_path)
    (tmp_path / "issuers.toml").write_text(ISSUERS)
    env = {"CERTDASH_ISSUERS_FILE": "issuers.toml"}
    output = subprocess.check_output([sys.executable, "-c", PACK], cwd=tmp_path, env=env)
    return msgspec.msgpack.decode(output)


def test_waiting_requests_keep_their_renewal_or_issuer(packed):
    sources = [Renewal(), FromIssuer("corp vault"), FromIssuer("web", "web")]
    assert [msgspec.convert(unpacked(each), Goal) for each in packed] == [
        Replace(Ref("Secret", "shop", "tls"), source, "k") for source in sources
    ]
