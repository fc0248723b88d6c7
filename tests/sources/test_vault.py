"""Vault PKI, on the real server."""

import secrets
from functools import partial

import hvac
import pytest

from certdash.accounts.access import Access
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError
from certdash.lab.processes import Server, free_port, listening
from certdash.pki import chains
from certdash.rotation import service
from certdash.rotation.goals import FromIssuer, Replace
from certdash.rotation.sources.issuers import find_issuer
from certdash.runtime.processes.programs import find_program
from tests import certs

SIGNING_ONLY = 'path "pki/sign/web" { capabilities = ["update"] }'


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    """Over TLS, with an intermediate CA whose role signs names under shop.test."""
    folder, port, token = tmp_path_factory.mktemp("vault"), free_port(), secrets.token_hex()
    flags = f"-dev-tls -dev-no-store-token -dev-listen-address=127.0.0.1:{port}".split()
    command = [find_program("vault"), "server", *flags, f"-dev-tls-cert-dir={folder}"]
    env = {"HOME": str(folder), "VAULT_DEV_ROOT_TOKEN_ID": token}
    with Server(command, folder, env=env) as server:
        server.wait_until(lambda: "Root Token" in server.output() and listening(port))
        client = hvac.Client(f"https://127.0.0.1:{port}", token, verify=f"{folder}/vault-ca.pem")
        client.ca_file, client.root = f"{folder}/vault-ca.pem", certs.authority("Root")
        issuing = certs.authority("Issuing", 1000, client.root)
        client.sys.enable_secrets_engine("pki")
        bundle = (issuing.key_pem + issuing.pem + client.root.pem).decode()
        client.write_data("pki/config/ca", data={"pem_bundle": bundle})
        role = {"allowed_domains": "shop.test", "allow_subdomains": True, "key_type": "any"}
        client.write_data("pki/roles/web", data=role | {"ttl": "240h"})
        client.sys.create_or_update_policy("signing", SIGNING_ONLY)
        yield client


@pytest.fixture
def configure(vault, issuers_file, file_of):
    def write(credential=None, **settings):
        credential = (
            credential or vault.auth.token.create(policies=["signing"])["auth"]["client_token"]
        )
        table = {"type": "vault", "address": vault.url, "ca_file": vault.ca_file, "role": "web"}
        issuers_file(corp=table | {"credential_file": file_of(credential + "\n")} | settings)
        return partial(find_issuer(FromIssuer("corp"), "lab", "shop").obtain, certificate_name="")

    return write


@pytest.mark.parametrize("subject", ["www.shop.test", ""])
def test_it_signs_a_new_key_for_the_old_names(vault, configure, subject):
    old = certs.issue(subject, names=["www.shop.test", "api.shop.test", "10.1.2.3"]).parsed
    pair = configure()(old)
    assert pair.matches
    assert pair.certificate.key_sha256 != old.key_sha256
    assert set(pair.certificate.names) == set(old.names)
    assert [each.label for each in pair.chain] == ["www.shop.test", "Issuing", "Root"]
    assert chains.signed_by(pair.chain[1], vault.root.parsed)


def test_signing_in_with_an_approle(vault, configure):
    vault.sys.enable_auth_method("approle")
    vault.auth.approle.create_or_update_approle("certdash", token_policies=["signing"])
    role = vault.auth.approle.read_role_id("certdash")["data"]["role_id"]
    secret = vault.auth.approle.generate_secret_id("certdash")["data"]["secret_id"]
    obtain = configure(secret, auth="approle", auth_role=role)
    assert obtain(certs.issue("a.shop.test").parsed).certificate.names == ("a.shop.test",)


