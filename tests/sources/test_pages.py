"""The rotation pages over HTTP, on the real control plane."""

import datetime as dt
import html
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.template import Context, Template
from django.urls import reverse
from django.utils import timezone

from certdash.accounts.access import Role
from certdash.accounts.models import AuditEntry
from certdash.inventory.models import Cluster
from certdash.lab import manifests
from certdash.pki.reading import read_value
from certdash.rotation import urls
from certdash.rotation.models import Freeze, Rotation, SigningRequest
from tests import certs
from tests.sources.answers import sign_request

pytestmark = pytest.mark.usefixtures("worker")


def url(name, *args):
    return reverse(f"rotation:{name}", args=[getattr(each, "pk", each) for each in args])


def words(response):
    assert "PRIVATE KEY" not in response.text
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", response.text)).split())


@pytest.fixture
def location(site, installation):
    installation.scan()
    return installation.location(site)


@pytest.fixture
def post(as_operator):
    def send(route, /, *args, by=as_operator, **data):
        return by.post(url(route, *args), data, follow=True)

    return send


@pytest.fixture
def finish(post, installation):
    """Starts the plan that a response shows, and runs it as far as it goes."""

    def run(response, **options):
        rotation = response.context["rotation"]
        post("begin", rotation, **options)
        installation.work()
        return Rotation.objects.get(pk=rotation.pk)

    return run


def test_the_mail_link_opens_a_plan_that_survives_a_reload(site, location, as_operator, finish):
    before = site.versions()
    first = as_operator.get(url("start", location), follow=True)
    again = as_operator.get(url("start", location), follow=True)
    assert first.redirect_chain == again.redirect_chain
    assert f"restarts 1 workload: Deployment {site.namespace}/web" in words(first)
    assert site.versions() == before

    rotation = finish(first)
    assert (rotation.state, rotation.started_by) == ("done", "operator@example.com")
    assert site.leaf().sha256 in first.text and site.old.sha256 in first.text
    version = as_operator.get(url("detail", rotation)).context["version"]
    assert as_operator.get(url("detail", rotation), {"seen": version}).status_code == 204
    for subject in (location, location.certificate):
        context = Context({"request": first.wsgi_request, "subject": subject})
        card = Template("{% load rotations %}{% rotations_of subject %}").render(context)
        assert url("detail", rotation) in card


def test_a_bad_upload_is_explained_and_no_key_is_shown_again(site, location, post):
    good, other = certs.issue("shop.test", 90, site.ca), certs.issue()
    key = other.key_pem.decode()
    cases = {
        "does not match the certificate": {"certificate": good.pem.decode(), "key": key},
        "no certificate": {"certificate": key},
        "does not open": {
            "certificate_file": SimpleUploadedFile("a.p12", good.pkcs12("right")),
            "password": "wrong-password",
        },
        "too large": {"key_file": SimpleUploadedFile("big", b"a" * 9 * 2**20)},
    }
    for cause, data in cases.items():
        response = post("source", location, "upload", **data)
        assert cause in words(response)
        assert key.splitlines()[1] not in response.text and "wrong-password" not in response.text
    assert "does not belong here" in words(post("source", location, "request", names=key))
    assert not Rotation.objects.exists()


def test_refusals_stop_a_plan_and_other_problems_need_confirmation(site, location, post, finish):
    def upload(pair):
        text = (pair.key_pem + pair.pem).decode().replace("\n", "\r\n")
        return post("source", location, "upload", certificate=text)

    expired = upload(certs.issue("shop.test", -1, site.ca))
    assert "This plan cannot run" in words(expired)
    assert finish(expired, accept="expired").state == "draft"

    renamed = certs.issue("<b>new</b>", 90, site.ca, names=["new.test"])
    plan = upload(renamed)
    assert "shop.test dropped" in words(plan) and "<b>new" not in plan.text
    assert "lacks a name that the old one has name-dropped The new certificate is" in words(plan)
    assert 'name="accept" value="name-dropped" required' in plan.text
    assert finish(plan).state == "draft"
    assert finish(plan, accept="name-dropped").state == "done"
    assert site.leaf() == renamed.parsed
    assert AuditEntry.objects.get(action="rotation.accepted").actor == "operator@example.com"


