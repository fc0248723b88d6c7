"""Today's code opens what each release stored, and finishes what that release began.

The tests share one upgraded installation. Each acts on objects of its own, so any can run alone.
"""

import json
import shutil
import sqlite3
from contextlib import ExitStack
from types import SimpleNamespace

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from django.db import connection

from certdash.lab.processes import wait_for
from tests import certs
from tests.alerts.world import Receiver
from tests.fixtures.commands import ROOT
from tests.fixtures.mail import Mailbox
from tests.fixtures.postgresql import running_postgresql
from tests.fixtures.queue import Valkey
from tests.upgrade.cluster import FAULTS, Cluster, tls
from tests.upgrade.history import (
    METHODS,
    OPERATOR,
    TEAM,
    User,
    announce,
    mails_to,
    planned_object,
    posts_to,
    read_api,
)
from tests.upgrade.installation import Browser, Installation, tables_in
from tests.upgrade.releases import RELEASES, extract

# Each run of the suite upgrades on the kind of database that it runs on.
pytestmark = pytest.mark.database

PROSE = {"title", "message", "description", "notes", "passes"}
# Django keeps these in step with the models.
DJANGOS_OWN = {"django_content_type", "auth_permission"}
# The stored columns that a migration rewrites or drops on purpose.
MIGRATED = {"rotation_errand.wish", "inventory_location.previous_id", "inventory_location.facts"}
# Now one row for each certificate, which tests/inventory/test_issuances.py checks.
RELINKED = "inventory_issuance"
CHANGED_BY_RESTORE = ("accounts_auditentry.", "rotation_errand.error")


@pytest.fixture(scope="module", params=RELEASES)
def old(request, lab, tmp_path_factory):
    """An installation that the release has used, with all its processes ended."""
    new_folder = tmp_path_factory.mktemp
    code = extract(request.param, new_folder("release"))
    with ExitStack() as stack:
        cluster = Cluster(lab, stack.enter_context(pytest.MonkeyPatch.context()), stack)
        mailbox, webhook = Mailbox(), stack.enter_context(Receiver())
        stack.callback(webhook.shutdown)
        mailbox.start()
        stack.callback(mailbox.stop)
        settings = {
            "REDIS_URL": stack.enter_context(Valkey(new_folder("valkey"))).url,
            "CERTDASH_EMAIL_URL": mailbox.url,
            "CERTDASH_ALERT_TO": OPERATOR,
            "CERTDASH_DIGEST": "off",
        }
        on_postgresql = connection.vendor == "postgresql"
        postgresql = on_postgresql and stack.enter_context(running_postgresql())

        def install(name):
            database = {"DATABASE_URL": postgresql.new_database(name)} if postgresql else {}
            return Installation(new_folder(name), stack, **settings, **database)

        site = install("upgraded")
        site.env["PYTHONPATH"] = str(code)
        history = User(site, cluster, mailbox, webhook).make_history()
        assert (code / "certdash/__pycache__").exists(), "The release's code did not run."
        site.env["PYTHONPATH"] = str(ROOT)
        yield SimpleNamespace(
            **vars(history),
            site=site,
            install=install,
            cluster=cluster,
            mailbox=mailbox,
            webhook=webhook,
            scan_before_migrating=site.run("scan", "--format", "json", *cluster.scope),
        )


@pytest.fixture(scope="module")
def opened(old):
    """What today's code shows after it has migrated, and before a worker changes anything."""
    site = old.site
    site.start_web()
    return SimpleNamespace(
        tables=tables_in(site.back_up("migrated.gz")),
        api=read_api(site, old.team_token),
        broken_pages=broken_pages(old, site.admin),
    )


@pytest.fixture(scope="module")
def rescanned(old, opened):
    """What today's workers found and sent, up to the end of their first evaluation."""
    site, mailbox, webhook = old.site, old.mailbox, old.webhook
    mailbox.messages.clear()
    mailbox.refused.clear()
    webhook.requests.clear()
    site.start_workers()
    site.admin.submit("/alerts/retry/")
    announce(site, old.cluster, mailbox, webhook, "first-after")
    wait_for(lambda: not site.unsent_alerts("waiting"), "the waiting alerts")
    return SimpleNamespace(
        findings=site.items("/findings", namespace=old.cluster.watched),
        operator=mails_to(mailbox, OPERATOR),
        team=mails_to(mailbox, TEAM),
        channel=posts_to(webhook),
    )


@pytest.fixture
def site(old, rescanned):
    """The upgraded installation, with its workers running."""
    return old.site


@pytest.fixture
def targets(old):
    return old.cluster.targets


