"""Rotations while the clock jumps."""

import datetime as dt
from functools import partial

import pytest
import time_machine
from django.utils import timezone

from certdash.cli.rotating import open_rotations
from certdash.rotation import jobs, remediation
from certdash.runtime import clock
from certdash.runtime.db import connection
from tests.rotation.scenario import once

DAY = dt.timedelta(days=1)


@pytest.fixture
def queued(monkeypatch):
    found = []
    monkeypatch.setattr(jobs, "enqueue", lambda queue, job, *ids: found.append(ids))
    monkeypatch.setattr(remediation, "enqueue_due", lambda now: found.append("policies"))
    return found


def test_a_jump_erases_no_undo_key_but_real_time_does(shop, queued, monkeypatch):
    monkeypatch.setattr(connection, "open_database", lambda: None)
    shop.start()
    assert shop.run() == "done"
    now = shop.clock.now()
    for moment in (now, now + 8 * DAY, now):
        with time_machine.travel(moment):
            open_rotations()
            jobs.enqueue_due(timezone.now())
    shop.rotation.refresh_from_db()
    assert shop.rotation.can_undo

    boot, uptime = clock.machine_uptime()
    monkeypatch.setattr(clock, "machine_uptime", lambda: (boot, uptime + 8 * 86400))
    jobs.enqueue_due(now + 8 * DAY)
    shop.rotation.refresh_from_db()
    assert not shop.rotation.encrypted_values


def test_a_jump_starts_no_scheduled_rotation_and_no_policy(shop, queued):
    now = shop.clock.now()
    shop.start(not_before=now + 3 * DAY)
    jobs.enqueue_due(now)
    assert queued == ["policies"]
    jobs.enqueue_due(now + 8 * DAY)
    assert queued == ["policies"]


@pytest.mark.parametrize("hours", [20, -20])
def test_a_rollout_gets_its_timeout_whichever_way_the_clock_is_set(shop, hours):
    shop.clock.skip(days=1)
    shop.start()
    is_stuck = hours < 0  # it must still time out; a healthy one must not
    if is_stuck:
        shop.fail_nth_pod("web", 1)
    with time_machine.travel(shop.clock.now()) as wall:

        def jump():
            shop.clock.skip(hours=hours)
            wall.shift(dt.timedelta(hours=hours))

        shop.clock.after_sleep.append(partial(once(bool, jump), True))
        assert shop.run() == ("rolled-back" if is_stuck else "done")
