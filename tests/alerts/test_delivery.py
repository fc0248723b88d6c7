"""Real SMTP: outages, refusals, TLS, login and a worker that is killed."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from django.db import connection
from django.utils import timezone

from certdash.alerts import jobs
from certdash.alerts.delivery import sending
from certdash.alerts.delivery.smtp import parse_mail_url
from certdash.alerts.evaluation import evaluate, incidents
from certdash.alerts.models import Alert, Message
from certdash.errors import CertdashError
from certdash.lab.processes import PATIENCE, free_port
from tests.alerts.world import OPERATOR, server_tls, subjects, text
from tests.certs import issue

PASSWORD = "p@ss/w:rd"


def test_an_outage_is_retried_soon_then_less_often_under_one_message_id(world):
    world.mailbox.stop()
    world.put("shop/web", issue("web", 20))
    world.scan()
    pauses = []
    for _ in range(8):
        world.tick()
        message = Message.objects.get()
        pauses.append((message.due_at - timezone.now()).seconds)
        world.clock.move_to(message.due_at)
        world.scan()
    assert pauses == [10, 20, 40, 80, 160, 320, 600, 600]
    assert "cannot be reached (Connection refused)" in message.error
    world.mailbox.start()
    [mail] = world.work()
    assert message.token.hex in mail["Message-ID"]
    assert world.after(minutes=20) == []


def test_a_long_outage_ends_in_one_mail_that_is_up_to_date(world):
    world.mailbox.stop()
    world.put("shop/web", issue("web", 20.5))
    world.put("shop/fixed", issue("fixed", 20.5))
    world.after()
    world.put("shop/api", issue("api", 25.5))
    del world.locations["shop/fixed"]
    world.after(days=1)
    world.mailbox.start()
    [mail] = world.after(days=14)
    assert subjects([mail]) == ["Critical: web expires in 5 days (+1 more, 1 resolved)"]


def test_a_refused_recipient_blocks_nobody_and_is_forgotten_once_removed(world, settings):
    settings.CERTDASH_ALERT_TO = ["typo@example.com", OPERATOR]
    world.mailbox.refused.add("typo@example.com")
    world.put("shop/web", issue("web", 20))
    assert [mail.recipients for mail in world.after()] == [[OPERATOR]]
    assert "550 No such mailbox" in Message.objects.get(sent_at=None).error
    assert world.after(minutes=1) == []
    settings.CERTDASH_ALERT_TO = [OPERATOR]
    world.work()
    assert not Alert.objects.filter(state="waiting") and not Message.objects.filter(sent_at=None)


def test_a_server_that_says_nothing_times_out(world, settings):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings.CERTDASH_EMAIL_URL = f"smtp://127.0.0.1:{silent.getsockname()[1]}?timeout=1"
        [message] = sending.send_test([OPERATOR], "tests")
    assert "did not answer" in message.error


@pytest.fixture
def secure_server(world, tmp_path):
    """Starts a server that demands TLS and a login, and returns its port and CA file."""
    context, ca_file = server_tls(tmp_path)
    servers = []

    def check_login(server, session, envelope, mechanism, login):
        return AuthResult(success=tuple(login) == (b"certdash", PASSWORD.encode()), handled=False)

    def start(implicit):
        tls = {"tls_context": context, "require_starttls": True}
        if implicit:
            tls = {"ssl_context": context, "auth_require_tls": False}
        options = {"auth_required": True, "authenticator": check_login, "ready_timeout": PATIENCE}
        port = free_port()
        servers.append(
            Controller(world.mailbox, "127.0.0.1", port, server_hostname="mail", **tls, **options)
        )
        servers[-1].start()
        return port, ca_file

    yield start
    for server in servers:
        server.stop()


@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
@pytest.mark.parametrize("scheme", ["smtp+tls", "smtp+ssl", "smtps", "smtp"])
def test_tls_and_login(world, settings, secure_server, scheme):
    port, ca = secure_server(implicit=scheme == "smtp+ssl")

    def outcome(password, query):
        settings.CERTDASH_EMAIL_URL = f"{scheme}://certdash:{password}@127.0.0.1:{port}{query}"
        [message] = sending.send_test([OPERATOR], "tests")
        return message.error

    assert "is not trusted" in outcome("p%40ss%2Fw:rd", "")
    assert "refused the login (535)" in outcome("wrong", f"?ca={ca}")
    assert world.mailbox.messages == []
    assert outcome("p%40ss%2Fw:rd", f"?ca={ca}") == ""
    assert subjects(world.mailbox.messages) == ["Test message"]


def test_starttls_never_falls_back_to_plain_text(world, settings):
    settings.CERTDASH_EMAIL_URL = world.mailbox.url.replace("smtp", "smtp+tls")
    [message] = sending.send_test([OPERATOR], "tests")
    assert "STARTTLS" in message.error and world.mailbox.messages == []


@pytest.mark.parametrize(
    "url",
    [
        "mail.example.com:25",
        "http://u:hunter2@mail",
        "smtp://u:hunter2/x@mail:25",
        "smtp://u:hunter2@mail:port",
        "smtp://u:hunter2@mail?tls=1",
        "smtp://u:hunter2@mail?timeout=0",
        "smtp://u:hunter2@mail?ca=/absent.pem",
    ],
)
def test_a_bad_url_is_explained_without_its_password(url):
    with pytest.raises(CertdashError, match="CERTDASH_EMAIL_URL") as raised:
        parse_mail_url(url)
    assert "hunter2" not in str(raised.value)


def test_a_bad_setting_stops_the_start_with_one_sentence(certdash):
    result = certdash("worker", env={"CERTDASH_ALERT_TO": "operator@example.com, ops"})
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "CERTDASH_ALERT_TO: 'ops' is not a mail address." in result.stderr


@pytest.mark.django_db(transaction=True)
def test_workers_that_race_send_each_message_once(world, settings):
    settings.CERTDASH_ALERT_TO = [f"team-{number}@example.com" for number in range(5)]
    world.put("shop/web", issue("web", 20))
    world.scan()
    together = threading.Barrier(4)

    def worker(_):
        together.wait()
        evaluate.run(timezone.now())
        for pk in Message.objects.values_list("pk", flat=True):
            sending.deliver(pk)
        connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(worker, range(4)))
    assert sorted(mail["To"] for mail in world.mailbox.messages) == settings.CERTDASH_ALERT_TO


@pytest.fixture
def meanwhile(monkeypatch):
    """Runs something once, between an evaluation's reading and its writing."""
    compare, actions = incidents.compare, []

    def compare_then_act(*arguments):
        changes = compare(*arguments)
        if actions:
            actions.pop()()
        return changes

    monkeypatch.setattr(incidents, "compare", compare_then_act)
    return actions.append


