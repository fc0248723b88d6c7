"""Who runs a rotation: one process at a time, for as long as it renews its lease."""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings

from certdash.rotation.models import Rotation
from certdash.runtime.jobs.leases import Lease


def pulse_file(token: str) -> Path:
    return settings.CERTDASH_HOME / f"runner-{token}.lock"


def has_died(token: str) -> bool:
    """A runner with the same data folder need not be waited for: its lock dies with it."""
    try:
        with pulse_file(token).open() as pulse:
            fcntl.flock(pulse, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    pulse_file(token).unlink(missing_ok=True)
    return True


@contextmanager
def claim(rotation_id: int) -> Iterator[str]:
    """Gives the token that every change by the runner must match; "" if another has the lease."""
    row = Rotation.objects.filter(pk=rotation_id)
    holder = row.values_list("runner", flat=True).first()
    if holder and has_died(holder):
        row.filter(runner=holder).update(lease_until=None)
    token = secrets.token_hex(16)
    with pulse_file(token).open("w") as pulse:
        try:
            fcntl.flock(pulse, fcntl.LOCK_EX)
            if (lease := Lease.take(row, "lease_until", runner=token)) is None:
                yield ""
                return
            with lease:
                yield token
        finally:
            pulse_file(token).unlink(missing_ok=True)
