"""Every error is {"detail": one sentence}. None repeats a request's body, which may hold a key."""

from collections.abc import Sequence
from functools import wraps
from typing import Any

from django.conf import settings
from django.core.exceptions import PermissionDenied, RequestDataTooBig
from django.forms import Form
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI, Schema
from ninja.errors import AuthenticationError, HttpError, Throttled, ValidationError

from certdash.accounts import tokens
from certdash.accounts.access import View
from certdash.api.v1.bodies import TooComplex
from certdash.errors import CertdashError
from certdash.kube.errors import KubeError
from certdash.rotation.errors import NoWorker, Refused, WrongState

MOST_FAULTS = 10
LONGEST_FIELD = 40


class Error(Schema):
    detail: str
    codes: list[str] = []  # of the checks that refused a rotation


def answers(success: dict[int, Any], *failures: int) -> dict[int, Any]:
    """An operation's responses: these, and the errors that any request can meet."""
    return success | dict.fromkeys(sorted({400, 401, 413, 422, 429, *failures}), Error)


def error(status: int, detail: str, **more: Any) -> HttpResponse:
    return JsonResponse({"detail": detail, **more}, status=status)


@csrf_exempt
def no_such_route(request: HttpRequest) -> HttpResponse:
    if tokens.request_access(request, tokens.Purpose.API) is None:
        return unauthenticated()
    return error(404, "There is no such route; /api/v1/openapi.json lists them.")


def explaining_wrong_methods(view: View) -> View:
    """ninja answers them itself, in plain text."""

    @wraps(view)
    def answer(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        response = view(request, **arguments)
        if response.status_code == 405:
            allowed = response["Allow"]
            response = error(405, f"This route takes only {allowed}.")
            response["Allow"] = allowed
        return response

    return answer


def unauthenticated(*_: Any) -> HttpResponse:
    response = error(401, tokens.REFUSAL)
    response["WWW-Authenticate"] = "Bearer"
    return response


def invalid(failure: ValidationError) -> HttpResponse:
    faults = (f"{field_of(each['loc'])}: {each['msg']}." for each in failure.errors[:MOST_FAULTS])
    return error(422, " ".join(faults))


def cleaned(form: Form) -> dict[str, Any]:
    """For values that a page's form checks."""
    if not form.is_valid():
        raise CertdashError(" ".join(f"{name}: {why[0]}" for name, why in form.errors.items()))
    return form.cleaned_data


def unparsed(failure: HttpError) -> HttpResponse:
    if isinstance(failure.__cause__, TooComplex):
        return error(413, str(failure.__cause__))
    return error(failure.status_code, str(failure))


def throttled(failure: Throttled) -> HttpResponse:
    limit = settings.CERTDASH_API_RATE_LIMIT
    return error(429, f"A token may make {limit:,} requests a minute; wait as Retry-After says.")


def field_of(path: Sequence[str | int]) -> str:
    return next(step for step in reversed(path) if isinstance(step, str))[:LONGEST_FIELD]


def refused(failure: Refused) -> HttpResponse:
    return error(409, str(failure), codes=sorted({problem.code for problem in failure.problems}))


ANSWERS: dict[type[Exception], Any] = {
    AuthenticationError: unauthenticated,
    PermissionDenied: lambda failure: error(403, str(failure)),
    Http404: lambda _: error(404, "It does not exist, or is outside this token's limits."),
    WrongState: lambda failure: error(409, str(failure)),
    Refused: refused,
    NoWorker: lambda failure: error(503, str(failure)),
    RequestDataTooBig: lambda _: error(413, "The request's body is too large."),
    ValidationError: invalid,
    HttpError: unparsed,
    Throttled: throttled,
    CertdashError: lambda failure: error(422, str(failure)),
    KubeError: lambda failure: error(502, str(failure)),
}


def handle_in(api: NinjaAPI) -> None:
    for kind, answer in ANSWERS.items():
        api.add_exception_handler(kind, lambda _, failure, answer=answer: answer(failure))  # type: ignore[misc]
