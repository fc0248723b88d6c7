"""Starts a session, and puts each start, end and failed attempt in the audit log."""

from typing import Any

from django.contrib.auth import login
from django.contrib.auth.models import User
from django.http import HttpRequest

from certdash.accounts import audit
from certdash.accounts.proxy import client_address

ANONYMOUS = "(stranger)"


def sign_in(request: HttpRequest, user: User) -> None:
    login(request, user, "django.contrib.auth.backends.ModelBackend")


def origin(request: HttpRequest) -> dict[str, Any]:
    route = request.resolver_match.url_name if request.resolver_match else None
    methods = {"account_login": "password", "openid_connect_callback": "oidc"}
    return {"method": methods.get(route or "", "link"), "address": client_address(request)}


def record_sign_in(request: HttpRequest, user: User, **_: Any) -> None:
    audit.record(user.username, "sign-in.succeeded", **origin(request))


def record_sign_out(request: HttpRequest, user: User | None, **_: Any) -> None:
    if user:
        audit.record(user.username, "sign-in.ended", address=client_address(request))


def record_failure(credentials: dict[str, str], request: HttpRequest | None, **_: Any) -> None:
    # Attempts during a lockout cost the sender nothing, and would fill a log that cannot be pruned.
    if request is None or getattr(request, "axes_locked_out", False):
        return
    # A name that is nobody's may be a password, typed in the wrong box.
    known = User.objects.filter(username=credentials.get("username")).first()
    target = known.username if known else ""
    audit.record(ANONYMOUS, "sign-in.failed", target=target, **origin(request))
