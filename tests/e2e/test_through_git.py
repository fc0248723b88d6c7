"""From a mail to a pull request and back, in Chromium, with a real `certdash serve` and Gitea."""

import re

import yaml
from cryptography import x509
from playwright.sync_api import expect

from certdash.lab.certs import issue
from certdash.lab.manifests import secret, workload
from tests.e2e.test_main_job import create_admin_and_sign_in, pod_ids

HOST, OPERATOR = "pay.example.com", "operator@example.com"


def test_a_flux_secret_is_rotated_by_pull_request(
    certdash, lab, namespace, mailbox, page, wait_for, gitea, new_fleet, age, check_page
):
    ca, fleet = issue("A public CA", 900, ca=True), new_fleet(namespace)
    old, bought = issue(HOST, 5, ca), issue(HOST, 365, ca)
    manifest = yaml.dump(secret(namespace, "pay-tls", old.tls() | {"pin": b"4711"}))
    fleet.put({"apps/pay-tls.yaml": age.encrypt(f"# Bought every year\n{manifest}")})
    fleet.declare()
    fleet.apply()
    lab.create(workload(namespace, "pay", {"pay-tls": "/etc/tls"}))
    lab.wait_for_rollout(namespace, "pay")
    old_pods = pod_ids(lab, namespace, "pay")

    certdash.env |= {"CERTDASH_EMAIL_URL": mailbox.url, "CERTDASH_ALERT_TO": OPERATOR}
    certdash.skip_migrations()
    served = certdash.serve("--kubeconfig", lab.kubeconfig, "--namespace", namespace)
    create_admin_and_sign_in(page, served)
    page.get_by_role("link", name="Git repositories").click()
    page.get_by_role("button", name="Suggest repositories").click()
    suggestion = page.get_by_role("link", name=f"Set up {fleet.url}")
    expect(suggestion).to_be_visible()
    check_page(page)
    suggestion.click()
    expect(page.get_by_label("Folder")).to_have_value("apps")
    page.get_by_label("Token").fill(gitea.token)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("region", name="Repositories")).to_contain_text(fleet.url)

    def mail_with(*words):
        texts = (
            f"{m['Subject']} {m.get_body('plain').get_content()}" for m in mailbox.to(OPERATOR)
        )
        return next((text for text in texts if all(word in text for word in words)), None)

    expiry = wait_for(lambda: mail_with(HOST, f"{namespace}/pay-tls"), "the expiry mail")
    page.goto(re.search(re.escape(served.url) + r"/rotations/\S+", expiry)[0])
    expect(page.get_by_role("main")).to_contain_text("certdash opens a pull request")
    page.get_by_label("Or paste the certificate").fill(bought.pem.decode())
    page.get_by_label("Or paste the private key").fill(bought.key_pem.decode())
    page.get_by_role("button", name="Check and plan").click()
    page.get_by_role("button", name="Open pull request").click()

    expect(page.get_by_role("heading", name="Waiting for the merge")).to_be_visible()
    (pull,) = fleet.pulls()
    expect(page.get_by_role("link", name="Pull request #1")).to_have_attribute(
        "href", pull["html_url"]
    )
    check_page(page)
    assert bought.sha256 in pull["body"]
    assert fleet.file("apps/pay-tls.yaml", pull["head"]["ref"]).startswith(b"# Bought every year\n")
    wait_for(lambda: mail_with("waiting for a pull request", pull["html_url"]), "the review mail")
    assert pod_ids(lab, namespace, "pay") == old_pods

    fleet.merge()
    fleet.apply()
    expect(page.locator("#rotation")).to_have_attribute("data-state", "done")
    data = lab.secret_data(namespace, "pay-tls")
    assert (x509.load_pem_x509_certificate(data["tls.crt"]), data["pin"]) == (bought.cert, b"4711")
    new_pods = pod_ids(lab, namespace, "pay")
    assert (len(new_pods), new_pods & old_pods) == (2, set())
    wait_for(lambda: mail_with("Resolved", HOST), "the resolution")
    assert page.problems == []

    served.stop()
    stored = b"".join(path.read_bytes() for path in certdash.home.glob("db.sqlite3*"))
    kept = stored + served.log.read_bytes() + fleet.everything()
    for hidden in (bought.key_pem.splitlines()[2], gitea.token.encode()):
        assert hidden not in kept
