import datetime as dt

import pytest
from django.template.loader import render_to_string
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from certdash.inventory.templatetags.ui import code_spans, local_times, relative
from certdash.inventory.views.navigation import MENU
from tests.pages.making import text


@pytest.mark.parametrize(
    ("offset", "said"),
    [
        ({"seconds": -5}, "just now"),
        ({"seconds": 90}, "in 1 minute"),
        ({"hours": 47.9}, "in 47 hours"),
        ({"days": 6.9}, "in 6 days"),
        ({"days": -45.5}, "45 days ago"),
        ({"days": 400}, "in 13 months"),
        ({"days": 3700}, "in 10 years"),
    ],
)
def test_time_left_is_never_overstated(offset, said):
    assert relative(timezone.now() + dt.timedelta(**offset)) == said


def test_the_times_in_a_finding_follow_the_viewers_zone():
    untouched = "9999-12-31 23:59 UTC, 2030-13-45 99:99 UTC"
    with timezone.override("Asia/Tokyo"):
        assert local_times("Ends on 2030-12-31 20:30 UTC.") == "Ends on 2031-01-01 05:30 JST."
        assert local_times(untouched) == untouched


def test_backticks_become_code_and_all_else_stays_text():
    assert code_spans("Use `<b>` & `x") == "Use <code>&lt;b&gt;</code> &amp; `x"


def test_only_a_page_that_is_safe_to_fetch_again_offers_its_zone(as_admin):
    assert 'data-zone="UTC"' in as_admin.get("/tokens/").text
    assert "data-zone" not in as_admin.post("/tokens/").text


def test_the_menu_offers_each_person_only_pages_that_open(as_admin, as_viewer):
    for entry in (entry for entries in MENU.values() for entry in entries):
        link = f'<li><a href="{reverse(entry.url_name)}"'
        assert link in as_admin.get("/").text
        offered = link in as_viewer.get("/").text
        assert offered == (as_viewer.get(reverse(entry.url_name)).status_code == 200), entry


def test_the_banner_is_on_every_page(as_viewer, client, settings):
    settings.CERTDASH_BANNER = "Pods are simulated."
    assert "Pods are simulated." in text(as_viewer.get("/"))
    assert "Pods are simulated." in text(client.get("/", follow=True))


def test_error_pages_name_the_cause(as_viewer, viewer):
    assert "nothing at this address" in as_viewer.get("/nowhere/").text
    assert "needs the operator role" in as_viewer.post("/inventory/snooze/").text
    assert "CERTDASH_URL" in as_viewer.get("/", headers={"host": "other.example"}).text
    strict = Client(enforce_csrf_checks=True)
    strict.cookies = as_viewer.cookies
    assert "The form has expired" in strict.post("/inventory/views/").text
    assert "Something went wrong" in render_to_string("500.html")
