from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import Mock

import pytest

from certdash.runtime.jobs import concurrency


@pytest.fixture
def limit(monkeypatch):
    monkeypatch.setattr(concurrency, "RECHECK_SECONDS", 0.01)
    return concurrency.ReadLimit()


def read(limit, cluster, check_reachable=lambda: None):
    with limit.hold(cluster, check_reachable):
        return cluster


def test_a_cluster_that_stops_answering_while_it_waits_gives_up(limit):
    with ExitStack() as stack:
        for cluster in range(concurrency.CONCURRENT_READS):
            stack.enter_context(limit.hold(cluster, Mock()))
        with pytest.raises(ConnectionError):
            read(limit, "down", Mock(side_effect=[None, None, ConnectionError]))
    assert not limit.waiting


def test_reads_that_fail_give_the_semaphore_back(limit):
    for _ in range(concurrency.CONCURRENT_READS + 1):
        # A second check would mean that it had to wait.
        check_reachable = Mock(side_effect=[None, None])
        with pytest.raises(ConnectionError), limit.hold("prod", check_reachable, may_hang=True):
            raise ConnectionError


def test_clusters_that_were_slow_go_one_at_a_time_until_they_are_quick_again(
    limit, monkeypatch, wait_for
):
    monkeypatch.setattr(concurrency, "SLOW_READ_SECONDS", 0)
    read(limit, "large")
    read(limit, "hung")
    monkeypatch.setattr(concurrency, "SLOW_READ_SECONDS", 600)
    check_reachable = Mock()

    with ThreadPoolExecutor(1) as pool, limit.hold("hung", Mock()):
        large = pool.submit(read, limit, "large", check_reachable)
        wait_for(lambda: check_reachable.call_count > 3)
        assert read(limit, "healthy") and not large.done()
    assert large.result() and not limit.slow_clusters
