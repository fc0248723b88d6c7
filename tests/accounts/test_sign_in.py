import datetime as dt
import os
import subprocess
import sys
from pathlib import Path

import pytest
import time_machine
from django.test import Client
from django.utils import timezone

from certdash.accounts.models import AuditEntry
from certdash.accounts.proxy import client_address
from tests.fixtures.people import PASSWORD

LOGIN = "/accounts/login/"


def attempt(name, password="wrong", forwarded=None, **form):
    headers = {"X-Forwarded-For": forwarded} if forwarded else {}
    return Client().post(LOGIN, {"username": name, "password": password, **form}, headers=headers)


def test_a_stranger_is_sent_to_sign_in(client, db):
    assert client.get("/people/?page=2").url == f"{LOGIN}?next=/people/%3Fpage%3D2"
    assert client.get("/healthz").status_code == 200


def test_htmx_is_sent_to_sign_in_as_a_whole_page(client, db):
    headers = {"HX-Request": "true", "HX-Current-URL": "http://testserver/audit/"}
    response = client.get("/tokens/", headers=headers)
    assert response.status_code == 401
    assert response["HX-Redirect"] == f"{LOGIN}?next=/audit/"
    assert "Location" not in response


def test_a_signed_out_form_returns_to_its_page(client, db):
    response = client.post("/tokens/1/revoke/", headers={"Referer": "http://testserver/tokens/"})
    assert response.url == f"{LOGIN}?next=/tokens/"


@pytest.mark.parametrize(
    ("wanted", "reached"), [("/tokens/", "/tokens/"), ("https://example.com/", "/")]
)
def test_sign_in_goes_on_only_within_the_site(viewer, wanted, reached):
    assert attempt(viewer.username, PASSWORD, next=wanted).url == reached


@pytest.mark.parametrize(
    "path", ["signup/", "password/reset/", "email/", "3rdparty/", "3rdparty/signup/", "login/code/"]
)
def test_allauths_own_pages_do_not_exist(as_admin, path):
    assert as_admin.get(f"/accounts/{path}").status_code in (404, 410)


def test_a_person_with_no_role_is_told_so_and_can_sign_out(make_person, client_for):
    client = client_for(make_person("nobody"))
    response = client.get("/tokens/")
    assert (response.status_code, "You have no role" in response.text) == (403, True)
    assert client.post("/accounts/logout/").url == LOGIN


def test_sign_ins_are_audited_without_what_was_mistyped(viewer):
    attempt(viewer.username)
    attempt(PASSWORD)
    attempt(viewer.username, PASSWORD).client.post("/accounts/logout/")
    assert list(AuditEntry.objects.order_by("pk").values_list("actor", "action", "target")) == [
        ("(stranger)", "sign-in.failed", viewer.username),
        ("(stranger)", "sign-in.failed", ""),
        (viewer.username, "sign-in.succeeded", ""),
        (viewer.username, "sign-in.ended", ""),
    ]


def test_five_failures_lock_a_name_out_for_a_while(viewer, operator):
    assert [attempt(viewer.username).status_code for _ in range(5)] == [200] * 4 + [429]
    entries = AuditEntry.objects.count()
    assert attempt(viewer.username, PASSWORD).status_code == 429
    assert AuditEntry.objects.count() == entries
    assert attempt(operator.username, PASSWORD).status_code == 302
    with time_machine.travel(timezone.now() + dt.timedelta(minutes=16)):
        assert attempt(viewer.username, PASSWORD).status_code == 302


def test_behind_a_proxy_the_lock_follows_the_real_client(viewer, settings):
    settings.CERTDASH_PROXY_COUNT = 1
    for claimed in range(5):
        attempt(viewer.username, forwarded=f"198.51.100.{claimed}, 192.0.2.1")
    assert attempt(viewer.username, PASSWORD, "198.51.100.9, 192.0.2.1").status_code == 429
    assert attempt(viewer.username, PASSWORD, "192.0.2.2").status_code == 302


def test_one_address_cannot_try_name_after_name(viewer):
    for number in range(50):
        attempt(f"name-{number}")
    assert attempt(viewer.username, PASSWORD).status_code == 429


def test_one_name_cannot_be_tried_from_address_after_address(viewer, settings):
    settings.CERTDASH_PROXY_COUNT = 1
    for number in range(50):
        attempt(viewer.username, forwarded=f"192.0.2.{number}")
    assert attempt(viewer.username, PASSWORD, "192.0.2.200").status_code == 429


@pytest.mark.parametrize(
    ("proxies", "forwarded", "address"),
    [
        (0, "192.0.2.1", "127.0.0.1"),
        (1, "", "127.0.0.1"),
        (1, "unknown", "127.0.0.1"),
        (1, "192.0.2.1:4711", "192.0.2.1"),
        (1, "[2001:db8::1]:4711", "2001:db8::1"),
        (2, "198.51.100.1, 2001:db8::1, 192.0.2.1", "2001:db8::1"),
        (2, "192.0.2.1", "127.0.0.1"),
    ],
)
def test_client_address(rf, settings, proxies, forwarded, address):
    settings.CERTDASH_PROXY_COUNT = proxies
    assert client_address(rf.get("/", headers={"X-Forwarded-For": forwarded})) == address


@pytest.mark.parametrize("name", ["a\0b", "x" * 5000, "<b>é</b>"])
def test_an_odd_name_is_only_a_failed_sign_in(db, name):
    assert attempt(name).status_code == 200


def test_a_nul_in_an_address_is_a_bad_request(as_admin):
    assert as_admin.get("/audit/?q=%00").status_code == 400


def test_changing_a_password_ends_other_sessions(viewer, client_for):
    here, elsewhere = client_for(viewer), client_for(viewer)
    new = "another long passphrase"
    form = {"old_password": PASSWORD, "new_password1": new, "new_password2": new}
    assert here.post("/accounts/me/", form).status_code == 302
    assert here.get("/tokens/").status_code == 200
    assert elsewhere.get("/tokens/").status_code == 302


def test_the_policy_allows_no_inline_code_and_no_other_host(client, db):
    directives = client.get(LOGIN)["Content-Security-Policy"].split("; ")
    assert "default-src 'none'" in directives
    assert {source for d in directives for source in d.split()[1:]} == {"'none'", "'self'"}


def test_production_settings_pass_djangos_deployment_check():
    production = {
        "CERTDASH_URL": "https://certs.example.com",
        "DJANGO_SETTINGS_MODULE": "certdash.settings",
    }
    check = subprocess.run(
        [sys.executable, "manage.py", "check", "--deploy"],
        cwd=Path(__file__).parents[2],
        env={name: value for name, value in os.environ.items() if "ASYNC" not in name} | production,
        capture_output=True,
        text=True,
    )
    assert "no issues (0 silenced)" in check.stdout, check.stderr
