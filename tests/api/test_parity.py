"""What the pages do, through the API, with the same roles."""

import datetime as dt
from unittest.mock import Mock

from cryptography import x509
from django.utils import timezone

from certdash.accounts.access import Role
from certdash.accounts.models import AuditEntry
from certdash.inventory.models import Finding
from certdash.lab import manifests
from certdash.pki.reading import read_value
from tests import certs
from tests.sources.conftest import Installation, issuers_file  # noqa: F401


def post(client, path, **body):
    return client.post(f"/api/v1/{path}", body, content_type="application/json")


def test_findings_are_snoozed_acknowledged_and_resumed(estate, api):
    tenant, until = api(Role.OPERATOR, namespaces=["shop"]), timezone.now() + dt.timedelta(days=3)
    own, foreign = (Finding.objects.filter(name=n).first().pk for n in ("web-tls", "canary-tls"))
    why = {"until": until.isoformat(), "reason": "Ordered"}

    assert post(api(), "findings/snooze", findings=[own], **why).status_code == 403
    assert post(tenant, "findings/snooze", findings=[own, foreign], **why).status_code == 404
    past = why | {"until": "2020-01-01T00:00:00Z"}
    assert "future" in post(tenant, "findings/snooze", findings=[own], **past).json()["detail"]
    assert post(tenant, "findings/snooze", **why).status_code == 422
    assert not Finding.objects.exclude(snoozed_until=None).exists()

    (item,) = post(tenant, "findings/snooze", findings=[own], **why).json()["items"]
    assert (item["snooze_reason"], Finding.objects.get(pk=own).snoozed_until) == ("Ordered", until)
    location = estate.location("web-tls").pk
    assert post(tenant, "findings/acknowledge", locations=[location]).status_code == 200
    assert tenant.get(f"/api/v1/findings/{own}").json()["acknowledged_by"] == "token:tests"
    post(tenant, "findings/resume", findings=[own])
    assert Finding.objects.get(pk=own).snoozed_until is None
    assert AuditEntry.objects.filter(action="finding.snoozed").count() == 1


def test_only_an_admin_of_everything_freezes(api):
    admin, viewer = api(Role.ADMIN), api()
    for client in (api(Role.OPERATOR), api(Role.ADMIN, namespaces=["shop"])):
        assert {post(client, path).status_code for path in ("freeze", "unfreeze")} == {403}
    post(admin, "freeze", reason="Sale")
    assert viewer.get("/api/v1/freeze").json()["reason"] == "Sale"
    assert post(admin, "unfreeze").json()["frozen"] is False


def test_issuers_are_listed_for_a_namespace(estate, api, issuers_file):  # noqa: F811
    vault = {
        "type": "azure-key-vault",
        "address": "https://vault.invalid",
        "auth": "workload-identity",
    }
    issuers_file(ours=vault | {"namespaces": ["shop"]}, theirs=vault | {"namespaces": ["other"]})
    path = "/api/v1/issuers?cluster=prod&namespace=shop"
    assert [each["name"] for each in api(Role.OPERATOR).get(path).json()["items"]] == ["ours"]
    assert api(Role.OPERATOR, namespaces=["other"]).get(path).status_code == 403


def test_a_signing_request_and_a_trust_edit(new_site, worker, api):
    site, other = new_site(), certs.authority("Other CA")
    site.secret("tls", site.old)
    site.lab.create(manifests.config_map(site.namespace, "trust", {"ca.crt": site.ca.pem}))
    installation, client = Installation(site.lab), api(Role.OPERATOR)
    installation.cluster.namespaces = [site.namespace]
    installation.cluster.save()
    installation.scan()
    where = {"cluster": installation.cluster.name, "namespace": site.namespace}

    def run(answer):
        assert answer.status_code == 201, answer.text
        started = post(client, f"rotations/{answer.json()['id']}/start", accept=["partial-read"])
        assert started.status_code == 200, started.text
        installation.work()
        bundle = site.lab.get("ConfigMap", site.namespace, "trust")["data"]["ca.crt"]
        return {each.label for each in read_value(bundle.encode()).certificates}

    edit = where | {"kind": "ConfigMap", "name": "trust", "method": "trust"}
    assert post(client, "rotations", **edit).status_code == 422
    added = run(post(client, "rotations", **edit, ca=other.pem.decode()))
    assert added == {site.ca.parsed.label, "Other CA"}

    assert post(api(), "signing-requests", **where, name="tls").status_code == 403
    asked = post(client, "signing-requests", **where, name="tls")
    assert asked.status_code == 201 and "PRIVATE" not in asked.text
    path = f"signing-requests/{asked.json()['id']}"
    assert api().get("/api/v1/signing-requests").json()["items"] == []
    assert api(Role.OPERATOR, namespaces=["x"]).get(f"/api/v1/{path}").status_code == 404
    assert post(client, f"{path}/certificate", certificate=site.old.pem.decode()).status_code == 422
    public = x509.load_pem_x509_csr(asked.json()["pem"].encode()).public_key()
    signed = certs.issue("shop.test", 90, other, key=Mock(public_key=lambda: public))
    run(post(client, f"{path}/certificate", certificate=signed.pem.decode()))
    assert site.leaf().sha256 == signed.sha256
    assert client.get(f"/api/v1/{path}").json()["installed_by"]
    assert client.delete(f"/api/v1/{path}").status_code == 204

    assert run(post(client, "rotations", **edit, remove_ca=[site.ca.sha256])) == {"Other CA"}


def test_one_request_plans_the_replacement_of_a_leaked_key(new_site, worker, api):
    site, client = new_site(), api(Role.OPERATOR)
    site.secret("ca", site.ca)
    for name in ("tls", "copy"):
        site.secret(name, site.old)
    Installation(site.lab).scan()
    key = post(client, "compromised-keys", key=site.old.sha256).json()["fingerprint"]
    assert post(api(), f"compromised-keys/{key}/plans").status_code == 403
    (item,) = post(client, f"compromised-keys/{key}/plans").json()["items"]
    assert (item["error"], item["rotation"]["problems"]) == ("", [])
    assert [step["kind"] for step in item["rotation"]["steps"]] == ["write", "write"]
