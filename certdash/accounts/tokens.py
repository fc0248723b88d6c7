"""Tokens for machines. Each is stored as a hash, has one role and one purpose, and expires."""

import datetime as dt
import secrets
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access, Right, Role, View, access_of_user, act_as
from certdash.accounts.dependents import record_deletion
from certdash.accounts.links import digest_of
from certdash.accounts.models import Token
from certdash.errors import CertdashError

Purpose = Token.Purpose

PREFIX = "certdash_"  # so that secret scanners can recognise one
OWNERLESS = "token:"  # starts the actor's name when a token has no owner
DEFAULT_DAYS = 90
MOST_DAYS = 730
# Recording every use would turn each read into a write.
USE_PRECISION = dt.timedelta(minutes=5)
REFUSAL = "This needs a token that has not expired and was made for this purpose."


@transaction.atomic
def issue(
    actor: str,
    name: str,
    right: Right,
    *,
    owner: User | None = None,
    purpose: str = Purpose.API,
    days: int = DEFAULT_DAYS,
) -> str:
    """The new token's secret, which is not stored."""
    if not 1 <= len(name) <= 100 or not name.isprintable():
        raise CertdashError("A token's name is 1 to 100 printable characters.")
    if not 1 <= days <= MOST_DAYS:
        raise CertdashError(f"A token lasts from 1 to {MOST_DAYS} days, not {days}.")
    if purpose != Purpose.API and right.role > Role.VIEWER:
        raise CertdashError("A metrics or calendar token can have only the viewer role.")
    if owner and not access_of_user(owner).within(right).allows_somewhere(right.role):
        raise CertdashError(
            f"A token cannot do more than its owner, and {owner.username} is not {right}."
        )
    secret = PREFIX + secrets.token_urlsafe(32)
    token = Token.objects.create(
        name=name,
        purpose=purpose,
        digest=digest_of(secret),
        owner=owner,
        expires_at=timezone.now() + dt.timedelta(days=days),
        **asdict(right),
    )
    audit.record(actor, "token.created", target=name, **described(token))
    return secret


@transaction.atomic
def revoke(actor: str, token: Token) -> None:
    record_deletion(actor, "token.revoked", token, target=token.name, **described(token))
    token.delete()


def described(token: Token) -> dict[str, Any]:
    return {
        "id": token.pk,
        "owner": token.owner.username if token.owner else None,
        "purpose": token.purpose,
        "role": str(token.right),
        "expires": token.expires_at.date(),
    }


def live_tokens() -> QuerySet[Token]:
    return Token.objects.filter(expires_at__gt=timezone.now()).select_related("owner")


def authenticate(secret: str, *purposes: str) -> Access | None:
    token = live_tokens().filter(purpose__in=purposes, digest=digest_of(secret.strip())).first()
    if token is None:
        return None
    now = timezone.now()
    if token.used_at is None or now - token.used_at > USE_PRECISION:
        Token.objects.filter(pk=token.pk).update(used_at=now)
    access = access_of_token(token)
    return access if access.can_view else None


def access_of_token(token: Token) -> Access:
    if token.owner is None:
        return Access(OWNERLESS + token.name, (token.right,), token.pk)
    # The actor is the owner, so that nobody can approve their own rotation with a token.
    return replace(access_of_user(token.owner).within(token.right), token_id=token.pk)


def current_access(actor: str, token_id: int | None) -> Access:
    """For work that is done later: the rights of the person or token as they are by then."""
    if token_id:
        token = live_tokens().filter(pk=token_id).first()
        return access_of_token(token) if token else Access(actor)
    user = User.objects.filter(username=actor).first()
    return access_of_user(user) if user else Access(actor)


def request_access(request: HttpRequest, *purposes: str) -> Access | None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return authenticate(secret, *purposes)
    # A calendar program cannot send a header. No other kind of token is taken from an address.
    if Purpose.CALENDAR in purposes:
        return authenticate(request.GET.get("token", ""), Purpose.CALENDAR)
    return None


def token_required(*purposes: str) -> Callable[[View], View]:
    """Opens a view to these kinds of token instead of to sessions, and sets `request.access`."""

    def decorate(view: View) -> View:
        @login_not_required
        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            access = request_access(request, *purposes)
            if access is None:
                challenge = {"WWW-Authenticate": "Bearer"}
                return HttpResponse(f"{REFUSAL}\n", "text/plain", status=401, headers=challenge)
            act_as(request, access)
            return view(request, *args, **kwargs)

        return guarded

    return decorate
