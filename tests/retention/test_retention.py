import datetime as dt

import pytest
import time_machine
from django.apps import apps
from django.core.management import call_command
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.models import AuditEntry
from certdash.alerts.models import Alert, Incident, Message, Notice
from certdash.discovery.snapshot import Snapshot
from certdash.environment import days_or_off
from certdash.errors import CertdashError
from certdash.inventory.models import Certificate, Change, Cluster, Finding, Location
from certdash.inventory.queries.deleted import replaced_since
from certdash.inventory.store import record
from certdash.inventory.store.loading import load_snapshot
from certdash.retention import history, jobs
from certdash.retention.models import Retention
from certdash.rotation.models import Rotation, RotationObject
from certdash.runtime import clock
from tests.certs import authority, issue
from tests.inventory.test_issuances import ADMIN
from tests.pages.making import pair, text

NOW, DAY = timezone.now(), dt.timedelta(days=1)
CA = authority("CA", 3000, lifetime=9000)


@pytest.fixture
def cluster(db, monkeypatch):
    monkeypatch.setattr(jobs, "PAUSE_SECONDS", 0)
    Retention.objects.update_or_create(pk=1, defaults={"days": 30, "due_at": NOW})
    return Cluster.objects.create(name="prod")


def hold(cluster, days_ago, *names, days=5):
    """New certificates, each with a finding."""
    at = NOW - days_ago * DAY
    changed = {"changed_after": at, "changed_before": at}
    held = [pair(f"shop/{name}", issue(name, days, CA, now=at), CA, **changed) for name in names]
    record(cluster, Snapshot("prod", tuple(held)), at)


def rows():
    models = apps.get_app_config("inventory").get_models()
    return {m.__name__: m.objects.count() for m in models if m.__name__ != "Revision"}


def test_renewals_level_off(cluster):
    seen = {}
    for day in range(0, 24, 3):
        hold(cluster, 24 - day, "web", f"preview-{day}")
        sum(history.prune(NOW - (24 - day) * DAY, 7))
        seen[day] = rows()
    assert seen[21] == seen[15] != seen[3]


def test_what_is_current_stays_and_old_links_still_lead_to_it(cluster, as_admin):
    hold(cluster, 90, "web", "gone")
    first, gone = (Location.objects.get(name=name).pk for name in ("web", "gone"))
    hold(cluster, 80)
    for days_ago in (70, 60, 50):
        hold(cluster, days_ago, "web")
    audit.draft("someone", "route.added").save()
    before = load_snapshot(cluster), list(Finding.objects.open()), AuditEntry.objects.count()

    with time_machine.travel(NOW + DAY / 1000):
        jobs.prune_if_due()

    assert before == (
        load_snapshot(cluster),
        list(Finding.objects.all()),
        AuditEntry.objects.count(),
    )
    assert list(Change.objects.values_list("name", "event")) == [
        ("web", "deleted"),
        ("web", "changed"),
    ]
    assert not Certificate.objects.filter(label="gone").exists()
    web = Location.objects.get()
    assert as_admin.get(f"/locations/{first}/").url == web.get_absolute_url()
    assert replaced_since(web, NOW - 85 * DAY, ADMIN)
    page = as_admin.get(f"/locations/{gone}/").text
    assert "history is kept for 30 days" in page and "Look in the inventory" in page


def test_only_rotations_that_nothing_needs_are_pruned(cluster):
    hold(cluster, 1, "web")

    def rotation(name, days_ago, state="done", **fields):
        at, ref = NOW - days_ago * DAY, {"kind": "Secret", "namespace": "shop", "name": name}
        times = {"created_at": at, "started_at": at, "finished_at": at}
        row = Rotation.objects.create(cluster=cluster, state=state, **ref, **times, **fields)
        retired = {"tls.crt": ["00"]}
        RotationObject.objects.create(
            rotation=row, cluster=cluster, written=True, retired=retired, **ref
        )
        return row

    rotation("web", 90), rotation("deleted", 90), rotation("web", 40, "rolled-back")
    last, recent = rotation("web", 80), rotation("deleted", 20)
    undoable, waiting = rotation("a", 90, encrypted_values="sealed"), rotation("b", 90, "waiting")
    sum(history.prune(NOW, 30))
    assert set(Rotation.objects.all()) == {last, recent, undoable, waiting}


