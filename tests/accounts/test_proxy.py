"""What the proxies in common use send, when certdash's own address is https."""

import pytest
from django.http import HttpResponse
from django.middleware.security import SecurityMiddleware

from certdash.accounts.proxy import proxy_middleware

PUBLIC = "certs.example.com"


@pytest.fixture
def ask(rf, settings):
    settings.CERTDASH_URL, settings.ALLOWED_HOSTS = f"https://{PUBLIC}", [PUBLIC, "127.0.0.1"]
    settings.SECURE_SSL_REDIRECT = True
    settings.SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    own_address = SecurityMiddleware(lambda request: HttpResponse(request.build_absolute_uri()))
    return lambda headers: proxy_middleware(own_address)(rf.get("/", headers=headers))


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": PUBLIC, "X-Forwarded-Proto": "https"},
        {"Host": PUBLIC},
        {"Host": "127.0.0.1:8000"},
        {"Host": "certdash.certdash.svc:8000", "X-Forwarded-Host": PUBLIC},
    ],
)
def test_a_page_is_served_at_the_public_address(ask, headers):
    assert ask(headers).text == f"https://{PUBLIC}/"


@pytest.mark.parametrize("host", [PUBLIC, "127.0.0.1:8000"])
def test_plain_http_is_redirected(ask, host):
    assert ask({"Host": host, "X-Forwarded-Proto": "http"})["Location"] == f"https://{PUBLIC}/"
