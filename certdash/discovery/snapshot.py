"""What one scan learned of one cluster. It holds no private key and no other Secret value.

These are stored as JSON, so a new field needs a default and a field keeps its name.
"""

import datetime as dt
from typing import Literal

from msgspec import Struct, field

from certdash.pki.certificates import Certificate
from certdash.pki.gopem import View
from certdash.pki.keystores.entries import Keystore
from certdash.pki.revocation import RevocationList

KeyState = Literal["none", "matches", "mismatch", "unreadable", "encrypted"]
# How new content reaches a consumer: only at container start (env, subPath), as a file that the
# process may not reread (a whole volume), or live (a controller that watches the object).
UpdateMode = Literal["start", "file", "live"]
# Where a certificate in a variable or argument is written: in the workload's template; in its pods
# by an admission webhook; or in pods alone, with no template known to have it.
LiteralSource = Literal["", "template", "injected", "pod"]
# Why a probe was made. "kubeconfig" is no handshake: it is certdash's own client certificate.
Purpose = Literal["pod", "webhook", "host", "listed", "api-server", "kubelet", "kubeconfig"]
# Which budget an object is over, so that it was not read.
Excess = Literal["", "object", "namespace", "changes"]
DirectWrite = Literal["kept", "overwritten-later", "undone"]

# Each `via` by which a controller loads a Secret's certificate and key, and so needs its tls.crt.
PAIR_VIAS = {
    "ingress-tls",
    "default-ssl-certificate",
    "gateway",
    "istio-gateway",
    "traefik",
    "contour",
    "route",
    "ca-issuer",
}
# Each `via` in which the API server itself is the client.
WEBHOOK_VIAS = ("webhook", "api-service", "conversion")
# The problems of a Location that may be intended. They are stored and compared: keep their text.
ONLY_A_CA = "The value is empty, and there is no private key: this Secret carries only a CA."
EMPTY = "The value is empty."
LEFT_EMPTY = "The value is empty, which this Secret's type allows."
PLACEHOLDER = "The value is empty in these files, and may be left for a controller to fill."
PUBLIC_KEY = "The value holds a public key, and no certificate."
PASSING_FAULT = dt.timedelta(minutes=12)


class Ref(Struct, frozen=True, order=True, gc=False, cache_hash=True):
    kind: str
    namespace: str  # "" for a cluster-scoped object
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace + '/' if self.namespace else ''}{self.name}"


class Owner(Struct, frozen=True, omit_defaults=True):
    manager: str  # helm, cert-manager, flux, ...
    name: str = ""
    renews: bool = False
    direct_write: DirectWrite = "kept"
    source: Ref | None = None  # the Certificate, ExternalSecret or origin to act on instead
    renewal_due: dt.datetime | None = None
    note: str = ""  # a sentence on how this case differs from the manager's usual one
    renews_before: float | None = None  # seconds before expiry, where its own resource says so
    part: str = ""  # which of the manager's rows in managers.py
    otherwise: "Owner | None" = None  # the next in line, until this one's resource is looked for


class Declared(Struct, frozen=True, omit_defaults=True):
    """What an object's certdash.io annotations say, and those that policies assign to it."""

    renews_at_days: float | None = None
    ignored: str = ""  # the reason
    never_rotate: bool = False
    used_by: tuple[tuple[str, str], ...] = ()  # kinds and names, in the object's own namespace
    # A Secret in the object's own namespace, or "" for the object itself, and a key.
    password_from: tuple[str, str] | None = None
    policies: tuple[str, ...] = ()  # those that assign any of this
    problems: tuple[tuple[str, str], ...] = ()  # an annotation, and words to follow its name


class Check(Struct, frozen=True, omit_defaults=True):
    """What probes say of one pod and one location."""

    # reloading: it serves the old certificate, but the kubelet has not had its time yet.
    # reloaded: this value is not served, but the certificate in the same object is, and is current.
    state: Literal["current", "old", "reloading", "reloaded", "unchecked"]
    sha256: str = ""  # the old certificate
    reason: str = ""  # why it is unchecked


