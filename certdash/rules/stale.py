"""Which running pods may still hold what a location held before: stale-pods."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from certdash.discovery.owners import manager_of
from certdash.discovery.snapshot import Consumer, Location, Pod, Ref, Version
from certdash.pki import chains
from certdash.pki.certificates import Certificate, printable
from certdash.rules.context import LocationContext
from certdash.rules.schedules import usual_notice
from certdash.rules.thresholds import warning_period
from certdash.rules.trust import expiry
from certdash.rules.types import Finding, Severity
from certdash.rules.wording import printable_list, valid_until
from certdash.text import count

# certain: a probe saw the old certificate, or the pod reads the value only at start.
# possible: it started before the change, and its file has been updated since.
# unknown: the time of the change is not known well enough to tell.
Certainty = Literal["certain", "possible", "unknown"]

CHECK = attrgetter("check")
RELOADER_GRACE = dt.timedelta(minutes=2)
EXPLANATIONS: dict[Certainty, str] = {
    "certain": "the certificate is loaded only at startup (as with subPath or env), so the old one "
    "is still in use",
    "possible": "the mounted file was updated, but the process may not have reloaded it",
    "unknown": "the time of the change is unknown, so the old certificate may still be in use",
}
SERVES_OLD = "a probe found that the old certificate is still served"


class StalePod(Struct, frozen=True):
    pod: Pod
    certainty: Certainty

    @property
    def explanation(self) -> str:
        return SERVES_OLD if self.old_sha256 else EXPLANATIONS[self.certainty]

    @property
    def old_sha256(self) -> str:
        """What a probe saw it serve."""
        check = self.pod.check
        return check.sha256 if check and check.state == "old" else ""


def stale_pods(
    location: Location, consumer: Consumer, now: dt.datetime | None = None
) -> tuple[StalePod, ...]:
    """Needs only the location's times of change, not its certificates."""
    by_time = _started_before(location, consumer, now) if consumer.pods else ()
    if not any(map(CHECK, consumer.pods)):
        return by_time
    states = {pod.name: pod.check.state for pod in consumer.pods if pod.check}
    seen = [StalePod(pod, "certain") for pod in consumer.pods if states.get(pod.name) == "old"]
    settled = ("old", "current", "reloaded")
    return (*seen, *(each for each in by_time if states.get(each.pod.name) not in settled))


def _started_before(
    location: Location, consumer: Consumer, now: dt.datetime | None
) -> tuple[StalePod, ...]:
    if consumer.update_mode == "live":
        return ()
    if location.literal:
        return tuple(StalePod(pod, "certain") for pod in consumer.pods if location.held_by(pod))
    after, before = location.changed_after, location.changed_before or now
    known: Certainty = "certain" if consumer.update_mode == "start" else "possible"
    stale = []
    for pod in consumer.pods:
        if before is None or pod.started_at < before:
            held = location.held_by(pod, consumer.update_mode) if location.earlier else ()
            if not _has_it_again(pod, held):
                stale.append(
                    StalePod(pod, known if after and pod.started_at < after else "unknown")
                )
    return tuple(stale)


def _has_it_again(pod: Pod, held: tuple[Version, ...]) -> bool:
    """Whether the location has gone back to what the pod started with."""
    return bool(held) and all(
        each.is_current and each.stored_before and each.stored_before <= pod.started_at
        for each in held
    )


def stale_pod_findings(ctx: LocationContext) -> Iterator[Finding]:
    location = ctx.location
    if not location.consumers or not (location.certificates or location.removed):
        return
    by_workload: dict[Ref, list[StalePod]] = defaultdict(list)
    held: dict[Ref, dict[int, Version]] = defaultdict(dict)
    for consumer in location.consumers:
        if consumer.pods and not _awaits_reloader(ctx, consumer):
            # Any edit of an object hides the time of change; with a whole volume, that is too
            # little to go on.
            unknown_counts = consumer.update_mode == "start" or location.earlier
            for stale in stale_pods(location, consumer, ctx.cluster.now):
                if stale.certainty != "unknown" or unknown_counts:
                    workload = consumer.workload or consumer.ref
                    by_workload[workload].append(stale)
                    versions = location.held_by(stale.pod, consumer.update_mode)
                    held[workload].update((id(each), each) for each in versions)
    for workload, pods in by_workload.items():
        if seen := [each for each in pods if each.old_sha256 in ctx.cluster.sent]:
            yield _served_finding(ctx, workload, seen)
            continue
        replaced = (_replaced(ctx, each.certificates) for each in held[workload].values())
        yield _finding(ctx, workload, pods, min(filter(None, replaced), key=expiry, default=None))


