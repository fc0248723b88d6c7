"""What Flux and Argo CD apply, and from where, according to their own resources.

Tenants can write these, so an address in them is only compared or suggested, and never contacted.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from certdash.discovery.objects import Json, nodes, text, texts
from certdash.discovery.resources import api_path
from certdash.discovery.snapshot import Ref
from certdash.gitops.trees import Root
from certdash.kube.client import Client
from certdash.kube.errors import Forbidden

ADDRESS = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?:[^@/]*@)?(?P<host>[\w.-]+)(?P<port>:\d+(?=/))?[:/](?P<path>.+)"
)
IN_CLUSTER = ("https://kubernetes.default.svc", "in-cluster")


class Deployment(NamedTuple):
    by: Ref
    url: str  # as https, without any credentials
    branch: str
    root: Root


def web_address(url: str) -> str:
    """A guess for an SSH address, whose port is not the web server's."""
    if not (found := ADDRESS.fullmatch(url.strip())):
        return ""
    is_web = found["scheme"] in ("http", "https")
    scheme, port = (found["scheme"], found["port"] or "") if is_web else ("https", "")
    return f"{scheme}://{found['host']}{port}/{found['path'].strip('/').removesuffix('.git')}"


def is_same_repository(one: str, other: str) -> bool:
    """By owner and name, since a cluster often knows the server by another address."""
    return one.lower().split("/")[-2:] == other.lower().split("/")[-2:]


def deployments(client: Client) -> list[Deployment]:
    return [each for each in (*flux(client), *argo_cd(client)) if each.url]


def listed(client: Client, group: str, plural: str) -> list[Json]:
    with suppress(Forbidden):
        found = client.find(api_path(group))
        for version in [text(found, "preferredVersion.version")] if found else ():
            served = nodes(client.find(api_path(group, version)), "resources")
            if any(each.get("name") == plural for each in served):
                return list(client.items(api_path(group, version, plural)))
    return []


def ref_of(kind: str, item: Json) -> Ref:
    return Ref(kind, text(item, "metadata.namespace"), text(item, "metadata.name"))


def folder(path: str) -> str:
    return posixpath.normpath(path.lstrip("/"))


def flux(client: Client) -> Iterator[Deployment]:
    repositories = listed(client, "source.toolkit.fluxcd.io", "gitrepositories")
    sources = {ref_of("GitRepository", each): each for each in repositories}
    for item in listed(client, "kustomize.toolkit.fluxcd.io", "kustomizations"):
        namespace = text(item, "spec.sourceRef.namespace", "metadata.namespace")
        named = Ref(text(item, "spec.sourceRef.kind"), namespace, text(item, "spec.sourceRef.name"))
        if (source := sources.get(named)) and not nodes(item, "spec.kubeConfig"):
            root = Root(folder(text(item, "spec.path")), text(item, "spec.targetNamespace"))
            root = root.within(nodes(item, "spec"))
            url, branch = web_address(text(source, "spec.url")), text(source, "spec.ref.branch")
            yield Deployment(ref_of("Kustomization", item), url, branch, root)


def argo_cd(client: Client) -> Iterator[Deployment]:
    for item in listed(client, "argoproj.io", "applications"):
        if text(item, "spec.destination.server", "spec.destination.name") not in IN_CLUSTER:
            continue
        for source in nodes(item, "spec.sources") or nodes(item, "spec.source"):
            if path := text(source, "path"):
                default = text(item, "spec.destination.namespace")
                root = Root(folder(path), "", default).within(nodes(source, "kustomize"))
                branch = text(source, "targetRevision").removesuffix("HEAD")
                url = web_address(text(source, "repoURL"))
                yield Deployment(ref_of("Application", item), url, branch, root)


def is_replaced_on_sync(client: Client, ref: Ref) -> bool:
    """Argo CD then drops each annotation that the manifest lacks."""
    return any(
        ref == Ref(text(each, "kind"), text(each, "namespace"), text(each, "name"))
        for item in listed(client, "argoproj.io", "applications")
        if "Replace=true" in texts(item, "spec.syncPolicy.syncOptions")
        for each in nodes(item, "status.resources")
    )
