"""The admins' list of other endpoints, for the page and the API alike."""

from collections.abc import Sequence

from django.db import IntegrityError, transaction
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access
from certdash.discovery.names import check_namespace
from certdash.errors import UsageError
from certdash.inventory.models import Cluster, ListedEndpoint, ProbeResult, ProbeSchedule
from certdash.inventory.probing import request_probes
from certdash.probes.addresses import HOST_NAME, parse_address, parse_ip, refusal
from certdash.probes.rounds import Listed

MOST_IN_A_CLUSTER = 5000
LISTED = ProbeSchedule.Scope.LISTED


def draft(
    cluster: Cluster, address: str, namespace: str = "", server_name: str = ""
) -> ListedEndpoint:
    """A checked row that is not yet saved."""
    host, port, starttls = parse_address(address)
    if parse_ip(host) and (reason := refusal(host, allow_loopback=True)):
        raise UsageError(f"{host} cannot be probed, because {reason}.")
    if server_name and not HOST_NAME.fullmatch(server_name):
        raise UsageError("The server name must be a host name, such as shop.example.com.")
    return ListedEndpoint(
        cluster=cluster,
        namespace=namespace and check_namespace(namespace),
        host=host,
        port=port,
        starttls=starttls,
        server_name="" if server_name.lower() == host else server_name.lower(),
    )


@transaction.atomic
def add(
    access: Access, cluster: Cluster, address: str, namespace: str = "", server_name: str = ""
) -> ListedEndpoint:
    """Only for an admin of everything, since it makes the server connect wherever it says."""
    access.require_admin()
    endpoint = draft(cluster, address, namespace, server_name)
    if cluster.listed_endpoints.count() >= MOST_IN_A_CLUSTER:
        raise UsageError(f"Cluster {cluster} already has {MOST_IN_A_CLUSTER:,} listed endpoints.")
    try:
        endpoint.save()
    except IntegrityError:
        raise UsageError(f"{endpoint} is already listed there.") from None
    changed(access, endpoint, "endpoint.added")
    return endpoint


@transaction.atomic
def remove(access: Access, endpoint: ListedEndpoint) -> None:
    access.require_admin()
    endpoint.delete()
    changed(access, endpoint, "endpoint.removed")


def changed(access: Access, endpoint: ListedEndpoint, action: str) -> None:
    cluster, detail = endpoint.cluster, {"server_name": endpoint.server_name}
    audit.record(
        access.actor,
        action,
        cluster=cluster.name,
        namespace=endpoint.namespace,
        target=str(endpoint),
        **detail,
    )
    ProbeSchedule.objects.update_or_create(
        cluster=cluster, scope=LISTED, namespace="", defaults={"due_at": timezone.now()}
    )


def check_all(access: Access) -> None:
    access.require_admin()
    for cluster in Cluster.objects.filter(listed_endpoints__isnull=False).distinct():
        if request_probes(cluster, LISTED)[1]:
            audit.record(access.actor, "probe.requested", cluster=cluster.name)


def with_results(
    endpoints: Sequence[ListedEndpoint],
) -> list[tuple[ListedEndpoint, ProbeResult | None]]:
    rows = ProbeResult.objects.filter(purpose="listed", name__in={e.host for e in endpoints})
    found = {(r.cluster_id, r.details.ref, r.details.port, r.server_name): r for r in rows}
    probes = ((e, Listed(e.address, e.server_name, e.namespace).probe) for e in endpoints)
    return [(e, found.get((e.cluster_id, p.ref, p.port, p.server_name))) for e, p in probes]
