"""Liveness and readiness, answered before the host check: probes come to a pod's own address."""

from collections.abc import Callable

import django_rq
from django.db import Error as DatabaseError
from django.db import connection
from django.http import HttpRequest, HttpResponse
from redis import RedisError

Handler = Callable[[HttpRequest], HttpResponse]


def queue_answers() -> bool:
    try:
        return bool(django_rq.get_connection("scans").ping())
    except RedisError:
        return False


def readiness() -> HttpResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except DatabaseError:
        return HttpResponse("the database does not answer\n", "text/plain", status=503)
    if not queue_answers():
        return HttpResponse("the queue does not answer\n", "text/plain", status=503)
    return HttpResponse("ok\n", "text/plain")


def health_middleware(get_response: Handler) -> Handler:
    def answer(request: HttpRequest) -> HttpResponse:
        if request.path == "/healthz":
            return HttpResponse("ok\n", "text/plain")
        if request.path == "/readyz":
            return readiness()
        if request.path == "/metrics":
            # Scrapes come to a pod's address too. The view needs a token and builds no link.
            request.META["HTTP_HOST"] = "localhost"
        return get_response(request)

    return answer
