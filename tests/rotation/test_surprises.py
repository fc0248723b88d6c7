"""What changes under a rotation: uninstalls, lost rights, expiry, lost replies and lost leases."""

import datetime as dt

import pytest

from certdash.accounts.models import AuditEntry
from certdash.discovery.snapshot import Ref
from certdash.lab import manifests
from certdash.lab.api import LabError
from certdash.pki import chains
from certdash.rotation import service
from certdash.rotation.errors import Refused
from certdash.rotation.goals import Reissue
from certdash.rotation.models import Rotation
from certdash.runtime.encryption import WrongKey, erase_unreadable
from tests import certs
from tests.rotation import scenario
from tests.rotation.scenario import ADMIN, Killed, kill, no_answer, on_content_write, once

# An application is uninstalled


def install(shop, name="extra"):
    shop.secret(name, certs.issue(f"{name}.test", 10, shop.ca), {"ca.crt": shop.ca.pem})
    shop.add_workload(name, name)


def uninstall(shop, name="extra", kinds=("deployments", "replicasets", "pods", "secrets")):
    for key in [k for k in shop.lab.objects if k[0] in kinds and k[2].startswith(name)]:
        found = shop.lab.objects.pop(key)
        if key[0] == "pods":
            shop.lab.stop_pod(found)
    shop.mounts.pop(name, None)


@pytest.mark.parametrize("in_rollback", [False, True], ids=["forward", "in the undo"])
@pytest.mark.parametrize("index", [0, 4, 8])
def test_an_application_that_is_uninstalled_at_any_step_is_skipped(shop, index, in_rollback):
    install(shop)
    shop.start()
    if in_rollback:
        shop.run()
        shop.undo()

    outcome = shop.run(shop.after_step(index, lambda: uninstall(shop), in_rollback))

    assert "extra" not in shop.content()
    if not in_rollback:
        assert outcome == "done"
        shop.assert_wholly_new()
        shop.undo()
        outcome = shop.run()
    assert outcome == "rolled-back"
    shop.assert_wholly_old()


def test_an_object_that_is_deleted_between_the_read_and_the_write_is_skipped(shop):
    install(shop)
    shop.start()
    is_write = lambda r: r.changes_content and r.path.endswith("/secrets/extra")  # noqa: E731
    shop.lab.before_request = once(is_write, lambda: uninstall(shop))

    assert shop.run() == "done"
    assert "Secret shop/extra has been deleted" in shop.rotation.message


def test_a_deleted_secret_that_a_workload_still_mounts_waits_until_that_has_gone_too(shop):
    install(shop)
    shop.start()

    outcome = shop.run(shop.after_step(0, lambda: uninstall(shop, kinds=["secrets"])))

    assert (outcome, shop.restarts("extra")) == ("deleted", 0)
    uninstall(shop)
    shop.confirm()
    assert shop.run() == "done"


def test_a_rollback_that_stalls_still_has_the_key_of_the_new_ca(shop):
    shop.secret("a-ca", shop.ca)
    shop.secret("z-ca", shop.ca)
    shop.start(accept=["outside-clients"])
    shop.run()
    shop.undo()

    def refuse_the_leaf(request):
        if request.changes_content and request.path.endswith("/tls"):
            raise LabError("an injected fault", 422)

    shop.fail_requests(refuse_the_leaf)

    assert shop.run() == "rollback-failed"
    assert any(chains.signed_by(shop.leaf(), shop.leaf(name)) for name in ("a-ca", "z-ca"))


@pytest.mark.parametrize("has_ca_secret", [False, True])
def test_a_rollback_keeps_the_key_of_a_ca_that_has_issued_since(shop, has_ca_secret):
    if has_ca_secret:
        shop.secret("ca", shop.ca)
    shop.start(accept=["outside-clients"])
    shop.run()
    (ca,) = shop.certificates("trust", "ca.crt")
    (key,) = (d["tls.key"] for d in shop.content().values() if d.get("tls.crt") == ca.pem)
    shop.lab.create(manifests.secret("shop", "late", shop.data()))
    shop.undo()

    assert shop.run() == "unsafe-rollback"
    shop.stop(accept=["unsafe-rollback"])
    assert shop.run() == "rolled-back"

    assert key in [data.get("tls.key") for data in shop.content().values()]
    assert shop.content().items() >= shop.old_content.items()
    assert not has_ca_secret or shop.leaf("ca") == shop.ca.parsed


# The check before a phase cannot read


def forbid_listing(plural, status=403):
    def fault(request):
        if request.method == "GET" and request.path in (f"/api/v1/{plural}", f"/apis/{plural}"):
            raise LabError("an injected fault", status)

    return fault