def test_a_chosen_time_and_a_second_person(site, location, post, finish, as_admin, installation):
    Cluster.objects.update(needs_approval=True)
    plan = post("source", location, "reissue")
    rotation = plan.context["rotation"]
    assert "That time has passed" in words(post("begin", rotation, not_before="2001-01-01T00:00"))
    assert "not a valid address" in words(post("begin", rotation, verify_address="a:b"))
    later = (timezone.now() + dt.timedelta(days=2)).replace(second=0, microsecond=0)
    assert finish(plan, not_before=f"{later:%Y-%m-%dT%H:%M}").state == "awaiting-approval"
    assert post("approve", rotation).status_code == 403

    approved = post("approve", rotation, by=as_admin).context["rotation"]
    installation.work()
    assert (approved.state, approved.not_before) == ("scheduled", later)
    assert site.leaf() == site.old.parsed
    assert post("cancel", rotation).context["rotation"].state == "cancelled"


def test_rolling_back_to_an_expired_certificate_needs_a_second_yes(
    new_site, installation, post, finish, as_operator
):
    site = new_site()
    expired = certs.issue("shop.test", -1, site.ca)
    site.secret("ca", site.ca)
    site.secret("tls", expired)
    installation.scan()
    rotation = finish(post("source", installation.location(site), "reissue"))
    post("rollback", rotation)
    installation.work()
    assert "Roll back anyway" in words(as_operator.get(url("detail", rotation)))
    assert site.leaf() != expired.parsed
    post("rollback", rotation, accept="unsafe-rollback")
    installation.work()
    assert "The old content has been restored" in words(as_operator.get(url("detail", rotation)))
    assert site.leaf() == expired.parsed


def test_only_an_admin_freezes(location, post, finish, as_admin):
    plan = post("source", location, "reissue")
    assert post("freeze").status_code == 403
    assert "has frozen all writes (release)" in words(post("freeze", by=as_admin, reason="release"))
    assert finish(plan).state == "draft"
    assert post("unfreeze").status_code == 403
    post("unfreeze", by=as_admin)
    assert not Freeze.current()


def test_copies_are_replaced_on_request_and_named_only_within_scope(
    site, new_site, installation, post, finish, make_person, client_for
):
    other = new_site()
    other.secret("copy", site.old)
    installation.scan()
    location = installation.location(site)
    local = client_for(make_person("team", Role.OPERATOR, namespaces=[site.namespace]))
    narrow = post("source", location, "reissue", by=local)
    widened = post("replan", narrow.context["rotation"], by=local, copies="yes")
    assert other.namespace not in narrow.text + widened.text

    plan = post("source", location, "reissue")
    assert f"not replaced Secret {other.namespace}/copy" in words(plan)
    rotation = finish(post("replan", plan.context["rotation"], copies="yes"))
    assert other.leaf("copy") == site.leaf() != site.old.parsed
    assert "Only your part is shown" in local.get(url("detail", rotation)).text


def test_a_signing_request(site, location, post, finish, as_operator):
    asked = post("source", location, "request", names="shop.test, www.shop.test").context["asked"]
    assert url("request", asked) in as_operator.get(url("list")).text
    answer = sign_request(as_operator.get(url("request_download", asked)).text, site.ca)
    assert "key-mismatch" in words(post("request", asked, certificate=site.old.pem.decode()))
    plan = post("request", asked, certificate_file=SimpleUploadedFile("web.crt", answer))
    assert finish(plan).state == "done"
    assert site.leaf().names == ("shop.test", "www.shop.test")
    assert url("request", asked) not in as_operator.get(url("list")).text
    page = as_operator.get(url("request", asked)).text
    assert "was installed" in page and "Upload the signed certificate" not in page


