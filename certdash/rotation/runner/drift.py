"""A plan may wait for days, and be undone days later. This looks for what has appeared since."""

from collections.abc import Iterator

from django.utils import timezone

from certdash.accounts.access import Access
from certdash.rotation.actions.workloads import RESTARTABLE_KINDS
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.clusters.reader import FreshReader
from certdash.rotation.clusters.shared_reads import SharedReads
from certdash.rotation.models import Rotation, Step
from certdash.rotation.plan import Place
from certdash.rotation.planner import trust
from certdash.rotation.planner.context import Survey


def newcomers(rotation: Rotation, steps: list[Step], connections: Connections) -> str:
    """In words, the objects that the pass with these steps would leave out; "" for none."""
    if not any(step.edits for step in steps):
        return ""
    plan, touched = rotation.plan, places_of(rotation)
    survey, known = fresh_survey(rotation, touched, connections), set(plan.footprint)
    found = {p for p in trust.involved(survey, set(plan.old_trust)) if p.token() not in known}
    return in_words(found - touched | set(new_workloads(survey, steps)), touched)


def stranded(rotation: Rotation, steps: list[Step], connections: Connections) -> str:
    """In words, the newcomers that going back on a change of CA would leave untrusted."""
    plan, done = rotation.plan, [step for step in steps if step.state == Step.State.DONE]
    if not (plan.old_trust and any(edit.is_pair for step in done for edit in step.edits)):
        return ""
    touched = places_of(rotation)
    survey = fresh_survey(rotation, touched, connections)
    found = set(new_workloads(survey, steps))
    if rotation.method == "new-ca":
        # Whatever else holds this CA, or a pair under it, came after the plan.
        root = (plan.new[0], *survey.ancestors(plan.new[0]))[-1]
        found |= trust.involved(survey, {root.sha256}) - touched
    return in_words(found, touched)


def places_of(rotation: Rotation) -> set[Place]:
    return {row.place for row in rotation.touched.select_related("cluster")}


def fresh_survey(rotation: Rotation, touched: set[Place], connections: Connections) -> Survey:
    namespaces = {place.ref.namespace for place in touched}
    # The rotations of a bulk reissue all ask at once.
    access, shared = Access.unrestricted("certdash"), SharedReads()
    reader = FreshReader(connections, access, namespaces, shared=shared)
    survey = Survey(reader, rotation.plan.target.cluster, timezone.now())
    for cluster in sorted({place.cluster for place in touched}):
        survey.include(cluster)
    return survey


def in_words(found: set[Place], touched: set[Place]) -> str:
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
