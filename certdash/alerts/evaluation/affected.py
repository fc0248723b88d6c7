"""Stores the objects that an alert names, and the workloads that use each."""

from collections import defaultdict
from collections.abc import Iterable

from certdash.alerts.evaluation.problems import ActiveProblem
from certdash.alerts.models import MOST_WORKLOADS, AffectedObject, Alert
from certdash.inventory.models import Consumer
from certdash.inventory.store.batches import BATCH, batches


def write_affected(listings: list[tuple[Alert, list[ActiveProblem]]]) -> None:
    located = {problem.location_id for _, listed in listings for problem in listed}
    workloads = workloads_at(list(filter(None, located)))
    AffectedObject.objects.bulk_create(
        (
            AffectedObject(
                alert=alert,
                cluster=problem.cluster,
                kind=problem.kind,
                namespace=problem.namespace,
                name=problem.name,
                key=problem.key,
                location_id=problem.location_id,
                finding_id=problem.finding_id,
                advice=problem.advice,
                workloads=workloads.get(problem.location_id, []),
                path=problem.path,
            )
            for alert, listed in listings
            for problem in listed
        ),
        batch_size=BATCH,
    )


def copy_affected(listings: Iterable[tuple[Alert, list[AffectedObject]]]) -> None:
    copies = []
    for alert, objects in listings:
        for obj in objects:
            obj.pk, obj.alert = None, alert
            copies.append(obj)
    AffectedObject.objects.bulk_create(copies, batch_size=BATCH)


def workloads_at(location_ids: list[int]) -> dict[int | None, list[list[str]]]:
    """Kind, namespace and name of each consumer. One extra shows that the list was cut."""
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
