"""The pages in Chromium, from the first admin to an invited person's token."""

from playwright.sync_api import Dialog, expect

from certdash.accounts import people
from tests.fixtures.people import PASSWORD


def submit(page, button, **fields):
    for name, value in fields.items():
        page.locator(f"main [name={name}]").fill(value)
    page.get_by_role("button", name=button, exact=True).click()
    page.wait_for_load_state()


def test_from_the_first_admin_to_an_invited_persons_token(live_server, settings, page, check_page):
    settings.CERTDASH_URL = live_server.url
    page.goto(live_server.url)
    expect(page.get_by_text("Nobody has an account yet")).to_be_visible()
    check_page(page)
    page.goto(people.first_admin_link())
    check_page(page)
    submit(page, "Create admin", username="admin", password1=PASSWORD, password2=PASSWORD)

    page.get_by_role("link", name="People").click()
    submit(page, "Invite", username="viewer@example.com", namespaces="shop, team-*")
    invitation = page.locator("#link").inner_text()
    check_page(page)
    page.get_by_role("link", name="Done").click()
    expect(page.get_by_text("viewer in namespaces shop, team-* of every cluster")).to_be_visible()
    check_page(page)
    page.goto(f"{live_server.url}/people/groups/")
    submit(page, "Add role", group="sre", clusters="prod")
    expect(page.get_by_text("group sre")).to_be_visible()
    check_page(page)
    for path in ("people/", "audit/", "accounts/me/", "api/v1/docs"):
        page.goto(f"{live_server.url}/{path}")
        check_page(page)
    submit(page, "Sign out")

    page.goto(invitation)
    check_page(page)
    submit(page, "Save and sign in", new_password1=PASSWORD, new_password2=PASSWORD)
    page.get_by_role("link", name="API tokens").click()
    submit(page, "Create token", name="script")
    bearer = {"Authorization": f"Bearer {page.locator('#secret').inner_text()}"}
    check_page(page)
    assert page.request.get(f"{live_server.url}/api/v1/findings", headers=bearer).ok
    page.get_by_role("link", name="Done").click()
    check_page(page)
    assert page.problems == []

    page.context.clear_cookies()
    page.evaluate("void htmx.ajax('GET', '/tokens/', 'main')")
    page.wait_for_url("**/accounts/login/?next=/tokens/")
    submit(page, "Sign in", username="viewer@example.com", password=PASSWORD)
    expect(page.get_by_role("heading", name="API tokens")).to_be_visible()


def test_revoking_and_disabling_ask_first(admin, viewer, visit):
    def press(page, button, answer):
        page.once("dialog", lambda dialog: (asked.append(dialog.message), answer(dialog)))
        page.get_by_role("button", name=button, exact=True).click()

    asked, page = [], visit(admin, "/tokens/")
    submit(page, "Create token", name="script")
    for path, button in (("/tokens/", "Revoke script"), (f"/people/{viewer.pk}/", "Disable")):
        visit(admin, path)
        press(page, button, Dialog.dismiss)
        page.reload()
        press(page, button, Dialog.accept)
        expect(page.get_by_role("button", name=button, exact=True)).to_have_count(0)
    questions = [message.partition("?")[0] for message in asked]
    assert questions == 2 * ["Revoke script"] + 2 * ["Disable viewer@example.com"]
