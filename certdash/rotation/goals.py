"""What a rotation is asked to do.

A goal is stored with its rotation, encrypted, since it may hold a private key. So a tag and a field
keep their names, and a new field needs a default.
"""

import datetime as dt
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from certdash.discovery.snapshot import Issuer, Ref
from certdash.errors import UsageError
from certdash.pki import uploads
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair
from certdash.pki.profiles import Profile

TITLES = {
    "reissue": "Reissue {}",
    "new-ca": "Change the CA of {}",
    "renewal": "Renew {}",
    "upload": "Replace the certificate in {}",
    "trust": "Change the CAs in {}",
    "restart": "Restart the stale pods of {}",
}
# The methods whose goal may hold a private key, and so is erased with the rotation's keys.
METHODS_WITH_KEYS = ("upload", "create")


class Reissue(Struct, frozen=True, tag="reissue"):
    """The same names, usages and lifetime under a new key, from the CA in the cluster."""

    method: ClassVar[str] = "reissue"

    ca_secret: Ref | None = None  # default: whichever Secret holds the issuer's key
    # A policy may ask for a shorter life or a larger key than the old certificate's.
    lifetime: dt.timedelta | None = None
    min_bits: int = 0


class NewCa(Struct, frozen=True, tag="new-ca"):
    """A new private CA takes over from the certificate's issuer."""

    method: ClassVar[str] = "new-ca"

    ca_secret: str = ""  # a name for the Secret that keeps its key, beside the target


class Upload(Struct, frozen=True, tag="upload"):
    """A finished certificate with its key, wherever it came from."""

    method: ClassVar[str] = "upload"

    key_pem: bytes
    # If it ends in its root, the bundles that lack that root are updated first.
    chain_der: tuple[bytes, ...]
    label: str = "an upload"  # completes "New, from"
    ca_der: tuple[bytes, ...] = ()  # roots to trust it by, which are not stored in its chain
    notes: tuple[str, ...] = ()  # for the plan
    issuer: str = ""  # where cert-manager issued it: Issuer/NAME or ClusterIssuer/NAME
    issuer_ca: bytes = b""  # what cert-manager would then store in ca.crt

    @classmethod
    def of(
        cls,
        pair: Pair,
        notes: tuple[str, ...] = (),
        label: str = "an upload",
        cas: Iterable[Certificate] = (),
    ) -> Self:
        return cls(pair.key_pem, as_der(pair.chain), label, as_der(cas), notes)

    def __repr__(self) -> str:
        return f"Upload({self.label!r})"


class RenewedIntermediate(Struct, frozen=True, tag="intermediate"):
    """An intermediate CA's new certificate for the same key, so no private key is needed."""

    method: ClassVar[str] = "upload"

    chain_der: tuple[bytes, ...]


def uploaded(
    *values: bytes, password: str = "", cas: Iterable[Certificate] = ()
) -> Upload | RenewedIntermediate:
    if intermediates := uploads.read_intermediates(*values):
        return RenewedIntermediate(as_der(intermediates))
    upload = uploads.read_upload(*values, password=password)
    return Upload.of(upload.pair, upload.notes, cas=cas)


class FromIssuer(Struct, frozen=True, tag="issuer"):
    """Planning turns it into an Upload, except in a dry run."""

    method: ClassVar[str] = "upload"

    name: str  # from the issuers file, or cert-manager's Issuer/NAME or ClusterIssuer/NAME
    certificate_name: str = ""
    ca_der: tuple[bytes, ...] = ()  # its root, which an ACME server does not send
    # A policy's limits, as in Reissue. Only cert-manager's issuers are asked for them.
    lifetime: dt.timedelta | None = None
    min_bits: int = 0
    timeout: int = 300  # seconds, for cert-manager to sign
    # The confirmations, where none can follow. The issuer is not asked if the plan needs another.
    accepted: tuple[str, ...] | None = None


class Order(NamedTuple):
    """What cert-manager is asked for, in a request and a Certificate alike. It is not stored."""

    issuer: Issuer
    profile: Profile
    spec: dict[str, Any]  # the fields that both kinds have


