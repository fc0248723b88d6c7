"""What can go wrong with a cluster, each as one sentence that names the cause."""

import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from urllib3 import exceptions as transport

from certdash.errors import CertdashError

# The API server quotes what it rejects, which for a Secret is its data.
QUOTED_CONTENT = re.compile(r"Invalid value.*|(?:\{|map\[|-----).*|[A-Za-z0-9+/]{64,}=*", re.DOTALL)
LONGEST_REASON = 400


class KubeError(CertdashError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class KubeconfigError(KubeError):
    pass


class MissingKubeconfig(KubeconfigError):
    flag_hint = "Name one with --kubeconfig, or use --in-cluster inside a pod."


class Unreachable(KubeError):
    """No answer came, so a write may or may not have been applied."""


class Unauthorized(KubeError):
    pass


class Forbidden(KubeError):
    pass


class NotFound(KubeError):
    pass


class Conflict(KubeError):
    pass


class Expired(KubeError):
    """A continue token or resource version is too old; list again."""


class Status(msgspec.Struct):
    message: str = ""


REFUSALS: dict[int, tuple[type[KubeError], str]] = {
    401: (Unauthorized, "rejected the credentials"),
    403: (Forbidden, "denied access"),
    404: (NotFound, "has no such object"),
    409: (Conflict, "reports a conflict"),
    410: (Expired, "no longer has that version"),
    429: (KubeError, "is still throttling requests"),
}


@contextmanager
def redacting(cluster: str, wanted: bool) -> Iterator[None]:
    """Hides why credentials do not load: that names paths and contexts, and quotes plugins."""
    try:
        yield
    except KubeError as error:
        if not wanted:
            raise
        raise type(error)(
            f"The server's kubeconfig gives no usable credentials for cluster {cluster}. "
            "After the next scan, an admin can see why on the cluster's page."
        ) from None


def one_line(text: str) -> str:
    return "".join(c for c in " ".join(text.split()) if c.isprintable())[:LONGEST_REASON]


def refusal(cluster: str, status: int, body: bytes, is_exposed: bool = False) -> KubeError:
    error, outcome = REFUSALS.get(status, (KubeError, "refused the request"))
    try:
        message = msgspec.json.decode(body, type=Status).message
    except (msgspec.DecodeError, UnicodeError):
        message = ""
    reason = one_line(QUOTED_CONTENT.sub("[value left out]", message)).rstrip(".")
    if is_exposed and (status == 401 or "system:anonymous" in reason):
        outcome, reason = "wants credentials", "none are sent over http, so use an https address"
    elif status == 401:
        reason = "they are wrong or have expired"
    return error(f"Cluster {cluster} {outcome} (HTTP {status}){reason and ': '}{reason}.", status)


def denied_resource(reason: str) -> str:
    """What RBAC did not let certdash list, if that is what a stored `refusal` says."""
    found = re.search(r'\(HTTP 403\).* cannot (?:list|watch) resource "([^"]+)"', reason)
    return found[1] if found else ""


def unreachable(cluster: str, server: str, error: BaseException) -> Unreachable:
    return Unreachable(f"Cluster {cluster} at {server} cannot be reached: {cause_of(error)}.")


def cause_of(error: BaseException) -> str:
    if isinstance(error, transport.ProxyError):
        return f"its proxy failed ({cause_of(error.original_error)})"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its TLS certificate does not verify ({error.verify_message.rstrip('.')})"
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason})"
    if isinstance(error, socket.gaierror):
        return "its host name does not resolve"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, OSError):
        return (error.strerror or one_line(str(error))).lower()
    inner = [cause for cause in (error.__cause__, *error.args) if isinstance(cause, Exception)]
    return cause_of(inner[0]) if inner else "the connection broke"
