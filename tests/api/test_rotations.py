"""Rotations through the API, on the real control plane."""

import base64
import datetime as dt
import threading
import time
from types import SimpleNamespace

import pytest
from django.db import OperationalError
from django.db.models import F

from certdash.accounts.access import Role
from certdash.accounts.models import AuditEntry, Token
from certdash.api.v1 import rotations
from certdash.discovery.snapshot import Ref
from certdash.inventory.models import Cluster
from certdash.inventory.registry import register
from certdash.kube.errors import Unreachable
from certdash.kube.targets import Target
from certdash.lab import manifests
from certdash.pki import chains
from certdash.pki.reading import read_value
from certdash.rotation import jobs, service
from certdash.rotation.models import PlanRequest, Rotation
from tests import certs
from tests.fixtures.estate import add_rotation

ROTATIONS = "/api/v1/rotations"
REISSUE = {"cluster": "prod", "namespace": "shop", "name": "web-tls", "method": "reissue"}


@pytest.fixture
def site(worker, lab, namespace):
    old = certs.issue("shop.test", 5)
    lab.create(manifests.secret(namespace, "tls", {"tls.crt": old.pem, "tls.key": old.key_pem}))
    cluster = register(Target(str(lab.kubeconfig)))
    return SimpleNamespace(
        old=old,
        target={"cluster": cluster.name, "namespace": namespace, "name": "tls"},
        stored=lambda: lab.secret_data(namespace, "tls")["tls.crt"],
    )


def post(client, path, **body):
    return client.post(ROTATIONS + path, body or b"", content_type="application/json")


def upload(client, site, issued, key=None):
    pair = {"certificate": issued.pem.decode(), "private_key": (key or issued).key_pem.decode()}
    return post(client, "", **site.target, method="upload", **pair)


def finish(client, pk, wait_for):
    def settled():
        jobs.run(pk)
        state = client.get(f"{ROTATIONS}/{pk}").json()["state"]
        return state not in ("scheduled", "running", "rolling-back") and state

    return wait_for(settled)


def test_plan_accept_run_and_undo(site, api, wait_for):
    client, new = api(Role.OPERATOR), certs.issue("other.test")
    response = upload(client, site, new)
    plan, pk = response.json(), response.json()["id"]
    assert (response.status_code, plan["state"], site.stored()) == (201, "draft", site.old.pem)
    assert [plan[side][0]["sha256"] for side in ("old", "new")] == [site.old.sha256, new.sha256]
    assert "PRIVATE KEY" not in response.text

    refusal = post(client, f"/{pk}/start")
    assert (refusal.status_code, refusal.json()["codes"]) == (409, ["name-dropped"])
    assert post(client, f"/{pk}/start", accept=["name-dropped"]).json()["state"] == "scheduled"
    assert (finish(client, pk, wait_for), site.stored()) == ("done", new.pem)
    assert post(client, f"/{pk}/start").status_code == 409
    assert AuditEntry.objects.get(action="object.written").actor == "token:tests"
    assert [one["id"] for one in client.get(f"{ROTATIONS}?state=done").json()["items"]] == [pk]
    assert client.get(f"{ROTATIONS}?state=running").json()["items"] == []

    assert post(client, f"/{pk}/rollback").status_code == 200
    assert (finish(client, pk, wait_for), site.stored()) == ("rolled-back", site.old.pem)


def test_a_new_ca_then_a_restart_then_a_renewal(site, lab, namespace, api, wait_for):
    client = api(Role.OPERATOR)

    def start(method, **options):
        plan = post(client, "", **site.target, method=method).json()
        assert (plan["method"], plan["problems"]) == (method, [])
        assert post(client, f"/{plan['id']}/start", **options).json()["state"] == "scheduled"
        return plan["id"]

    def restarts():
        return lab.get("Deployment", namespace, "web")["metadata"]["generation"] - 1

    def overwrite():
        data = certs.issue("shop.test").secret_data()
        lab.patch("Secret", namespace, "tls", {"data": data})

    assert finish(client, start("new-ca", accept=["outside-clients"]), wait_for) == "done"
    (ca,) = (each for each in lab.items("Secret", namespace) if each["metadata"]["name"] != "tls")
    signer = read_value(lab.secret_data(namespace, ca["metadata"]["name"])["tls.crt"])
    assert chains.signed_by(read_value(site.stored()).certificates[0], signer.certificates[0])

    lab.create(manifests.workload(namespace, "web", {"tls": "/etc/tls"}, replicas=1))
    lab.wait_for_rollout(namespace, "web")
    time.sleep(1.1)  # start times have whole seconds
    overwrite()
    assert (finish(client, start("restart"), wait_for), restarts()) == ("done", 1)

    lab.define("external-secrets.io/v1", "ExternalSecret")
    fields = {"apiVersion": "external-secrets.io/v1", "spec": {"target": {"name": "tls"}}}
    owner = lab.create(manifests.manifest("ExternalSecret", namespace, "web", fields))
    owned = {"metadata": {"ownerReferences": manifests.owned_by(owner)}}
    lab.patch("Secret", namespace, "tls", owned)

    def sync_when_asked():
        wait_for(lambda: "annotations" in lab.get("ExternalSecret", namespace, "web")["metadata"])
        overwrite()

    renewal = start("renewal")
    threading.Thread(target=sync_when_asked, daemon=True).start()
    assert (finish(client, renewal, wait_for), restarts()) == ("done", 2)


