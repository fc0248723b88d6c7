"""cert-manager's Certificates and issuers, and what their status says of renewal."""

import datetime as dt
import hashlib
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

import msgspec

from certdash.discovery.names import OBJECT_NAME
from certdash.discovery.objects import Json, Time, Unstructured, nodes, text, texts
from certdash.discovery.pods import CLUSTER_RESOURCE_FLAG
from certdash.discovery.records import Dependency, Records, SecretWriter, Use
from certdash.discovery.snapshot import Issuer, Ref, RenewalFault

GROUP = "cert-manager.io"
ISSUER_KINDS = ("Issuer", "ClusterIssuer")
ISSUER_TYPES = ("acme", "ca", "selfSigned", "vault", "venafi")
# An external issuer's kind is written with its API group, as kubectl takes it.
EXTERNAL_KIND = re.compile(
    r"(?=[A-Za-z0-9]*(?i:issuer))[A-Za-z0-9]{1,63}(?:\.[a-z0-9-]{1,63}){2,9}"
)
EXTERNAL = "external"
GRANT = "certdash.io/namespaces"
# Where the charts of cert-manager and trust-manager keep Secrets, unless a flag says otherwise.
CERT_MANAGER_NAMESPACE = "cert-manager"
LONGEST_MESSAGE = 400
# Labels in the host names of Let's Encrypt's, Google's and Buypass's test directories.
STAGING_WORDS = {"staging", "test-api", "test4"}
DISABLED = "Its Certificate has renewal.policy Disabled, so it must be renewed by hand."


def moment(value: str) -> dt.datetime | None:
    try:
        return msgspec.convert(value, Time)
    except msgspec.ValidationError:
        return None


def condition(status: object, kind: str) -> Json:
    return next((each for each in nodes(status, "conditions") if each.get("type") == kind), {})


def reason_of(found: Json) -> str:
    """The controller's own words."""
    words = " ".join(": ".join(texts(found, "reason", "message"))[:LONGEST_MESSAGE].split())
    return words.rstrip(".")


def issuer_of(certificate: Ref, spec: object) -> Ref | None:
    """None for an external issuer, whose kind a scan does not list."""
    name, kind = text(spec, "issuerRef.name"), text(spec, "issuerRef.kind") or "Issuer"
    if not name or kind not in ISSUER_KINDS or text(spec, "issuerRef.group") not in ("", GROUP):
        return None
    return Ref(kind, certificate.namespace if kind == "Issuer" else "", name)


def external_issuer_of(certificate: Ref, spec: object) -> Issuer | None:
    """To offer it. Its scope is a guess from its kind's name, until a plan asks the cluster."""
    name, kind, group = (text(spec, f"issuerRef.{each}") for each in ("name", "kind", "group"))
    full = f"{kind or 'Issuer'}.{group}"
    if group == GROUP or not (EXTERNAL_KIND.fullmatch(full) and OBJECT_NAME.fullmatch(name)):
        return None
    return Issuer(
        Ref(full, "" if "Cluster" in kind else certificate.namespace, name), type=EXTERNAL
    )


def parse_certificate(ref: Ref, certificate: Unstructured) -> Records:
    spec, status = certificate.spec, certificate.status
    secrets, issuer = tuple(texts(spec, "secretName")), issuer_of(ref, spec)
    if text(spec, "renewal.policy") == "Disabled":
        writer = SecretWriter(ref, secrets, note=DISABLED, issuer=issuer)
    else:
        writer = SecretWriter(
            ref, secrets, True, moment(text(status, "renewalTime")), issuer=issuer
        )
    fault = status_fault(ref, certificate) if secrets else None
    external = None if issuer else external_issuer_of(ref, spec)
    return (writer, *(each for each in (fault, external) if each))


def status_fault(ref: Ref, certificate: Unstructured) -> RenewalFault | None:
    status = certificate.status
    secret = Ref("Secret", ref.namespace, text(certificate.spec, "secretName"))
    ready, issuing = condition(status, "Ready"), condition(status, "Issuing")
    is_issuing, is_ready = text(issuing, "status") == "True", text(ready, "status") == "True"
    # cert-manager keeps lastFailureTime through its retries, until one succeeds.
    if text(status, "lastFailureTime") or (text(issuing, "status") == "False" and not is_ready):
        return RenewalFault(ref, secret, "failed", reason_of(issuing or ready))
    if text(issuing, "status") == "False" and text(issuing, "reason") in ("Failed", "Denied"):
        return RenewalFault(ref, secret, "failed", reason_of(issuing))
    created = certificate.metadata.creation_timestamp
    if is_issuing:
        since = moment(text(issuing, "lastTransitionTime")) or created
        return RenewalFault(ref, secret, "issuing", reason_of(issuing), since=since)
    if ready and not is_ready:
        return RenewalFault(ref, secret, "not-ready", reason_of(ready))
    # A manifest that was never applied has neither a status nor a creation time.
    return RenewalFault(ref, secret, "unseen", since=created) if created and not status else None


def parse_issuer(ref: Ref, issuer: Unstructured) -> Records:
    return (read_issuer(ref, issuer), *(Use(dep, ref) for dep in issuer_deps(ref, issuer)))


def read_issuer(ref: Ref, issuer: Unstructured) -> Issuer:
    spec = issuer.spec if isinstance(issuer.spec, dict) else {}
    granted = "" if ref.namespace else issuer.metadata.annotations().get(GRANT, "")
    ready = condition(issuer.status, "Ready")
    types = (each for each in ISSUER_TYPES if spec.get(each) is not None)
    is_unready = bool(ready) and text(ready, "status") != "True"
    return Issuer(
        ref,
        (reason_of(ready) or "no reason is given") if is_unready else "",
        is_staging(text(issuer.spec, "acme.server")),
        next(types, "") if ref.kind in ISSUER_KINDS else EXTERNAL,
        tuple(granted.replace(",", " ").split()),
        hashlib.sha256(repr(spec).encode()).hexdigest()[:16],
    )


def is_staging(server: str) -> bool:
    try:
        labels = (urlsplit(server).hostname or "").split(".")
    except ValueError:
        return False
    # A private ACME server in a staging environment is trusted by those who are meant to.
    is_public = ".".join(labels[-2:]) in ("letsencrypt.org", "pki.goog", "buypass.no")
    words = {word for label in labels for word in (label, *label.split("-"))}
    return is_public and not STAGING_WORDS.isdisjoint(words)


def issuer_deps(ref: Ref, issuer: Unstructured) -> Iterator[Dependency]:
    def dep(name: str, via: str, keys: tuple[str, ...]) -> Dependency:
        target = Ref("Secret", ref.namespace or CERT_MANAGER_NAMESPACE, name)
        flag = "" if ref.namespace else CLUSTER_RESOURCE_FLAG
        return Dependency(target, via, keys, namespace_flag=flag)

    for name in texts(issuer.spec, "ca.secretName"):
        yield dep(name, "ca-issuer", ("tls.crt", "ca.crt"))
    for bundle in nodes(issuer.spec, "vault.caBundleSecretRef", "venafi.tpp.caBundleSecretRef"):
        yield dep(text(bundle, "name"), "issuer-connection-ca", (text(bundle, "key") or "ca.crt",))
    for pair in nodes(issuer.spec, "vault.clientCertSecretRef"):
        yield dep(text(pair, "name"), "issuer-connection", (text(pair, "key") or "tls.crt",))