def differences(before, after, path=""):
    """Leaves out prose, and the fields that the API has gained since."""
    if isinstance(before, dict) and isinstance(after, dict):
        parts = [(key, before[key], after.get(key, ...)) for key in before if key not in PROSE]
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        parts = zip(range(len(before)), before, after, strict=True)
    else:
        return [] if before == after else [f"{path}: {before!r} became {after!r}"]
    return [each for key, *both in parts for each in differences(*both, f"{path}/{key}")]


def lost_columns(before, after):
    """A table or column whose name has gone is looked for, by its content, under the new names."""

    def lost(columns, successor):
        renamed = [values for name, values in successor.items() if name not in columns]
        return [
            name
            for name, values in columns.items()
            if values and values not in ([successor[name]] if name in successor else renamed)
        ]

    new_tables = [{}, *(columns for name, columns in after.items() if name not in before)]
    return {
        f"{table}.{column}"
        for table, columns in before.items()
        if table not in (*DJANGOS_OWN, RELINKED)
        for column in min(
            (lost(columns, each) for each in ([after[table]] if table in after else new_tables)),
            key=len,
        )
    }


def broken_pages(old, browser):
    api, watched = old.api, old.cluster.watched
    locations = [each for each in api["locations"] if each["namespace"] == watched]
    alerts = tables_in(old.backup)["alerts_alert"]["id"]
    paths = [
        *("/", "/inventory/", "/inventory.csv", "/findings/", "/findings/?state=resolved"),
        *("/time-travel/", "/clusters/", "/clusters/1/", "/people/", "/people/2/", "/tokens/"),
        *("/audit/", "/alerts/", "/alerts/messages/", "/alerts/routes/1/", "/policies/1/"),
        *("/alerts/routes/channels/1/", "/rotations/", "/rotations/?show=drafts"),
        f"/workload/?cluster=1&kind=Deployment&namespace={watched}&name=shop",
        *(f"/certificates/{sha256}/" for each in locations for sha256 in each["certificates"][:1]),
        *(f"/rotations/{each['id']}/" for each in api["rotations"]),
        *(f"/alerts/{each}/" for each in alerts),
        *old.plan_requests,
        old.signing_request,
    ]
    shown = dict.fromkeys(paths, "") | {
        "/inventory/": "Due this month",
        "/people/groups/": "auditors",
        "/alerts/routes/": "Shop team",
        "/policies/": "Short lives",
    }
    replies = {path: browser.get(path) for path in shown}
    return {
        path: reply.status_code
        for path, reply in replies.items()
        if reply.status_code != 200 or shown[path] not in reply.text
    }


def findings_in(scan):
    return {(each["code"], each["name"], each["key"]) for each in json.loads(scan)["findings"]}


def test_the_release_left_everything_that_the_other_tests_rely_on(old, targets):
    rotations = {each["id"]: each for each in old.api["rotations"]}
    states = {
        name: rotations[each.rotation]["state"] for name, each in targets.items() if each.rotation
    }
    named_otherwise = {"undo": "done", "reverted": "done", "start": "draft", "replan": "draft"}
    for name, state in states.items():
        word = name.split("-")[0]
        assert state == named_otherwise.get(word, word), name
    assert len(states) == len(rotations)  # so no plan request has its plan

    assert {each["code"] for each in old.api["open findings"]} >= FAULTS
    assert any(each["snoozed_until"] for each in old.api["open findings"])
    assert old.api["resolved findings"]
    assert {each["namespace"] for each in old.api["locations of the team"]} == {old.cluster.watched}
    tables = tables_in(old.backup)
    assert {"sent", "waiting", "held"} <= set(tables["alerts_alert"]["state"])
    assert tables["inventory_change"]["id"]


def test_a_scan_reports_the_same_findings_before_and_after_the_migrations(old, opened):
    by_the_release = findings_in(old.scan)

    assert findings_in(old.scan_before_migrating) >= by_the_release
    after = findings_in(old.site.run("scan", "--format", "json", *old.cluster.scope))
    if connection.vendor == "sqlite":  # the command reads no other database
        assert ("rotation-reverted", "reverted", "tls.crt") in by_the_release & after


def test_the_migrations_keep_every_row(old, opened):
    assert lost_columns(tables_in(old.backup), opened.tables) == MIGRATED


def test_a_location_keeps_its_details_and_what_it_held_before(old, opened):
    before, after = tables_in(old.backup)["inventory_location"], opened.tables["inventory_location"]
    earlier = opened.tables["inventory_earlierbundle"]

    previous = {
        pk: held for pk, held in zip(before["id"], before["previous_id"], strict=True) if held
    }
    assert dict(zip(earlier["location_id"], earlier["bundle_id"], strict=True)) == previous != {}
    for stored, migrated in zip(before["facts"], after["details_json"], strict=True):
        assert json.loads(stored).items() <= json.loads(migrated).items()


