"""Raw JSON requests to one cluster. A client shares nothing with another, and is thread-safe."""

import copy
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from time import sleep, time
from typing import Any, Literal
from urllib.parse import urlencode

import msgspec
import urllib3

from certdash.discovery.resources import NAMESPACES, api_path
from certdash.environment import whole_number
from certdash.kube import errors
from certdash.kube.credentials import (
    Session,
    cluster_authority,
    inline_or_file,
    is_exposed,
    open_session,
)
from certdash.kube.guards import check_guards
from certdash.kube.kubeconfig import Context, Json, resolve
from certdash.kube.targets import Target
from certdash.pki.certificates import Certificate
from certdash.pki.peers import sent_chain
from certdash.pki.reading import read_value

JSON = "application/json"
PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
FIELD_MANAGER = "certdash"
PAGE_SIZE = 500
LONGEST_HEAD = 4096
CONNECT_SECONDS = 10.0
READ_SECONDS = 30
# A reply that keeps trickling in is cut off after this many read timeouts.
SLOW_REPLY_FACTOR = 4
WATCH_SECONDS = 300
THROTTLED_TRIES = 6
LONGEST_RETRY_AFTER = 30
NAMESPACE_IN_PATH = re.compile(r"/namespaces/([^/]+)/")


class ListMeta(msgspec.Struct):
    next_page: str | None = msgspec.field(default=None, name="continue")


class Page(msgspec.Struct):
    metadata: ListMeta = msgspec.field(default_factory=ListMeta)


