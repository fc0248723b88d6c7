"""Stores probes' results, and when the next are due."""

import datetime as dt
from collections.abc import Callable, Iterable, Sequence

import msgspec
from django.db import transaction
from django.db.models import F, Q
from msgspec.structs import replace

from certdash.discovery.history import Unread
from certdash.discovery.served import RELOAD_GRACE
from certdash.discovery.snapshot import Probe, Ref, Snapshot
from certdash.inventory.models import Cluster, ProbeResult, ProbeSchedule
from certdash.inventory.store import content, journal
from certdash.inventory.store.batches import BATCH, batches
from certdash.inventory.store.inserts import insert
from certdash.probes.results import with_last_seen
from certdash.rules.rechecks import rechecks
from certdash.rules.types import Finding

Scope = ProbeSchedule.Scope


def load_probes(cluster: Cluster, cache: content.CertificateCache, rows: Q) -> dict[int, Probe]:
    """By their rows' ids."""
    found = cluster.probes.filter(rows).order_by("pk").values_list("pk", "bundle", "details_json")
    bundles = cache.bundles({bundle for _, bundle, _ in found if bundle})
    decode = msgspec.json.Decoder(Probe).decode
    return {
        pk: replace(decode(details), certificates=bundles.get(bundle, ()))
        for pk, bundle, details in found
    }


def save_probes(
    cluster: Cluster,
    snapshot: Snapshot,
    fresh: Sequence[Probe],
    rows: Q,
    is_current: Callable[[str], bool],
) -> bool:
    """Replaces `rows` in the namespaces that are current. Returns whether findings may change."""
    cache = content.CertificateCache(c for probe in fresh for c in probe.certificates)
    with transaction.atomic():
        # This takes the cluster's row lock, so that two jobs do not both add their rows.
        own = Cluster.objects.filter(pk=cluster.pk)
        own.update(revision=F("revision"))
        stored = load_probes(cluster, cache, rows)
        old = {pk: probe for pk, probe in stored.items() if is_current(probe.namespace)}
        new = with_last_seen(old.values(), [p for p in fresh if is_current(p.namespace)])
        content.save_bundles(probe.certificates for probe in new)
        for batch in batches(old):
            ProbeResult.objects.filter(pk__in=batch).delete()
        insert([result_row(cluster, probe) for probe in new])
        differing = set(map(outcome, old.values())) ^ set(map(outcome, new))
        concerned = {probe.namespace for probe, _ in differing}
        concerned |= about_a_change(old.values(), snapshot)
        if concerned:
            own.update(revision=F("revision") + 1)
            journal.note(cluster, concerned)
    return bool(concerned)


def outcome(probe: Probe) -> tuple[Probe, bool]:
    timeless = replace(probe, checked_at=None, served_at=None)
    return timeless, probe.purpose == "listed" and probe.keeps_failing


def about_a_change(old: Iterable[Probe], snapshot: Snapshot) -> set[str]:
    """The namespaces in which the same answer means more, now that the kubelet has had its time."""
    changed: dict[str, dt.datetime] = {}
    for location in snapshot.locations:
        if location.earlier and (at := location.changed_before):
            for namespace in {
                location.ref.namespace,
                *(c.ref.namespace for c in location.consumers),
            }:
                changed[namespace] = max(at, changed.get(namespace, at))
    return {
        probe.namespace
        for probe in old
        for namespace in (probe.namespace, *([""] if probe.purpose == "webhook" else []))
        if probe.served_at and not probe.error and namespace in changed
        if probe.served_at < changed[namespace] + RELOAD_GRACE
    }


def result_row(cluster: Cluster, probe: Probe) -> ProbeResult:
    return ProbeResult(
        cluster_id=cluster.pk,
        namespace=probe.namespace,
        purpose=probe.purpose,
        name=probe.ref.name,
        server_name=probe.server_name,
        bundle_id=content.bundle_digest(probe.certificates),
        expires_at=min((each.not_after for each in probe.certificates), default=None),
        details_json=msgspec.json.encode(replace(probe, certificates=())).decode(),
    )


def schedule_rechecks(
    cluster: Cluster, snapshot: Snapshot, findings: Iterable[Finding], fresh: Snapshot | None
) -> None:
    """`fresh` is the read behind the snapshot, if there was one, and knows which pods run."""
    schedules = cluster.probe_schedules.all()
    if len(namespaces := namespaces_in(snapshot)) <= BATCH:
        schedules = schedules.filter(scope__in=Scope.values, namespace__in=namespaces)
    rows = {(row.scope, row.namespace): row for row in schedules}
    whole = rows.get((Scope.CLUSTER, ""))
    if whole is None:
        make_due(cluster, Scope.CLUSTER, "", cluster.added_at)
    since = (whole and whole.checked_at) or cluster.added_at
    unread = Unread(fresh.gaps if fresh else ())

    def checked_at(namespace: str) -> dt.datetime:
        row = rows.get((Scope.NAMESPACE, namespace))
        return max(since, row.checked_at) if row and row.checked_at else since

    def is_gone(pod: Ref) -> bool:
        is_seen = not cluster.namespaces or pod.namespace in cluster.namespaces
        if fresh is None or pod in unread or not is_seen:
            return False
        return pod.name not in fresh.running.get(pod.namespace, ())

    next_round = whole.due_at if whole and whole.checked_at and not whole.lease else None
    for namespace, due in rechecks(snapshot, findings, is_gone, checked_at).items():
        row = rows.get((Scope.NAMESPACE, namespace))
        is_known = row and row.due_at and row.due_at <= due
        if not is_known and not (next_round and next_round + RELOAD_GRACE < due):
            make_due(cluster, Scope.NAMESPACE, namespace, due)


def namespaces_in(snapshot: Snapshot) -> set[str]:
    """Those that may get a recheck, and the cluster's own."""
    found = {"", *(each.service.namespace for each in snapshot.endpoints)}
    found.update(probe.namespace for probe in snapshot.probes)
    for location in snapshot.locations:
        found.update([location.ref.namespace, *[c.ref.namespace for c in location.consumers]])
        if len(found) > BATCH:
            break
    return found


def make_due(cluster: Cluster, scope: str, namespace: str, due: dt.datetime) -> bool:
    """Returns whether that is sooner than it was due already."""
    row, is_new = ProbeSchedule.objects.get_or_create(
        cluster=cluster, scope=scope, namespace=namespace, defaults={"due_at": due}
    )
    later = ProbeSchedule.objects.filter(Q(due_at=None) | Q(due_at__gt=due), pk=row.pk)
    return is_new or bool(later.update(due_at=due))
