"""The rate limit: so many requests for each token in each minute of the clock.

The count is in Valkey, which all web processes share. While that is down, each counts alone.
"""

import time
from functools import cache

from django.conf import settings
from django.core.cache import cache as own_counts
from django.http import HttpRequest
from ninja.throttling import BaseThrottle
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from certdash.accounts.access import access_of

WINDOW_SECONDS = 60
TIMEOUT_SECONDS = 0.5
# After a failure Valkey is left alone for this long, so that a hung one delays few requests.
PAUSE_SECONDS = 5
PAUSED = "certdash:requests:paused"


class TokenThrottle(BaseThrottle):
    def allow_request(self, request: HttpRequest) -> bool:
        minute = int(time.time()) // WINDOW_SECONDS
        name = f"certdash:requests:{access_of(request).token_id}:{minute}"
        return count(name) <= int(settings.CERTDASH_API_RATE_LIMIT)

    def wait(self) -> float:
        return WINDOW_SECONDS - time.time() % WINDOW_SECONDS


def count(name: str) -> int:
    """Adds one, and returns the total."""
    if not own_counts.get(PAUSED):
        try:
            both = valkey().pipeline()
            both.incr(name)
            both.expire(name, 2 * WINDOW_SECONDS)
            return int(both.execute()[0])
        except RedisError:
            own_counts.set(PAUSED, True, PAUSE_SECONDS)
    own_counts.add(name, 0, 2 * WINDOW_SECONDS)
    return own_counts.incr(name)


@cache
def valkey() -> Redis:
    """Not the queue's connection, which waits without limit."""
    return Redis.from_url(
        str(settings.RQ_QUEUES["scans"]["URL"]),
        socket_timeout=TIMEOUT_SECONDS,
        socket_connect_timeout=TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), 0),
    )
