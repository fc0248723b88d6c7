"""Addresses of the pages about one thing."""

from urllib.parse import urlencode

from django.urls import reverse

from certdash.discovery.snapshot import Ref


def workload_url(cluster_id: int, ref: Ref) -> str:
    # In the query, since an owner reference may give any text at all as a kind or name.
    fields = {"cluster": cluster_id, "kind": ref.kind, "namespace": ref.namespace, "name": ref.name}
    return f"{reverse('inventory:workload')}?{urlencode(fields)}"


def inventory_url(**filters: str) -> str:
    return f"{reverse('inventory:list')}?{urlencode(filters)}"
