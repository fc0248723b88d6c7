import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import timezone

from certdash.inventory.models import Cluster
from certdash.runtime.jobs import leases
from certdash.runtime.jobs.leases import Lease

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def row(monkeypatch):
    monkeypatch.setattr(leases, "REPORT_SECONDS", 0.01)
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0)
    return Cluster.objects.filter(pk=Cluster.objects.create(name="prod").pk)


def test_of_many_that_ask_at_once_one_gets_it(row):
    together = threading.Barrier(6)

    def ask(_):
        together.wait()
        try:
            return Lease.take(row, "scan_lease")
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        assert sum(lease is not None for lease in pool.map(ask, range(6))) == 1


def test_it_is_renewed_with_news_and_given_back(row, wait_for):
    with Lease.take(row, "scan_lease") as lease:
        first = row.get().scan_lease
        lease.report(scan_progress="Halfway")
        wait_for(lambda: row.filter(scan_lease__gt=first, scan_progress="Halfway").exists())
    assert row.get().scan_lease is None


def test_a_holder_that_was_too_slow_is_told_and_leaves_the_next_one_alone(row):
    lost = threading.Event()
    slow = Lease.take(row, "scan_lease", on_loss=lost.set)
    row.update(scan_lease=timezone.now())
    following = Lease.take(row, "scan_lease")

    with slow:
        assert lost.wait(60)
    assert row.get().scan_lease == following.until