class Client:
    def __init__(
        self, context: Context, timeout: float = READ_SECONDS, redact_errors: bool = False
    ) -> None:
        self.name = context.name
        self.server = context.server
        self.namespace = context.namespace
        self.in_cluster = context.in_cluster
        self.timeout = timeout
        self._context, self._redact_errors = context, redact_errors
        self._session: Session | None = None
        self._session_lock = threading.Lock()
        self._streams: set[urllib3.BaseHTTPResponse] = set()

    @cached_property
    def cluster_cas(self) -> tuple[Certificate, ...]:
        """What the kubeconfig trusts for the API server itself."""
        with errors.redacting(self.name, self._redact_errors):
            return read_value(cluster_authority(self._context)).certificates

    def own_certificates(self) -> tuple[Certificate, ...]:
        """The kubeconfig's client certificate. One from an exec plugin is renewed by the plugin."""
        with errors.redacting(self.name, self._redact_errors):
            stored = inline_or_file(self._context, self._context.user, "client-certificate")
        return read_value(stored).certificates

    def server_certificates(self) -> tuple[Certificate, ...]:
        """What the API server sent on a connection that this client makes anyway."""
        with self.exchange("GET", "/version", {}, self.timeout) as reply:
            chain = sent_chain(getattr(reply.connection, "sock", None))
            reply.read(LONGEST_HEAD)
        return chain

    def with_timeout(self, seconds: float) -> "Client":
        """On the same connections, for requests that are not worth the usual wait."""
        quick = copy.copy(self)
        quick.timeout = min(seconds, self.timeout)
        return quick

    def get(self, path: str) -> Json:
        return self._decode(self.request("GET", path), dict)

    def find(self, path: str) -> Json | None:
        try:
            return self.get(path)
        except errors.NotFound:
            return None
        except errors.Forbidden:
            if self.has_lost_namespace(path):
                return None
            raise

    def has_lost_namespace(self, path: str) -> bool:
        """A deleted namespace takes its roles along, so its objects are forbidden, not absent."""
        if not (match := NAMESPACE_IN_PATH.search(path)):
            return False
        try:
            listed = self.items(NAMESPACES.path(), fieldSelector=f"metadata.name={match[1]}")
            found = [each["metadata"] for each in listed if each["metadata"]["name"] == match[1]]
        except errors.Forbidden:
            return False
        return not found or "deletionTimestamp" in found[0]

    def create(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        return self._write("POST", path, body, dry_run)

    def replace(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        return self._write("PUT", path, body, dry_run)

    def patch(
        self,
        path: str,
        body: Json,
        *,
        style: Literal["merge", "strategic"] = "merge",
        dry_run: bool = False,
        field_manager: str = FIELD_MANAGER,
    ) -> Json:
        return self._write("PATCH", path, body, dry_run, PATCH_TYPES[style], field_manager)

    def delete(self, path: str, options: Json | None = None) -> Json:
        return self._decode(self.request("DELETE", path, body=options or {}), dict)

    def can(
        self, verb: str, group: str, resource: str, namespace: str = "", name: str = ""
    ) -> bool:
        """Whether the cluster would allow it; `resource` may be "certificates/status"."""
        resource, _, subresource = resource.partition("/")
        attributes = {"verb": verb, "group": group, "namespace": namespace, "name": name}
        attributes |= {"resource": resource, "subresource": subresource}
        review = self.create(
            api_path("authorization.k8s.io", "v1", "selfsubjectaccessreviews"),
            {"spec": {"resourceAttributes": attributes}},
        )
        return bool(review["status"]["allowed"])

    def check_reachable(self) -> None:
        """Raises unless the API server answers. A refusal is an answer too."""
        try:
            # Not /version, which an API server still answers while its etcd hangs.
            self.request("GET", NAMESPACES.path(), {"limit": 1})
        except errors.KubeError as error:
            if not error.status:
                raise

    def pages(self, path: str, **query: object) -> Iterator[bytes]:
        """Each page of a list, undecoded. Raises Expired if the list outlives its token."""
        query.setdefault("limit", PAGE_SIZE)
        while True:
            page = self.request("GET", path, query)
            token = self._next_page(page)
            yield page
            if not token:
                return
            query |= {"continue": token, "resourceVersion": None}

    def items(self, path: str, **query: Any) -> Iterator[Json]:
        for page in self.pages(path, **query):
            yield from self._decode(page, dict).get("items") or []

    def watch(self, path: str, resource_version: str, **query: object) -> Iterator[bytes]:
        """Each event as a line of JSON, bookmarks included, until the server ends the watch."""
        query |= {"timeoutSeconds": WATCH_SECONDS, "resourceVersion": resource_version}
        query |= {"watch": "true", "allowWatchBookmarks": "true"}
        with self.exchange("GET", path, query, WATCH_SECONDS + self.timeout) as reply:
            pending = bytearray()
            for chunk in reply.stream():
                pending += chunk
                if b"\n" in chunk:
                    *lines, rest = bytes(pending).split(b"\n")
                    pending = bytearray(rest)
                    yield from filter(None, lines)

    def close(self) -> None:
        """Drop idle connections, and end the watches that other threads are blocked on."""
        for reply in list(self._streams):
            interrupt(reply)
        if self._session:
            self._session.pool.clear()

    def request(
        self,
        method: str,
        path: str,
        query: Json | None = None,
        body: object = None,
        media_type: str = JSON,
    ) -> bytes:
        with self.exchange(method, path, query or {}, self.timeout, body, media_type) as reply:
            cutoff = threading.Timer(self.timeout * SLOW_REPLY_FACTOR, interrupt, [reply])
            cutoff.daemon = True
            cutoff.start()
            try:
                return reply.read()
            finally:
                cutoff.cancel()

    def _write(
        self,
        method: str,
        path: str,
        body: object,
        dry_run: bool,
        media_type: str = JSON,
        field_manager: str = FIELD_MANAGER,
    ) -> Json:
        query = {"fieldManager": field_manager, "dryRun": "All" if dry_run else None}
        return self._decode(self.request(method, path, query, body, media_type), dict)

    def _next_page(self, page: bytes) -> str | None:
        # Built-in kinds put the token before the items, which then need not be parsed twice.
        head, found, _ = page[:LONGEST_HEAD].partition(b'},"items":[')
        if found and b'"continue":' in head:
            page = head + b"}}"
        return self._decode(page, Page).metadata.next_page

    def _decode(self, body: bytes, shape: type) -> Any:
        try:
            return msgspec.json.decode(body, type=shape)
        except (msgspec.DecodeError, UnicodeError):
            raise errors.KubeError(
                f"Cluster {self.name} at {self.server} is not a Kubernetes API server."
            ) from None

    def _current_session(self, rejected: Session | None = None) -> Session:
        with self._session_lock, errors.redacting(self.name, self._redact_errors):
            if not self._session or self._session is rejected or time() >= self._session.good_until:
                self._session = open_session(self._context)
            return self._session

    @contextmanager
    def exchange(
        self,
        method: str,
        path: str,
        query: Json,
        read_timeout: float,
        body: object = None,
        media_type: str = JSON,
        headers: dict[str, str] | None = None,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        sys.audit("certdash.kube.request")  # see runtime/jobs/threads.py
        given = urlencode({name: value for name, value in query.items() if value is not None})
        url = f"{self.server}{path}?{given}" if given else self.server + path
        headers = (headers or {}) | ({} if body is None else {"Content-Type": media_type})
        try:
            reply = self._send(method, url, body, headers, read_timeout)
            self._streams.add(reply)
            try:
                if reply.status >= 300:
                    said = reply.read(65536)
                    raise errors.refusal(self.name, reply.status, said, is_exposed(self._context))
                yield reply
            finally:
                self._streams.discard(reply)
                # Closing a reply that was read to its end leaves its connection in the pool.
                reply.close()
                reply.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise errors.unreachable(self.name, self.server, error) from None

    def _send(
        self, method: str, url: str, body: object, headers: dict[str, str], read_timeout: float
    ) -> urllib3.BaseHTTPResponse:
        """Retries only what the server turned away unseen: throttling, and a lapsed token."""
        session, renewed, tries = self._current_session(), False, 0
        # To an eviction, 429 is the disruption budget's answer.
        most_tries = 1 if url.partition("?")[0].endswith("/eviction") else THROTTLED_TRIES
        while True:
            check_guards(method)
            sent = session.headers.copy()
            sent.update(headers)
            reply = session.pool.urlopen(
                method,
                url,
                body=None if body is None else msgspec.json.encode(body),
                headers=sent,
                timeout=urllib3.Timeout(
                    connect=min(CONNECT_SECONDS, self.timeout), read=read_timeout
                ),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            tries += 1
            if reply.status == 401 and not renewed:
                reply.drain_conn()
                session, renewed = self._current_session(rejected=session), True
            elif reply.status == 429 and tries < most_tries:
                reply.drain_conn()
                wait = reply.headers.get("Retry-After", "")
                sleep(min(int(wait) if wait.isdecimal() else tries, LONGEST_RETRY_AFTER))
            else:
                return reply


def interrupt(reply: urllib3.BaseHTTPResponse) -> None:
    with suppress(ValueError, RuntimeError, OSError):  # it has just ended on its own
        reply.shutdown()


def connect(target: Target) -> Client:
    """A client for the target. Nothing is sent, and no plugin runs, until its first request."""
    with errors.redacting(target.context or "", target.redact_errors):
        context = resolve(target)
    return Client(
        context, whole_number("CERTDASH_KUBE_TIMEOUT", READ_SECONDS), target.redact_errors
    )
