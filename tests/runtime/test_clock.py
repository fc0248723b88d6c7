"""A clock that jumps eight days ahead, and is corrected."""

import datetime as dt

import pytest
import time_machine
from axes.models import AccessAttempt
from django.core.cache import cache
from django.utils import timezone

from certdash.accounts.throttle import recent_failures
from certdash.inventory import jobs as scans
from certdash.inventory import probing
from certdash.inventory.models import Cluster, ProbeSchedule
from certdash.runtime import clock
from certdash.runtime.jobs.leases import Lease

MINUTE, HOUR, DAY = (dt.timedelta(**{unit: 1}) for unit in ("minutes", "hours", "days"))
START = dt.datetime(2030, 1, 1, tzinfo=dt.UTC)

pytestmark = pytest.mark.django_db


class Machine:
    boot, uptime, now = "first", 0, START

    def erasure_time(self, passed=0 * DAY, jumped=0 * DAY):
        self.uptime += passed.total_seconds()
        self.now += passed + jumped
        return clock.erasure_time(self.now)


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(clock, "machine_uptime", lambda: (machine.boot, machine.uptime))
    assert machine.erasure_time() == START
    return machine


def test_only_time_that_has_passed_counts_for_erasure(machine):
    assert machine.erasure_time(jumped=8 * DAY) == START
    assert machine.erasure_time(passed=2 * DAY) == START + 2 * DAY
    assert machine.erasure_time(jumped=-4 * DAY) == START + 2 * DAY
    assert machine.erasure_time(jumped=-4 * DAY) == START + 2 * DAY
    assert clock.recent_jumps(machine.now) == []
    assert machine.erasure_time(passed=30 * DAY) == machine.now


def test_a_jump_that_nobody_corrects_is_believed_after_three_days(machine):
    machine.erasure_time(jumped=8 * DAY)
    assert machine.erasure_time(passed=3 * DAY + MINUTE) == machine.now


def test_a_gap_across_a_reboot_delays_erasure_but_is_not_called_a_jump(machine):
    machine.boot = "second"
    assert machine.erasure_time(jumped=8 * DAY) == START
    assert clock.recent_jumps(machine.now) == []


def test_commands_on_a_machine_with_no_uptime_still_erase(machine):
    machine.boot = ""
    times = [machine.erasure_time(passed=DAY + MINUTE) for _ in range(10)]
    assert times[-1] == machine.now - DAY - MINUTE


def test_scans_probes_and_leases_go_on_after_the_correction(monkeypatch):
    later = timezone.now() + 8 * DAY
    times = dict.fromkeys(("scan_due_at", "scan_lease", "watch_lease", "last_good_scan_at"), later)
    cluster = Cluster.objects.create(name="prod", scan_outcome="complete", **times)
    for scope, namespace, checked in (("cluster", "", None), ("namespace", "shop", later)):
        due = None if checked else later
        cluster.probe_schedules.create(
            scope=scope, namespace=namespace, due_at=due, checked_at=checked, lease=later
        )
    cluster.probe_schedules.create(scope="namespace", namespace="renews", due_at=later)
    monkeypatch.setattr(scans, "read_and_record", lambda *_: {"scan_outcome": "complete"})
    monkeypatch.setattr(probing, "probe_and_save", lambda *_: False)
    assert cluster.is_overdue()

    scans.scan_if_due(cluster.pk)
    for scope in ("cluster", "namespace"):
        probing.probe_if_due(cluster.pk, scope)

    cluster.refresh_from_db()
    assert not cluster.is_overdue()
    assert cluster.scan_due_at < timezone.now() + HOUR
    assert not probing.due_rows(timezone.now()).exists()
    probed = ProbeSchedule.objects.filter(checked_at__lte=timezone.now())
    assert set(probed.values_list("namespace", flat=True)) == {"", "shop"}
    assert Lease.take(Cluster.objects.all(), "watch_lease")
    assert not Lease.take(Cluster.objects.all(), "watch_lease")


def test_periodic_checks_and_lockouts_do_not_wait_for_the_clock_to_catch_up():
    cache.clear()
    with time_machine.travel(START + 8 * DAY, tick=False) as time:
        clock.erasure_time(timezone.now())
        AccessAttempt.objects.create(username="ann", failures_since_start=5)
        assert [clock.once_in(10, "check") for _ in range(2)] == [True, False]
        time.move_to(START)
        clock.erasure_time(timezone.now())
        assert clock.once_in(10, "check")
        time.shift(DAY)
        assert recent_failures(username="ann") == 0
