"""A plan may wait for days. Before each pass, this looks for what has appeared since."""

from collections.abc import Iterator

from django.utils import timezone

from certdash.accounts.access import Access
from certdash.rotation.connections import Connections
from certdash.rotation.models import Rotation, Step
from certdash.rotation.plan import Place
from certdash.rotation.planner import trust
from certdash.rotation.planner.survey import Survey
from certdash.rotation.reading import FreshReader
from certdash.rotation.workloads import RESTARTABLE_KINDS


def newcomers(rotation: Rotation, steps: list[Step], connections: Connections) -> str:
    """In words, the objects that the pass with these steps would leave out; "" for none."""
    plan, touched = rotation.plan, {row.place for row in rotation.touched.select_related("cluster")}
    if not any(step.edits for step in steps):
        return ""
    namespaces = {place.ref.namespace for place in touched}
    reader = FreshReader(connections, Access.unrestricted("certdash"), namespaces)
    survey = Survey(reader, plan.target.cluster, timezone.now())
    for cluster in sorted({place.cluster for place in touched}):
        survey.include(cluster)
    known = set(plan.footprint)
    found = {p for p in trust.involved(survey, set(plan.old_trust)) if p.token() not in known}
    found = found - touched | set(new_workloads(survey, steps))
    # Whoever may see the rotation may see only the namespaces that it touches.
    scopes = {(place.cluster, place.ref.namespace) for place in touched}
    names = [
        str(place) if (place.cluster, place.ref.namespace) in scopes else "an object elsewhere"
        for place in sorted(found)
    ]
    return ", ".join(list(dict.fromkeys(names))[:10])


def new_workloads(survey: Survey, steps: list[Step]) -> Iterator[Place]:
    planned = {step.action.place for step in steps}
    for step in steps:
        keys = {edit.key for edit in step.edits}
        for held in (held for place in step.action.locks() for held in survey.within(place)):
            for consumer in held.location.consumers if held.location.key in keys else ():
                place = Place(held.cluster, consumer.workload or consumer.ref)
                runs = consumer.pods and consumer.uptake != "live"
                if runs and place.ref.kind in RESTARTABLE_KINDS and place not in planned:
                    yield place
