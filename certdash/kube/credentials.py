"""Turns a kubeconfig context into a connection pool and the headers that sign requests."""

import base64
import os
import ssl
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from certdash.kube.errors import KubeconfigError
from certdash.kube.kubeconfig import Context, Json
from certdash.kube.plugins import Credential, run_plugin

# The kubelet replaces a ServiceAccount's token file well before the token expires.
TOKEN_FILE_SECONDS = 60
EXPIRY_MARGIN = 10
CONNECTIONS = 64
LOOPBACK = "localhost,127.0.0.0/8,::1"


@dataclass(frozen=True)
class Session:
    pool: urllib3.PoolManager
    headers: urllib3.HTTPHeaderDict = field(repr=False)
    good_until: float


def inline_or_file(context: Context, entry: Json, name: str) -> bytes:
    """A field that a kubeconfig gives either inline, as `<name>-data`, or as a path."""
    try:
        if inline := entry.get(f"{name}-data"):
            return base64.b64decode(str(inline))
        return Path(entry[name]).read_bytes() if entry.get(name) else b""
    except ValueError:
        raise KubeconfigError(f"The {name}-data of cluster {context.name} is not base64.") from None
    except OSError as error:
        raise KubeconfigError(
            f"The {name} of cluster {context.name} cannot be read "
            f"({entry[name]}: {error.strerror})."
        ) from None


def cluster_authority(context: Context) -> bytes:
    return inline_or_file(context, context.cluster, "certificate-authority")


def tls_context(context: Context, issued: Credential) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it refuses CAs that lack key identifiers.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if context.cluster.get("insecure-skip-tls-verify") is True:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    elif authority := cluster_authority(context):
        try:
            tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise KubeconfigError(
                f"The certificate authority of cluster {context.name} is not a PEM certificate."
            ) from None
    else:
        tls.load_default_certs()

    certificate = (issued.client_certificate_data or "").encode()
    certificate = certificate or inline_or_file(context, context.user, "client-certificate")
    key = (issued.client_key_data or "").encode() or inline_or_file(
        context, context.user, "client-key"
    )
    if certificate:
        # OpenSSL loads keys only by path. This file has no name, so a crash leaves nothing behind.
        with tempfile.TemporaryFile() as pair:
            os.pwrite(pair.fileno(), certificate + b"\n" + key, 0)
            try:
                tls.load_cert_chain(f"/dev/fd/{pair.fileno()}", password="")
            except ssl.SSLError:
                raise KubeconfigError(
                    f"The client certificate and key of cluster {context.name} are not valid PEM, "
                    "or do not match."
                ) from None
    return tls


def connection_pool(context: Context, tls: ssl.SSLContext) -> urllib3.PoolManager:
    configuration = Configuration(host=context.server, connection_pool_maxsize=CONNECTIONS)
    configuration.keep_alive = True
    configuration.verify_ssl = tls.verify_mode != ssl.CERT_NONE
    configuration.tls_server_name = context.cluster.get("tls-server-name")
    try:
        if proxy := context.cluster.get("proxy-url"):
            # A cluster's own proxy is never bypassed by the environment's NO_PROXY.
            configuration.proxy, configuration.no_proxy = str(proxy), ""
        else:
            # As in kubectl, so that kind, minikube and the demo work behind HTTPS_PROXY.
            configuration.no_proxy = f"{configuration.no_proxy or ''},{LOOPBACK}"
        if configuration.proxy:
            # kubectl has the proxy resolve the name, which is often private. Python says socks5h.
            configuration.proxy = configuration.proxy.replace("socks5://", "socks5h://", 1)
        if login := urllib3.util.parse_url(configuration.proxy or "").auth:
            configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=unquote(login))
        pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
    except (ValueError, ImportError):
        raise KubeconfigError(
            f"The proxy of cluster {context.name} is not an http, https or socks5 address."
        ) from None
    pool.connection_pool_kw["ssl_context"] = tls
    return pool


def bearer_token(context: Context) -> str:
    user = context.user
    if provider := user.get("auth-provider"):
        if token := (provider.get("config") or {}).get("id-token"):
            return str(token)
        raise KubeconfigError(
            f"Cluster {context.name} uses an auth-provider, which Kubernetes has retired; "
            "switch its kubeconfig to an exec plugin."
        )
    stored = inline_or_file(context, user, "tokenFile").decode(errors="replace")
    return (stored or str(user.get("token") or "")).strip()


def signing_headers(context: Context, token: str) -> urllib3.HTTPHeaderDict:
    user = context.user
    headers = urllib3.HTTPHeaderDict({"User-Agent": "certdash", "Accept": "application/json"})
    if token:
        headers["Authorization"] = f"Bearer {token}"
    elif user.get("username"):
        headers.update(
            urllib3.make_headers(basic_auth=f"{user['username']}:{user.get('password')}")
        )
    # Ignoring these would act with more rights than the kubeconfig asks for.
    for name, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(name):
            headers[header] = str(user[name])
    for group in user.get("as-groups") or []:
        headers.add("Impersonate-Group", str(group))
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise KubeconfigError(
            f"The token of cluster {context.name} holds a line break or another stray character."
        )
    return headers


def open_session(context: Context) -> Session:
    issued = run_plugin(context) if context.user.get("exec") else Credential()
    good_until = float("inf")
    if issued.expiration_timestamp:
        good_until = issued.expiration_timestamp.timestamp() - EXPIRY_MARGIN
    elif context.user.get("tokenFile"):
        good_until = time.time() + TOKEN_FILE_SECONDS
    headers = signing_headers(context, issued.token or bearer_token(context))
    return Session(connection_pool(context, tls_context(context, issued)), headers, good_until)
