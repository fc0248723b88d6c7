"""Every inventory page in Chromium, and the behaviour that only a browser has."""

import pytest
from playwright.sync_api import expect

from certdash.accounts.people import sign_in_link
from certdash.inventory.links import workload_url
from certdash.inventory.models import Cluster, Finding
from tests.certs import issue
from tests.fixtures.pagecheck import NARROW, faults_of
from tests.pages.making import ingress, location_page, page_of, pair, ref, store

pytestmark = pytest.mark.django_db(transaction=True)


def test_every_page_passes_the_checks(estate, admin, visit, check_page):
    long = issue("l" * 60, 12, estate.issuing, names=["n" * 63 + ".example.com"])
    users = [ingress(f"{'s' * 63}/{'i' * 200}", "h" * 63 + ".example.com")]
    store(
        "arn:aws:eks:eu-west-1:123456789012:cluster/" + "c" * 40,
        pair("s" * 63 + "/" + "t" * 200, long, users=users),
    )
    Cluster.objects.filter(name="staging").update(scan_outcome="failed", scan_error="No route.")
    for path in [
        "/",
        "/inventory/?q=corp",
        "/findings/",
        "/time-travel/?date=2999-01-01",
        page_of(estate.issuing),
        page_of(long),
        location_page("images-tls"),
        workload_url(estate.prod.pk, ref("Deployment", "shop/web")),
    ]:
        check_page(visit(admin, path))


def test_the_check_notices_each_kind_of_fault(viewer, visit):
    page = visit(viewer)
    page.evaluate(
        """() => {
            const main = document.querySelector("main");
            main.insertAdjacentHTML("beforeend", '<svg width="900"></svg><input>');
            console.error("oops");
        }"""
    )
    faults = "\n".join(faults_of(page))
    assert "label:" in faults and "scrolls sideways" in faults and "oops" in faults


def test_the_keyboard_alone_searches_and_opens_a_certificate(estate, viewer, visit):
    page = visit(viewer)
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("svc\n")
    page.wait_for_url("**/inventory/?q=svc")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.keyboard.press("/")
    page.keyboard.type("payments/ledger")
    # On a busy machine, a search for the first few letters finds the same row first.
    page.wait_for_url("**/inventory/?q=payments%2Fledger")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.keyboard.press("Escape")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("ledger.payments.svc")
    page.wait_for_load_state()

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy the SHA-256 fingerprint").press("Enter")
    expect(page.locator("#announcer")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == estate.ledger.sha256
    # htmx may reload the restored page, which go_back() would take for an aborted navigation.
    page.evaluate("setTimeout(() => history.back())")
    expect(page.get_by_label("Search certificates")).to_have_value("payments/ledger")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_the_timeline_filters_in_place_and_the_overview_follows_a_change(estate, viewer, visit):
    page = visit(viewer)
    month = page.locator(f"#month-{estate.hook.parsed.not_after:%Y-%m}")
    month.click()
    expect(page.locator(".upcoming a")).to_have_text(["hook.policy.svc"])
    store("staging", pair("a/new", issue("just-broke", -1)))
    expect(page.get_by_text("2 critical findings")).to_be_visible()
    expect(month).to_be_focused()
    expect(page.locator(".upcoming a", has_text="shop.example")).to_have_count(0)
    assert page.problems == []


def test_a_folded_row_is_snoozed_in_every_copy(estate, operator, visit, check_page):
    page = visit(operator, "/inventory/?q=shop.example")
    expect(page.get_by_role("button", name="Snooze")).to_be_disabled()
    page.get_by_label("Select all rows").check()
    page.get_by_role("button", name="Snooze").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Choose the copies")
    check_page(page)
    page.get_by_role("button", name="Continue").click()
    page.get_by_label("Reason").fill("Replaced on Friday")
    page.get_by_role("button", name="Snooze").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Inventory")
    assert Finding.objects.filter(snooze_reason="Replaced on Friday").count() == 3


def test_keys_select_rows_and_a_phone_unfolds_the_facets(estate, operator, visit):
    page = visit(operator, "/inventory/")
    for key in "jjx":
        page.keyboard.press(key)
    expect(page.locator("tbody tr").nth(1).get_by_role("checkbox")).to_be_checked()
    expect(page.get_by_role("button", name="Snooze")).to_be_enabled()

    page.set_viewport_size(NARROW)
    facets = page.locator("#facets")
    expect(facets.get_by_role("link")).to_have_count(0)
    page.get_by_role("button", name="More filters").click()
    facets.get_by_role("link", name="staging").click()
    expect(facets.get_by_role("link")).to_contain_text(["staging"])
    expect(facets.get_by_role("link")).to_have_count(1)


@pytest.mark.parametrize(("zone", "loads", "named"), [("Asia/Tokyo", 2, "JST"), ("UTC", 1, "UTC")])
def test_the_first_page_after_a_sign_in_link_is_in_the_viewers_zone(
    estate, live_server, settings, browser, zone, loads, named
):
    settings.CERTDASH_URL = live_server.url
    with browser.new_context(timezone_id=zone) as context:
        page, fetched = context.new_page(), []
        page.on(
            "response", lambda r: r.ok and r.request.is_navigation_request() and fetched.append(r)
        )
        page.goto(sign_in_link("operator"))
        expect(page.locator(".message").first).to_contain_text(named)
        page.wait_for_load_state()
        assert len(fetched) == loads


def test_a_failed_request_is_reported_until_one_succeeds(estate, viewer, visit):
    page = visit(viewer, "/inventory/")
    box, notice = page.get_by_label("Search certificates"), page.get_by_role("alert")
    for answer, said in [
        (lambda route: route.fulfill(status=500), "error 500"),
        (lambda route: route.abort(), "cannot be reached"),
    ]:
        page.route("**/inventory/?*", answer)
        box.fill(said)
        expect(notice).to_contain_text(said)
        page.unroute_all()
    box.fill("ledger")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(notice).to_be_hidden()


def test_signed_out_a_search_goes_to_sign_in_and_a_poll_only_says_so(estate, viewer, visit):
    page = visit(viewer, "/inventory/")
    page.context.clear_cookies()
    page.get_by_label("Search certificates").fill("hook")
    expect(page.get_by_label("Password")).to_be_visible()

    visit(viewer).context.clear_cookies()
    expect(page.get_by_role("alert")).to_contain_text("You are signed out")
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    page.get_by_role("link", name="Sign in again").click()
    expect(page.get_by_label("Password")).to_be_visible()
