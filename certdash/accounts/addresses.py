"""Where a request really came from."""

import ipaddress
from contextlib import suppress

from django.conf import settings
from django.http import HttpRequest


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
