"""The OpenAPI document, and a page drawn from it. Swagger UI would need a looser CSP."""

from collections.abc import Iterator
from functools import cache

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from certdash.accounts import tokens
from certdash.api.v1.app import api
from certdash.api.v1.errors import unauthenticated
from certdash.discovery.objects import Json


@login_not_required
@require_safe
def openapi(request: HttpRequest) -> HttpResponse:
    if request.user.is_authenticated or tokens.request_access(request, tokens.Purpose.API):
        return JsonResponse(document())
    return unauthenticated()


@cache
def document() -> Json:
    return api.get_openapi_schema(path_prefix="/api/v1/")


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    whole = document()
    shapes = {
        name: [
            (field, type_of(schema), schema.get("description", ""))
            for field, schema in shape["properties"].items()
        ]
        for name, shape in sorted(whole["components"]["schemas"].items())
        if "properties" in shape and "limit" not in shape["properties"]
    }
    return render(request, "api/reference.html", {"routes": routes(whole), "shapes": shapes})


def routes(whole: Json) -> Iterator[Json]:
    for path, operations in whole["paths"].items():
        for method, operation in operations.items():
            success = operation["responses"][min(operation["responses"])]
            yield {
                "method": method.upper(),
                "path": path,
                "description": operation["description"],
                "takes": shape_in(operation.get("requestBody")),
                "gives": shape_in(success),
                "fields": [
                    (one["name"], type_of(one["schema"]), one.get("description", ""))
                    for one in operation["parameters"]
                    if one["in"] == "query"
                ],
            }


def shape_in(message: Json | None) -> str:
    if not message or "content" not in message:
        return ""
    return type_of(message["content"]["application/json"]["schema"]).removesuffix(" or null")


def type_of(schema: Json) -> str:
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " or ".join(map(type_of, schema["anyOf"]))
    if "items" in schema:
        return f"list of {type_of(schema['items'])}"
    return " | ".join(schema.get("enum", ())) or schema.get("format") or schema["type"]
