"""Handing a Secret over to cert-manager, on the real control plane with the stand-in."""

import pytest
from cryptography import x509
from playwright.sync_api import expect

from certdash.accounts.access import Role
from certdash.lab import manifests
from certdash.lab.cert_manager_signing import Failed
from certdash.pki import chains
from certdash.rotation.models import Rotation
from certdash.rotation.planner.certificate_specs import subject_fields
from tests import certs
from tests.sources.test_browser import click

OTHER = certs.authority("Other CA")


@pytest.fixture
def hand_over(command, site):
    def run(issuer="Issuer/same", *words):
        given = ("--issuer", issuer, "--hand-over", "--yes", "--settle=0", *words)
        return command("rotate", site.target, *given)

    return run


def put(site, values, **metadata):
    data = {key: value and manifests.b64(value) for key, value in values.items()}
    site.lab.patch("Secret", site.namespace, "tls", {"data": data, "metadata": metadata})


def is_unmarked(site):
    metadata = site.lab.get("Secret", site.namespace, "tls")["metadata"]
    (own,) = (each for each in metadata["managedFields"] if each["manager"] == "lab")
    return "cert-manager" not in str(metadata) and "f:tls.key" in own["fieldsV1"]["f:data"]


def test_the_first_issuance_is_followed_and_can_be_undone(command, site, issuers, hand_over):
    put(site, {"keystore.p12": site.old.pkcs12("hunter22"), "password": b"hunter22"})
    old = site.data()
    assert hand_over("Issuer/same", "--dry-run").status == 0
    assert not (issuers.asked or issuers.certificate())

    done = hand_over()
    assert done.status == 0 and "hunter22" not in done.output
    assert [each["kind"] for each in issuers.asked] == ["CertificateRequest", "Certificate"]
    spec = issuers.certificate()["spec"]
    assert (spec["commonName"], spec["dnsNames"]) == ("shop.test", ["shop.test"])
    assert spec["usages"] == ["digital signature", "server auth", "client auth"]
    assert (spec["privateKey"]["algorithm"], spec["privateKey"]["size"]) == ("ECDSA", 256)
    assert spec["keystores"]["pkcs12"]["passwordSecretRef"] == {"name": "tls", "key": "password"}
    assert Rotation.objects.get().plan.new[0] == site.leaf() != site.old.parsed
    assert "truststore.p12" in site.data() and site.restarts("web") == 1
    assert hand_over().codes == {"cannot-hand-over"}

    assert command("rollback", done.id).status == 0
    assert (site.data(), site.restarts("web"), issuers.certificate()) == (old, 2, None)
    assert is_unmarked(site)


def test_a_new_ca_in_ca_crt_is_phased_in_before_the_hand_over(command, site, issuers, hand_over):
    site.lab.delete("Secret", site.namespace, "same-signer")
    old, done = site.data(), hand_over(issuers.add("other", OTHER, "ClusterIssuer"))
    assert done.status == 0
    phases = Rotation.objects.get().plan.phases
    assert (len(phases), phases[0]) == (4, "Trust the new CA")
    assert chains.signed_by(site.leaf(), OTHER.parsed) and site.data()["ca.crt"] == OTHER.pem
    assert command("rollback", done.id).status == 0
    assert (site.data(), issuers.certificate()) == (old, None)


@pytest.mark.parametrize("fault", ["failed to issue", "is from another CA than planned"])
def test_a_first_issuance_unlike_the_trial_is_rolled_back(site, issuers, hand_over, fault):
    def before_signing(resource):
        if resource["kind"] == "Certificate" and "failed" in fault:
            raise Failed("rate limited")
        if resource["kind"] == "Certificate":
            data = {key: manifests.b64(value) for key, value in OTHER.tls().items()}
            site.lab.patch("Secret", site.namespace, "same-signer", {"data": data})

    issuers.before_signing, old, pods = before_signing, site.data(), site.pods("web")
    outcome = hand_over()
    assert outcome.status == 4 and fault in " ".join(outcome.output.split())
    assert (site.data(), site.pods("web"), issuers.certificate()) == (old, pods, None)
    assert is_unmarked(site)


def test_what_a_renewal_would_break_is_refused(site, issuers, hand_over):
    def refusal(issued=0):
        issuers.asked.clear()
        before, outcome = site.versions(), hand_over()
        assert (outcome.status, site.versions(), len(issuers.asked)) == (3, before, issued)
        return " ".join(outcome.output.split())

    put(site, {"ca.crt": site.ca.pem + OTHER.pem})
    assert "which drops Other CA" in refusal(issued=1)
    put(site, {"ca.crt": site.ca.pem, "server.pem": site.old.pem})
    assert "would leave the old certificate in" in refusal()
    put(site, {"server.pem": None, "keystore.p12": site.old.pkcs12("changeit")})
    assert "needs one password for keystore.p12" in refusal()
    site.lab.create(manifests.config_map(site.namespace, "pin", {"web.crt": site.old.pem}))
    assert "pins the certificate" in refusal()
    put(site, {}, labels={"kustomize.toolkit.fluxcd.io/name": "apps"})
    assert "Make the change through Git" in refusal()


@pytest.mark.parametrize(
    ("subject", "fields"),
    [
        ("CN=a,O=Shop", {"commonName": "a", "subject": {"organizations": ["Shop"]}}),
        ("O=Shop,CN=a", {"literalSubject": "O=Shop,CN=a"}),
        ("CN=a,OU=x,OU=y", {"literalSubject": "CN=a,OU=x,OU=y"}),
        ("", {}),
    ],
)
def test_the_subject_keeps_its_order(subject, fields):
    assert subject_fields(x509.Name.from_rfc4514_string(subject)) == fields


def test_the_page_and_the_api_plan_it(
    site, issuers, installation, worker, operator, visit, check_page, make_token, client
):
    installation.scan()
    page = visit(operator, f"/rotations/for/{installation.location(site).pk}/")
    page.get_by_role("link", name="Choose another source").click()
    page.get_by_role("link", name="Hand over to cert-manager").click()
    expect(page.get_by_label("Issuer/same (cert-manager, CA)")).to_be_checked()
    check_page(page)
    click(page, "Check and plan")
    page.get_by_text("The Certificate that it writes").click()
    expect(page.locator("pre", has_text="secretName: tls")).to_be_visible()
    check_page(page)

    def plan(**fields):
        body = {"cluster": installation.cluster.name, "namespace": site.namespace, "name": "tls"}
        return client.post("/api/v1/rotations", body | fields, "application/json", headers=token)

    token = {"Authorization": f"Bearer {make_token(Role.OPERATOR, namespaces=[site.namespace])}"}
    steps = plan(method="hand-over", issuer="Issuer/same").json()["steps"]
    assert [each["kind"] for each in steps][1:] == [
        "create-certificate",
        "await-issuance",
        "restart",
    ]
    assert plan(method="issuer", issuer="Issuer/same").json()["steps"][0]["kind"] == "write"
    assert plan(method="issuer", issuer="ClusterIssuer/any").status_code == 403
    assert plan(method="hand-over", issuer="vault").status_code == 422
