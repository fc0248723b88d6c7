"""Sign-in against oidc-provider-mock, an Authlib provider, over real HTTP on loopback."""

import copy

import pytest
import requests
from django.contrib.auth.models import User
from django.test import Client
from oidc_provider_mock import run_server_in_thread

from certdash.accounts import people
from certdash.accounts.access import Right, Role, access_of_user
from certdash.accounts.models import AuditEntry, Grant
from certdash.accounts.settings import _provider
from certdash.errors import CertdashError
from certdash.lab.processes import free_port

START = "/accounts/oidc/login/"
EMAIL = "member@example.com"


@pytest.fixture(scope="module")
def issuer():
    with pytest.MonkeyPatch.context() as patch, run_server_in_thread() as server:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
        yield f"http://localhost:{server.server_port}"


def configure(settings, issuer):
    app = copy.deepcopy(_provider) | {"client_id": "certdash", "secret": "not a secret"}
    app["settings"]["server_url"] = settings.CERTDASH_OIDC_ISSUER = issuer
    settings.SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [app]}}


@pytest.fixture
def visit_provider(issuer, settings, db):
    """Returns the address that the provider sends the browser back to."""
    configure(settings, issuer)
    Grant.objects.create(group="sre", role=Role.ADMIN)
    Grant.objects.create(group="shop", role=Role.OPERATOR, namespaces=["shop"])

    def visit(client, subject="subject-1", answer=None, start=None, **claims):
        requests.put(f"{issuer}/users/{subject}", json={"email": EMAIL, **claims}, timeout=30)
        authorize = client.post(START, {"next": "/tokens/", **(start or {})}).url
        assert "code_challenge=" in authorize
        form = answer or {"sub": subject}
        return requests.post(authorize, form, allow_redirects=False, timeout=30).headers["Location"]

    return visit


@pytest.fixture
def sign_in(visit_provider):
    def complete(**options):
        client = Client()
        return client.get(visit_provider(client, **options), follow=True)

    return complete


def rights():
    return access_of_user(User.objects.get(username=EMAIL)).rights


def test_a_group_brings_its_role(sign_in):
    response = sign_in(groups=["shop", "unmapped"])
    assert (response.status_code, response.request["PATH_INFO"]) == (200, "/tokens/")
    assert rights() == (Right(Role.OPERATOR, (), ("shop",)),)
    assert AuditEntry.objects.get(action="sign-in.succeeded").detail["method"] == "oidc"


def test_groups_are_read_again_at_each_sign_in(sign_in):
    first_session = sign_in(groups=["sre"]).client
    assert first_session.get("/people/").status_code == 200
    sign_in(groups=["shop"])
    assert first_session.get("/people/").status_code == 403
    assert "none of your groups" in sign_in().text
    assert rights() == ()


def test_no_mapped_group_means_no_account(sign_in):
    assert "none of your groups" in sign_in(groups=["unmapped"]).text
    assert not User.objects.exists()
    assert AuditEntry.objects.get(action="sign-in.refused").detail["groups"] == ["unmapped"]


def test_the_same_address_is_not_the_same_person(sign_in, make_person):
    make_person(EMAIL, Role.ADMIN)
    client = sign_in(groups=["shop"], email_verified=True).client
    assert client.get("/people/").status_code == 403
    assert User.objects.filter(username=f"{EMAIL}-2").exists()


def test_a_provider_account_cannot_be_joined_to_a_local_one(visit_provider, as_admin):
    back = visit_provider(as_admin, start={"process": "connect"}, groups=["shop"])
    assert "cannot be joined" in as_admin.get(back, follow=True).text


def test_a_disabled_person_stays_out(sign_in):
    sign_in(groups=["shop"])
    people.disable("tests", User.objects.get())
    assert "disabled" in sign_in(groups=["shop"]).text


def test_a_provider_account_never_gets_a_password(sign_in):
    sign_in(groups=["shop"])
    with pytest.raises(CertdashError, match="identity provider"):
        people.password_link("tests", User.objects.get())


@pytest.mark.parametrize(
    ("claim", "claims"),
    [
        ("groups", {"groups": "shop"}),
        ("groups", {"groups": [1, None, {"a": 1}, "\0", "shop"]}),
        ("realm_access.roles", {"realm_access": {"roles": ["shop"]}}),
        ("https://example.com/groups", {"https://example.com/groups": ["shop"]}),
    ],
)
def test_groups_as_providers_send_them(sign_in, settings, claim, claims):
    settings.CERTDASH_OIDC_GROUPS_CLAIM = claim
    sign_in(**claims)
    assert [right.role for right in rights()] == [Role.OPERATOR]


def test_an_answer_works_only_in_the_browser_that_asked(visit_provider):
    back = visit_provider(Client(), groups=["sre"])
    assert "did not sign you in" in Client().get(back, follow=True).text
    assert not User.objects.exists()


def test_a_denial_returns_to_sign_in(sign_in):
    assert "did not sign you in" in sign_in(answer={"action": "deny"}).text


def test_an_unreachable_provider_gets_one_sentence(client, settings, db):
    configure(settings, f"http://127.0.0.1:{free_port()}")
    assert "could not be reached" in client.post(START, follow=True).text


def test_without_a_provider_the_routes_are_closed(client, db):
    assert client.post(START).status_code == 404
    assert "Continue with" not in client.get("/accounts/login/").text
