"""Locations with their consumers, and what fails when they do."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
from django.db.models import QuerySet
from django.http import HttpRequest

from certdash.accounts.access import Access
from certdash.discovery.snapshot import Consumer, Ref
from certdash.inventory.models import Cluster, Location, Severity
from certdash.inventory.queries import scope
from certdash.inventory.queries.query_hints import Ids

# A page reads this many locations of one kind at most, and says "at least" past it, unless it
# is asked to count them all.
MOST_PLACES = 1000
UNLIMITED = 2**30
# The kinds whose caBundle the API server uses to call a Service.
WEBHOOK_KINDS = frozenset(
    {
        "ValidatingWebhookConfiguration",
        "MutatingWebhookConfiguration",
        "APIService",
        "CustomResourceDefinition",
    }
)
COLUMNS = (
    *("cluster", "kind", "namespace", "name", "pk", "key", "bundle", "certificate"),
    *("expires_at", "severity", "renewal", "manager", "has_key"),
)

decode_consumer = msgspec.json.Decoder(Consumer).decode


@dataclass(slots=True)
class Place:
    """A location, light enough to load by the thousand."""

    cluster: Cluster
    ref: Ref
    pk: int
    key: str
    bundle: str | None
    lead: str | None
    expires_at: dt.datetime | None
    severity: int
    renewal: str
    manager: str
    has_key: bool
    consumers: list[Consumer] = field(default_factory=list)


def counts_all(request: HttpRequest) -> bool:
    """That takes time in step with the locations, as a CSV does."""
    return request.GET.get("count") == "all"


def places_of(
    locations: QuerySet[Location],
    access: Access,
    clusters: Iterable[Cluster],
    everything: bool = False,
) -> tuple[list[Place], bool]:
    """The worst first, and whether these are all of them."""
    by_id = {cluster.pk: cluster for cluster in clusters}
    most = UNLIMITED if everything else MOST_PLACES
    # Those in trouble are read first, so that cutting the list short hides none of them.
    columns = locations.values_list(*COLUMNS)
    rows = list(columns.filter(severity__gte=Severity.WARNING)[: most + 1])
    rows += columns.filter(severity__lt=Severity.WARNING)[: max(1, most + 1 - len(rows))]
    places = {
        rest[0]: Place(by_id[cluster], Ref(kind, namespace, name), *rest)
        for cluster, kind, namespace, name, *rest in rows[:most]
        if cluster in by_id
    }
    uses = scope.consumers(access).filter(location__in=Ids(places)).order_by("pk")
    for pk, facts in uses.values_list("location", "facts"):
        places[pk].consumers.append(decode_consumer(facts))

    def rank(place: Place) -> tuple[object, ...]:
        return (
            -place.severity,
            not place.has_key,
            not place.consumers,
            place.cluster.name,
            place.ref,
        )

    return sorted(places.values(), key=rank), len(rows) <= most


@dataclass(slots=True)
class Casualty:
    """Something that depends on `place`; of several, the one that expires first."""

    ref: Ref
    place: Place


@dataclass
class Impact:
    places: list[Place]
    whole: bool

    @cached_property
    def _casualties(self) -> list[Casualty]:
        found: dict[tuple[int, Ref], Casualty] = {}
        for place in sorted(self.places, key=lambda p: (not p.expires_at, p.expires_at)):
            refs = [consumer.ref for consumer in place.consumers]
            for ref in [place.ref, *refs] if place.ref.kind in WEBHOOK_KINDS else refs:
                found.setdefault((place.cluster.pk, ref), Casualty(ref, place))
        return list(found.values())

    @cached_property
    def workloads(self) -> list[Casualty]:
        """Every consumer but the webhooks: pod controllers, Ingresses, Gateways and the rest."""
        return [one for one in self._casualties if one.ref.kind not in WEBHOOK_KINDS]

    @cached_property
    def webhooks(self) -> list[Casualty]:
        return [one for one in self._casualties if one.ref.kind in WEBHOOK_KINDS]

    @cached_property
    def hosts(self) -> list[str]:
        return sorted({host for p in self.places for c in p.consumers for host in c.hosts})