class Pod(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A running pod, and when the container that uses the location last started."""

    name: str
    started_at: dt.datetime
    check: Check | None = None


class Consumer(Struct, frozen=True, omit_defaults=True, gc=False):
    ref: Ref  # the top controller, or the Ingress, Gateway or webhook configuration
    via: str  # volume, projected, env, ingress-tls, webhook, ...
    update_mode: UpdateMode = field(default="live", name="uptake")
    container: str = ""
    mount_path: str = ""
    hosts: tuple[str, ...] = ()
    # The workload to restart, where `ref` is an operator's resource above it.
    workload: Ref | None = None
    reloader: bool = False
    pods: tuple[Pod, ...] = ()
    sub_path: str = ""


class Version(Struct, frozen=True, omit_defaults=True):
    """What a location held earlier, and running pods may still hold."""

    certificates: tuple[Certificate, ...] = ()
    # It was stored somewhere in this span; None is an unknown end.
    stored_after: dt.datetime | None = None
    stored_before: dt.datetime | None = None
    replaced_before: dt.datetime | None = None
    is_current: bool = False  # the location has gone back to it
    pods: tuple[str, ...] = ()  # of a literal value, in place of the times: exactly those with it


class PasswordSource(Struct, frozen=True):
    """Where a keystore's password is. The password itself is never kept."""

    ref: Ref | None  # None for Java's default
    key: str  # a data key, an environment variable, "args", or the path of a field

    def __str__(self) -> str:
        return f"{self.key} of {self.ref}" if self.ref else "Java's default"


class Location(Struct, frozen=True):
    """One value that holds certificates: a key of a Secret, a caBundle, a variable and so on."""

    ref: Ref
    key: str
    certificates: tuple[Certificate, ...] = ()
    format: str = "pem"
    problems: tuple[str, ...] = ()  # why all or part of the value could not be read
    locked: bool = False  # a keystore with certificates that could not be listed
    key_state: KeyState = "none"
    private_key: str = ""  # the data key that holds the private key
    immutable: bool = False
    labels: tuple[tuple[str, str], ...] = ()
    owner: Owner | None = None
    consumers: tuple[Consumer, ...] = ()
    # The content last changed somewhere in this span; None is an unknown end.
    changed_after: dt.datetime | None = None
    changed_before: dt.datetime | None = None
    earlier: tuple[Version, ...] = ()  # the last one, then any others that pods may hold
    literal: LiteralSource = ""
    # It is gone from the cluster, and holds nothing. It is kept for the pods that loaded it.
    removed: bool = False
    created_at: dt.datetime | None = None  # of its object
    declared: Declared | None = None
    keystore: Keystore | None = None
    passwords: tuple[PasswordSource, ...] = ()  # those that opened it
    # How Go's PEM reader sees the value and that of its private key; None where both are plain.
    go_view: View | None = None
    go_key_view: View | None = None
    revocation_lists: tuple[RevocationList, ...] = ()
    # Where it holds several pairs: each one's certificate, and whether its private key fits.
    paired: tuple[tuple[str, bool], ...] = ()
    key_holder: Ref | None = None  # the object that has `private_key`, where that is another
    mesh: str = ""  # istio or linkerd, for a mesh's CA and for the anchors that its proxies get
    served: Purpose | None = None  # set where it is stored nowhere, and only a probe saw it
    path: str = ""  # of the file, on a node or given to `scan --path`
    unread: bool = False  # the file could not be opened, and `problems` says why
    over_budget: Excess = ""  # it is then `locked` too, and stands for its whole object

    @property
    def identity(self) -> tuple[Ref, str]:
        return self.ref, self.key

    @property
    def is_revocation_list(self) -> bool:
        """It holds such lists and no certificate, so there is nothing to rotate."""
        return bool(self.revocation_lists) and not self.certificates

    def held_by(self, pod: Pod, update_mode: UpdateMode = "file") -> tuple[Version, ...]:
        """The earlier versions that a pod may hold."""
        if self.literal:
            return tuple(each for each in self.earlier if pod.name in each.pods)
        at = pod.started_at
        since = [v for v in self.earlier if not v.replaced_before or at < v.replaced_before]
        if update_mode != "start":
            return tuple(since)
        # For a pod that is older than all that is known, the oldest is the best guess.
        return tuple([v for v in since if not v.stored_after or v.stored_after <= at] or since[-1:])


class Endpoint(Struct, frozen=True, omit_defaults=True):
    """A Service that the API server calls over TLS: a webhook, conversion or APIService."""

    ref: Ref
    key: str  # of the caBundle's location, which is absent while the caBundle is empty
    service: Ref
    blocks_requests: bool = True  # failurePolicy Fail
    workloads: tuple[Ref, ...] = ()
    serving: tuple[tuple[Ref, str], ...] = ()  # the certificates with keys that they mount
    mounted: bool = True  # else `serving` is a guess from the names in the certificates
    port: int = 443


class Probe(Struct, frozen=True, omit_defaults=True):
    """One port that was probed under one SNI name, and what it served."""

    purpose: Purpose
    ref: Ref  # what was connected to: a Pod, a Node, a listed Endpoint, or an Ingress's address
    port: int = 0  # 0 if there was none to try
    server_name: str = ""
    # Whose endpoint it is: the pod's workload, the webhook's Service, the host's Ingress.
    parent: Ref | None = None
    service_port: int = 0  # of a webhook or a host: the port that its clients use
    secret: Ref | None = None  # what a host should be served from
    started_at: dt.datetime | None = None  # of the pod's newest container
    checked_at: dt.datetime | None = None
    error: str = ""  # why the last try gave nothing
    certificates: tuple[Certificate, ...] = ()  # as sent; in the server, they outlast an error
    served_at: dt.datetime | None = None

    @property
    def leaf(self) -> Certificate | None:
        return self.certificates[0] if self.certificates else None

    @property
    def keeps_failing(self) -> bool:
        """Whether it has never answered, or not for longer than a passing fault lasts."""
        since, until = self.served_at, self.checked_at
        return bool(self.error) and (not since or not until or until - since > PASSING_FAULT)

    @property
    def namespace(self) -> str:
        """Whose it is. The pod that serves a host is usually in another namespace."""
        return (self.parent or self.ref).namespace


def service_host(service: Ref) -> str:
    """The name that the API server expects in a Service's certificate."""
    return f"{service.name}.{service.namespace}.svc"


class BrokenReference(Struct, frozen=True, order=True, omit_defaults=True):
    consumer: Ref
    target: Ref
    via: str
    # "not-in-files": manifests were read, so the cluster may well have it.
    reason: Literal[
        "absent", "not-granted", "not-in-files", "no-pair", "no-key", "no-ca", "no-root", "no-crl"
    ] = "absent"
    hosts: tuple[str, ...] = ()  # that it should serve from there
    key: str = ""  # the one that is not there


class RenewalFault(Struct, frozen=True, omit_defaults=True):
    """What keeps cert-manager from issuing or renewing, or from doing so usefully."""

    ref: Ref  # the Certificate, or an issuer that is itself not Ready
    secret: Ref | None
    cause: str  # a key of WORDINGS in rules/renewals.py
    detail: str = ""  # cert-manager's own reason
    issuer: Ref | None = None
    since: dt.datetime | None = None  # set where it is ordinary for a while


class Issuer(Struct, frozen=True, omit_defaults=True, gc=False):
    """A cert-manager Issuer or ClusterIssuer."""

    ref: Ref
    not_ready: str = ""  # why, or "" unless its status says so
    is_staging: bool = False
    type: str = ""  # the field of its spec: acme, ca, selfSigned, vault or venafi
    namespaces: tuple[str, ...] = ()  # patterns: whose operators may use a ClusterIssuer
    revision: str = ""  # changes with its spec


class UnpairedKey(Struct, frozen=True, omit_defaults=True, gc=False):
    """A private key that belongs to no location's certificate. Only its fingerprint is kept."""

    ref: Ref
    key: str
    fingerprint: str  # of its public key
    users: tuple[Ref, ...] = ()


class Gap(Struct, frozen=True, order=True):
    """Something that could not be listed."""

    kind: str  # "" for every kind
    namespace: str  # "" for every namespace
    reason: str
    name: str = ""  # set where one object alone could not be understood
    readable_in: tuple[str, ...] = ()  # namespaces where the kind could be listed after all
    minor: bool = False  # to be expected, such as cluster-wide kinds in a scan of one namespace

    def covers(self, ref: Ref) -> bool:
        return (
            self.kind in ("", ref.kind)
            and self.namespace in ("", ref.namespace)
            and self.name in ("", ref.name)
            and ref.namespace not in self.readable_in
        )


class Agent(Struct, frozen=True):
    """The agent that a node should have."""

    node: str
    expected_since: dt.datetime | None = None
    reported_at: dt.datetime | None = None  # None while there is no report that can be read
    problem: str = ""  # what is wrong with its report


class Snapshot(Struct, frozen=True):
    cluster: str
    locations: tuple[Location, ...] = ()
    endpoints: tuple[Endpoint, ...] = ()
    broken_references: tuple[BrokenReference, ...] = ()
    gaps: tuple[Gap, ...] = ()
    contacts: dict[str, str] = {}  # namespace -> its certdash.io/contact annotation
    # Required references to absent objects that give no sign of holding a certificate. They become
    # broken references where an earlier scan saw one there, and need not be stored.
    dangling: tuple[BrokenReference, ...] = ()
    # By namespace and name, when each running pod started. It need not be stored either.
    running: dict[str, dict[str, dt.datetime]] = {}
    renewal_faults: tuple[RenewalFault, ...] = ()
    issuers: tuple[Issuer, ...] = ()
    agents: tuple[Agent, ...] = ()
    unpaired_keys: tuple[UnpairedKey, ...] = ()
    probes: tuple[Probe, ...] = ()  # stored as rows of their own