def test_approval_takes_a_second_person(site, api, operator, admin):
    Cluster.objects.update(needs_approval=True)
    own = api(Role.OPERATOR, owner=operator)
    pk = upload(own, site, certs.issue("shop.test")).json()["id"]
    assert post(own, f"/{pk}/start").json()["state"] == "awaiting-approval"
    for refused in (api(Role.OPERATOR, owner=operator), api(Role.OPERATOR), api(owner=admin)):
        assert post(refused, f"/{pk}/approve").status_code == 403
    second = api(Role.OPERATOR, owner=admin)
    assert post(second, f"/{pk}/approve").json()["approved_by"] == admin.username
    assert post(own, f"/{pk}/cancel").json()["state"] == "cancelled"


def test_uploads_good_and_bad(site, api):
    client, new = api(Role.OPERATOR), certs.issue("shop.test")
    packed = {"certificate": base64.b64encode(new.pkcs12("pass")).decode(), "password": "pass"}
    plan = post(client, "", **site.target, method="upload", **packed).json()
    assert plan["new"][0]["sha256"] == new.sha256

    mismatch = upload(client, site, new, key=site.old)
    assert (mismatch.status_code, "does not match" in mismatch.text) == (422, True)
    misspelt = post(client, "", **site.target, method="upload", privatekey=new.key_pem.decode())
    assert misspelt.json() == {"detail": "privatekey: Extra inputs are not permitted."}
    absent = post(client, "", **site.target | {"name": "absent"}, method="reissue")
    assert "has no Secret" in absent.json()["detail"]
    assert upload(api(Role.OPERATOR, namespaces=["elsewhere"]), site, new).status_code == 403


def test_an_unreachable_cluster_is_a_bad_gateway(worker, estate, api):
    response = post(api(Role.OPERATOR), "", **REISSUE)
    assert response.status_code == 502, response.text


def test_after_a_timeout_only_one_request_at_a_time_waits_for_the_cluster(
    worker, estate, api, monkeypatch
):
    client, meanwhile, asked = api(Role.OPERATOR), [], []

    def hang(*_, **options):
        asked.append(True)
        PlanRequest.objects.open().update(created_at=F("created_at") - dt.timedelta(seconds=30))
        if len(asked) == 2:
            meanwhile.append(post(client, "", **REISSUE))
        raise Unreachable("It did not answer in time.")

    monkeypatch.setattr(service, "plan", hang)
    answers = [post(client, "", **REISSUE) for _ in range(3)] + meanwhile
    assert [(each.status_code, each.text) for each in answers] == [(502, answers[0].text)] * 4
    assert len(asked) == 3


def test_with_no_worker_the_request_ends_and_keeps_no_key(estate, api, monkeypatch):
    monkeypatch.setattr(rotations, "WORKER_SECONDS", 0)
    new = certs.issue("shop.test")
    body = REISSUE | {"method": "upload", "certificate": (new.pem + new.key_pem).decode()}
    assert post(api(Role.OPERATOR), "", **body).status_code == 503
    left = PlanRequest.objects.get()
    assert (left.is_open, left.encrypted_goal) == (False, "")


def test_the_worker_plans_with_the_tokens_rights_and_not_its_owners(
    site, lab, namespace, new_namespace, api, admin, monkeypatch
):
    lab.create(manifests.secret(new_namespace(), "copy", lab.secret_data(namespace, "tls")))
    client = api(Role.OPERATOR, namespaces=[namespace], owner=admin)
    plan = post(client, "", **site.target, method="reissue", copies=True).json()
    assert [problem["code"] for problem in plan["problems"]] == ["out-of-scope"]

    submit = rotations.plan_requests.submit
    monkeypatch.setattr(
        rotations.plan_requests,
        "submit",
        lambda asked: (Token.objects.all().delete(), submit(asked)),
    )
    assert post(client, "", **site.target, method="reissue").status_code == 403
    assert Rotation.objects.count() == 1


def test_a_refused_undo_names_its_codes(site, lab, namespace, api, wait_for):
    client = api(Role.OPERATOR)
    pk = upload(client, site, certs.issue("shop.test")).json()["id"]
    post(client, f"/{pk}/start")
    assert finish(client, pk, wait_for) == "done"
    lab.patch("Secret", namespace, "tls", {"data": certs.issue("shop.test").secret_data()})
    refusal = post(client, f"/{pk}/rollback")
    assert (refusal.status_code, refusal.json()["codes"]) == (409, ["changed"])


def test_an_undo_after_its_window_is_refused_without_a_worker(estate, api):
    add_rotation(estate, Ref("Secret", "shop", "web-tls"), Ref("Job", "shop", "web"), "done")
    Rotation.objects.all().erase_keys()
    refusal = post(api(Role.OPERATOR), f"/{Rotation.objects.get().pk}/rollback")
    assert (refusal.status_code, refusal.json()["codes"]) == (409, ["undo-closed"])


def test_with_no_worker_only_the_oldest_request_waits(estate, api, monkeypatch):
    client, waits, later = api(Role.OPERATOR), [], []

    def wait(asked, seconds):
        waits.append(asked.pk)
        if len(waits) == 1:
            asked.row.update(created_at=F("created_at") - rotations.OVERDUE)
            later.append(post(client, "", **REISSUE))
        elif len(waits) == 4:
            asked.row.fail(Unreachable("It did not answer."))
            asked.refresh_from_db()

    monkeypatch.setattr(rotations.plan_requests, "wait", wait)
    first = post(client, "", **REISSUE)
    assert (first.status_code, later[0].status_code) == (502, 503)
    assert [pk == waits[0] for pk in waits] == [True, False, True, True]


def test_a_request_outlasts_a_database_restart(site, api, monkeypatch):
    refresh, outages = PlanRequest.refresh_from_db, [OperationalError()]

    def flaky(asked):
        if outages:
            raise outages.pop()
        refresh(asked)

    monkeypatch.setattr(PlanRequest, "refresh_from_db", flaky)
    response = post(api(Role.OPERATOR), "", **site.target, method="reissue")
    assert (response.status_code, outages) == (201, [])
