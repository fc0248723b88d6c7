"""certdash's own series: effective expiry, findings, scans and the outbox."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.db.models import Count, QuerySet
from django.utils import timezone

from certdash.accounts.access import Access
from certdash.alerts.models import AffectedObject, Alert
from certdash.api.metrics.exposition import Gauge, labels
from certdash.inventory.models import Cluster, Finding, Severity
from certdash.inventory.models.findings import STATUS_NAMES
from certdash.inventory.store.readmodel import UNKNOWN_EXPIRY


def expiry(locations: list[Any]) -> Iterator[Gauge]:
    known, unknown = [], []
    for row in locations:
        written = labels(
            cluster=row.cluster__name,
            kind=row.kind,
            namespace=row.namespace,
            name=row.name,
            key=row.key,
            renewal=row.renewal,
        )
        if row.expires_at:
            known.append((written, int(row.expires_at.timestamp())))
        if row.listing_key >= UNKNOWN_EXPIRY:
            unknown.append((written, 1))
    meaning = "When the certificate expires, or a CA in its chain if that is earlier."
    yield Gauge("certdash_location_expiry_timestamp_seconds", meaning, known)
    # Without a series of their own, these would satisfy every rule on expiry.
    meaning = "1 for a locked keystore or an unreadable value, whose expiry is unknown."
    yield Gauge("certdash_location_expiry_unknown", meaning, unknown)


def findings(rows: QuerySet[Finding]) -> Iterator[Gauge]:
    rows = rows.filter(resolved_at=None)
    groups = rows.values_list("cluster__name", "namespace", "code", "severity")
    samples = (
        (labels(cluster=name, namespace=ns, code=code, severity=STATUS_NAMES[level]), n)
        for name, ns, code, level, n in groups.annotate(Count("pk"))
    )
    yield Gauge("certdash_findings", "Open findings, snoozed ones included.", samples)

    active = rows.filter(severity__gt=Severity.INFO).exclude(snoozed_until__gt=timezone.now())
    counts: Counter[str] = Counter()
    deadlines: dict[str, int] = {}
    columns = ("cluster__name", "kind", "namespace", "name", "key", "code", "severity", "deadline")
    for cluster, kind, ns, name, key, code, level, deadline in active.values_list(*columns):
        where = labels(cluster=cluster, kind=kind, namespace=ns, name=name, key=key)
        written = f"{where},{labels(code=code, severity=STATUS_NAMES[level])}"
        counts[written] += 1
        if deadline:
            at = int(deadline.timestamp())
            deadlines[written] = min(at, deadlines.get(written, at))
    yield Gauge(
        "certdash_active_findings",
        "An object's open warnings and critical findings, unless they are snoozed.",
        counts.items(),
    )
    yield Gauge(
        "certdash_active_finding_deadline_timestamp_seconds",
        "When the first of those findings stops something from working, in Unix time.",
        deadlines.items(),
    )


def scans(rows: list[Cluster]) -> Iterator[Gauge]:
    clusters, now = [(labels(cluster=row.name), row) for row in rows], timezone.now()
    # A cluster that was never read still ages, so that a rule on age cannot stay silent about it.
    yield Gauge(
        "certdash_scan_age_seconds",
        "Time since the last complete or partial scan, or else since the cluster was added.",
        (
            (written, int((now - (row.last_good_scan_at or row.added_at)).total_seconds()))
            for written, row in clusters
        ),
    )
    yield Gauge(
        "certdash_scan_overdue",
        "1 if the cluster has missed three scans, so that its findings may be out of date.",
        ((written, int(row.is_overdue(now))) for written, row in clusters),
    )
    yield Gauge(
        "certdash_scan_complete",
        "1 if the last scan read everything.",
        ((written, int(row.scan_outcome == Cluster.Outcome.COMPLETE)) for written, row in clusters),
    )
    yield Gauge(
        "certdash_scan_duration_seconds",
        "How long the last scan took.",
        ((written, row.scan_seconds) for written, row in clusters if row.scan_seconds is not None),
    )


def outbox(access: Access) -> Gauge:
    unsent = Alert.objects.filter(state__in=Alert.UNSENT)
    if not access.sees_everything:
        places = AffectedObject.objects.filter(access.q(cluster="cluster"))
        unsent = unsent.filter(pk__in=places.values("alert"))
    depth = Counter(dict(unsent.values_list("state").annotate(Count("pk"))))
    return Gauge(
        "certdash_outbox_alerts",
        "Alerts that are waiting to be sent, or held back on purpose.",
        ((labels(state=state.value), depth[state]) for state in Alert.UNSENT),
    )
