"""A scrape that reuses earlier text equals one that starts from nothing."""

import datetime as dt
import gzip
import random

import pytest
import time_machine

from certdash.api.metrics import shards
from certdash.discovery.snapshot import Snapshot
from certdash.inventory.models import Cluster
from certdash.inventory.store import journal, record
from tests import certs
from tests.fixtures.estate import pair, stored


@pytest.fixture(autouse=True)
def small_shards(db, monkeypatch, settings, tmp_path):
    monkeypatch.setattr(shards, "ROWS_IN_A_SHARD", 3)
    settings.CERTDASH_HOME = tmp_path


def scrape(client, **headers):
    body = b"".join(client.get("/metrics", headers=headers).streaming_content)
    lines = (gzip.decompress(body) if headers else body).decode().splitlines()
    return sorted(line for line in lines if not line.startswith("certdash_scan_age"))


def afresh(client):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "cache_file", lambda: ":memory:")
        return scrape(client)


def test_it_follows_every_change_in_every_scope(api, monkeypatch):
    monkeypatch.setattr(journal, "KEPT", 2)
    rng, issued = random.Random(1), [certs.issue(f"leaf-{n}", 20 * n - 10) for n in range(4)]
    places = [(f"{team}-{n}", name) for team in "ab" for n in range(4) for name in "xy"]
    held = dict.fromkeys(places[::2], issued[0])
    cluster = stored(Snapshot("prod"))
    clients = api(), api(namespaces=["a-*"]), api(namespaces=["a-1", "b-2"])
    for step in range(12):
        for _ in range(rng.choice([1, 1, 4])):  # the last is more than the journal keeps
            place = rng.choice(places)
            held = held | {place: rng.choice([*issued, None, None])}
            locations = tuple(pair(*where, each) for where, each in held.items() if each)
            record(cluster, Snapshot(cluster.name, locations))
        if step == 6:
            Cluster.objects.update(name="renamed")
            cluster.refresh_from_db()
        for client in clients:
            assert scrape(client, accept_encoding="gzip") == afresh(client)
        assert not any('namespace="b-' in line for line in scrape(clients[1]))


def test_it_follows_the_clock_both_ways(api):
    leaf = certs.issue("leaf", 0.01)
    stored(Snapshot("prod", (pair("a", "x", leaf),)))
    client, second = api(), dt.timedelta(seconds=1)
    for offset, expired in ((-second, "0"), (second, "1"), (-second, "0")):
        with time_machine.travel(leaf.parsed.not_after + offset, tick=False):
            [line] = [line for line in scrape(client) if line.startswith("x509_cert_expired")]
        assert line[-1] == expired


def test_only_what_changed_is_read_again(api, monkeypatch):
    old, new = certs.issue("old"), certs.issue("new")
    others = tuple(pair(f"team-{n}", name, old) for n in range(1, 9) for name in "xyz")
    cluster, client = stored(Snapshot("prod", (pair("a", "x", old), *others))), api()
    scrape(client)
    read, gauges = [], shards.gauges
    monkeypatch.setattr(shards, "gauges", lambda *given: read.extend(given[1]) or gauges(*given))
    scrape(client)
    record(cluster, Snapshot("prod", (pair("a", "x", new), *others)))
    assert any('subject_CN="new"' in line for line in scrape(client))
    assert read == ["a", "team-1"]


def test_a_damaged_or_unwritable_cache_changes_nothing(estate, api):
    client = api()
    expected = afresh(client)
    shards.cache_file().write_bytes(b"damaged" * 1000)
    assert scrape(client) == scrape(client) == expected
    shards.cache_file().unlink()
    shards.cache_file().mkdir()
    assert scrape(client) == expected
