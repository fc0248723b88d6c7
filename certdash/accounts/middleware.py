"""Requires sign-in for every view, unless it is marked `login_not_required`."""

from collections.abc import Callable
from typing import Any, cast
from urllib.parse import urlsplit

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin
from django.utils.functional import SimpleLazyObject
from django_htmx.http import HttpResponseClientRedirect

from certdash.accounts.access import Access, access_of, access_of_user, act_as


def session_access(request: HttpRequest) -> Access:
    return access_of_user(request.user) if request.user.is_authenticated else Access("")


def sign_in_first(request: HttpRequest) -> HttpResponseBase:
    htmx = request.htmx  # type: ignore[attr-defined]
    if htmx:
        # Following a plain redirect, htmx would put the sign-in page inside a fragment.
        page = htmx.current_url_abs_path or "/"
        return HttpResponseClientRedirect(redirect_to_login(page).url, status=401)
    if request.method in ("GET", "HEAD"):
        return redirect_to_login(request.get_full_path())
    # A form's address cannot be fetched after sign-in, so go back to the page that held it.
    page = urlsplit(request.headers.get("Referer", "/"))._replace(scheme="", netloc="").geturl()
    return redirect_to_login(page)


class SignInMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> HttpResponseBase | None:
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            # PostgreSQL would refuse it. This answers for the API too, so it is in the API's form.
            return JsonResponse({"detail": "An address cannot hold a NUL character."}, status=400)
        act_as(request, cast(Access, SimpleLazyObject(lambda: session_access(request))))
        return None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        """A form's address ends up in the address bar, and so in bookmarks and restored tabs."""
        if response.status_code == 405 and request.method == "GET" and not response.content:
            response.content = render_to_string("405.html", request=request)
        return response

    def process_view(
        self, request: HttpRequest, view_func: Callable[..., Any], *_: Any
    ) -> HttpResponseBase | None:
        if not getattr(view_func, "login_required", True):
            return None
        if not request.user.is_authenticated:
            return sign_in_first(request)
        if not access_of(request).can_view:
            return render(request, "accounts/no_role.html", status=403)
        return None
