"""The limits on a request's body, and on the rate of requests."""

import json
import random
import re
import tracemalloc

import pytest
import time_machine
from django.core.cache import cache
from django.utils import timezone

from certdash.accounts.access import Role
from certdash.api.v1 import bodies, throttle
from certdash.api.v1.reference import document

JSON = "application/json"
FIELDS = json.dumps(dict.fromkeys(map(str, range(700_000)), 0), separators=(",", ":"))
HUGE = {
    "fields": FIELDS,
    "items": '{"accept": [' + "0," * 2_000_000 + "0]}",
    "objects": "[" + "{}," * 2_000_000 + "{}]",
    "nesting": "[" * 1_000_000,
    "strings": '""' * 2_000_000,
    "utf-16": ('{"\u2200": [' + "0," * 1_000_000 + "0]}").encode("utf-16"),
    "bytes": '"' + "a" * 2**23 + '"',
}


def test_every_route_refuses_a_flood_of_fields(api):
    client, body = api(Role.VIEWER), json.dumps(dict.fromkeys(map(str, range(10_001)), 0))
    routes = [
        (method, re.sub(r"\{\w+\}", "1", path))
        for path, operations in document()["paths"].items()
        for method, operation in operations.items()
        if "requestBody" in operation
    ]
    assert len(routes) > 9
    for method, path in routes:
        assert client.generic(method, path, body, JSON).status_code in (413, 403), path


@pytest.mark.parametrize("shape", HUGE)
def test_a_huge_body_is_refused_before_it_is_parsed(api, shape):
    client = api(Role.VIEWER)
    client.post("/api/v1/rotations", "{}", JSON)
    tracemalloc.start()
    answer = client.post("/api/v1/rotations", HUGE[shape], JSON)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert answer.status_code == 413
    assert peak < 50 * 2**20


@pytest.mark.parametrize(
    "body", [dict.fromkeys(map(str, range(9_000)), 0), {"k" * 2**20: 0}, {"accept": [0] * 50}]
)
def test_an_error_is_short_however_much_is_wrong(api, body):
    answer = api(Role.OPERATOR).post("/api/v1/rotations/1/start", body, JSON)
    assert answer.status_code == 422
    assert len(answer.content) < 1000


def test_only_structure_counts_and_not_what_strings_hold():
    chance = random.Random(1)
    for _ in range(200):
        text = "".join(chance.choices('[]{},"\\a\n', k=300))
        bodies.check_shape(json.dumps({text: [text] * 99}))
        with pytest.raises(bodies.TooComplex):
            bodies.check_shape(f"[{json.dumps(text)},{'[' * 16}{']' * 17}")
    bodies.check_shape('"' + '\\"' * 500_000)  # unfinished, and still linear


def test_a_chunked_body_is_not_taken_for_an_empty_one(api):
    chunked = {"Transfer-Encoding": "chunked"}
    answer = api(Role.OPERATOR).generic("POST", "/api/v1/rotations/1/start", headers=chunked)
    assert answer.status_code == 411


@pytest.fixture
def three_a_minute(settings):
    settings.CERTDASH_API_RATE_LIMIT = 3
    cache.clear()
    with time_machine.travel(timezone.now().replace(second=20, microsecond=0), tick=False) as clock:
        yield clock
    throttle.valkey.cache_clear()
    cache.clear()


def test_web_processes_share_each_tokens_count(api, valkey, three_a_minute):
    client, statuses = api(), []
    for _ in range(4):
        cache.clear()  # as if another process answered
        statuses.append((answer := client.get("/api/v1/clusters")).status_code)
    assert statuses == [200, 200, 200, 429]
    assert answer["Retry-After"] == "40"
    assert "3 requests a minute" in answer.json()["detail"]
    assert api().get("/api/v1/clusters").status_code == 200
    three_a_minute.shift(40)
    assert client.get("/api/v1/clusters").status_code == 200


def test_without_valkey_the_api_answers_and_still_limits(api, three_a_minute):
    client = api()
    assert [client.get("/api/v1/clusters").status_code for _ in range(4)] == [200, 200, 200, 429]
