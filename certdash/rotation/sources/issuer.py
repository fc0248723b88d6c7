"""What every issuer outside the cluster has in common."""

import importlib
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from msgspec import Struct

from certdash.discovery.names import matches
from certdash.errors import CertdashError
from certdash.kube.errors import cause_of
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair

TIMEOUT_SECONDS = 15


class Issuer(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="type"):
    """One table of the issuers file. Only whoever installs certdash writes that file."""

    title: ClassVar[str]
    # True where the issuer holds finished certificates, and the operator names one of them.
    stores_certificates: ClassVar[bool] = False
    notes: ClassVar[tuple[str, ...]] = ()  # for each plan that asks it

    address: str
    ca_file: str = ""
    clusters: tuple[str, ...] = ("*",)
    namespaces: tuple[str, ...] = ("*",)

    def serves(self, cluster: str, namespace: str) -> bool:
        return matches(cluster, self.clusters) and matches(namespace, self.namespaces)

    def check_name(self, certificate_name: str) -> None:
        """Refuses a stored certificate's name without contacting the issuer."""

    def obtain(self, old: Certificate | None, certificate_name: str) -> Pair:
        """The certificate and key that are to replace `old`."""
        raise NotImplementedError

    def failure(self, what: str, cause: str) -> CertdashError:
        return CertdashError(f"{self.title} at {self.address} {what}: {cause.rstrip('.')}.")

    def unreachable(self, error: BaseException) -> CertdashError:
        """HTTP clients wrap the socket's error, which is the one that says what happened."""
        chain = [error]
        while inner := chain[-1].__cause__ or chain[-1].__context__:
            chain.append(inner)
        cause = next((each for each in reversed(chain) if isinstance(each, OSError)), error)
        return self.failure("cannot be reached", cause_of(cause))


def read_credential(path: str) -> str:
    """Read at each use, so that a credential that is renewed on disk needs no restart."""
    try:
        credential = Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise CertdashError(f"The credential file {path} cannot be read: {cause}.") from None
    # An HTTP client would quote a header that it cannot send.
    if not (credential and credential.isascii() and credential.isprintable()):
        raise CertdashError(f"The credential file {path} must hold one line of ASCII text.")
    return credential


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        message = f"This issuer needs the package {module}; install certdash[{extra}]."
        raise CertdashError(message) from None
