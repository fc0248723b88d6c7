"""The client's address and the public host name of a request that came through a proxy."""

import ipaddress
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.http.request import split_domain_port

Handler = Callable[[HttpRequest], HttpResponse]
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def proxy_middleware(get_response: Handler) -> Handler:
    """Fills in from CERTDASH_URL what a proxy left out. It goes before SecurityMiddleware."""

    def answer(request: HttpRequest) -> HttpResponse:
        public, meta = urlsplit(settings.CERTDASH_URL), request.META
        is_proxied = meta.get("HTTP_X_FORWARDED_HOST", "").lower() == public.netloc.lower()
        if public.scheme == "https":
            # A proxy that omits it, as nginx does by default, would be redirected for ever.
            meta.setdefault("HTTP_X_FORWARDED_PROTO", "https")
            is_proxied |= split_domain_port(meta.get("HTTP_HOST", ""))[0] in LOOPBACK
        if is_proxied:
            # The OIDC redirect address is built from it.
            meta["HTTP_HOST"] = public.netloc
        return get_response(request)

    return answer


def client_address(request: HttpRequest) -> str | None:
    """Each proxy appends its peer to X-Forwarded-For. The client wrote what lies further left."""
    forwarded = request.headers.get("X-Forwarded-For", "").split(",")
    proxies = settings.CERTDASH_PROXY_COUNT
    if 0 < proxies <= len(forwarded) and (address := parse_address(forwarded[-proxies])):
        return address
    return parse_address(request.META.get("REMOTE_ADDR", ""))


def parse_address(text: str) -> str | None:
    # Azure Application Gateway adds the client's port.
    for host in (text.strip(), text.strip().rpartition(":")[0].strip("[]")):
        with suppress(ValueError):
            return str(ipaddress.ip_address(host.partition("%")[0]))
    return None