def _awaits_reloader(ctx: LocationContext, consumer: Consumer) -> bool:
    changed = ctx.location.changed_before
    return bool(consumer.reloader and changed and ctx.cluster.now - changed < RELOADER_GRACE)


def _served_finding(ctx: LocationContext, workload: Ref, stale: list[StalePod]) -> Finding:
    old = min((ctx.cluster.sent[each.old_sha256] for each in stale), key=expiry)
    names = sorted({each.pod.name for each in stale})
    pods = f"{count(len(names), 'pod')} of {workload} ({printable_list(names)})"
    ends = valid_until(old.not_after, ctx.cluster.now)
    fix = "Store a certificate here again, then restart" if ctx.location.removed else "Restart"
    message = (
        f"{workload if workload.kind == 'Pod' else pods} still "
        f"{'serves' if len(names) == 1 else 'serve'} the old certificate {old.label}, "
        f"which {ends}. {fix} {workload.kind} {workload.name}."
    )
    severity = ctx.cluster.urgency(old.not_after, old.lifetime)
    return ctx.finding("stale-pods", severity, message, about=str(workload), deadline=old.not_after)


def _finding(
    ctx: LocationContext, workload: Ref, stale: list[StalePod], old: Certificate | None
) -> Finding:
    certainty = next(c for c in EXPLANATIONS if any(each.certainty == c for each in stale))
    names = sorted({each.pod.name for each in stale if each.certainty == certainty})
    started = "may have started" if certainty == "unknown" else "started"
    ends = f" The old certificate {valid_until(old.not_after, ctx.cluster.now)}." if old else ""
    pods = f"{count(len(names), 'pod')} of {workload} ({printable_list(names)})"
    who, restart = workload if workload.kind == "Pod" else pods, f"{workload.kind} {workload.name}"
    if ctx.location.removed:
        message = (
            f"This certificate was deleted, but {who} may still use it.{ends} "
            f"Store a certificate here again, then restart {restart}."
        )
    elif ctx.location.literal:
        message = f"{who} started with another certificate in this value.{ends} Restart {restart}."
    else:
        message = (
            f"{who} {started} before this certificate last changed: "
            f"{EXPLANATIONS[certainty]}.{ends} Restart {restart}."
        )
    checks = (each.pod.check for each in stale if each.certainty == certainty)
    if certainty != "certain" and (
        reason := next((c.reason for c in checks if c and c.reason), "")
    ):
        message += f" What it serves was not checked, because {printable(reason)}."
    severity = _severity(ctx, certainty, old)
    deadline = old.not_after if old else None
    return ctx.finding("stale-pods", severity, message, about=str(workload), deadline=deadline)


def _replaced(ctx: LocationContext, held: tuple[Certificate, ...]) -> Certificate | None:
    """The first to expire of what the pods may hold and the location no longer does."""
    location = ctx.location
    if location.removed or not held:
        return min(held, key=expiry, default=None)
    current = set(location.certificates)
    gone = [each for each in held if each not in current]
    leaf = chains.find_leaf(held) if location.key_state != "none" else None
    if leaf and leaf not in current:
        gone = [each for each in chains.build_chain(leaf, held) if each in gone]
    elif current <= set(held) or ctx.layout.is_stock:
        return None  # CAs were only withdrawn, or a stock bundle was updated
    return min(gone, key=expiry, default=None)


def _severity(ctx: LocationContext, certainty: Certainty, old: Certificate | None) -> Severity:
    is_near = old is not None and old.not_after - ctx.cluster.now <= _notice(ctx, old)
    if certainty == "certain":
        return ctx.cluster.urgency(old.not_after, old.lifetime) if old and is_near else "warning"
    owner = ctx.location.owner
    return "warning" if is_near and not (owner and manager_of(owner).reloads) else "info"


def _notice(ctx: LocationContext, old: Certificate) -> dt.timedelta:
    """One that renews itself is replaced with some of its life left, which is not yet near."""
    notice, owner = warning_period(old.lifetime, ctx.policy), ctx.location.owner
    if not (owner and owner.renews):
        return notice
    return min(notice, (usual_notice(old, owner) or old.lifetime / 3) / 2)