def test_the_api_answers_the_same(old, opened):
    assert differences(old.api, opened.api) == []


def test_the_pages_open_in_a_session_from_before(opened):
    assert opened.broken_pages == {}


def test_a_person_keeps_their_password_and_their_limits(old, opened):
    team = Browser(old.site.url).sign_in(TEAM)

    inventory = team.get("/inventory.csv").text
    assert (old.cluster.watched in inventory, old.cluster.rotated in inventory) == (True, False)
    assert team.get("/people/").status_code == 403


def assert_append_only(site):
    for sql in ("UPDATE accounts_auditentry SET actor = ''", "DELETE FROM accounts_auditentry"):
        with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError)):
            site.execute(sql)


def test_the_audit_log_is_still_append_only(old, opened):
    assert_append_only(old.site)


def test_the_backup_restores_and_opens_the_same(old):
    site = old.install("restored")
    site.home.mkdir()
    shutil.copy(old.site.home / "encryption.key", site.home)
    site.token = old.site.token

    site.run("restore", old.backup)

    lost = lost_columns(tables_in(old.backup), tables_in(site.back_up("restored.gz")))
    assert {name for name in lost if not name.startswith(CHANGED_BY_RESTORE)} == MIGRATED
    assert_append_only(site)
    site.start_web()
    assert differences(old.api, read_api(site, old.team_token)) == []
    assert site.admin.sign_in("admin").get("/rotations/").status_code == 200
    site.web.stop()


def test_a_rescan_reopens_no_finding(old, rescanned):
    before = [each for each in old.api["open findings"] if each["namespace"] == old.cluster.watched]
    after = [each for each in rescanned.findings if each["name"] != "first-after"]

    assert differences(before, after) == []


def test_no_alert_is_sent_again(old, rescanned):
    names = {each["name"] for each in old.api["open findings"]} | {"first-after"}

    for messages in (rescanned.operator, rescanned.channel):
        named = [{n for n in names if f"{old.cluster.watched}/{n}" in each} for each in messages]
        assert named == [{"first-after"}]


def test_the_waiting_alerts_are_sent_once_but_not_the_snoozed_one(old, rescanned):
    mails = {
        name: sum(f"{old.cluster.watched}/{name}" in mail for mail in rescanned.team)
        for name in ("expired", "expiring", "last-before", "first-after", "snoozed")
    }
    assert mails == dict.fromkeys(mails, 1) | {"snoozed": 0}


def assert_ends(site, rotation_id, state):
    rotation = site.at_rest(rotation_id)
    assert rotation["state"] == state, f"{rotation['name']}: {rotation['message']}"


def assert_rolled_back(site, target):
    assert_ends(site, target.rotation, "rolled-back")
    assert target.data() == tls(target.old)
    assert (target.certificate("-ca"), target.trusted()) == (target.ca.cert, [target.ca.cert])


def assert_reissued(target, ca=None):
    assert target.certificate().public_key() != target.old.cert.public_key()
    target.certificate().verify_directly_issued_by(ca or target.ca.cert)


def assert_goal_is_met(target, method):
    match method:
        case "reissue":
            assert_reissued(target)
        case "copies":
            assert_reissued(target)
            assert target.data("-2") == target.data()
        case "upload":
            assert target.data() == tls(target.upload)
        case "new-ca":
            assert_reissued(target, target.certificate("-next-ca"))
            assert target.trusted() == [target.certificate("-next-ca")]
        case "trust":
            assert target.trusted() == [target.ca.cert, target.extra_ca.cert]
        case "restart":
            assert (target.restarts(), target.data()) == (1, tls(target.upload))
        case "create":
            target.certificate("-server").verify_directly_issued_by(
                target.certificate("-server-ca")
            )


def start_and_check(site, targets, use, ids):
    """`ids` has a draft for each method. They run side by side."""
    for rotation_id in ids.values():
        site.post(f"/rotations/{rotation_id}/start", accept=["outside-clients", "partial-read"])
    for method, rotation_id in ids.items():
        assert_ends(site, rotation_id, "done")
        assert_goal_is_met(targets[f"{use}-{method}"], method)


