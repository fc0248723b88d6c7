"""What a person does to a cluster, from a page or through the API. Each is audited."""

from django.db import transaction

from certdash.accounts import audit
from certdash.accounts.access import Access
from certdash.inventory.jobs import request_scan
from certdash.inventory.models import Cluster


def ask_for_scan(access: Access, cluster: Cluster) -> None:
    request_scan(cluster)
    audit.record(access.actor, "scan.requested", cluster=cluster.name)


@transaction.atomic
def remove_cluster(access: Access, cluster: Cluster) -> None:
    """Raises ProtectedError while the cluster has an unfinished rotation."""
    cluster.delete()
    audit.record(access.actor, "cluster.removed", cluster=cluster.name)
