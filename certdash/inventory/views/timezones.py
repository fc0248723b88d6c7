"""Shows and reads times in the viewer's zone, which the browser reports in a cookie."""

from collections.abc import Callable
from functools import cache
from urllib.parse import unquote
from zoneinfo import available_timezones

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

COOKIE = "certdash_zone"
View = Callable[[HttpRequest], HttpResponse]
known_zones = cache(available_timezones)


def timezone_middleware(get_response: View) -> View:
    def in_viewers_zone(request: HttpRequest) -> HttpResponse:
        zone = unquote(request.COOKIES.get(COOKIE, ""))
        with timezone.override(zone if zone and zone in known_zones() else None):
            return get_response(request)

    return in_viewers_zone
