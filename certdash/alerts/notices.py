"""Alerts about an event, such as a failed rotation, that is not a finding."""

from certdash.alerts.models import Notice
from certdash.inventory.models import Cluster, Severity
from certdash.text import storable


def notify(
    key: str,
    *,
    cluster: Cluster | str | None,
    namespace: str = "",
    severity: Severity | str = Severity.CRITICAL,
    title: str,
    body: str = "",
    path: str = "",
) -> None:
    """Raise an alert, once for each `key`. It commits or rolls back with the caller's work."""
    Notice.objects.get_or_create(
        key=key,
        defaults={
            "cluster": str(cluster or ""),
            "namespace": namespace,
            "severity": Severity[severity.upper()] if isinstance(severity, str) else severity,
            "title": storable(title),
            "body": storable(body),
            "path": path,
        },
    )
