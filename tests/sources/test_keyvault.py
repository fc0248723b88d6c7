"""Azure Key Vault through its SDK, against the stand-in."""

import pytest

from certdash.errors import CertdashError
from certdash.rotation.goals import FromIssuer
from certdash.rotation.sources.issuers import find_issuer
from tests import certs
from tests.sources import keyvault_standin

PEM, PKCS12 = "application/x-pem-file", "application/x-pkcs12"


@pytest.fixture
def key_vault(file_of):
    ca = certs.authority()
    served = certs.issue("127.0.0.1", issuer=ca)
    with keyvault_standin.running(file_of(served.pem + served.key_pem, "pair.pem")) as server:
        server.ca_file = file_of(ca.pem, "ca.pem")
        yield server


@pytest.fixture
def fetch(key_vault, issuers_file, file_of):
    def fetch(name, credential=key_vault.credential, **settings):
        table = {
            "type": "azure-key-vault",
            "address": key_vault.url,
            "authority": key_vault.url,
            "ca_file": key_vault.ca_file,
            "auth": "client-secret",
            "tenant_id": keyvault_standin.TENANT,
            "client_id": keyvault_standin.CLIENT,
            "credential_file": file_of(credential),
        }
        issuers_file(azure=table | settings)
        return find_issuer(FromIssuer("azure", name), "lab", "shop").obtain(None, name)

    return fetch


@pytest.mark.parametrize("auth", ["client-secret", "workload-identity"])
def test_it_reads_the_newest_version_or_a_named_one(key_vault, fetch, auth):
    ca = certs.authority()
    first, second = certs.issue(issuer=ca), certs.issue(issuer=ca)
    version = key_vault.store("web", (first.key_pem + first.pem).decode(), PEM)
    key_vault.store("web", certs.b64(second.pkcs12()), PKCS12)
    newest, named = fetch("web", auth=auth), fetch(f"web/{version}", auth=auth)
    assert (newest.chain, newest.key_pem) == ((second.parsed, ca.parsed), second.key_pem)
    assert (named.chain, named.key_pem) == ((first.parsed,), first.key_pem)


def test_the_command_installs_what_it_holds(key_vault, fetch, site, command):
    new = certs.issue("shop.test", 90, site.ca)
    key_vault.store("web", (new.key_pem + new.pem).decode(), PEM)
    fetch("web")  # writes the issuers file
    flags = ("--issuer", "azure", "--issuer-certificate", "web", "--yes")
    assert command("rotate", site.target, *flags).status == 0
    assert site.leaf() == new.parsed


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("absent", {}, "SecretNotFound"),
        ("locked", {}, "lacks the secrets/get permission"),
        ("keyless", {}, "exportable"),
        ("password", {}, "There is no certificate"),
        ("web/../locked", {}, "only letters, digits and hyphens"),
        ("web", {"certificates": ["shop-*"]}, r"limited to the certificates shop-\*"),
        ("web", {"credential": "hunter2"}, "cannot be signed in to with client-secret.*AADSTS"),
        ("web", {"ca_file": ""}, "its TLS certificate does not verify"),
        ("web", {"tenant_id": "not a tenant"}, "is not set up correctly"),
    ],
)
def test_a_failure_names_its_cause_and_no_secret(key_vault, fetch, caplog, name, settings, cause):
    key_vault.forbidden.add("locked")
    key_vault.store("keyless", certs.issue().pem.decode(), PEM)
    key_vault.store("password", "hunter2", "text/plain")
    with pytest.raises(CertdashError, match=cause) as failure:
        fetch(name, **settings)
    assert "hunter2" not in str(failure.value) + caplog.text


def test_a_rotation_from_the_page(key_vault, fetch, site, installation, worker, as_operator):
    new = certs.issue("shop.test", 90, site.ca)
    key_vault.store("web", (new.key_pem + new.pem).decode(), PEM)
    fetch("web")
    installation.scan()
    address = f"/rotations/for/{installation.location(site).pk}/source/issuer/"
    chosen = {"issuer": "azure", "certificate_name": "absent"}
    assert "SecretNotFound" in as_operator.post(address, chosen).text
    plan = as_operator.post(address, chosen | {"certificate_name": "web"}, follow=True)
    assert "from Azure Key Vault azure web" in plan.text
    as_operator.post(plan.request["PATH_INFO"] + "start/")
    installation.work()
    assert (site.data()["tls.crt"], site.data()["tls.key"]) == (new.pem, new.key_pem)
