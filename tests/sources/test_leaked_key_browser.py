"""From a certificate's page to a replaced key, in Chromium and on the real control plane."""

from playwright.sync_api import expect

from certdash.inventory.models import Finding
from certdash.lab import manifests
from tests import certs
from tests.fixtures.rotations import in_background


def test_a_key_is_marked_found_and_replaced(
    site, installation, worker, operator, visit, check_page
):
    site.secret("twin", certs.issue("twin.test", 50, site.ca, key=site.old.key))
    site.lab.create(manifests.secret(site.namespace, "backup", {"key.pem": site.old.key_pem}))
    installation.scan()
    page = visit(operator, f"/certificates/{site.old.sha256}/")
    page.get_by_role("link", name="Key leaked").click()
    page.get_by_label("Reason").fill("Pushed to a public repository")
    check_page(page)
    page.get_by_role("button", name="Mark as compromised").click()

    expect(page.get_by_role("heading", name="Where it is 3")).to_be_visible()
    expect(page.get_by_text(site.old.parsed.serial)).to_be_visible()
    check_page(page)
    page.get_by_role("button", name="Plan the replacement").click()
    expect(page.get_by_text("certdash never puts it back")).to_be_visible()
    page.get_by_role("button", name="Start rotation").click()
    with in_background(installation.work):
        expect(page.get_by_text("This rotation cannot be undone")).to_be_visible()

    installation.scan()
    assert not Finding.objects.open().filter(code="published-key").exists()
    assert site.old.key_pem not in (site.data("twin")["tls.key"], site.data("backup")["key.pem"])
