"""Finds or adds the row of a cluster that a command names."""

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from django.utils import timezone

from certdash.errors import CertdashError
from certdash.inventory.models import Cluster
from certdash.kube.kubeconfig import Context, kubeconfig_paths, resolve
from certdash.kube.targets import Target

# One address can lead to several clusters, told apart by these.
CONNECTION_FIELDS = ("proxy-url", "tls-server-name")


def origin_of(target: Target, context: str) -> dict[str, str]:
    if target.in_cluster:
        return {"source": Cluster.Source.IN_CLUSTER, "kubeconfig": "", "context": ""}
    paths = os.pathsep.join(map(str, kubeconfig_paths(target.kubeconfig)))
    return {"source": Cluster.Source.KUBECONFIG, "kubeconfig": paths, "context": context}


def find(context: Context, origin: dict[str, str]) -> Cluster | None:
    same_origin = Cluster.objects.filter(**origin)
    same_server = Cluster.objects.filter(server=context.server)
    return (
        (same_origin & same_server).first()
        or same_server.filter(name=context.name).first()
        or same_origin.first()
    )


def find_by_connection(context: Context) -> Cluster | None:
    """The cluster that other credentials already reach in the same way."""
    for cluster in Cluster.objects.filter(server=context.server):
        try:
            known = resolve(cluster.target()).cluster
        except CertdashError:
            return cluster  # its kubeconfig is on another machine
        if all(known.get(name) == context.cluster.get(name) for name in CONNECTION_FIELDS):
            return cluster
    return None


def create(context: Context, origin: dict[str, str]) -> Cluster:
    name = context.name[:150]
    if Cluster.objects.filter(name=name).exclude(server=context.server).exists():
        # Unrelated kubeconfigs often share a context name, such as "default".
        name = f"{name}@{urlsplit(context.server).netloc[:100]}"
    defaults = {"server": context.server, **origin}
    return Cluster.objects.get_or_create(name=name, defaults=defaults)[0]


def register(target: Target) -> Cluster:
    """The target's cluster, added if it is new.

    A known cluster keeps its credentials, so that one command run with an admin's kubeconfig
    does not hand that kubeconfig to the workers.
    """
    context = resolve(target)
    origin = origin_of(target, context.name)
    return find(context, origin) or find_by_connection(context) or create(context, origin)


def adopt(target: Target, namespaces: Sequence[str] | None = None) -> Cluster:
    """Have the workers scan the target's cluster now and from now on, with these credentials.

    An empty `namespaces` means all namespaces, and None leaves them as they were.
    """
    context = resolve(target)
    origin = origin_of(target, context.name)
    cluster = find(context, origin) or create(context, origin)
    scope = {} if namespaces is None else {"namespaces": sorted(set(namespaces))}
    Cluster.objects.filter(pk=cluster.pk).update(
        server=context.server, credentials="", scan_due_at=timezone.now(), **origin, **scope
    )
    cluster.refresh_from_db()
    return cluster
