import pytest
import time_machine

from certdash.alerts import jobs
from tests.alerts.world import OPERATOR, START, Receiver, World


@pytest.fixture
def world(db, settings, mailbox, monkeypatch):
    settings.CERTDASH_ALERT_TO = [OPERATOR]
    settings.CERTDASH_URL = "https://certs.example.com"
    settings.CERTDASH_DIGEST = "off"
    settings.SESSION_COOKIE_AGE = 10**8
    with time_machine.travel(START, tick=False) as clock:
        world = World(clock, mailbox)
        monkeypatch.setattr(jobs, "enqueue", world.enqueue)
        yield world


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Receiver() as server:
        yield server
        server.shutdown()
