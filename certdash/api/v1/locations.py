import datetime as dt
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema

from certdash.accounts.access import Access, access_of
from certdash.api.v1.certificates import Certificate
from certdash.api.v1.errors import answers
from certdash.api.v1.listing import Page, Paging, documented, filtered, page_of
from certdash.inventory import models
from certdash.inventory.queries import scope
from certdash.inventory.queries.filters import STATUSES, LocationFilter

router = Router(tags=["inventory"])

STATUS_NAMES = {level: name for name, level in STATUSES.items()}


class Owner(Schema):
    manager: str
    name: str
    renews: bool


class Consumer(Schema):
    kind: str
    namespace: str
    name: str
    via: str


class Location(Schema):
    id: int
    cluster: str
    kind: str
    namespace: str
    name: str
    key: str
    status: str = Field(description="ok, or the severity of its worst open finding")
    expires_at: dt.datetime | None = Field(description="The earliest expiry on its best path")
    certificate: Certificate | None = Field(description="The one that stands for this location")
    certificates: list[str] = Field(description="Every SHA-256, in stored order")
    has_key: bool
    owner: Owner | None
    consumers: list[Consumer]


class LocationPage(Page):
    items: list[Location]


def with_relations(locations: QuerySet[models.Location]) -> QuerySet[models.Location]:
    return locations.select_related("cluster", "certificate")


def describe(access: Access, locations: list[models.Location]) -> Iterator[dict[str, Any]]:
    bundles, consumers = defaultdict(list), defaultdict(list)
    entries = models.BundleEntry.objects.filter(bundle__in={row.bundle_id for row in locations})
    for bundle, sha256 in entries.order_by("position").values_list("bundle", "certificate"):
        bundles[bundle].append(sha256)
    columns = ("location", *Consumer.model_fields)
    users = scope.consumers(access).filter(location__in=locations)
    for consumer in users.values(*columns).order_by(*columns).distinct():
        consumers[consumer["location"]].append(consumer)
    for location in locations:
        yield vars(location) | {
            "cluster": location.cluster.name,
            "status": STATUS_NAMES[location.severity],
            "certificate": location.certificate,
            "certificates": bundles[location.bundle_id or ""],
            "owner": location.details.owner,
            "consumers": consumers[location.pk],
        }


@router.get(
    "/locations", response=answers({200: LocationPage}), openapi_extra=documented(LocationFilter)
)
def list_locations(request: HttpRequest, paging: Query[Paging]) -> Any:
    """Each key of a Secret or ConfigMap that holds certificates, and each caBundle."""
    rows = with_relations(filtered(request, LocationFilter))
    return page_of(request, rows, paging, partial(describe, access_of(request)))


@router.get("/locations/{id}", response=answers({200: Location}, 404))
def get_location(request: HttpRequest, id: int) -> Any:
    """One location."""
    access = access_of(request)
    location = get_object_or_404(with_relations(scope.locations(access)), pk=id)
    return next(describe(access, [location]))