def test_an_evaluation_reads_without_the_lock_and_yields_to_one_that_overtook_it(world, meanwhile):
    world.put("shop/web", issue("web", 20))
    world.scan()
    outside = len(connection.atomic_blocks)

    def overtake():
        assert len(connection.atomic_blocks) == outside
        evaluate.run(timezone.now())

    meanwhile(overtake)
    assert len(world.work()) == 1 == Message.objects.count()


def test_what_changes_during_an_evaluation_does_not_wait_a_minute(world, meanwhile):
    def scan():
        world.put("shop/web", issue("web", 20))
        world.scan()
        jobs.enqueue_due(timezone.now())

    meanwhile(scan)
    assert len(world.work()) == 1


WORKER = """
import json, sys, time_machine, django
from django.conf import settings
settings.DATABASES["default"].update(json.loads(sys.argv[1]))
django.setup()
from certdash.alerts.delivery import sending
with time_machine.travel(float(sys.argv[2])):
    sending.deliver(int(sys.argv[3]))
"""


@pytest.mark.django_db(transaction=True)
def test_a_worker_killed_after_transmitting_repeats_the_same_message_id(world):
    world.put("shop/web", issue("web", 20))
    world.scan()
    evaluate.run(timezone.now())
    keep = world.mailbox.handle_DATA
    workers = []

    async def keep_then_kill(server, session, envelope):
        answer = await keep(server, session, envelope)
        if workers:
            workers[0].kill()
            await asyncio.to_thread(workers.pop().wait)
        return answer

    world.mailbox.handle_DATA = keep_then_kill
    keys = ("ENGINE", "NAME", "USER", "PASSWORD", "HOST", "PORT")
    database = json.dumps({key: connection.settings_dict[key] for key in keys} | {"OPTIONS": {}})
    arguments = [database, str(timezone.now().timestamp()), str(Message.objects.get().pk)]
    env = {"DJANGO_SETTINGS_MODULE": "certdash.settings", "CERTDASH_EMAIL_URL": world.mailbox.url}
    worker = subprocess.Popen([sys.executable, "-c", WORKER, *arguments], env=os.environ | env)
    workers.append(worker)
    assert worker.wait() == -9

    [first] = world.work()
    world.put("shop/api", issue("api", 20))
    [other] = world.after(seconds=1)
    assert "shop/web" not in text(other), "the lease still holds"
    [second] = world.after(seconds=60)
    assert first["Message-ID"] == second["Message-ID"] != other["Message-ID"]
    assert world.after(minutes=5) == []
