"""Proxy variables and impersonation."""

import json
import os

import pytest

from certdash.kube import errors, uploads
from certdash.kube.credentials import open_session
from certdash.kube.kubeconfig import Context
from certdash.kube.proxies import proxy_for

PROXY = "http://proxy.test:3128"
# A server, NO_PROXY, and whether Go's http.ProxyFromEnvironment goes direct.
EXCLUSIONS = [
    ("api.corp.test", "*.corp.test", True),
    ("corp.test", "*.corp.test", False),
    ("corp.test", ".corp.test", False),
    ("corp.test", "corp.test", True),
    ("API.Corp.test:6443", "other.test , CORP.test", True),
    ("mycorp.test", "corp.test", False),
    ("api.corp.test", "*corp.test", False),
    ("api.corp.test", "api.*", False),
    ("api.corp.test", "a.test b.test corp.test", False),
    ("api.corp.test", "a.test,*", True),
    ("api.corp.test", "corp.test:443", True),
    ("api.corp.test:6443", "corp.test:443", False),
    ("api.corp.test", "https://api.corp.test", False),
    ("api.corp.test", ",:443,.", False),
    ("api.xn--bcher-kva.test", "bücher.test", True),
    ("192.0.2.7", "192.0.2.1/24", True),
    ("192.0.2.7", "192.0.2.0/255.255.255.0", False),
    ("192.0.2.7:6443", "192.0.2.7:6443", True),
    ("192.0.2.7", ".2.7", False),
    ("192.0.2.7", "2001:db8::/32", False),
    ("[::ffff:192.0.2.7]", "192.0.2.0/24", True),
    ("[2001:db8::1]", "2001:db8:0::1", True),
    ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
    ("[2001:db8::1]", "[2001:db8::1]", False),
    ("[2001:db8::1]", "2001:db8::/32", True),
    ("127.0.0.9", "", True),
    ("[::1]", "", True),
    ("localhost:6443", "", True),
    ("api.localhost", "", False),
]
VARIABLES = [
    ("https", {"HTTPS_PROXY": "proxy.test:3128"}, PROXY),
    ("https", {"https_proxy": "ann:pw@proxy.test"}, "http://ann:pw@proxy.test"),
    ("https", {"HTTPS_PROXY": PROXY, "https_proxy": "http://other.test"}, PROXY),
    ("https", {"HTTPS_PROXY": "", "https_proxy": PROXY}, PROXY),
    ("https", {"HTTPS_PROXY": PROXY, "NO_PROXY": "other.test", "no_proxy": "*"}, PROXY),
    ("https", {"ALL_PROXY": PROXY, "all_proxy": PROXY}, None),
    ("https", {"HTTP_PROXY": PROXY}, None),
    ("http", {"HTTP_PROXY": PROXY}, PROXY),
    ("http", {"HTTPS_PROXY": PROXY}, None),
]


@pytest.fixture
def environment(monkeypatch):
    def set_only(**variables):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_only


@pytest.mark.parametrize(("server", "no_proxy", "is_direct"), EXCLUSIONS)
def test_no_proxy(environment, server, no_proxy, is_direct):
    environment(HTTPS_PROXY=PROXY, NO_PROXY=no_proxy)
    assert proxy_for(f"https://{server}") == (None if is_direct else PROXY)


@pytest.mark.parametrize(("scheme", "variables", "proxy"), VARIABLES)
def test_which_variable_names_the_proxy(environment, scheme, variables, proxy):
    environment(**variables)
    assert proxy_for(f"{scheme}://api.test") == proxy


def test_the_client_uses_that_choice_and_not_pythons(environment, client_with, stand_in):
    port = stand_in(lambda request: request.reply(200, json.dumps({"url": request.path}).encode()))
    environment(HTTP_PROXY=f"127.0.0.1:{port}", NO_PROXY=".api.test")
    client = client_with({"server": "http://api.test"}, {})
    assert client.get("/api") == {"url": "http://api.test/api"}
    environment(ALL_PROXY=f"http://127.0.0.1:{port}")
    assert client_with({"server": f"http://127.0.0.1:{port}"}, {}).get("/api") == {"url": "/api"}


@pytest.mark.parametrize("user", [{"token": "t"}, {"username": "ann", "password": "p"}])
@pytest.mark.parametrize(
    ("cluster", "is_signed"),
    [
        ({"server": "https://api.test"}, True),
        ({"server": "api.test:6443"}, True),
        ({"server": "http://localhost:8001"}, True),
        ({"server": "http://[::1]:8001"}, True),
        ({"server": "HTTP://api.test"}, False),
        ({"server": "http://127.0.0.1.api.test"}, False),
        ({"server": "http://127.0.0.1:8001", "proxy-url": PROXY}, False),
    ],
)
def test_credentials_never_leave_the_machine_in_clear(cluster, user, is_signed):
    headers = open_session(Context("c", cluster, user | {"as": "bob"})).headers
    assert ("Authorization" in headers, headers["Impersonate-User"]) == (is_signed, "bob")


def test_a_plain_server_that_wants_credentials_is_explained(client_with, stand_in):
    proxy = f"http://127.0.0.1:{stand_in(lambda request: request.reply(401))}"
    plugin = {"exec": {"command": "/is/never/run"}}
    with pytest.raises(errors.Unauthorized, match="none are sent over http"):
        client_with({"server": "http://api.test", "proxy-url": proxy}, plugin).get("/api")


def test_the_api_server_sees_all_of_an_impersonated_user(client_with, lab, lab_entry):
    extra = {"example.com/scopes": ["view", "a, b"], "100%": ["yes"]}
    user = {"token": lab.token, "as": "Zoë", "as-uid": "7", "as-user-extra": extra}
    uploaded = uploads.as_document(Context("c", {"server": lab.url}, user), "c")
    user = uploads.from_kubeconfig(json.dumps(uploaded).encode()).user
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    seen = client_with(lab_entry, user).create(path, {})["status"]["userInfo"]
    assert (seen["username"], seen["uid"], seen["extra"]) == ("Zoë", "7", extra)


@pytest.mark.parametrize(
    "user",
    [{"as-user-extra": {"a": ["b"]}}, {"as": "ann", "as-user-extra": {"a": "b"}}, {"as": "a\nb"}],
)
def test_impersonation_that_cannot_be_sent_is_refused(client_with, lab_entry, user):
    with pytest.raises(errors.KubeconfigError):
        client_with(lab_entry, user).get("/api")
