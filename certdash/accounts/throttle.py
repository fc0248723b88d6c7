"""How failed sign-ins count towards a lockout."""

import datetime as dt
from typing import Any

from axes.handlers.database import AxesDatabaseHandler
from axes.models import AccessAttempt
from django.conf import settings
from django.db.models import Sum
from django.http import HttpRequest
from django.utils import timezone

# An address that tries many names, or a name tried from many addresses, gets this many times the
# usual limit: an office shares one address, and locking somebody else out must not be easy.
WIDE_LIMIT_FACTOR = 10


class Throttle(AxesDatabaseHandler):
    def get_failures(self, request: HttpRequest, credentials: dict[str, Any] | None = None) -> int:
        name = (credentials or {}).get("username")
        address = request.axes_ip_address  # type: ignore[attr-defined]
        widest = max(recent_failures(username=name), recent_failures(ip_address=address))
        return max(super().get_failures(request, credentials), widest // WIDE_LIMIT_FACTOR)


def recent_failures(**by: str | None) -> int:
    since = timezone.now() - settings.AXES_COOLOFF_TIME
    attempts = AccessAttempt.objects.filter(attempt_time__gte=since, **by)
    return attempts.aggregate(total=Sum("failures_since_start"))["total"] or 0


def redate_failures(now: dt.datetime, **signal: object) -> None:
    """Else a lockout would last until the clock had caught up."""
    AccessAttempt.objects.filter(attempt_time__gt=now).update(attempt_time=now)
