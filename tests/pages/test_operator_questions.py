"""An operator's questions, answered through the pages alone from a real control plane."""

import datetime as dt

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from certdash.inventory.jobs import scan
from certdash.inventory.queries.periods import month_span
from certdash.inventory.registry import adopt
from certdash.kube.targets import Target
from certdash.lab.certs import issue
from certdash.lab.manifests import b64, ingress, secret, workload
from certdash.rotation import plan_requests
from certdash.rotation.models import PlanRequest

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def scanned(lab):
    return lambda *namespaces: scan(adopt(Target(str(lab.kubeconfig)), namespaces).pk)


def test_what_expires_this_month_in_one_namespace(lab, new_namespace, scanned, viewer, visit):
    ours, theirs = new_namespace(), new_namespace()
    _, end = month_span(timezone.localdate())
    days_left = (end - timezone.now()) / dt.timedelta(days=1)
    lab.create(secret(ours, "due", issue("due.example", days_left / 2).tls()))
    lab.create(secret(ours, "later", issue("later.example", days_left + 2).tls()))
    lab.create(secret(theirs, "other", issue("other.example", days_left / 2).tls()))
    scanned(ours, theirs)

    page = visit(viewer)
    page.get_by_role("link", name="Inventory", exact=True).click()
    page.wait_for_load_state()
    page.get_by_label("Namespace", exact=True).fill(ours)
    page.get_by_label("Expires", exact=True).select_option(label="This month")
    expect(page.locator("tbody .name")).to_have_text(["due.example"])
    page.reload()
    expect(page.locator("tbody .name")).to_have_text(["due.example"])


def test_what_breaks_if_a_ca_expires(lab, new_namespace, scanned, viewer, visit):
    pki, shop = new_namespace(), new_namespace()
    root = issue("Acme Root", 900, ca=True)
    issuing = issue("Acme Issuing CA", 500, root, ca=True)
    lab.create(secret(pki, "root", root.tls()))
    lab.create(secret(shop, "web-tls", issue("www.example", 90, issuing).tls(issuing)))
    lab.create(secret(shop, "other-tls", issue("unrelated.example", 90).tls()))
    lab.create(workload(shop, "web", {"web-tls": "/etc/tls"}))
    lab.create(workload(shop, "bystander", {"other-tls": "/etc/tls"}))
    lab.create(ingress(shop, "front", "www.example", "web-tls"))
    scanned(pki, shop)

    page = visit(viewer)
    page.get_by_label("Search certificates").fill("acme root")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Acme Root CA").click()
    breaks = page.get_by_role("region", name="What breaks when it expires")
    expect(breaks.get_by_role("listitem")).to_have_count(4)
    for dependent in (f"Deployment {shop}/web", f"Ingress {shop}/front", "www.example"):
        expect(breaks).to_contain_text(dependent)


def test_the_pods_still_on_an_old_certificate(lab, namespace, scanned, wait_for, operator, visit):
    lab.create(secret(namespace, "tls", issue("web.example", 20).tls()))
    deployment = workload(namespace, "web", {"tls": "/etc/tls.crt"})
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    container["volumeMounts"][0]["subPath"] = "tls.crt"
    lab.create(deployment)
    lab.wait_for_rollout(namespace, "web")
    scanned(namespace)
    started = timezone.now()
    wait_for(lambda: (timezone.now() - started).seconds, "Kubernetes's clock to tick")
    renewed = {key: b64(value) for key, value in issue("web.example", 300).tls().items()}
    lab.patch("Secret", namespace, "tls", {"data": renewed})
    scanned(namespace)

    page = visit(operator)
    page.get_by_role("link", name="See the pods").click()
    stale = page.get_by_role("region", name="Pods that started before the last change")
    pods = sorted(pod["metadata"]["name"] for pod in lab.pods(namespace, "web"))
    expect(stale.locator("code")).to_have_text(pods)
    expect(stale.locator(".badge")).to_have_text("certain")
    stale.get_by_role("button", name="Restart").click()
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    plan_requests.run(PlanRequest.objects.get().batch)
    expect(page.locator("#rotation")).to_contain_text(f"Deployment {namespace}/web")
