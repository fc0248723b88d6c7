"""Certificates from cert-manager's issuers, on the real control plane with the stand-in."""

import datetime as dt
from base64 import b64decode

import pytest
from cryptography import x509
from django.core.exceptions import PermissionDenied

from certdash.accounts.access import Access, Right, Role
from certdash.accounts.models import AuditEntry
from certdash.discovery.snapshot import Issuer, Ref
from certdash.lab import manifests
from certdash.lab.cert_manager_signing import Failed
from certdash.pki import chains
from certdash.rotation import goals, service
from certdash.rotation.errors import Refused
from certdash.rotation.sources import cert_manager
from certdash.rotation.sources.issuers import offered
from tests import certs
from tests.sources.cert_manager_site import API

OTHER = certs.authority("Other CA")


def test_a_request_is_signed_and_deleted_and_a_change_of_ca_is_phased(command, site, issuers):
    site.lab.create(manifests.config_map(site.namespace, "trust", {"ca.crt": site.ca.pem}))
    site.deploy("client", (), ("trust",), replicas=1)
    site.lab.delete("Secret", site.namespace, "same-signer")
    marks = {"labels": {"certdash.io/request": "true"}}
    marks["annotations"] = {"certdash.io/expires": "2020-01-01T00:00:00Z"}
    left = manifests.manifest("CertificateRequest", site.namespace, "left", {"spec": {}}, **marks)
    site.lab.create(left | {"apiVersion": API})
    words = ("rotate", site.target, "--issuer", issuers.add("other", OTHER), "--settle=0")
    assert command(*words, "--dry-run").status == 0
    assert not issuers.asked

    done = command(*words, "--yes")
    assert done.status == 0 and "Trust the new CA" in done.output
    assert chains.signed_by(site.leaf(), OTHER.parsed)
    assert (site.leaf().names, site.leaf().usages) == (("shop.test",), site.old.parsed.usages)
    trusted = site.lab.get("ConfigMap", site.namespace, "trust")["data"]["ca.crt"]
    assert trusted.encode() == site.data()["ca.crt"] == OTHER.pem
    (request,) = issuers.asked
    assert b"PRIVATE" not in b64decode(request["spec"]["request"])
    assert not issuers.requests()
    assert AuditEntry.objects.get(action="certificate.requested").detail["names"] == ["shop.test"]


def test_each_way_of_getting_no_certificate_says_why_and_leaves_nothing(command, site, issuers):
    def refusal(issuer="Issuer/same", *words):
        outcome = command("rotate", site.target, "--issuer", issuer, "--yes", *words)
        assert outcome.status == 3 and not issuers.requests()
        return " ".join(outcome.output.split())

    assert "has no Issuer" in refusal("Issuer/absent")
    assert "needs the private key" in refusal(issuers.add("self", None, spec={"selfSigned": {}}))
    service.freeze(Access.unrestricted("admin"))
    assert "[frozen]" in refusal()
    service.unfreeze(Access.unrestricted("admin"))
    flux = {"kustomize.toolkit.fluxcd.io/name": "apps"}
    site.lab.patch("Secret", site.namespace, "tls", {"metadata": {"labels": flux}})
    assert "not asked, since the plan needs confirmation: owner-will-undo" in refusal()
    site.lab.patch("Secret", site.namespace, "tls", {"metadata": {"labels": None}})
    before = site.versions()
    assert not issuers.asked

    def fail(resource):
        raise Failed("order is in invalid state")

    issuers.before_signing = fail
    assert "failed (Failed: order is in invalid state)" in refusal()
    issuers.approve = lambda request: "Denied"
    assert "was denied (policy.cert-manager.io: Denied by policy)" in refusal()
    issuers.approve = lambda request: ""
    assert "is not approved" in refusal("Issuer/same", "--timeout=1")
    assert site.versions() == before


