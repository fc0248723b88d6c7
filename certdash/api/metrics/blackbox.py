"""The TLS series of blackbox_exporter, under its names."""

from collections.abc import Iterator

from django.db.models import Q, QuerySet

from certdash.api.metrics.exposition import Gauge, labels
from certdash.inventory.models import ProbeResult
from certdash.probes.addresses import Address


def families(results: QuerySet[ProbeResult]) -> Iterator[Gauge]:
    expiries: dict[str, int] = {}
    successes: dict[str, int] = {}
    rows = results.filter(Q(bundle__isnull=False) | Q(purpose="listed"))
    rows = rows.exclude(purpose="kubeconfig").select_related("cluster")
    for row in rows.only("cluster__name", "expires_at", "details_json"):
        probe = row.details
        # A host's pods are its controller's, in another namespace, and count as one.
        is_host = probe.purpose == "host"
        ref = (probe.parent if is_host else None) or probe.ref
        host, port = (probe.server_name, probe.service_port) if is_host else (ref.name, probe.port)
        written = labels(
            instance=str(Address(host, port)),
            cluster=row.cluster.name,
            kind=ref.kind,
            namespace=ref.namespace,
            name=ref.name,
            server_name=probe.server_name,
        )
        if row.expires_at:
            end = int(row.expires_at.timestamp())
            expiries[written] = min(end, expiries.get(written, end))
        if probe.purpose == "listed":
            successes[written] = int(not probe.error)
    yield Gauge(
        "probe_ssl_earliest_cert_expiry",
        "The earliest expiry in the chain that was last served, in Unix time.",
        expiries.items(),
    )
    yield Gauge(
        "probe_success", "1 if a listed endpoint answered its last probe.", successes.items()
    )
