"""Runs a kubeconfig's exec plugin (EKS, GKE, AKS).

The kubernetes library's own runner has no timeout, and carries on unauthenticated after a failure.
"""

import base64
import datetime as dt
import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress

import msgspec

from certdash.kube.errors import Unauthorized, one_line
from certdash.kube.kubeconfig import Context, Json

PLUGIN_SECONDS = 30.0
EXEC_EXTENSION = "client.authentication.k8s.io/exec"
CLUSTER_INFO = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "proxy-url",
    "disable-compression",
)
TOKEN_LIKE = re.compile(r"[\w+/=.-]{48,}")
# Cloud command lines are large, so fifty do not start at once. One that hangs frees its slot,
# and next time uses a separate semaphore, so that it delays no healthy cluster.
START_SECONDS = 3.0
_starting = threading.Semaphore(8)
_starting_again = threading.Semaphore(8)
_hung: set[tuple[str, str]] = set()


class Variable(msgspec.Struct):
    name: str
    value: str


class Plugin(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[Variable] | None = None
    provide_cluster_info: bool | None = None
    install_hint: str | None = None


class Credential(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: dt.datetime | None = None


class ExecCredential(msgspec.Struct):
    status: Credential


def exec_info(plugin: Plugin, cluster: Json, authority: bytes) -> str:
    spec: Json = {"interactive": False}
    if plugin.provide_cluster_info:
        spec["cluster"] = {name: cluster[name] for name in CLUSTER_INFO if cluster.get(name)}
        if authority:  # a plugin gets the content, even where the kubeconfig names a file
            spec["cluster"]["certificate-authority-data"] = base64.b64encode(authority).decode()
        for extension in cluster.get("extensions") or []:
            if extension.get("name") == EXEC_EXTENSION:
                spec["cluster"]["config"] = extension.get("extension")
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return json.dumps(info, default=str)


def _finished(
    context: Context, command: list[str], env: dict[str, str]
) -> subprocess.CompletedProcess[bytes]:
    cluster = (context.name, context.server)
    with _starting_again if cluster in _hung else _starting:
        process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        deadline = time.monotonic() + PLUGIN_SECONDS
        with suppress(subprocess.TimeoutExpired):
            process.wait(min(START_SECONDS, PLUGIN_SECONDS))
    with process:
        try:
            output, problem = process.communicate(timeout=max(deadline - time.monotonic(), 0.1))
        except subprocess.TimeoutExpired:
            _hung.add(cluster)
            with suppress(ProcessLookupError):  # it has ended, but a daemon holds its output open
                os.killpg(process.pid, signal.SIGKILL)
            raise
    _hung.discard(cluster)
    return subprocess.CompletedProcess(command, process.returncode, output, problem)


def run_plugin(context: Context, authority: bytes) -> Credential:
    def failure(fault: str) -> Unauthorized:
        return Unauthorized(f"The credential plugin of cluster {context.name} {fault}.")

    try:
        plugin = msgspec.convert(context.user["exec"], Plugin)
    except msgspec.ValidationError as error:
        raise failure(f"is misconfigured ({error})") from None
    variables = {variable.name: variable.value for variable in plugin.env or []}
    variables["KUBERNETES_EXEC_INFO"] = exec_info(plugin, context.cluster, authority)
    command = [plugin.command, *(plugin.args or [])]
    try:
        process = _finished(context, command, {**os.environ, **variables})
    except OSError as error:
        hint = f". {one_line(plugin.install_hint).rstrip('.')}" if plugin.install_hint else ""
        raise failure(f"cannot be run ({plugin.command}: {error.strerror}){hint}") from None
    except subprocess.TimeoutExpired:
        raise failure(f"did not finish within {PLUGIN_SECONDS:g} s") from None
    if process.returncode:
        said = one_line(TOKEN_LIKE.sub("[left out]", process.stderr.decode(errors="replace")))
        raise failure(f"exited with status {process.returncode}{said and ': '}{said.rstrip('.')}")
    try:
        credential = msgspec.json.decode(process.stdout, type=ExecCredential).status
    except (msgspec.DecodeError, UnicodeError):
        raise failure("printed something other than an ExecCredential") from None
    if bool(credential.client_certificate_data) != bool(credential.client_key_data):
        raise failure("returned only one of a client certificate and its key")
    if not credential.token and not credential.client_key_data:
        raise failure("returned neither a token nor a client certificate")
    return credential
