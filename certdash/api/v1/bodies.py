"""Limits on a request's JSON, which are checked before it is parsed.

Parsed and validated, a few megabytes of tiny values take a gigabyte.
"""

import json
import re
from typing import Annotated, Any

from django.http import HttpRequest
from ninja import Field
from ninja.parser import Parser
from pydantic import AfterValidator, BaseModel, ConfigDict

MOST_VALUES = 10_000
DEEPEST = 16
# The closing quote is optional, so that an unfinished string is passed over only once.
TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{},]', re.DOTALL)


def without_key(text: str) -> str:
    if "PRIVATE KEY-" in text:
        raise ValueError("a private key does not belong here")
    return text


Reason = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$"), AfterValidator(without_key)]
Name = Annotated[str, Field(max_length=253, pattern=r"^[^\x00]*$")]
Pem = Annotated[str, Field(max_length=2**20, repr=False)]
Id = Annotated[int, Field(strict=True, ge=1, le=2**63 - 1)]


class Request(BaseModel):
    # An unknown field, such as "dry_run", must not be ignored on the way to a write.
    model_config = ConfigDict(extra="forbid")


class TooComplex(Exception):
    pass


class BoundedParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        text = request.body.decode(json.detect_encoding(request.body))
        check_shape(text)
        return json.loads(text)


def check_shape(text: str) -> None:
    values, depth = 1, 0
    for seen, token in enumerate(TOKEN.finditer(text)):
        mark = text[token.start()]
        values += mark in ",[{"
        depth += (mark in "[{") - (mark in "]}")
        if depth > DEEPEST:
            raise TooComplex(f"The request's body is nested more than {DEEPEST} levels deep.")
        # A value has at most a name, a comma and two brackets; more than that is not JSON.
        if values > MOST_VALUES or seen > 4 * MOST_VALUES:
            raise TooComplex(f"The request's body has more than {MOST_VALUES:,} values.")


def has_unstated_length(request: HttpRequest) -> bool:
    """Django reads such a body as empty, so a rotation would start without its options."""
    return "Transfer-Encoding" in request.headers and not request.META.get("CONTENT_LENGTH")