def test_signing_in_with_a_service_account(vault, configure, lab, namespace):
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    lab.call("POST", accounts, {"metadata": {"name": "certdash"}})
    asked = {"spec": {"audiences": ["vault"]}}
    token = lab.call("POST", f"{accounts}/certdash/token", asked)["status"]["token"]
    vault.sys.enable_auth_method("kubernetes", path="lab")
    cluster = {"kubernetes_host": lab.url, "kubernetes_ca_cert": lab.ca_file.read_text()}
    reviewer = {"token_reviewer_jwt": lab.token, "disable_local_ca_jwt": True}
    vault.write_data("auth/lab/config", data=cluster | reviewer)
    bound = {"bound_service_account_names": "certdash", "bound_service_account_namespaces": "*"}
    vault.write_data("auth/lab/role/r", data=bound | {"policies": "signing", "audience": "vault"})
    obtain = configure(token, auth="kubernetes", auth_role="r", auth_mount="lab")
    assert obtain(certs.issue("a.shop.test").parsed).matches


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("www.other.test", {}, "not allowed by this role"),
        ("www.shop.test", {"role": "other"}, "permission denied"),
        ("www.shop.test", {"credential": "not-the-token"}, "permission denied"),
        ("www.shop.test", {"credential": "not-the-token\nsecond line"}, "one line of ASCII"),
        ("www.shop.test", {"credential_file": "/no/such/file"}, "cannot be read"),
        ("www.shop.test", {"ca_file": ""}, "its TLS certificate does not verify"),
    ],
)
def test_a_failure_names_its_cause_and_no_credential(configure, name, settings, cause):
    with pytest.raises(CertdashError, match=cause) as failure:
        configure(**settings)(certs.issue(name).parsed)
    assert "not-the-token" not in str(failure.value)


def test_a_server_that_is_down(configure):
    with pytest.raises(CertdashError, match="cannot be reached: connection refused"):
        configure(address=f"https://127.0.0.1:{free_port()}")(certs.issue().parsed)


def test_a_rotation_from_the_command_line_moves_the_site_to_vaults_ca(
    vault, configure, new_site, command
):
    site = new_site()
    site.secret("tls", certs.issue("www.shop.test", 5, site.ca), {"ca.crt": site.ca.pem})
    site.deploy("web")
    configure()
    outcome = command("rotate", site.target, "--issuer", "corp", "--yes")
    assert outcome.status == 0 and "Vault has issued" in outcome.output
    assert site.certificates(key="ca.crt") == (vault.root.parsed,)
    assert chains.is_trusted(site.certificates(), [vault.root.parsed], None)
    assert "No issuer named" in command("rotate", site.target, "--issuer", "other").output


def issued_by(vault):
    return len(vault.secrets.pki.list_certificates()["data"]["keys"])


@pytest.fixture
def vault_site(vault, configure, new_site):
    site = new_site()
    site.secret("tls", certs.issue("www.shop.test", 5, site.ca))
    site.deploy("web")
    configure()(site.leaf())  # Vault answers 404 while it has issued none
    return site


def test_a_dry_run_shows_the_steps_and_has_nothing_issued(vault, vault_site, command):
    before = issued_by(vault), vault_site.versions()
    outcome = command("rotate", vault_site.target, "--issuer", "corp", "--dry-run")
    assert (outcome.status, issued_by(vault), vault_site.versions()) == (0, *before)
    assert f"Deployment {vault_site.namespace}/web" in outcome.output
    assert "has not been checked" in outcome.output and "placeholder" not in outcome.output


def test_only_a_plan_that_could_run_has_one_issued_and_planning_again_keeps_it(
    vault, vault_site, installation
):
    admin, before = Access.unrestricted("admin"), issued_by(vault)
    goal = Replace(Ref("Secret", vault_site.namespace, "tls"), FromIssuer("corp"))
    service.freeze(admin)
    refused = service.save(service.plan(installation.cluster, goal, admin))
    service.unfreeze(admin)
    with pytest.raises(CertdashError):
        service.start(refused, admin, accept=["frozen"])
    assert (issued_by(vault), refused.plan.new) == (before, ())

    first = service.save(service.replan(refused, admin, {}))
    second = service.save(service.replan(first, admin, {"copies": True}))
    assert (issued_by(vault), second.plan.refusals) == (before + 1, [])
    assert first.plan.new[0] == second.plan.new[0]


def test_a_dry_run_fails_where_there_are_no_names_to_sign(vault_site, command):
    vault_site.lab.patch("Secret", vault_site.namespace, "tls", {"stringData": {"tls.crt": "x"}})
    outcome = command("rotate", vault_site.target, "--issuer", "corp", "--dry-run")
    assert (outcome.status, "holds no certificate" in outcome.output) == (1, True)
