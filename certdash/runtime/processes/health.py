"""Liveness and readiness, answered before the host check: probes come to a pod's own address."""

import sys
from collections.abc import Callable
from pathlib import Path

from django.conf import settings
from django.core.cache import cache
from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from redis import Redis, RedisError, ResponseError
from redis.exceptions import ClusterCrossSlotError, ClusterDownError

from certdash.errors import CertdashError
from certdash.runtime import disk
from certdash.runtime.clock import once_in

Handler = Callable[[HttpRequest], HttpResponse]

QUEUE_SECONDS = 5
SILENT_QUEUE = "the queue does not answer"
CLUSTER_MODE = "the queue runs in cluster mode, which certdash cannot use"
NO_DATABASE = "the queue has no database of that number, as is usual in cluster mode"
SPACE_CHECK_SECONDS = 30
# An update could succeed on a full disk, in a page that it already has.
GROW = "CREATE UNLOGGED TABLE certdash_space_check AS SELECT generate_series(1, 5000)"
READ_ONLY = "25006"


def queue_fault() -> str:
    """Writes to two keys at once, as queueing a job does. A server may answer PING and not that."""
    url, limit = settings.RQ_QUEUES["scans"]["URL"], QUEUE_SECONDS
    try:
        with Redis.from_url(url, socket_timeout=limit, socket_connect_timeout=limit) as queue:
            queue.mset({"certdash:check:1": "", "certdash:check:2": ""})
    except ResponseError as error:
        if isinstance(error, ClusterDownError | ClusterCrossSlotError) or "cluster" in str(error):
            return CLUSTER_MODE
        if "DB index" in str(error):
            return NO_DATABASE
        return f"the queue refuses writes ({type(error).__name__})"
    except RedisError:
        return SILENT_QUEUE
    return ""


def refuse_unusable_queue() -> None:
    """An outage is waited out, but this would never end."""
    if settings.REDIS_URL and (fault := queue_fault()) in (CLUSTER_MODE, NO_DATABASE):
        raise CertdashError(f"Check REDIS_URL: {fault}. Name a standalone Valkey or Redis.")


def database_fault() -> str:
    try:
        if connection.vendor == "sqlite" and disk.is_full(database_folder()):
            return disk.OWN_DISK
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
        return space_fault() if connection.vendor == "postgresql" else ""
    except DatabaseError as error:
        return disk.full_disk(error) or "the database does not answer"


def database_folder() -> Path:
    return Path(connection.settings_dict["NAME"]).parent


def space_fault() -> str:
    if not once_in(SPACE_CHECK_SECONDS, "space-check"):
        return ""
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(GROW)
            transaction.set_rollback(True)
    except DatabaseError as error:
        # Hosted servers turn read-only just before their disk fills.
        is_read_only = getattr(error.__cause__, "sqlstate", None) == READ_ONLY
        if fault := "the database is read-only" if is_read_only else disk.full_disk(error):
            cache.delete("space-check")
            return fault
    return ""


def readiness() -> HttpResponse:
    fault = database_fault() or queue_fault()
    return HttpResponse(f"{fault or 'ok'}\n", "text/plain", status=503 if fault else 200)


def server_error(request: HttpRequest) -> HttpResponse:
    """Django's handler500, which it calls while it handles the exception."""
    full = disk.full_disk(sys.exc_info()[1])
    if full and request.path.startswith("/api/"):
        return JsonResponse({"detail": full}, status=503)
    return HttpResponse(render_to_string("500.html", {"cause": full}), status=503 if full else 500)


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
