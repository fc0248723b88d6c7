"""The name that certdash gives in EHLO."""

import socket

import pytest
from aiosmtpd.smtp import SMTP

from certdash.alerts.delivery import sending, smtp


@pytest.mark.parametrize(
    ("hostname", "url", "greeting"),
    [
        ("Ops.example.com", "https://certs.example.com", "ops.example.com"),
        ("certdash-7d9f8-x2k4p", "https://certs.example.com:8443", "certs.example.com"),
        ("3f2a9c1b7d10", "http://192.0.2.1:8000", "[127.0.0.1]"),
        ("my_laptop.local", "http://localhost:8000", "[127.0.0.1]"),
        ("localhost.localdomain", "http://certdash", "[127.0.0.1]"),
    ],
)
def test_it_is_a_full_name_or_an_address(
    db, mailbox, settings, monkeypatch, hostname, url, greeting
):
    monkeypatch.setattr(socket, "gethostname", lambda: hostname)
    greetings, answer = [], SMTP.smtp_EHLO

    async def note(server, name):
        greetings.append(name)
        await answer(server, name)

    monkeypatch.setattr(SMTP, "smtp_EHLO", note)
    settings.CERTDASH_URL = url
    list(sending.send_test(["ann@example.com"], "ann"))
    assert (greetings, len(mailbox.messages)) == ([greeting], 1)


def test_an_ipv6_address_is_tagged(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "pod")
    assert smtp.greeting_name("fe80::1%eth0") == "[IPv6:fe80::1]"
