"""Rotating in Chromium, on the real control plane."""

import re

from playwright.sync_api import expect

from certdash.lab import stacks
from certdash.pki.reading import read_value
from certdash.rotation import plan_requests
from certdash.rotation.models import PlanRequest, Rotation
from certdash.rotation.views import pending
from tests import certs

PASSWORD = "a long enough password"


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def expect_state(page, state):
    expect(page.locator("#rotation")).to_have_attribute("data-state", state)


def test_rotate_from_a_mail_link_in_two_clicks_and_undo_it(site, certdash, mailbox, page, wait_for):
    certdash.env |= {"CERTDASH_EMAIL_URL": mailbox.url, "CERTDASH_ALERT_TO": "operator@example.com"}
    certdash.skip_migrations()
    served = certdash.serve("--kubeconfig", site.lab.kubeconfig, "--namespace", site.namespace)
    page.goto(served.link())
    page.fill("[name=username]", "operator")
    page.fill("[name=password1]", PASSWORD)
    page.fill("[name=password2]", PASSWORD)
    click(page, "Create admin")
    (mail, *_) = wait_for(lambda: mailbox.to("operator@example.com"), "the mail")
    before, first_pods = site.data(), site.pods("web")

    page.goto(re.search(r"http\S+/rotations/\S+", mail.get_body("plain").get_content())[0])
    click(page, "Start rotation")
    expect_state(page, "done")
    second_pods = site.pods("web")
    assert site.leaf().not_after > site.old.parsed.not_after
    assert second_pods and second_pods.isdisjoint(first_pods)

    page.get_by_role("navigation").get_by_role("link", name="Rotations").click()
    page.get_by_role("link", name=f"Reissue Secret {site.target}").click()
    page.once("dialog", lambda question: question.accept())
    click(page, "Undo")
    expect_state(page, "rolled-back")
    assert site.data() == before
    assert site.pods("web") and site.pods("web").isdisjoint(second_pods)
    assert page.problems == []


def test_a_change_of_ca_is_drawn_and_waits_for_outside_clients(
    install, installation, worker, lab, operator, visit, check_page
):
    install(stacks.agones)
    installation.scan()
    location = installation.cluster.locations.get(name="allocator-tls", key="tls.crt")
    page = visit(operator, f"/rotations/for/{location.pk}/")
    expect(page.get_by_role("heading", name="Upload or paste")).to_be_visible()
    check_page(page)
    page.get_by_role("link", name="See what to change").click()
    expect(page.get_by_text("helm get manifest -n agones-system -- agones")).to_be_visible()
    page.get_by_role("link", name="New private CA").click()
    click(page, "Check and plan")
    expect(page.locator(".phases .chips")).to_have_text(
        ["old CA", "old CAnew CA", "old CAnew CA", "new CA"]
    )
    check_page(page)
    for call in page.locator("[name=accept][required]").all():
        call.check()
    click(page, "Start rotation")
    expect_state(page, "scheduled")

    # A poll must not replace a button while it is pressed.
    page.get_by_role("button", name="Cancel rotation").hover()
    page.mouse.down()
    installation.work()
    for _ in range(2):
        page.wait_for_event("response", lambda answer: answer.status == 200)
    expect_state(page, "scheduled")
    page.mouse.move(0, 0)
    page.mouse.up()
    expect_state(page, "waiting")
    page.reload()
    expect(page.locator(".phases [aria-current]")).to_contain_text("Phase 1")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the CA bundle").click()
    offered = read_value(download.value.path().read_bytes()).certificates
    stored = lab.secret_data("agones-system", "allocator-tls-ca")["tls-ca.crt"]
    assert len(offered) == 2 and set(offered) == set(read_value(stored).certificates)
    check_page(page)

    page.once("dialog", lambda question: question.accept())
    click(page, "Stop and roll back")
    expect(page.get_by_role("heading", name="Stopping")).to_be_visible()
    installation.work()
    expect_state(page, "rolled-back")
    stored = lab.secret_data("agones-system", "allocator-tls-ca")["tls-ca.crt"]
    assert read_value(stored).certificates == offered[:1]


def test_bulk_reissue_starts_only_what_is_ready(
    site, installation, worker, operator, visit, check_page
):
    site.secret("second", certs.issue("second.test", 11, site.ca))
    site.secret("foreign", certs.issue("foreign.test", 12, certs.authority("Elsewhere")))
    installation.scan()
    chosen = [installation.location(site, name).pk for name in ("tls", "second", "foreign", "ca")]
    chosen.append(installation.location(site, key="ca.crt").pk)
    held_back = ["Needs review", "Needs review", "Skipped"]
    page = visit(operator, "/rotations/bulk/?" + "&".join(f"location={pk}" for pk in chosen))
    badges = page.locator("tbody .badge")
    expect(badges).to_have_text(["Ready", "Ready", *held_back])
    page.reload()
    expect(badges).to_have_text(["Ready", "Ready", *held_back])
    check_page(page)

    click(page, "Start the selected rotations")
    expect(badges.first).to_have_text("Scheduled")
    installation.work()
    expect(badges).to_have_text(["Done", "Done", *held_back])
    assert Rotation.objects.exclude(state="draft").count() == 2
    assert site.leaf("second").lifetime.days == 365 and site.leaf() != site.old.parsed


def test_the_waiting_page_survives_a_reload_and_becomes_the_plan(
    site, installation, operator, visit, check_page, monkeypatch
):
    monkeypatch.setattr(pending, "LARGE_CLUSTER", 1)
    installation.scan()
    page = visit(operator, f"/rotations/for/{installation.location(site).pk}/")
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    page.reload()
    check_page(page)
    plan_requests.run(PlanRequest.objects.get().batch)
    expect_state(page, "draft")
    assert page.problems == []


def test_the_other_pages_are_accessible(site, installation, admin, visit, check_page):
    installation.scan()
    pair, bundle = (installation.location(site, key=key).pk for key in ("tls.crt", "ca.crt"))
    page = visit(admin, f"/rotations/for/{pair}/source/request/")
    click(page, "Create the request")
    expect(page.get_by_role("link", name="Download the request")).to_be_visible()
    check_page(page)
    for path in ("", "new/", f"for/{bundle}/trust/"):
        check_page(visit(admin, f"/rotations/{path}"))
