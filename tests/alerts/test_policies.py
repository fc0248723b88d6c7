import datetime as dt

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from certdash.accounts.models import AuditEntry
from certdash.inventory.models import Cluster, Finding, Policy
from certdash.inventory.policies import policy_lookup
from certdash.rules import types
from tests.alerts.world import Site
from tests.certs import authority, issue

POLICIES = "/policies/"
FORM = {
    "name": "Short lives",
    "effect": "audit",
    "max_lifetime_days": 90,
    "window_start": "02:00",
    "window_hours": 4,
    "window_zone": "UTC",
}


def test_every_policy_that_covers_a_namespace_holds(db):
    prod, other = (Cluster.objects.create(name=name) for name in ("prod", "other"))
    add = Policy.objects.create
    add(
        name="all", max_lifetime_days=400, min_rsa_bits=3072, warning_days=45, allowed_issuers=["A"]
    )
    add(name="pay", namespaces=["pay-*"], max_lifetime_days=90, min_rsa_bits=2048, warning_days=10)
    add(name="prod", cluster=prod, allowed_issuers=["B"])
    add(name="other", cluster=other, min_ec_bits=384)
    add(name="off", effect="disabled", max_lifetime_days=1)
    lookup = policy_lookup(prod)
    assert lookup("pay-eu") == types.Policy("pay + prod + all", 10, 90, 3072, None, ("B",))
    assert lookup("") == types.Policy("prod + all", 45, 400, 3072, None, ("B",))
    Policy.objects.all().delete()
    assert policy_lookup(prod)("shop") == types.Policy()


@pytest.mark.parametrize(
    ("moment", "is_open"),
    [
        ("2030-03-23T21:59Z", False),
        ("2030-03-23T22:00Z", True),
        ("2030-03-24T03:59Z", True),  # on into Sunday
        ("2030-03-24T04:00Z", False),
        ("2030-03-24T22:30Z", False),
        ("2030-03-31T03:59Z", True),  # still six hours, on the night the clocks go forward
        ("2030-04-06T21:00Z", True),  # in summer time
    ],
)
def test_a_window_follows_its_own_time_zone(moment, is_open):
    window = {"window_start": dt.time(23), "window_hours": 6, "window_zone": "Europe/Berlin"}
    policy = Policy(window_days=[5], **window)
    assert policy.in_window(dt.datetime.fromisoformat(moment)) == is_open
    assert not Policy(**window).in_window(dt.datetime.fromisoformat(moment))


def test_a_new_policy_audits_and_gives_a_figure_within_each_viewers_scope(
    world, as_admin, as_outsider
):
    world.put("shop/long", issue("long", 300))
    world.put("shop/short", issue("short", 60, lifetime=90))
    world.put("shop/trust", authority())
    world.put("elsewhere/short", issue("theirs", 60, lifetime=90))
    world.put("free/long", issue("free", 300))
    world.after()
    Cluster.objects.update(scan_due_at=timezone.now() + dt.timedelta(hours=1))
    assert 'value="audit" selected' in as_admin.get(reverse("alerts:new_policy")).text
    as_admin.post(reverse("alerts:new_policy"), FORM | {"namespaces": "shop, else*"})
    assert AuditEntry.objects.get(action="policy.created").target == "Short lives"
    assert Cluster.objects.get().scan_due_at <= timezone.now()
    assert "Not evaluated yet" in as_admin.get(POLICIES).text

    assert world.after(seconds=1) == [], "the default route leaves out warnings"
    assert Finding.objects.open().get(code="policy-violation").name == "long"
    page = as_admin.get(POLICIES).text
    assert "66% compliant" in page and "1 of 3 in violation" in page
    page = as_outsider.get(POLICIES).text
    assert "100% compliant" in page and "elsewhere" in page and "shop" not in page

    url = reverse("alerts:policy", args=[Policy.objects.get().pk])
    as_admin.post(url, FORM | {"effect": "disabled"})
    world.after(seconds=1)
    assert not Finding.objects.open() and "No policy" in as_admin.get(POLICIES).text


def test_editing_a_policy_rescans_the_clusters_that_it_covers_or_covered(as_admin):
    prod, test, _ = (Cluster.objects.create(name=name) for name in ("prod", "test", "other"))

    def rescanned(url, **typed):
        Cluster.objects.update(scan_due_at=timezone.now() + dt.timedelta(hours=1))
        assert as_admin.post(url, FORM | typed).status_code == 302
        return {each.name for each in Cluster.objects.filter(scan_due_at__lte=timezone.now())}

    assert rescanned(reverse("alerts:new_policy"), cluster=prod.pk) == {"prod"}
    url = reverse("alerts:policy", args=[Policy.objects.get().pk])
    assert rescanned(url, cluster=test.pk) == {"prod", "test"}
    assert rescanned(url) == rescanned(url, cluster=test.pk) == {"prod", "test", "other"}
    assert rescanned(url, cluster=prod.pk, delete="") == {"test"}


def test_a_wrong_namespace_is_refused_with_what_to_type(as_admin):
    page = as_admin.post(reverse("alerts:new_policy"), FORM | {"namespaces": "Shop"}).text
    assert "is not a namespace; use lower-case letters" in page
    assert '<option value="" selected>Every cluster</option>' in page


def test_full_compliance_after_a_failed_scan_is_not_green(world, as_viewer):
    Policy.objects.create(name="short", max_lifetime_days=90)
    world.put("shop/short", issue("short", 60, lifetime=90))
    world.after()
    assert 'badge ok">100% compliant' in as_viewer.get(POLICIES).text
    world.scan(error="No answer.")
    assert 'badge unknown">100% compliant' in as_viewer.get(POLICIES).text


def test_the_figures_take_a_fixed_number_of_queries(world, as_viewer):
    Policy.objects.create(name="short", max_lifetime_days=90)
    counts = []
    for names in "a", "bcdef":
        for name in names:
            site = Site(name)
            site.put("shop/long", issue("long", 300))
            site.scan()
        with CaptureQueriesContext(connection) as queries:
            page = as_viewer.get(POLICIES).text
        counts.append(len(queries))
    assert counts[1] <= counts[0] and page.count("0% compliant") == 6


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ({"effect": "remediate"}, "Select the days"),
        ({"max_lifetime_days": ""}, "Set at least one limit"),
        ({"max_lifetime_days": 0}, "greater than or equal to 1"),
        ({"window_zone": "Mars/Olympus"}, "Select a valid choice"),
    ],
)
def test_a_bad_policy_is_explained(as_admin, typed, complaint):
    assert complaint in as_admin.post(reverse("alerts:new_policy"), FORM | typed).text
    assert not Policy.objects.exists()


def test_a_window_and_issuers_are_saved_as_typed(as_admin):
    typed = {
        "effect": "remediate",
        "window_days": [6, 0],
        "allowed_issuers": "CN=A, O=B\r\n\r\n*C*",
    }
    as_admin.post(reverse("alerts:new_policy"), FORM | typed)
    policy = Policy.objects.get()
    assert policy.allowed_issuers == ["CN=A, O=B", "*C*"]
    assert policy.describe_window() == "Mon, Sun from 02:00 UTC for 4 h"
