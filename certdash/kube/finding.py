"""Reads one object in whichever version of its API the cluster serves."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from certdash.discovery.cert_manager import ISSUER_KINDS, read_issuer
from certdash.discovery.objects import Unstructured, nodes, text, texts
from certdash.discovery.resources import api_path, path_of, resource_of
from certdash.discovery.snapshot import Issuer, Ref
from certdash.kube.errors import NotFound

if TYPE_CHECKING:
    from certdash.kube.client import Client


def find_object(client: "Client", ref: Ref) -> dict[str, Any] | None:
    resource = resource_of(ref.kind)
    if (found := client.find(path_of(ref))) or not resource.optional:
        return found
    for version in texts(client.find(api_path(resource.group)), "versions.version"):
        path = api_path(resource.group, version, resource.plural, ref.namespace, ref.name)
        if version != resource.version and (found := client.find(path)):
            return found
    return None


class ServedKind(NamedTuple):
    kind: str  # with its group
    is_namespaced: bool
    where: tuple[str, str, str]  # its group, version and plural


def find_kind(client: "Client", name: str) -> ServedKind | None:
    """By Kind.group. Everyone may read the discovery documents."""
    kind, _, group = name.partition(".")
    for version in texts(client.find(api_path(group)), "versions.version"):
        for each in nodes(client.find(api_path(group, version)), "resources"):
            if text(each, "kind").lower() == kind.lower() and "/" not in each["name"]:
                where = group, version, each["name"]
                return ServedKind(f"{each['kind']}.{group}", bool(each.get("namespaced")), where)
    return None


def find_by_list(client: "Client", ref: Ref, path: str = "") -> dict[str, Any] | None:
    """With only the rights of a scan."""
    path = path or resource_of(ref.kind).path(ref.namespace)
    with suppress(NotFound):
        return next(client.items(path, fieldSelector=f"metadata.name={ref.name}"), None)
    return None


def find_issuer(client: "Client", ref: Ref) -> Issuer | None:
    path = ""
    if ref.kind not in ISSUER_KINDS:
        if (served := find_kind(client, ref.kind)) is None:
            return None
        path = api_path(*served.where, ref.namespace)
    if found := find_by_list(client, ref, path):
        return read_issuer(ref, msgspec.json.decode(msgspec.json.encode(found), type=Unstructured))
    return None


def path_to(found: dict[str, Any]) -> str:
    """Of an object that was read, in the version in which it was read."""
    group, _, version = found["apiVersion"].rpartition("/")
    metadata, plural = found["metadata"], resource_of(found["kind"]).plural
    return api_path(group, version, plural, metadata.get("namespace", ""), metadata["name"])