def test_adding_replacing_and_removing_one_ca(new_site, installation, post, finish, as_operator):
    site, (first, second, third) = new_site(), map(certs.authority, "ABC")
    site.lab.create(manifests.config_map(site.namespace, "cas", {}))
    site.deploy("git", secrets=(), config_maps=["cas"])

    def held():
        data = site.lab.get("ConfigMap", site.namespace, "cas")["data"]
        return [each.label for each in read_value(data["git.test"].encode()).certificates]

    obj = {"kind": "ConfigMap", "namespace": site.namespace, "name": "cas", "key": "git.test"}
    both = (first.pem + second.pem).decode()
    finish(post("add_trust", cluster=installation.cluster.pk, **obj, certificate=both))
    assert held() == ["A", "B"]
    installation.scan()
    bundle = installation.location(site, "cas", "git.test")
    assert as_operator.get(url("start", bundle)).url == url("trust", bundle)
    assert "Give a CA to add" in words(post("trust", bundle, key="git.test"))
    finish(
        post("trust", bundle, key="git.test", certificate=third.pem.decode(), remove=first.sha256)
    )
    assert held() == ["C", "B"]
    finish(post("trust", bundle, key="git.test", remove=second.sha256))
    assert (held(), site.restarts("git")) == (["C"], 3)


def test_stale_pods_are_restarted(site, location, installation, post, finish, wait_for):
    # Start times have whole seconds.
    seen = timezone.now()
    wait_for(lambda: timezone.now() - seen > dt.timedelta(seconds=2))
    installation.scan()
    new = certs.issue("shop.test", 90, site.ca)
    site.lab.patch("Secret", site.namespace, "tls", {"data": new.secret_data()})
    installation.scan()
    assert finish(post("restart", location)).state == "done"
    assert (site.restarts("web"), site.leaf()) == (1, new.parsed)


def test_a_new_set_from_the_form(new_site, installation, as_operator, finish):
    site = new_site()
    form = as_operator.get(url("create"), {"preset": "mtls"}).context["form"]
    data = {field.name: field.value() or "" for field in form}
    data |= {"cluster": installation.cluster.pk, "namespace": site.namespace, "key_type": "EC"}
    data |= {"names": "db.test", "server-name": "db", "client-signer-name": ""}
    address = url("create") + "?preset=mtls"
    absent = as_operator.post(address, data | {"namespace": "not-made-yet"}, follow=True)
    assert 'namespaces "not-made-yet" not found' in words(absent)
    plan = as_operator.post(address, data, follow=True)
    assert "client CA's key is discarded" in words(plan)
    assert finish(plan).state == "done"
    assert site.leaf("db").names == ("db.test",)
    assert len(site.lab.items("Secret", site.namespace)) == 5


def test_no_route_lets_a_viewer_act_or_an_outsider_look(
    site, location, installation, post, as_viewer, as_outsider
):
    rotation = post("source", location, "reissue").context["rotation"]
    asked = post("source", location, "request").context["asked"]
    readable = {"list", "detail", "certificate", "bundle"}
    data = {"location": location.pk, "rotation": rotation.pk, "cluster": installation.cluster.pk}
    data |= {"kind": "Secret", "namespace": site.namespace, "name": "tls", "key": "ca.crt"}
    for route in (each for each in urls.urlpatterns if str(each.pattern).startswith("rotations/")):
        pattern = str(route.pattern)
        subject = location if "/for/" in pattern else asked if "/requests/" in pattern else rotation
        values = {"pk": subject, "slug": "reissue"}
        address = url(route.name, *(values[name] for name in route.pattern.converters))
        for method in ("get", "post"):
            seen = getattr(as_viewer, method)(address, data)
            assert seen.status_code in (403, 405) or (route.name in readable and method == "get")
            hidden = getattr(as_outsider, method)(address, data, follow=True)
            assert site.namespace not in words(hidden)
            assert hidden.status_code in (404, 405) or not route.pattern.converters
    assert "Start rotation" not in as_viewer.get(url("detail", rotation)).text
    assert [each.state for each in Rotation.objects.all()] == ["draft"]
    assert SigningRequest.objects.count() == 1