@pytest.mark.parametrize(
    ("plural", "status"),
    [("secrets", 403), ("configmaps", 500), ("apiregistration.k8s.io/v1/apiservices", 403)],
)
def test_the_old_ca_stays_until_the_read_is_as_complete_as_the_plans(shop, plural, status):
    shop.start()

    outcome = shop.run(
        shop.after_step(4, lambda: shop.fail_requests(forbid_listing(plural, status)))
    )

    assert outcome == "partial-read"
    shop.confirm()
    assert (shop.run(), len(shop.certificates("trust", "ca.crt"))) == ("partial-read", 2)
    shop.lab.clear_faults()
    shop.confirm()
    assert shop.run() == "done"
    shop.assert_wholly_new()


def test_a_brief_gap_in_the_read_needs_nobody(shop):
    def forbid_briefly():
        shop.fail_requests(forbid_listing("secrets"))
        shop.clock.after_sleep.append(shop.lab.clear_faults)

    shop.start()

    assert shop.run(shop.after_step(4, forbid_briefly)) == "done"


def test_a_gap_that_the_plan_had_is_no_reason_to_wait_but_a_further_one_is(shop):
    known, further = forbid_listing("configmaps"), forbid_listing("services")
    shop.fail_requests(known)
    shop.start(accept=["partial-read"])

    outcome = shop.run(
        shop.after_step(4, lambda: shop.fail_requests(lambda r: known(r) or further(r)))
    )

    assert (outcome, shop.rotation.steps.filter(state="done").count()) == ("partial-read", 5)
    shop.confirm(accept=["partial-read"])
    assert shop.run() == "partial-read"
    assert shop.rotation.message.startswith("The result cannot be checked")
    shop.confirm(accept=["partial-read"])
    assert shop.run() == "done"


# Certificates expire meanwhile


@pytest.mark.parametrize("index", [2, 3, 4])
def test_a_new_certificate_that_expires_meanwhile_is_never_put_to_use(shop, index):
    def expire():
        shop.clock.skip(days=3)
        shop.lab.writes.clear()

    ca = certs.authority("Short", 2)
    shop.start_upload(certs.issue("shop.test", 30, ca), ca)
    forward = shop.rotation.steps.filter(in_rollback=False)

    assert shop.run(shop.after_step(index - 1, expire)) == "rolled-back"

    assert "Short has expired" in shop.rotation.failure
    assert forward.filter(state="done").count() == index
    assert shop.content() == shop.old_content


def test_a_certificate_that_expires_during_the_read_before_its_write_is_not_written(
    shop, monkeypatch
):
    shop.start_upload(certs.issue("shop.test", 2, shop.ca))
    monkeypatch.setattr("certdash.rotation.runner.object_locks.DURATION", dt.timedelta(days=9))
    is_read = lambda r: r.path.endswith("/tls") and shop.rotation.steps.filter(state="running")  # noqa: E731
    shop.fail_requests(once(is_read, lambda: shop.clock.skip(days=3)))

    assert (shop.run(), shop.content()) == ("refused", shop.old_content)


def test_an_old_certificate_that_expires_during_the_rollback_is_restored_only_on_request(shop):
    shop.start()
    shop.run()
    shop.undo()

    outcome = shop.run(shop.after_step(1, lambda: shop.clock.skip(days=10), in_rollback=True))

    assert (outcome, shop.leaf() == shop.old.parsed) == ("unsafe-rollback", False)
    shop.stop(accept=["unsafe-rollback"])
    assert (shop.run(), shop.content()) == ("rolled-back", shop.old_content)


def test_an_undo_restores_a_revoked_certificate_only_on_request(shop):
    shop.start()
    shop.run()
    listed = certs.revocation_list(shop.ca, 20, revoked=[shop.old.cert.serial_number])
    shop.lab.create(manifests.secret(shop.namespace, "list", {"ca.crl": listed}))
    shop.undo()

    assert (shop.run(), shop.leaf() == shop.old.parsed) == ("unsafe-rollback", False)
    assert "which is revoked" in shop.rotation.message
    shop.stop(accept=["unsafe-rollback"])
    assert (shop.run(), shop.leaf()) == ("rolled-back", shop.old.parsed)


# A reply is lost


def edit(shop, *keys, value="theirs"):
    shop.lab.patch("Secret", "shop", "tls", {"data": dict.fromkeys(keys, manifests.b64(value))})


