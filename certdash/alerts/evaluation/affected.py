"""Writes down where an alert's problem is, and what is at risk there."""

from collections import defaultdict
from collections.abc import Iterable

from certdash.alerts.evaluation.problems import Sighting
from certdash.alerts.models import Alert, Place
from certdash.inventory.models import Consumer
from certdash.inventory.store.batches import BATCH, batches

MOST_WORKLOADS = 25


def write_places(listings: list[tuple[Alert, list[Sighting]]]) -> None:
    located = {sighting.location_id for _, listed in listings for sighting in listed}
    workloads = workloads_at(list(filter(None, located)))
    Place.objects.bulk_create(
        (
            Place(
                alert=alert,
                cluster=sighting.cluster,
                kind=sighting.kind,
                namespace=sighting.namespace,
                name=sighting.name,
                key=sighting.key,
                location_id=sighting.location_id,
                finding_id=sighting.finding_id,
                advice=sighting.advice,
                workloads=workloads.get(sighting.location_id, []),
                path=sighting.path,
            )
            for alert, listed in listings
            for sighting in listed
        ),
        batch_size=BATCH,
    )


def places_of(alerts: list[Alert]) -> dict[int, list[Place]]:
    places = defaultdict(list)
    for place in Place.objects.filter(alert__in=alerts).order_by("pk"):
        places[place.alert_id].append(place)
    return places


def copy_places(listings: Iterable[tuple[Alert, list[Place]]]) -> None:
    copies = []
    for alert, places in listings:
        for place in places:
            place.pk, place.alert = None, alert
            copies.append(place)
    Place.objects.bulk_create(copies, batch_size=BATCH)


def workloads_at(location_ids: list[int]) -> dict[int | None, list[list[str]]]:
    """Kind, namespace and name of each consumer. One over the limit is kept, to show there is."""
    found: dict[int | None, list[list[str]]] = defaultdict(list)
    for batch in batches(location_ids):
        consumers = Consumer.objects.filter(location__in=batch).order_by(
            "kind", "namespace", "name"
        )
        rows = consumers.values_list("location_id", "kind", "namespace", "name").distinct()
        for location_id, *ref in rows:
            if len(found[location_id]) <= MOST_WORKLOADS:
                found[location_id].append(ref)
    return found
