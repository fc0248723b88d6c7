import pytest

from certdash.errors import CertdashError
from certdash.rotation.goals import FromIssuer
from certdash.rotation.sources.issuers import find_issuer, issuers_for, load_issuers

VAULT = {"type": "vault", "address": "https://vault.invalid", "role": "r", "credential_file": "f"}
AZURE = {"type": "azure-key-vault", "address": "https://azure.invalid", "auth": "client-secret"}


def test_there_are_none_by_default():
    assert load_issuers() == {}


def test_an_issuer_serves_only_its_clusters_and_namespaces(issuers_file):
    issuers_file(all=VAULT, shops=AZURE | {"clusters": ["prod"], "namespaces": ["shop-*"]})
    assert list(issuers_for("prod", "shop-eu")) == ["all", "shops"]
    assert list(issuers_for("prod", "bank")) == list(issuers_for("test", "shop-eu")) == ["all"]
    with pytest.raises(CertdashError, match="No issuer named 'shops' serves namespace bank"):
        find_issuer(FromIssuer("shops", "web"), "prod", "bank")


def test_a_certificate_is_named_only_where_it_is_stored(issuers_file):
    issuers_file(vault=VAULT, azure=AZURE)
    with pytest.raises(CertdashError, match="Name one to fetch"):
        find_issuer(FromIssuer("azure", ""), "prod", "shop")
    with pytest.raises(CertdashError, match="Do not name one"):
        find_issuer(FromIssuer("vault", "web"), "prod", "shop")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (VAULT | {"namespace": "shop"}, "unknown field `namespace`"),
        (VAULT | {"namespaces": "shop"}, "Expected `array`"),
        (VAULT | {"type": "other"}, "Invalid value 'other'"),
        (AZURE | {"auth": "default"}, "Invalid enum value 'default'"),
        ({"type": "azure-key-vault", "address": "a"}, "missing required field `auth`"),
    ],
)
def test_a_mistake_is_named(issuers_file, table, cause):
    issuers_file(corp=table)
    with pytest.raises(CertdashError, match=rf"\[corp\].*{cause}"):
        load_issuers()


def test_a_file_saved_on_windows_reads_the_same(issuers_file):
    path = issuers_file(corp=VAULT)
    clean = load_issuers()
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_issuers() == clean
