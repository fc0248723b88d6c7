"""What pods and hosts serve, beside what is stored for them."""

import datetime as dt
from typing import Any

from django.conf import settings
from django.http import Http404, HttpRequest
from ninja import Field, Router, Schema

from certdash.accounts.access import access_of
from certdash.api.v1.certificates import Certificate
from certdash.api.v1.errors import answers
from certdash.api.v1.listing import MOST_ITEMS
from certdash.api.v1.locations import Object
from certdash.inventory.queries import scope
from certdash.inventory.queries.deleted import find_location
from certdash.inventory.queries.served import STATES, Use, served_rows

router = Router(tags=["inventory"])


class Served(Schema):
    owner: Object = Field(description="The workload, or the Ingress or its like")
    pod: str
    host: str
    state: str = Field(description=", ".join(STATES))
    reason: str = Field(description="Why the last check gave nothing")
    checked_at: dt.datetime | None
    stored: Certificate | None
    served: Certificate | None


class ServedTable(Schema):
    probes: bool = Field(description="False if probes are turned off, so that nothing is known")
    items: list[Served] = Field(description=f"Faults first, and {MOST_ITEMS} at most")
    more: int = Field(description="How many were left out")


@router.get("/locations/{id}/served", response=answers({200: ServedTable}, 404))
def get_served(request: HttpRequest, id: int) -> Any:
    """What each pod and host that uses this location was last seen to serve."""
    access = access_of(request)
    if (location := find_location(id, access)) is None:
        raise Http404
    consumers = scope.consumers(access).filter(location=location).order_by("pk")
    table = served_rows((Use(location, c.details) for c in consumers), access, most=MOST_ITEMS)
    return {"probes": settings.CERTDASH_PROBES, "items": table.rows, "more": table.more}
