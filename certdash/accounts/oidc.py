"""Sign-in through OpenID Connect. allauth speaks the protocol; this decides who gets in."""

import logging
import re
from itertools import chain, count
from typing import Any, NoReturn

from allauth.account.adapter import DefaultAccountAdapter
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialLogin
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from certdash.accounts import audit
from certdash.accounts.access import access_of_user
from certdash.accounts.models import Grant, Membership
from certdash.accounts.sessions import ANONYMOUS, origin

log = logging.getLogger(__name__)


class LocalAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def add_message(self, *args: Any, **kwargs: Any) -> None:
        """The page already shows who is signed in."""


class ProviderAdapter(DefaultSocialAccountAdapter):
    def populate_user(self, request: HttpRequest, sociallogin: SocialLogin, data: Any) -> User:
        """The one hook that runs before allauth stores the claims."""
        sociallogin.account.extra_data = audit.storable_json(sociallogin.account.extra_data)
        return sociallogin.user

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        if sociallogin.state.get("process", "login") != "login":
            refuse(request, "An account cannot be joined to another.")
        claims = claims_of(sociallogin)
        groups = groups_in(claims)
        with transaction.atomic():
            if not sociallogin.is_existing and Grant.objects.filter(group__in=groups).exists():
                create_person(request, sociallogin, claims)
            if sociallogin.is_existing:
                set_groups(sociallogin.user, groups)
        if sociallogin.is_existing and access_of_user(sociallogin.user).can_view:
            return
        name = sociallogin.user.username if sociallogin.is_existing else name_in(claims)
        audit.record(ANONYMOUS, "sign-in.refused", target=name, groups=groups, **origin(request))
        refuse(
            request, "Your account is disabled, or none of your groups has a role; ask an admin."
        )

    def on_authentication_error(self, request: HttpRequest, provider: Any, **fault: Any) -> None:
        raise ImmediateHttpResponse(provider_failed(request, fault.get("exception")))


def provider_failed(request: HttpRequest, error: Exception | None) -> HttpResponse:
    if error:
        log.warning("Sign-in through %s failed", settings.CERTDASH_OIDC_ISSUER, exc_info=error)
        cause = "could not be reached, or its answer was not valid; check the OIDC settings"
    else:
        cause = "did not sign you in, or the attempt is too old; try again"
    messages.error(request, f"The identity provider {cause}.")
    return redirect("account_login")


def refuse(request: HttpRequest, reason: str) -> NoReturn:
    messages.error(request, reason)
    raise ImmediateHttpResponse(redirect("account_login"))


def claims_of(sociallogin: SocialLogin) -> dict[str, Any]:
    """Entra ID puts groups only in the ID token, and Okta may put them only in userinfo."""
    answers = sociallogin.account.extra_data
    return answers.get("id_token", {}) | answers.get("userinfo", {})


def groups_in(claims: dict[str, Any]) -> list[str]:
    claim = settings.CERTDASH_OIDC_GROUPS_CLAIM
    found: Any = claims
    # A claim's name may be a URL (Auth0) or a path such as realm_access.roles (Keycloak).
    for step in [claim] if claim in claims else claim.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    names = found if isinstance(found, list) else [found]
    return sorted({name for name in names if isinstance(name, str) and name and name.isprintable()})


def name_in(claims: dict[str, Any]) -> str:
    name = claims.get("email") or claims.get("preferred_username") or claims["sub"]
    return re.sub(r"[^\w.@+-]", "-", User.normalize_username(str(name)))[:140]


def create_person(request: HttpRequest, sociallogin: SocialLogin, claims: dict[str, Any]) -> None:
    """Always a new account: a matching name or address is no proof of being the same person."""
    wanted = name_in(claims)
    names = chain([wanted], (f"{wanted}-{number}" for number in count(2)))
    free = next(name for name in names if not User.objects.filter(username__iexact=name).exists())
    sociallogin.user = User(username=free)
    sociallogin.user.set_unusable_password()
    sociallogin.email_addresses = []
    sociallogin.save(request)
    audit.record(free, "person.added", target=free, subject=claims["sub"])


def set_groups(user: User, groups: list[str]) -> None:
    before = set(user.memberships.values_list("group", flat=True))
    joined, left = sorted(set(groups) - before), sorted(before - set(groups))
    if joined or left:
        user.memberships.filter(group__in=left).delete()
        Membership.objects.bulk_create(Membership(user=user, group=group) for group in joined)
        name = user.username
        audit.record(name, "person.groups-changed", target=name, joined=joined, left=left)
