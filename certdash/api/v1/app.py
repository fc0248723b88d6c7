"""Version 1 of the REST API: its routers, and the token that every route asks for."""

from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest
from django.urls import re_path
from ninja import NinjaAPI
from ninja.errors import HttpError
from ninja.security import HttpBearer

from certdash.accounts import tokens
from certdash.accounts.access import Access, act_as
from certdash.api.v1 import (
    bodies,
    certificates,
    clusters,
    configuration,
    endpoints,
    errors,
    findings,
    freezes,
    issuers,
    keys,
    locations,
    rotations,
    served,
    signing_requests,
    snoozes,
    throttle,
)


class BearerToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Access | None:
        access = tokens.authenticate(token, tokens.Purpose.API)
        if access:
            act_as(request, access)
            if bodies.has_unstated_length(request):
                raise HttpError(411, "Send the body with a Content-Length, and not in chunks.")
        return access


class Api(NinjaAPI):
    def get_openapi_operation_id(self, operation: Any) -> str:
        """Generated clients take their method names from this, so it leaves out the module."""
        return operation.view_func.__name__


api = Api(
    title="certdash",
    version="1",
    description="Certificates, findings, scans and rotations, within the limits of your token.",
    urls_namespace="api",
    auth=BearerToken(),
    throttle=throttle.TokenThrottle(),
    parser=bodies.BoundedParser(),
    openapi_url=None,  # reference.py serves it
)
errors.handle_in(api)
# /findings/snooze must be tried before /findings/{id}.
for module in (
    locations,
    served,
    certificates,
    snoozes,
    findings,
    clusters,
    endpoints,
    rotations,
    freezes,
    signing_requests,
    issuers,
    keys,
    configuration,
):
    api.add_router("", module.router)


def urls() -> Any:
    routes, app_name, namespace = api.urls
    routes = [route for route in routes if route.name != "api-root"]  # type: ignore[union-attr]
    routes.append(re_path(r"^(?!docs$)", errors.no_such_route, name="unknown"))
    for route in routes:
        # A token stands in for the session here, and a session alone opens nothing.
        route.callback = login_not_required(errors.explaining_wrong_methods(route.callback))  # type: ignore
    return routes, app_name, namespace
