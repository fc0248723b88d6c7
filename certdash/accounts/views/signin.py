"""Sign-in with a password, a one-time link or the identity provider."""

from collections.abc import Callable
from typing import Any

from allauth.socialaccount.providers.openid_connect import views as provider_views
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth import views as auth_views
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm, UserCreationForm
from django.contrib.auth.models import User
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST
from requests import RequestException

from certdash.accounts import audit, links, oidc, people
from certdash.accounts.access import Right, Role, access_of
from certdash.accounts.models import OneTimeLink
from certdash.accounts.sessions import sign_in
from certdash.accounts.views.submissions import posted, signed_in


class SignIn(auth_views.LoginView):
    template_name = "accounts/sign_in.html"

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        provider = settings.CERTDASH_OIDC_NAME if settings.CERTDASH_OIDC_ISSUER else ""
        context |= {"provider": provider, "has_no_accounts": not User.objects.exists()}
        return super().get_context_data(**context)


def link_expired(request: HttpRequest) -> HttpResponse:
    return render(request, "accounts/expired_link.html", status=410)


@login_not_required
@never_cache
def first_admin(request: HttpRequest, secret: str) -> HttpResponse:
    link = links.find(links.Purpose.FIRST_ADMIN, secret)
    if link is None or User.objects.exists():
        return link_expired(request)
    return set_password(request, link, UserCreationForm(posted(request)), "first_admin")


@login_not_required
@never_cache
@require_GET
def sign_in_link(request: HttpRequest, secret: str) -> HttpResponse:
    link = links.find(links.Purpose.SIGN_IN, secret)
    if link and link.user and links.use(link):
        sign_in(request, link.user)
    elif not request.user.is_authenticated:
        return link_expired(request)
    return redirect(settings.LOGIN_REDIRECT_URL)


@login_not_required
@never_cache
def choose_password(request: HttpRequest, secret: str) -> HttpResponse:
    link = links.find(links.Purpose.PASSWORD, secret)
    if link is None or link.user is None:
        return link_expired(request)
    form = SetPasswordForm(link.user, posted(request))
    return set_password(request, link, form, "choose_password")


def set_password(request: HttpRequest, link: OneTimeLink, form: Any, page: str) -> HttpResponse:
    """Once the form is valid, this uses the link up and signs the person in."""
    if not form.is_valid():
        return render(request, f"accounts/{page}.html", {"form": form})
    with transaction.atomic():
        if not links.use(link):
            return link_expired(request)
        user = form.save()
        if link.purpose == links.Purpose.FIRST_ADMIN:
            audit.record(user.username, "person.added", target=user.username)
            people.grant(user.username, Right(Role.ADMIN), user=user)
        else:
            audit.record(user.username, "password.changed", target=user.username)
    sign_in(request, user)
    return redirect(settings.LOGIN_REDIRECT_URL)


def account(request: HttpRequest) -> HttpResponse:
    """The person's own roles, and their password if they have one."""
    user = signed_in(request)
    form = PasswordChangeForm(user, posted(request)) if user.has_usable_password() else None
    if form is None or not form.is_valid():
        return render(request, "accounts/account.html", {"form": form})
    update_session_auth_hash(request, form.save())
    audit.record(access_of(request).actor, "password.changed", target=user.username)
    messages.success(request, "Your password is changed, and your other sessions are signed out.")
    return redirect("account")


def through_provider(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @login_not_required
    def guarded(request: HttpRequest, provider_id: str) -> HttpResponse:
        if not settings.CERTDASH_OIDC_ISSUER:
            raise Http404
        try:
            return view(request, provider_id)
        except (RequestException, KeyError) as error:
            # allauth catches neither a failure to fetch the provider's metadata nor a gap in it.
            return oidc.provider_failed(request, error)

    return guarded


oidc_start = require_POST(through_provider(provider_views.login))
oidc_callback = require_GET(through_provider(provider_views.callback))
sign_out = login_not_required(auth_views.LogoutView.as_view())