@pytest.mark.parametrize(
    ("keys", "applied"), [(["tls.crt"], "yes"), (["tls.crt", "tls.key"], "unknown")]
)
def test_a_write_whose_reply_is_lost_before_an_edit_is_audited_and_can_be_undone(
    shop, keys, applied
):
    shop.start_upload(certs.issue("shop.test", 30, shop.ca))
    shop.lab.after_write = on_content_write(0, lambda r: edit(shop, *keys) or no_answer(r))

    assert shop.run() == "changed"

    assert "applied, but its reply was lost" in shop.rotation.message
    assert AuditEntry.objects.get(action="object.written").detail["applied"] == applied
    shop.confirm()
    edit(shop, *keys, value="theirs again")
    assert (shop.run(), shop.data()["tls.crt"]) == ("changed", b"theirs again")
    shop.confirm()
    assert shop.run() == "rolled-back"
    shop.assert_wholly_old()


def test_a_write_that_lands_as_its_runner_dies_is_audited_by_the_rollback(shop):
    shop.start_upload(certs.issue("shop.test", 30, shop.ca))
    shop.lab.after_write = on_content_write(0, kill)
    with pytest.raises(Killed):
        shop.run()
    shop.stop()

    assert shop.run() == "rolled-back"

    assert AuditEntry.objects.filter(action="object.written").count() == 2
    assert [s.get_state_display() for s in shop.rotation.steps.filter(in_rollback=False)] == [
        "Stopped",
        "Not done",
    ]


# Fencing


def is_read_of_running_step(shop, index):
    step = shop.rotation.steps.all()[index]
    name = step.action.obj.ref.name
    running = shop.rotation.steps.filter(pk=step.pk, state="running")
    return lambda r: r.method == "GET" and r.path.endswith(f"/{name}") and running.exists()


@pytest.mark.parametrize("index", [0, 3, 4], ids=["create", "write", "restart"])
def test_a_lock_that_lapses_during_a_slow_read_stops_the_write(shop, index):
    def lapse():
        shop.clock.skip(minutes=2)
        scenario.lock_as_rival(shop, "trust", minutes=5)
        shop.lab.writes.clear()

    shop.start()
    shop.fail_requests(once(is_read_of_running_step(shop, index), lapse))

    assert shop.run() == "locked"
    assert not any(write.changes_content for write in shop.lab.writes)


@pytest.mark.parametrize("moment", ["lock", "retry", "unlock", "event"])
def test_no_write_of_any_kind_follows_the_loss_of_the_lease(shop, moment):
    row = Rotation.objects.filter(pk=shop.start().pk)
    unfinished = shop.rotation.steps.exclude(state="done")
    moments = {
        "lock": lambda r: r.is_lock,
        "retry": lambda r: r.changes_content and r.path.endswith("/tls"),
        "unlock": lambda r: r.is_lock and not unfinished.exists(),
        "event": lambda r: (
            r.path.endswith("/tls") and not row.get().locked_until and row.get().started_at
        ),
    }

    def take_over():
        row.update(runner="successor")
        shop.lab.writes.clear()
        if moment != "event":
            raise LabError("an injected fault", 409)

    shop.fail_requests(once(moments[moment], take_over))

    assert (shop.run(), shop.lab.writes) == ("running", [])


# The encryption key


def test_without_its_key_a_rotation_is_neither_run_nor_stopped_nor_undone(shop, settings):
    def assert_refused(*acts):
        own, settings.CERTDASH_ENCRYPTION_KEYS = settings.CERTDASH_ENCRYPTION_KEYS, ["wrong"]
        rows = Rotation.objects.values("state", "stopped_by", "accepted", "message")
        before = list(rows.all()), AuditEntry.objects.count(), len(shop.lab.writes)
        for act in acts:
            with pytest.raises(WrongKey):
                act()
        assert (list(rows.all()), AuditEntry.objects.count(), len(shop.lab.writes)) == before
        settings.CERTDASH_ENCRYPTION_KEYS = own

    shop.add_outside_clients()
    shop.start()
    assert_refused(shop.run)
    assert shop.run() == "outside-clients"
    assert_refused(shop.confirm, shop.stop)
    shop.confirm(accept=["outside-clients"])
    assert shop.run() == "done"
    assert_refused(shop.undo)


def test_a_rotation_whose_key_is_lost_can_be_abandoned(shop, settings):
    shop.start()
    with pytest.raises(Killed):
        shop.run(shop.after_step(1, kill))
    settings.CERTDASH_ENCRYPTION_KEYS = ["new"]
    erase_unreadable()

    assert shop.run() == "error"
    service.abandon(shop.rotation, ADMIN)
    assert (shop.run(), shop.lock()) == ("abandoned", None)


def test_a_refused_plan_reads_refused(shop):
    with pytest.raises(Refused):
        shop.start(Reissue(ca_secret=Ref("Secret", "shop", "trust")))

    assert Rotation.objects.for_lists().get().get_state_display() == "Refused"
