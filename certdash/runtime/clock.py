"""Notices when the clock is set, so that a wrong clock destroys nothing and stops nothing.

Whatever deletes by age takes its time from `erasure_time`. Whatever waits for a stored time asks
`reached`, which also finds the times that were stored while the clock was ahead.
"""

import datetime as dt
import logging
import time
from pathlib import Path
from typing import NamedTuple

from django.core.cache import cache
from django.db import transaction
from django.db.models import Q
from django.dispatch import Signal

from certdash.runtime.models import ClockReading

logger = logging.getLogger(__name__)

# Machines may disagree by this much, and a caller's `now` may be this old.
TOLERANCE = dt.timedelta(minutes=5)
STORED_EVERY = dt.timedelta(minutes=1)
# A gap is doubted for as long as it was, within these bounds. The longer one spans a weekend.
SHORTEST_DOUBT, LONGEST_DOUBT = 3600, 3 * 24 * 3600

# Sent with `now`. Each receiver redates what its app stored while the clock was ahead.
clock_set_back = Signal()


class Gap(NamedTuple):
    """Time that the clock skipped, and that is not known to have passed. In Unix seconds."""

    start: float
    end: float
    is_jump: bool  # else certdash may just not have been running

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def doubted_until(self) -> float:
        return self.end + min(max(self.seconds, SHORTEST_DOUBT), LONGEST_DOUBT)


def is_future(moment: dt.datetime, now: dt.datetime) -> bool:
    return moment > now + TOLERANCE


def reached(column: str, now: dt.datetime, longest_wait: dt.timedelta) -> Q:
    """The column's time has come, or it is further off than it is ever set."""
    return Q(**{f"{column}__lte": now}) | Q(**{f"{column}__gt": now + longest_wait + TOLERANCE})


def once_in(seconds: float, name: str) -> bool:
    """True at most once in that time, in this process."""
    now = time.time()
    if abs(now - cache.get(name, 0)) < seconds:
        return False
    cache.set(name, now, seconds)
    return True


def erasure_time(now: dt.datetime) -> dt.datetime:
    """`now`, less the time that the clock has recently skipped."""
    return now - dt.timedelta(seconds=sum(gap.seconds for gap in doubted_gaps(now)))


def recent_jumps(now: dt.datetime) -> list[Gap]:
    return [gap for gap in doubted_gaps(now) if gap.is_jump]


def doubted_gaps(now: dt.datetime) -> list[Gap]:
    last = ClockReading.objects.filter(pk=1).first()
    if last is None or abs(now - last.at) > STORED_EVERY:
        last = store_reading(now)
    return [Gap(*each) for each in last.gaps]


@transaction.atomic
def store_reading(now: dt.datetime) -> ClockReading:
    boot_id, uptime = machine_uptime()
    reading = {"at": now, "boot_id": boot_id, "uptime": uptime}
    last, _ = ClockReading.objects.select_for_update().get_or_create(pk=1, defaults=reading)
    is_same_boot = bool(boot_id) and boot_id == last.boot_id
    expected = last.at + dt.timedelta(seconds=uptime - last.uptime if is_same_boot else 0)
    gaps, skipped = [Gap(*each) for each in last.gaps], now - expected
    if skipped > TOLERANCE:
        gaps.append(Gap(expected.timestamp(), now.timestamp(), is_same_boot))
        if is_same_boot:
            logger.warning("The clock jumped from %s to %s.", expected.ctime(), now.ctime())
    elif skipped < -TOLERANCE:
        logger.warning("The clock was set back from %s to %s.", expected.ctime(), now.ctime())
        gaps = after_setting_back(gaps, -skipped.total_seconds())
        clock_set_back.send(ClockReading, now=now)
    gaps = [gap for gap in gaps if gap.doubted_until > now.timestamp()]
    latest = ClockReading(pk=1, gaps=gaps, **reading)
    latest.save()
    return latest


def after_setting_back(gaps: list[Gap], seconds: float) -> list[Gap]:
    """What is left of the gaps, of which the latest are undone first."""
    left: list[Gap] = []
    for gap in reversed(gaps):
        if gap.seconds - seconds > TOLERANCE.total_seconds():
            left.insert(0, gap._replace(end=gap.end - seconds))
        seconds = max(seconds - gap.seconds, 0)
    return left


def machine_uptime() -> tuple[str, float]:
    """Nobody can set it, so within one boot it tells a jump from time that really passed."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return boot_id, float(Path("/proc/uptime").read_text().split()[0])
    except (OSError, ValueError, IndexError):
        return "", 0


class JumpDetector:
    """For a loop that runs while the clock is set."""

    def __init__(self) -> None:
        self.offset = time.time() - time.monotonic()

    def has_jumped(self, seconds: float = 10) -> bool:
        """Since the last call."""
        before, self.offset = self.offset, time.time() - time.monotonic()
        return abs(self.offset - before) > seconds
