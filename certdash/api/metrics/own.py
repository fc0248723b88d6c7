"""certdash's own series: effective expiry, findings, scans and the outbox."""

from collections import Counter
from collections.abc import Iterator

from django.db.models import Count, QuerySet
from django.utils import timezone

from certdash.accounts.access import Access
from certdash.alerts.models import AffectedObject, Alert
from certdash.api.metrics.exposition import Gauge, labels
from certdash.inventory.models import Cluster, Finding, Location, Severity
from certdash.inventory.models.findings import STATUS_NAMES
from certdash.inventory.queries import periods

LABELS = ("kind", "namespace", "name", "key", "renewal")


def expiry(locations: QuerySet[Location]) -> Gauge:
    rows = locations.exclude(expires_at=None).values_list("expires_at", "cluster__name", *LABELS)
    samples = (
        (labels(cluster=cluster, **dict(zip(LABELS, values, strict=True))), int(end.timestamp()))
        for end, cluster, *values in rows
    )
    meaning = "When the certificate expires, or a CA in its chain if that is earlier."
    return Gauge("certdash_location_expiry_timestamp_seconds", meaning, samples)


def unknown_expiry(locations: QuerySet[Location]) -> Gauge:
    """Without a series of their own, these would satisfy every rule on expiry."""
    rows = locations.filter(periods.UNKNOWN).values_list("cluster__name", *LABELS)
    samples = (
        (labels(cluster=cluster, **dict(zip(LABELS, values, strict=True))), 1)
        for cluster, *values in rows
    )
    meaning = "1 for a locked keystore or an unreadable value, whose expiry is unknown."
    return Gauge("certdash_location_expiry_unknown", meaning, samples)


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
