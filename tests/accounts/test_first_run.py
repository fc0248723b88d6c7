import datetime as dt
import io

import pytest
import time_machine
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from certdash.accounts import people
from certdash.accounts.access import access_of_user
from certdash.accounts.models import OneTimeLink
from tests.fixtures.people import PASSWORD

pytestmark = pytest.mark.django_db


def claim(client, link, name="admin", password=PASSWORD):
    return client.post(link, {"username": name, "password1": password, "password2": password})


def test_the_link_creates_an_admin_who_is_signed_in(client):
    link = people.first_admin_link()
    assert client.get(link).status_code == 200
    assert claim(client, link).url == "/"
    assert access_of_user(User.objects.get()).is_admin
    assert client.get("/people/").status_code == 200


def test_every_link_expires_with_the_first_use_of_any(client):
    first, second = people.first_admin_link(), people.first_admin_link()
    assert claim(client, first).status_code == 302
    for link in (first, second):
        assert claim(Client(), link, "second").status_code == 410
    assert people.first_admin_link() is None
    assert User.objects.count() == 1


def test_a_weak_password_does_not_use_up_the_link(client):
    link = people.first_admin_link()
    assert "too short" in claim(client, link, password="admin").text
    assert claim(client, link).status_code == 302


def test_a_wrong_or_old_link_creates_nobody(client):
    link = people.first_admin_link()
    assert claim(client, link[:-1] + "x/").status_code == 410
    with time_machine.travel(timezone.now() + dt.timedelta(hours=25)):
        assert claim(client, link).status_code == 410
    assert not User.objects.exists()


def test_only_a_hash_of_the_link_is_stored():
    secret = people.first_admin_link().split("/")[-2]
    assert secret not in str(OneTimeLink.objects.values().get())


def test_createsuperuser_makes_an_admin_and_ends_the_link(client):
    link = people.first_admin_link()
    options = {"username": "root", "email": "root@example.com", "stdout": io.StringIO()}
    call_command("createsuperuser", interactive=False, **options)
    assert access_of_user(User.objects.get()).is_admin
    assert claim(client, link).status_code == 410


def test_a_sign_in_link_works_once_and_sets_no_password(client):
    link = people.sign_in_link("demo")
    Client().head(link)
    assert client.get(link).url == "/"
    assert client.get("/people/").status_code == 200
    assert Client().get(link).status_code == 410
    assert not User.objects.get().has_usable_password()


def test_a_link_serves_only_its_own_purpose(client):
    link = people.sign_in_link("demo").replace("/link/", "/password/")
    assert client.get(link).status_code == 410
