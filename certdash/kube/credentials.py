"""Turns a kubeconfig context into a connection pool and the headers that sign requests."""

import base64
import os
import ssl
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from certdash.kube.errors import KubeconfigError
from certdash.kube.kubeconfig import Context, Json
from certdash.kube.plugins import Credential, run_plugin
from certdash.kube.proxies import is_loopback, proxy_for

# The kubelet replaces a ServiceAccount's token file well before the token expires.
TOKEN_FILE_SECONDS = 60
EXPIRY_MARGIN = 10
CONNECTIONS = 64
STORED_LOGINS = ("token", "tokenFile", "username")
IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")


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
        # A cluster's own proxy is never bypassed by the environment's NO_PROXY.
        proxy = context.cluster.get("proxy-url") or proxy_for(context.server)
        # kubectl has the proxy resolve the name, which is often private. Python says socks5h.
        configuration.proxy = str(proxy).replace("socks5://", "socks5h://", 1) if proxy else None
        configuration.no_proxy = ""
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
    try:
        stored = inline_or_file(context, user, "tokenFile").decode(errors="replace")
    except KubeconfigError:
        if not user.get("token"):
            raise
        stored = ""
    return (stored or str(user.get("token") or "")).strip()


def signing_headers(context: Context, token: str) -> urllib3.HTTPHeaderDict:
    user = context.user
    headers = urllib3.HTTPHeaderDict({"User-Agent": "certdash", "Accept": "application/json"})
    if token:
        headers["Authorization"] = f"Bearer {token}"
    elif user.get("username"):
        headers.update(
            urllib3.make_headers(basic_auth=f"{user['username']}:{user.get('password') or ''}")
        )
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise KubeconfigError(
            f"The token of cluster {context.name} holds a line break or another stray character."
        )
    for header, value in impersonation(context):
        if not value.isprintable():
            raise KubeconfigError(
                f"The user that cluster {context.name} impersonates has a stray character."
            )
        headers.add(header, value.encode().decode("latin-1"))  # so that it is sent as UTF-8
    return headers


def impersonation(context: Context) -> list[tuple[str, str]]:
    """Leaving one out could act with more rights than the kubeconfig asks for."""
    user = context.user
    headers = [("Impersonate-Group", group) for group in user.get("as-groups") or []]
    if user.get("as-uid"):
        headers.append(("Impersonate-Uid", str(user["as-uid"])))
    for key, values in (user.get("as-user-extra") or {}).items():
        name = quote(key, safe="!#$&'*+^`|")
        headers += [(f"Impersonate-Extra-{name}", value) for value in values or []]
    if user.get("as"):
        return [("Impersonate-User", str(user["as"])), *headers]
    if headers:
        raise KubeconfigError(
            f"Cluster {context.name} sets as-groups, as-uid or as-user-extra, but no user in `as`."
        )
    return []


def uses_plugin(user: Json) -> bool:
    """As in kubectl, credentials that the kubeconfig itself gives come first."""
    has_pair = all(
        user.get(name) or user.get(f"{name}-data") for name in ("client-certificate", "client-key")
    )
    return bool(user.get("exec")) and not has_pair and not any(map(user.get, STORED_LOGINS))


def is_exposed(context: Context) -> bool:
    """Whether requests would leave this machine unencrypted."""
    server = urlsplit(context.server)
    is_local = is_loopback(server.hostname or "") and not context.cluster.get("proxy-url")
    return server.scheme != "https" and not is_local


def open_session(context: Context) -> Session:
    if is_exposed(context):  # kubectl then keeps only the impersonation
        user = {name: value for name, value in context.user.items() if name in IMPERSONATION}
        context = replace(context, user=user)
    issued = Credential()
    if uses_plugin(context.user):
        issued = run_plugin(context, cluster_authority(context))
    good_until = float("inf")
    if issued.expiration_timestamp:
        good_until = issued.expiration_timestamp.timestamp() - EXPIRY_MARGIN
    elif context.user.get("tokenFile"):
        good_until = time.time() + TOKEN_FILE_SECONDS
    headers = signing_headers(context, issued.token or bearer_token(context))
    return Session(connection_pool(context, tls_context(context, issued)), headers, good_until)