class Signed(Struct, frozen=True, tag="signed"):
    """A CA's answer to a signing request. Planning adds the request's key, to make an Upload."""

    method: ClassVar[str] = "upload"

    answer: bytes
    ca_der: tuple[bytes, ...] = ()

    def __repr__(self) -> str:
        return "Signed()"


class Renewal(Struct, frozen=True, tag="renewal"):
    """The controller that manages the Secret renews it. The plan waits for that, then restarts."""

    method: ClassVar[str] = "renewal"


Source = Reissue | NewCa | Upload | FromIssuer | RenewedIntermediate | Signed | Renewal


class Output(Struct, frozen=True):
    """A checkout to edit in place of the cluster. Only the command line has one."""

    folder: str
    sealing_pem: bytes = b""


class Replace(Struct, frozen=True, tag="replace"):
    """Give a Secret a new certificate and key."""

    ref: Ref
    source: Source
    key: str = ""  # the certificate's data key, where the Secret holds several
    copies: bool = False  # also wherever else the same certificate and key are stored
    keep_old_ca: bool = False  # leave out the third phase of a CA change
    skip: tuple[str, ...] = ()  # workloads to leave out, each as [NAMESPACE/]KIND/NAME
    this_secret_only: bool = False  # leave other objects' bundles and pinned certificates alone
    only_stale: bool = False  # restart only the workloads that do not reload it by themselves
    git: bool | None = False  # by pull request; None is wherever Flux or Argo CD applies it
    output: Output | None = None
    hand_over: bool = False  # to a Certificate for the source, which is cert-manager's issuer

    @property
    def method(self) -> str:
        return self.source.method


class EditTrust(Struct, frozen=True, tag="trust"):
    """Add CAs to one key of a ConfigMap or Secret, remove some, or both. The key may be new."""

    method: ClassVar[str] = "trust"

    ref: Ref
    key: str
    add_der: tuple[bytes, ...] = ()
    remove: tuple[str, ...] = ()  # SHA-256 fingerprints
    skip: tuple[str, ...] = ()
    git: bool | None = False
    output: Output | None = None


class RestartStale(Struct, frozen=True, tag="restart"):
    """Restart the workloads whose pods may hold what a location held before."""

    method: ClassVar[str] = "restart"

    ref: Ref
    key: str = ""  # default: any key of the object
    skip: tuple[str, ...] = ()
    by_policy: bool = False  # only what is known to be stale, and that Reloader does not handle


class NewSecret(Struct, frozen=True):
    ref: Ref
    data: dict[str, bytes]
    type: str = "Opaque"

    def __repr__(self) -> str:
        return f"NewSecret({self.ref!r})"


class CreateSecrets(Struct, frozen=True, tag="create"):
    """Create all of these or none. One that exists already is refused."""

    method: ClassVar[str] = "create"
    key: ClassVar[str] = ""
    skip: ClassVar[tuple[str, ...]] = ()

    secrets: tuple[NewSecret, ...]
    title: str
    notes: tuple[str, ...] = ()  # such as the Helm values to set

    @property
    def ref(self) -> Ref:
        return self.secrets[0].ref


Editing = Replace | EditTrust
Goal = Replace | EditTrust | RestartStale | CreateSecrets


def with_options(goal: Goal, skip: Iterable[str], only_stale: bool) -> Goal:
    if only_stale and isinstance(goal, EditTrust):
        raise UsageError("A change of CAs restarts every workload, since no probe sees a bundle.")
    if only_stale and isinstance(goal, Replace):
        goal = replace(goal, only_stale=True)
    return replace(goal, skip=tuple(skip))


def title_of(goal: Goal) -> str:
    if isinstance(goal, Replace) and goal.hand_over:
        return f"Hand {goal.ref} over to cert-manager"
    return goal.title if isinstance(goal, CreateSecrets) else TITLES[goal.method].format(goal.ref)


def as_der(certificates: Iterable[Certificate]) -> tuple[bytes, ...]:
    return tuple(each.der for each in certificates)
