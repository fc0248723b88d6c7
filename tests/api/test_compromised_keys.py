"""Who may mark a key, and what each reader sees of it, through the API, pages and commands."""

import json

import pytest
from django.db import connection
from django.utils import timezone

from certdash.accounts.access import Role
from certdash.accounts.models import AuditEntry
from certdash.alerts.evaluation import evaluate
from certdash.alerts.models import Alert
from certdash.cli.main import main
from certdash.inventory import compromised
from certdash.inventory.models import CompromisedKey, Finding
from certdash.lab import manifests
from tests import certs

KEYS = "/api/v1/compromised-keys"


def mark(client, key, **more):
    text = key if isinstance(key, str) else key.decode()
    return client.post(KEYS, {"key": text, **more}, content_type="application/json")


def flagged():
    return {each.name for each in Finding.objects.open().filter(code="published-key")}


def test_a_mark_is_a_finding_and_an_alert_without_any_cluster(
    transactional_db, estate, api, valkey, wait_for
):
    admin, key = api(Role.ADMIN), estate.web.parsed.key_sha256
    answer = mark(admin, bytes.fromhex(estate.web.sha256).hex(":").upper(), reason="In Git")
    assert (answer.status_code, answer.json()["fingerprint"]) == (201, key)
    everywhere = {"web-tls", "replica", "canary-copy", "canary-abroad"}
    assert {each["name"] for each in answer.json()["copies"]} == everywhere
    (revoke,) = answer.json()["revoke"]
    assert revoke["certificate"]["serial"] == estate.web.parsed.serial
    assert revoke["is_needed"] and "Secret canary-ns/canary-ca" in revoke["where"]
    assert mark(admin, estate.web.key_pem).status_code == 200

    valkey.run_jobs("scans")
    wait_for(lambda: flagged() == everywhere)
    evaluate.run(timezone.now())
    assert Alert.objects.get(code="published-key").get_severity_display() == "critical"

    assert admin.delete(f"{KEYS}/{key}").status_code == 204
    valkey.run_jobs("scans")
    wait_for(lambda: not flagged())
    audited = AuditEntry.objects.filter(target=f"Key {key}").values_list("action", flat=True)
    assert list(audited) == ["key.unmarked", "key.marked"]


def test_a_tenant_marks_only_its_own_key_and_sees_only_its_own_copies(
    estate, api, make_person, client_for
):
    limits = {"clusters": ["prod"], "namespaces": ["shop"]}
    person = make_person("tenant", Role.OPERATOR, **limits)
    tenant, viewer = api(Role.OPERATOR, owner=person, **limits), api(**limits)
    foreign = (estate.ca.pem, estate.hidden.sha256, "ab" * 32, "ab" * 20)
    assert len({(a.status_code, a.text) for a in (mark(tenant, key) for key in foreign)}) == 1
    assert mark(tenant, estate.ca.pem).status_code == mark(api(), "ab" * 32).status_code == 403

    hidden = mark(api(Role.OPERATOR), estate.hidden.pem).json()["fingerprint"]
    key = mark(api(Role.ADMIN), estate.web.pem, reason="Left in canary-ns").json()["fingerprint"]
    compromised.evaluate_clusters(in_worker=False)
    assert mark(tenant, estate.web.pem).status_code == 200
    assert [each["fingerprint"] for each in viewer.get(KEYS).json()["items"]] == [key]
    assert viewer.get(f"{KEYS}/{hidden}").status_code == 404
    browser = client_for(person)
    for answer in (viewer.get(f"{KEYS}/{key}"), browser.get(f"/keys/{key}/")):
        assert "web-pod" in answer.text and "canary" not in answer.text
    assert "canary" not in browser.get("/keys/").text + viewer.get("/api/v1/findings").text
    assert tenant.delete(f"{KEYS}/{key}").status_code == 403

    CompromisedKey.objects.all().delete()
    assert mark(tenant, estate.web.pem).status_code == 201
    assert tenant.delete(f"{KEYS}/{key}").status_code == 204


@pytest.mark.parametrize("field", ["key", "reason"])
def test_a_private_key_is_neither_stored_nor_shown(estate, as_operator, field):
    form = {"key": estate.web.sha256} | {field: estate.web.key_pem.decode()}
    answer = as_operator.post("/keys/", form, follow=True)
    assert CompromisedKey.objects.count() == (field == "key")
    kept = f"{[*CompromisedKey.objects.values(), *AuditEntry.objects.values()]}{answer.text}"
    assert estate.web.key_pem.splitlines()[1].decode() not in kept


def test_a_scan_reports_what_the_command_marked(transactional_db, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("certdash.runtime.db.connection.open_database", lambda: None)
    at = connection.settings_dict
    if connection.vendor == "sqlite":
        (tmp_path / "db.sqlite3").symlink_to(at["NAME"])
        monkeypatch.setenv("CERTDASH_HOME", str(tmp_path))
    else:
        address = f"postgresql://{at['USER']}@{at['HOST']}:{at['PORT']}/{at['NAME']}"
        monkeypatch.setenv("DATABASE_URL", address)
    leaked, other = certs.issue("shop.test"), certs.issue("other.test")
    ignored = {"annotations": {"certdash.io/ignore": "old"}}
    objects = [
        manifests.secret("a", "tls", leaked.tls(), **ignored),
        manifests.secret("a", "twin", certs.issue("twin.test", key=leaked.key).tls()),
        manifests.secret("b", "alone", {"id": leaked.key_pem}),
        manifests.secret("b", "misfit", {"tls.crt": other.pem, "tls.key": leaked.key_pem}),
        manifests.config_map("b", "careless", {"app.conf": b"key:\n" + leaked.key_pem}),
        manifests.secret("b", "fine", other.tls()),
    ]
    (file := tmp_path / "all.json").write_text(json.dumps({"kind": "List", "items": objects}))

    def scan():
        capsys.readouterr()
        main(["scan", "--file", str(file), "--format", "json"])
        found = json.loads(capsys.readouterr().out)["findings"]
        return {
            (each["name"], each["severity"]) for each in found if each["code"] == "published-key"
        }

    assert main(["key", "mark", f"sha256:{leaked.sha256.upper()}"]) == 0
    assert scan() == {(name, "critical") for name in ("tls", "twin", "alone", "misfit", "careless")}
    (pem := tmp_path / "leaked.crt").write_bytes(leaked.pem)
    assert main(["key", "unmark", str(pem)]) == 0
    assert scan() == set()


def test_the_command_says_where_the_key_is_and_how_to_replace_it(estate, monkeypatch, capsys):
    monkeypatch.setattr("certdash.runtime.db.connection.open_database", lambda: None)
    assert main(["key", "mark", estate.web.sha256]) == 0
    shown = capsys.readouterr().out
    assert "canary-cluster: Secret shop/canary-abroad" in shown and "(pods web-pod)" in shown
    assert f"serial {estate.web.parsed.serial}, issuer CN=Shared CA" in shown
    (command,) = [line for line in shown.splitlines() if "certdash rotate" in line]
    assert command.endswith("--reissue --copies --context=prod --context=canary-cluster")
    assert len(flagged()) == 4
    assert main(["key", "mark", "absent.pem"]) == main(["key", "unmark", "ab" * 32]) == 1