def test_done_rotations_are_undone(old, site, targets):
    reissued, uploaded = targets["done-reissue"], targets["done-upload"]
    assert_reissued(reissued)
    assert_goal_is_met(uploaded, "upload")

    site.post(f"/rotations/{reissued.rotation}/rollback")
    site.run("rollback", uploaded.rotation, *old.cluster.flags)

    for target in (reissued, uploaded):
        assert_rolled_back(site, target)
        assert target.restarts() == 2


def test_waiting_changes_of_ca_resume_or_roll_back(site, targets):
    resumed, stopped = targets["waiting-to-resume"], targets["waiting-to-roll-back"]
    for target in (resumed, stopped):
        assert site.get(f"/rotations/{target.rotation}")["waiting_for"] == "outside-clients"
        assert len(target.trusted()) == 2

    site.post(f"/rotations/{resumed.rotation}/confirm", accept=["outside-clients"])
    site.post(f"/rotations/{stopped.rotation}/rollback")

    assert_ends(site, resumed.rotation, "done")
    assert_reissued(resumed, resumed.certificate("-ca"))
    assert resumed.trusted() == [resumed.certificate("-ca")] != [resumed.ca.cert]
    assert_rolled_back(site, stopped)


def test_a_scheduled_rotation_runs_when_it_is_due(site, targets):
    due, later = targets["scheduled-now"], targets["scheduled-tomorrow"]

    assert_ends(site, due.rotation, "done")
    assert_reissued(due)
    assert site.get(f"/rotations/{later.rotation}")["state"] == "scheduled"
    assert later.data() == tls(later.old)


def test_drafts_start(site, targets):
    ids = {method: targets[f"start-{method}"].rotation for method in METHODS}

    start_and_check(site, targets, "start", ids)


def goal_in(plan):
    same = ("method", "kind", "namespace", "name", "key", "old")
    return [*(plan[field] for field in same), [step["kind"] for step in plan["steps"]]]


def test_drafts_are_planned_again_for_the_same_goal(site, targets):
    drafts = {
        method: site.get(f"/rotations/{targets[f'replan-{method}'].rotation}")
        for method in (*METHODS, "copies")
        if method != "create"  # its page has no such button
    }

    for draft in drafts.values():
        site.admin.submit(f"/rotations/{draft['id']}/replan/")

    plans = {method: site.plan_of(each["name"], each["id"]) for method, each in drafts.items()}
    for method, draft in drafts.items():
        assert goal_in(plans[method]) == goal_in(draft)
        assert_ends(site, draft["id"], "cancelled")
    start_and_check(site, targets, "replan", {method: plans[method]["id"] for method in plans})


def test_plan_requests_get_their_plans(site, targets):
    plans = {method: site.plan_of(planned_object("request", method)) for method in METHODS}

    for method, plan in plans.items():
        assert (plan["method"], plan["state"], plan["created_by"]) == (method, "draft", "admin")
    start_and_check(site, targets, "request", {method: plans[method]["id"] for method in plans})


def test_a_request_to_plan_again_keeps_its_choices(site, targets):
    target = targets["replan-requested"]

    plan = site.plan_of(target.name, after=target.rotation)

    assert_ends(site, target.rotation, "cancelled")
    site.post(f"/rotations/{plan['id']}/start", accept=["partial-read"])
    assert_ends(site, plan["id"], "done")
    assert_goal_is_met(target, "copies")


def test_a_requested_undo_is_done(site, targets):
    target = targets["undo-requested"]

    wait_for(lambda: site.get(f"/rotations/{target.rotation}")["state"] != "done", "the undo")

    assert_rolled_back(site, target)


def test_the_signing_request_can_be_answered(old, site, targets):
    target, request = targets["signing-request"], x509.load_pem_x509_csr(old.csr)
    # Signing needs only the public half of the key.
    answer = certs.issue("signing-request.test", 300, target.ca, key=request)

    site.admin.submit(old.signing_request, certificate=answer.pem)

    plan = site.plan_of(target.name)
    site.post(f"/rotations/{plan['id']}/start")
    assert_ends(site, plan["id"], "done")
    key = load_pem_private_key(target.data()["tls.key"], None)
    assert (target.certificate(), key.public_key()) == (answer.cert, request.public_key())


# Last, since a worker takes these over only when the killed worker's lease has lapsed.
def test_interrupted_rotations_resume_or_roll_back(site, targets):
    resumed, stopped = targets["running-to-resume"], targets["running-to-roll-back"]

    site.post(f"/rotations/{stopped.rotation}/rollback")
    for target in (resumed, stopped):
        target.let_pods_start()

    assert_ends(site, resumed.rotation, "done")
    assert_reissued(resumed)
    assert resumed.restarts() == 1
    assert_rolled_back(site, stopped)