def test_an_operator_of_one_namespace_needs_a_grant_on_a_cluster_issuer(
    site, issuers, installation, new_site
):
    closed = issuers.add("closed", site.ca, "ClusterIssuer")
    grant = {"certdash.io/namespaces": f"other, {site.namespace}*"}
    granted = issuers.add("granted", site.ca, "ClusterIssuer", annotations=grant)
    installation.scan()
    tenant = Access("tenant", (Right(Role.OPERATOR, (), (site.namespace,)),))
    cluster = installation.cluster
    assert [e.name for e in offered(cluster, site.namespace, tenant)] == ["Issuer/same", granted]
    everyone = [each.name for each in offered(cluster, "other", Access.unrestricted("admin"))]
    assert closed in everyone and "Issuer/same" not in everyone

    def plan(issuer, name="tls"):
        goal = goals.Replace(Ref("Secret", site.namespace, name), goals.FromIssuer(issuer))
        return service.plan(cluster, goal, tenant).planned.plan

    for name in (closed, "ClusterIssuer/absent"):
        with pytest.raises(PermissionDenied, match="operator role in the whole cluster"):
            plan(name)
    assert [each.code for each in plan(granted, "ca").refusals] == ["out-of-scope"]
    assert not issuers.asked
    assert chains.signed_by(plan(granted).new[0], site.ca.parsed)


def test_an_external_issuer_is_offered_and_asked_within_its_scope(site, issuers, installation):
    lab, namespace, group = site.lab, site.namespace, "pki.example.test"
    # The second kind's name hides that it is cluster-scoped.
    for kind, scope in (("BoughtIssuer", namespace), ("SharedIssuer", "")):
        lab.define(f"{group}/v1beta1", kind, namespaced=bool(scope))
        body = manifests.manifest(kind, scope, namespace, {"spec": {"ca": {"secretName": "ca"}}})
        issuers.resources.append(lab.create(body | {"apiVersion": f"{group}/v1beta1"}))
    named = {"group": group, "kind": "BoughtIssuer", "name": namespace}
    spec = {"secretName": "other", "issuerRef": named | {"name": "used"}}
    body = manifests.manifest("Certificate", namespace, "other", {"spec": spec})
    lab.create(body | {"apiVersion": API})
    installation.scan()
    tenant, cluster = Access("t", (Right(Role.OPERATOR, (), (namespace,)),)), installation.cluster
    assert offered(cluster, namespace, tenant)[-1].name == f"BoughtIssuer.{group}/used"
    assert group not in str(offered(cluster, "other", tenant))

    def plan(kind, name=namespace, **options):
        source = goals.FromIssuer(f"{kind}.{group}/{name}")
        goal = goals.Replace(Ref("Secret", namespace, "tls"), source, **options)
        return service.plan(cluster, goal, tenant).planned.plan

    with pytest.raises(PermissionDenied, match="operator role in the whole cluster"):
        plan("SharedIssuer")
    assert "has no kind" in plan("AbsentIssuer").refusals[0].message
    assert "has no BoughtIssuer" in plan("BoughtIssuer", "absent").refusals[0].message
    assert not issuers.asked
    planned = plan("boughtissuer", hand_over=True)
    assert not planned.problems and f"group: {group}" in planned.hand_over
    assert [each["spec"]["issuerRef"] for each in issuers.asked] == [named]


def test_an_acme_order_has_only_what_acme_certifies():
    acme = Issuer(Ref("ClusterIssuer", "", "public"), type="acme")

    def order(subject, names):
        old = certs.issue(x509.Name.from_rfc4514_string(subject), 30, OTHER, names=names)
        made = cert_manager.order_like(old.parsed, acme, as_ca=False, lifetime=dt.timedelta(9))
        assert "duration" not in made.spec
        return made.profile.subject.rfc4514_string(), [e.value for e in made.profile.other_names]

    assert order("CN=a.test,O=Shop", ["a.test"]) == ("CN=a.test", ["a.test"])
    assert order("CN=Shop", ["a.test"]) == ("", ["a.test"])
    assert order("CN=a.test", []) == ("CN=a.test", ["a.test"])
    for names in ([], ["a.test", "spiffe://shop/web"]):
        with pytest.raises(Refused, match="only host names"):
            order("CN=Shop", names)
