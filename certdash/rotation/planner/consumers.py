"""How each consumer gets the new content: by a restart, by a new name, or not at all."""

from collections import defaultdict
from dataclasses import dataclass, field

from certdash.discovery import owners
from certdash.discovery.markers import Markers, identify
from certdash.discovery.snapshot import Consumer, Ref
from certdash.rotation.actions import workloads
from certdash.rotation.actions.base import Action
from certdash.rotation.actions.objects import Json, dig
from certdash.rotation.actions.restarts import Leave, Repoint, Restart
from certdash.rotation.actions.workloads import RESTARTABLE_KINDS, Rename
from certdash.rotation.plan import Place
from certdash.rotation.planner.context import Held, Pace
from certdash.rotation.planner.draft import Draft

# These depend on a certificate without naming the object that holds it.
INDIRECT_ROUTES = ("webhook", "api-service", "conversion", "service-backend")


@dataclass
class Need:
    """What one pass asks of one consumer."""

    uses: list[Consumer] = field(default_factory=list)
    renames: set[Rename] = field(default_factory=set)
    stranded: bool = False  # it names an immutable object where certdash cannot repoint it


def plan_consumers(
    draft: Draft, reached: list[Held], renames: dict[Place, Rename], pace: Pace
) -> tuple[list[list[Restart]], list[Action]]:
    """The waves of restarts, and the steps for those that are not restarted."""
    needs = gather_needs(draft, reached, renames)
    planned = (action_for(draft, place, need, pace) for place, need in sorted(needs.items()))
    actions = [action for action in planned if action]
    restarts = [action for action in actions if isinstance(action, Restart)]
    others = [action for action in actions if not isinstance(action, Restart)]
    return in_waves(draft, restarts, pace.wave_size), others


def gather_needs(
    draft: Draft, reached: list[Held], renames: dict[Place, Rename]
) -> dict[Place, Need]:
    needs: dict[Place, Need] = defaultdict(Need)
    beside = [held for place in renames for held in draft.survey.within(place)]
    for held in dict.fromkeys(reached + beside):
        rename = renames.get(held.place)
        for consumer in held.location.consumers:
            place = Place(held.cluster, consumer.workload or consumer.ref)
            if consumer.via in INDIRECT_ROUTES:
                continue
            if consumer.uptake == "live" and not rename:
                draft.note(f"{place} takes up the change by itself, with no restart.", place)
                continue
            needs[place].uses.append(consumer)
            if rename:
                needs[place].renames.add(rename)
                needs[place].stranded |= consumer.uptake == "live" and consumer.via != "ingress-tls"
    return {place: need for place, need in needs.items() if not is_stand_in(place, needs)}


def is_stand_in(place: Place, needs: dict[Place, Need]) -> bool:
    """Where ReplicaSets cannot be listed, a Deployment's pods show under their ReplicaSet."""
    kind, namespace, name = place.ref.kind, place.ref.namespace, place.ref.name
    parent = Ref("Deployment", namespace, name.rpartition("-")[0])
    return kind == "ReplicaSet" and Place(place.cluster, parent) in needs


def action_for(draft: Draft, place: Place, need: Need, pace: Pace) -> Action | None:
    kind, renames = place.ref.kind, tuple(sorted(need.renames))
    if need.stranded:
        return leave(draft, place, f"point it at {renames[0].new} yourself")
    if kind in RESTARTABLE_KINDS:
        return restart_of(draft, place, need, pace)
    if kind in ("CronJob", "Ingress") and renames:
        check_repointing(draft, place)
        return Repoint(renames, place=place)
    if kind == "CronJob":
        draft.note(f"{place} takes up the change at its next run.", place)
    elif kind in ("Pod", "Job") or renames or any(use.pods for use in need.uses):
        return leave(draft, place, f"certdash cannot restart a {kind}")
    return None


def restart_of(draft: Draft, place: Place, need: Need, pace: Pace) -> Action | None:
    workload, renames = draft.survey.object(place), tuple(sorted(need.renames))
    if not workloads.replicas(workload) and not renames:
        draft.note(f"{place} runs no pod, so it needs no restart.", place)
        return None
    if reason := workloads.why_it_will_not_roll(workload):
        also = f"; point it at {renames[0].new} yourself" if renames else ""
        return leave(draft, place, reason + also)
    if reason := workloads.why_it_goes_down(workload):
        draft.problem("downtime", f"{place} will be down for a while: {reason}.", place)
    if workloads.is_ailing(workload):
        count = f"{workloads.available(workload)} of {workloads.replicas(workload)}"
        message = f"{place} has only {count} pods available. If that lasts, its rollout will fail."
        draft.note(message, place)
    if renames:
        check_repointing(draft, place)
    elif any(use.workload for use in need.uses):
        message = f"If its operator undoes the restart of {place}, its pods are deleted one by one."
        draft.note(message, place)
    by_reloader = any(use.reloader for use in need.uses) and not renames
    return Restart(pace.reloader_seconds if by_reloader else 0, renames, place=place)


def leave(draft: Draft, place: Place, reason: str) -> Leave:
    message = f"{place} will not roll, and keeps the old content until you see to it: {reason}."
    draft.problem("will-not-roll", message, place)
    return Leave(reason, place=place)


def check_repointing(draft: Draft, place: Place) -> None:
    found = draft.survey.object(place)
    metadata: Json = found["metadata"]
    managers = frozenset(entry.get("manager", "") for entry in metadata.get("managedFields") or [])
    labels, annotations = dig(metadata, "labels"), dig(metadata, "annotations")
    owner = identify(Markers(place.ref, labels, annotations, managers=managers))
    operators = [
        ref["kind"] for ref in metadata.get("ownerReferences") or [] if ref.get("controller")
    ]
    if not owner and not operators:
        return
    tool = owners.tool_name(owner) if owner else f"its {operators[0]}"
    message = (
        f"{place} is managed by {tool}, which will put the old name back; change it there too."
    )
    if operators or (owner and owner.direct_write == "undone"):
        draft.problem("gitops-repoint", message, place)
    else:
        draft.note(message, place)


def in_waves(draft: Draft, restarts: list[Restart], size: int) -> list[list[Restart]]:
    """The canary is the workload that best bears a failed rollout.

    Reloader does not wait for a wave, so what it restarts is watched first.
    """

    def risk(restart: Restart) -> tuple[bool, bool, Place]:
        workload = draft.survey.object(restart.place)
        goes_down = bool(workloads.why_it_goes_down(workload))
        return goes_down, restart.place.ref.kind != "Deployment", restart.place

    rest = sorted((each for each in restarts if not each.reloader_seconds), key=risk)
    first = [each for each in restarts if each.reloader_seconds]
    if not first:
        first, rest = rest[:1], rest[1:]
    return [first, *(rest[at : at + size] for at in range(0, len(rest), size))] if first else []
