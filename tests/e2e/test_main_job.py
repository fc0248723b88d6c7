"""The main job in Chromium, against a real `certdash serve`, control plane and mail server."""

import re
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from playwright.sync_api import expect

from certdash.lab.certs import issue
from certdash.lab.manifests import secret, workload

HOST = "checkout.example.com"
PASSWORD = "a long enough password"


def pod_ids(lab, namespace, app):
    return {pod["metadata"]["uid"] for pod in lab.pods(namespace, app)}


def create_admin_and_sign_in(page, served):
    page.goto(served.link())
    page.fill("[name=username]", "operator")
    page.fill("[name=password1]", PASSWORD)
    page.fill("[name=password2]", PASSWORD)
    page.get_by_role("button", name="Create admin").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.goto(served.url)
    page.fill("[name=username]", "operator")
    page.fill("[name=password]", PASSWORD)
    page.get_by_role("button", name="Sign in").click()


def test_an_operator_scans_is_mailed_and_rotates(certdash, lab, namespace, mailbox, page, wait_for):
    certdash.env |= {"CERTDASH_EMAIL_URL": mailbox.url, "CERTDASH_ALERT_TO": "operator@example.com"}
    served = certdash.serve("--kubeconfig", lab.kubeconfig, "--namespace", namespace)
    create_admin_and_sign_in(page, served)

    ca = issue("Example CA", 900, ca=True)
    old = issue(HOST, 5, ca)
    lab.create(secret(namespace, "ca", ca.tls()))
    lab.create(secret(namespace, "checkout-tls", old.tls(ca=ca)))
    lab.create(workload(namespace, "checkout", {"checkout-tls": "/etc/tls"}))
    lab.create(workload(namespace, "bystander"))
    for app in ("checkout", "bystander"):
        lab.wait_for_rollout(namespace, app)
    old_pods, bystanders = (pod_ids(lab, namespace, app) for app in ("checkout", "bystander"))

    with page.expect_navigation():
        page.get_by_role("button", name="Scan now").click()
    page.get_by_role("link", name="Overview").click()
    task = page.get_by_role("row").filter(has_text="expiring").filter(has_text=HOST)
    task.get_by_role("link", name=HOST).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(HOST)
    stored = page.get_by_role("region", name="Stored copies")
    expect(stored).to_contain_text(f"{namespace}/checkout-tls")
    expect(stored.get_by_role("link", name="Deployment checkout")).to_be_visible()

    (mail, *_) = wait_for(lambda: mailbox.to("operator@example.com"), "the mail")
    text, html = (mail.get_body(kind).get_content() for kind in ("plain", "html"))
    link = re.search(re.escape(served.url) + r"/rotations/\S+", text)[0]
    for body in (text, html):
        assert all(word in body for word in (HOST, f"{namespace}/checkout-tls", "Deployment", link))

    page.goto(link)
    page.get_by_role("button", name="Start rotation").click()
    expect(page.locator("#rotation")).to_have_attribute("data-state", "done")
    expect(page.get_by_role("main")).to_contain_text("operator")

    data = lab.secret_data(namespace, "checkout-tls")
    new = x509.load_pem_x509_certificate(data["tls.crt"])
    new.verify_directly_issued_by(ca.cert)
    assert new.subject == old.cert.subject
    assert new.not_valid_after_utc > datetime.now(UTC) + timedelta(days=360)
    new_key = load_pem_private_key(data["tls.key"], None).public_key()
    assert new.public_key() == new_key != old.key.public_key()
    new_pods = pod_ids(lab, namespace, "checkout")
    assert (len(new_pods), new_pods & old_pods) == (2, set())
    assert pod_ids(lab, namespace, "bystander") == bystanders

    page.goto(served.url)
    expect(page.get_by_text("Nothing needs attention")).to_be_visible()
    page.goto(f"{served.url}/findings/?state=resolved")
    expect(task).to_contain_text("Resolved")
    assert page.problems == []

    served.stop()
    kept = b"".join(path.read_bytes() for path in certdash.home.glob("db.sqlite3*"))
    for key in (ca.key_pem, old.key_pem, data["tls.key"]):
        assert key.splitlines()[2] not in kept + served.log.read_bytes()