@pytest.mark.parametrize(
    ("days", "left"), [(30, {"unsent", "open"}), (None, {"unsent", "open", "old"})]
)
def test_alerts_go_once_they_are_sent_and_closed(db, days, left):
    for name, closed, state in [
        ("ancient", 500, "sent"),
        ("old", 50, "sent"),
        ("unsent", 500, "waiting"),
        ("open", None, "sent"),
    ]:
        at = NOW - 600 * DAY
        closed_at = closed and NOW - closed * DAY
        incident = Incident.objects.create(problem_key=name, opened_at=at, closed_at=closed_at)
        message = Message.objects.create(recipient=name, created_at=at)
        incident.alerts.create(severity=2, title=name, created_at=at, state=state, message=message)
        Notice.objects.create(key=name, severity=2, raised_at=at, delivered=state == "sent")
    sum(history.prune(NOW, days))
    assert set(Alert.objects.values_list("title", flat=True)) == left
    assert set(Message.objects.values_list("recipient", flat=True)) == left
    assert Notice.objects.count() == (1 if days else 4)


def test_a_jump_of_the_clock_erases_nothing(cluster):
    for days_ago in (3, 2, 1):
        hold(cluster, days_ago, "web")
    before = rows()
    clock.erasure_time(timezone.now())
    with time_machine.travel(NOW + 1000 * DAY):
        jobs.prune_if_due()
        assert Retention.load().pruned_at > NOW + 999 * DAY
    assert rows() == before
    assert Retention.objects.filter(jobs.is_due(timezone.now())).exists()


@pytest.mark.django_db(transaction=True)
def test_an_upgrade_prunes_only_once_an_admin_says_so(cluster, as_admin, as_viewer):
    for days_ago in (900, 800, 700):
        hold(cluster, days_ago, "web")
    call_command("migrate", "retention", "zero", verbosity=0)
    call_command("migrate", "retention", verbosity=0)
    before, notice = rows(), "keeps its history for ever"

    jobs.prune_if_due()
    assert rows() == before and Retention.load().pruned_at
    assert notice in text(as_admin.get("/")) and notice not in text(as_viewer.get("/"))
    assert as_viewer.post("/retention/", {"prune": "on", "days": 30}).status_code == 403
    assert "greater than or equal to 7" in text(as_admin.post("/retention/", {"days": 0}))

    as_admin.post("/retention/", {"prune": "on", "days": 30})
    jobs.prune_if_due()
    assert Change.objects.count() == 1 < before["Change"]
    assert notice not in text(as_admin.get("/"))
    assert AuditEntry.objects.get(action="retention.changed").details == [
        ("Days kept", "for ever → 30")
    ]


@pytest.mark.django_db(transaction=True)
def test_a_new_installation_prunes():
    call_command("migrate", "retention", "zero", verbosity=0)
    call_command("migrate", "retention", verbosity=0)
    assert Retention.load().kept_days == 400


def test_the_environment_overrides_the_page(cluster, settings, as_admin, monkeypatch):
    for given, days in ("off", None), ("90", 90), ("", 30):
        monkeypatch.setenv("DAYS", given)
        settings.CERTDASH_RETENTION_DAYS = days_or_off("DAYS", 7)
        assert Retention.load().kept_days == days
    settings.CERTDASH_RETENTION_DAYS = 90
    assert "cannot be changed here" in text(as_admin.post("/retention/", {"days": 7}))
    monkeypatch.setenv("DAYS", "1")
    with pytest.raises(CertdashError, match="give off, or from 7"):
        days_or_off("DAYS", 7)
