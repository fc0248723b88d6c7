"""Stored beside served, on the pages."""

import re

import pytest
from django.urls import reverse

from certdash.accounts.access import Role
from certdash.discovery.snapshot import Ref
from certdash.inventory import jobs
from certdash.inventory.links import host_url, workload_url
from certdash.inventory.models import Location
from certdash.inventory.registry import adopt
from certdash.kube.targets import Target
from certdash.lab import manifests
from tests import certs
from tests.probes.pods import expose, run_pod, set_status, store
from tests.probes.servers import http

pytestmark = pytest.mark.django_db(transaction=True)

ROOT = certs.authority("Root")
NEW, OLD = (certs.issue("web.test", left, ROOT) for left in (90, 3))


def states(response):
    assert response.status_code == 200
    return re.findall(r'data-served="([a-z-]+)"', response.text)


def test_each_pod_is_shown_and_can_be_checked_now(
    lab, namespace, own_cluster, serve, after, as_operator, as_viewer, as_outsider, make_token
):
    store(lab, namespace, NEW)
    servers = {"holding": serve(OLD), "quick": serve(NEW), "plain": serve(before=http)}
    for name, server in servers.items():
        run_pod(lab, namespace, name, server)
    jobs.scan(own_cluster.pk)
    certificate = reverse("inventory:certificate", args=[NEW.parsed.sha256])
    assert states(as_viewer.get(certificate)) == ["unchecked"] * 3
    after(0)

    page = as_operator.get(certificate)
    assert states(page) == ["old", "current", "unchecked"]
    assert OLD.parsed.sha256[:12] in page.text and "does not speak TLS" in page.text
    assert 'aria-label="holding, serves an old certificate, warning"' in page.text  # the graph
    assert states(as_viewer.get(Location.objects.get(name="tls").get_absolute_url())) == states(
        page
    )
    route = f"/api/v1/locations/{Location.objects.get(name='tls').pk}/served"
    rows = as_viewer.get(route, HTTP_AUTHORIZATION=f"Bearer {make_token()}").json()["items"]
    assert [row["state"] for row in rows] == states(page)
    assert (rows[0]["served"]["sha256"], rows[0]["stored"]["sha256"]) == (OLD.sha256, NEW.sha256)
    outside = f"Bearer {make_token(namespaces=['elsewhere'])}"
    assert as_viewer.get(route, HTTP_AUTHORIZATION=outside).status_code == 404
    workload = workload_url(own_cluster.pk, Ref("Pod", namespace, "holding"))
    assert states(as_viewer.get(workload)) == ["old"]
    assert "Check now" in page.text and "Check now" not in as_viewer.get(certificate).text

    servers["holding"].serve(NEW)
    check, form = reverse("inventory:check"), {"scope": f"{own_cluster.pk}/{namespace}"}
    assert as_viewer.post(check, form).status_code == 403
    assert as_outsider.post(check, form).status_code == 403
    for wrong in ("x", "1" * 30, f"{own_cluster.pk}/absent"):
        assert as_operator.post(check, {"scope": wrong}).status_code == 404
    assert as_operator.post(check, form | {"next": workload}).url == workload
    after(31)
    assert states(as_viewer.get(workload)) == ["current"]


def test_a_host_shows_its_secret_and_hides_the_controller_from_a_tenant(
    lab, namespace, new_namespace, serve, after, as_admin, make_person, client_for
):
    edge, default = new_namespace(), certs.issue("default.edge.test", 90, ROOT)
    store(lab, namespace, NEW)
    run_pod(lab, edge, "proxy", proxy := serve(default, by_name={"web.test": NEW}), secrets={})
    expose(lab, edge, "proxy", proxy.port, type="LoadBalancer")
    status = {"loadBalancer": {"ingress": [{"hostname": f"{edge}.invalid"}]}}
    set_status(lab, "Service", edge, "proxy", status)
    for name, secret in (("web", "tls"), ("lost", "absent")):
        lab.create(manifests.ingress(namespace, name, f"{name}.test", secret))
        set_status(lab, "Ingress", namespace, name, status)
    kubeconfig = lab.write_kubeconfig(lab.state / f"{namespace}.kubeconfig", lab.token)
    jobs.scan(adopt(Target(str(kubeconfig)), [namespace, edge]).pk)
    after(0)

    tenant = client_for(make_person("tenant", Role.VIEWER, namespaces=[namespace]))
    for path in (host_url("web.test"), "/inventory/?q=https://web.test/cart"):
        page = tenant.get(path)
        assert states(page) == ["current"] and f"Secret {namespace}/tls" in page.text
        assert f"{edge}/proxy" not in page.text and f"{edge}/proxy" in as_admin.get(path).text
    lost = tenant.get(host_url("lost.test"))
    assert states(lost) == ["other-names"] and "does not exist" in lost.text
    assert "default.edge.test" not in lost.text
    stranger = client_for(make_person("stranger", Role.VIEWER, namespaces=[edge]))
    assert states(stranger.get(host_url("web.test"))) == []
    assert tenant.get(host_url("not a host")).status_code == 404
