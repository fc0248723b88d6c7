"""Finds one context in kubeconfig files, merged as kubectl merges them."""

import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
import yaml

from certdash.kube.errors import KubeconfigError, MissingKubeconfig, one_line
from certdash.kube.targets import Target

Json = dict[str, Any]

LARGEST_KUBECONFIG = 8 * 1024 * 1024
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
FIELD_TYPES: dict[str, Any] = {
    "as-groups": list[str],
    "as-user-extra": dict[str, list[str] | None],
    "auth-provider": dict,
    "exec": dict,
    "extensions": list[dict],
    "tls-server-name": Annotated[str, msgspec.Meta(pattern=r"\A([\w:-]{1,63}(\.|\Z))+\Z")],
}


@dataclass(frozen=True)
class Context:
    name: str
    cluster: Json = field(repr=False)
    user: Json = field(repr=False)
    namespace: str = "default"
    in_cluster: bool = False

    @property
    def server(self) -> str:
        address = str(self.cluster["server"]).strip().rstrip("/")
        return address if "://" in address else f"https://{address}"


def kubeconfig_paths(given: str | None) -> list[Path]:
    listed = given or os.environ.get("KUBECONFIG") or "~/.kube/config"
    return [Path(part).expanduser().absolute() for part in listed.split(os.pathsep) if part]


def parse_kubeconfig(content: bytes, source: str) -> Json:
    if len(content) > LARGEST_KUBECONFIG:
        raise KubeconfigError(f"{source} is over 8 MiB, too large for a kubeconfig.")
    try:
        document = yaml.safe_load(content) or {}
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        raise KubeconfigError(f"{source} is not valid YAML{where}.") from None
    if not isinstance(document, dict) or document.get("kind", "Config") != "Config":
        raise KubeconfigError(f"{source} is not a kubeconfig.")
    return document


# Fifty clusters may share one file, and each would parse the entries of them all.
_parse_once = lru_cache(maxsize=8)(parse_kubeconfig)


def named_entries(document: Json, section: str, source: str) -> dict[str, Json]:
    try:
        entries = document.get(section) or []
        named = {str(entry["name"]): {**(entry.get(SECTIONS[section]) or {})} for entry in entries}
        for entry in named.values():
            for name, value in entry.items():
                msgspec.convert(value or None, FIELD_TYPES.get(name, Any) | None)
        return named
    except (TypeError, KeyError, AttributeError, UnicodeError, msgspec.ValidationError):
        raise KubeconfigError(f"{source} has a malformed entry under {section}.") from None


def with_absolute_paths(entry: Json, folder: Path) -> Json:
    """A path in a kubeconfig is relative to that file, not to the working directory."""
    paths = {name: str(folder / str(entry[name])) for name in PATH_FIELDS if entry.get(name)}
    plugin = entry.get("exec")
    if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
        entry = entry | {"exec": plugin | {"command": str(folder / plugin["command"])}}
    return entry | paths


def read_documents(paths: list[Path]) -> dict[Path, Json]:
    documents = {}
    for path in paths:
        try:
            with path.open("rb") as file:
                content = file.read(LARGEST_KUBECONFIG + 1)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise KubeconfigError(
                f"The kubeconfig {path} cannot be read: {error.strerror}."
            ) from None
        documents[path] = _parse_once(content, f"The kubeconfig {path}")
    if not documents:
        raise MissingKubeconfig(f"The kubeconfig {' or '.join(map(str, paths))} does not exist.")
    return documents


def choose_context(documents: dict[Path, Json], wanted: str | None, source: str) -> Context:
    merged: dict[str, dict[str, Json]] = {section: {} for section in SECTIONS}
    for path, document in documents.items():
        wanted = wanted or str(document.get("current-context") or "")
        for section, entries in merged.items():
            for name, entry in named_entries(document, section, source).items():
                entries.setdefault(name, with_absolute_paths(entry, path.parent))

    contexts = merged["contexts"]
    if not contexts:
        raise KubeconfigError(f"{source} defines no context.")
    if not wanted or wanted not in contexts:
        fault = f"has no context {wanted!r}" if wanted else "sets no current context"
        raise KubeconfigError(f"{source} {fault}; choose one of: {one_line(', '.join(contexts))}.")

    def entry_for(section: str) -> Json:
        name = str(contexts[wanted].get(SECTIONS[section]) or "")
        if name not in merged[section] and (name or section == "clusters"):
            raise KubeconfigError(
                f"{source} does not define the {SECTIONS[section]} {name!r} of context {wanted!r}."
            )
        return merged[section].get(name, {})

    namespace = str(contexts[wanted].get("namespace") or "default")
    context = Context(one_line(wanted), entry_for("clusters"), entry_for("users"), namespace)
    if not context.cluster.get("server") or not is_server_address(context.server):
        raise KubeconfigError(f"{source} gives context {wanted!r} no valid server address.")
    return context


def is_server_address(address: str) -> bool:
    try:
        parts = urlsplit(address)
        plain = parts.port != 0 and not (parts.username or parts.query or parts.fragment)
    except ValueError:
        return False
    legible = address.isprintable() and " " not in address
    return plain and legible and parts.scheme in ("http", "https") and bool(parts.hostname)


def in_cluster_context() -> Context:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host:
        raise KubeconfigError(
            "--in-cluster works only inside a pod, and KUBERNETES_SERVICE_HOST is not set."
        )
    host = f"[{host}]" if ":" in host else host
    cluster = {
        "server": f"https://{host}:{os.environ.get('KUBERNETES_SERVICE_PORT', '443')}",
        "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
    }
    name = os.environ.get("CERTDASH_CLUSTER_NAME") or "in-cluster"
    own = SERVICE_ACCOUNT / "namespace"
    namespace = own.read_text().strip() if own.exists() else "default"
    return Context(name, cluster, {"tokenFile": str(SERVICE_ACCOUNT / "token")}, namespace, True)


def resolve(target: Target) -> Context:
    if target.in_cluster:
        return in_cluster_context()
    if target.document is not None:
        return choose_context({Path(): target.document}, target.context, "The kubeconfig")
    documents = read_documents(kubeconfig_paths(target.kubeconfig))
    source = f"The kubeconfig {' with '.join(map(str, documents))}"
    return choose_context(documents, target.context, source)
