"""cert-manager's issuers, external ones too: who may use one, and what it can be asked for."""

import datetime as dt
from contextlib import suppress

from cryptography import x509
from django.core.exceptions import PermissionDenied

from certdash.accounts.access import Access, Role
from certdash.discovery.cert_manager import EXTERNAL, EXTERNAL_KIND, GRANT, GROUP, ISSUER_KINDS
from certdash.discovery.names import check_name, matches
from certdash.discovery.objects import Json
from certdash.discovery.snapshot import Issuer, Ref
from certdash.errors import UsageError
from certdash.kube.client import Client
from certdash.kube.errors import Forbidden
from certdash.kube.finding import find_issuer, find_kind
from certdash.pki import names, profiles
from certdash.pki.certificates import Certificate
from certdash.pki.fields import KEY_USAGES
from certdash.rotation.errors import Refused
from certdash.rotation.goals import Order

TITLES = {"acme": "ACME", "ca": "CA", "vault": "Vault", "venafi": "Venafi", EXTERNAL: "external"}
SELF_SIGNED = (
    "is a SelfSigned issuer, which needs the private key in the cluster before it signs, and makes "
    "a new root each time. Reissue a self-signed certificate instead, or use a CA issuer."
)
# cert-manager's words for the usages.
USAGES = {
    "digitalSignature": "digital signature",
    "nonRepudiation": "content commitment",
    "keyEncipherment": "key encipherment",
    "dataEncipherment": "data encipherment",
    "keyAgreement": "key agreement",
    "keyCertSign": "cert sign",
    "cRLSign": "crl sign",
    "serverAuth": "server auth",
    "clientAuth": "client auth",
    "codeSigning": "code signing",
    "emailProtection": "email protection",
    "timeStamping": "timestamping",
    "OCSPSigning": "ocsp signing",
    "anyExtendedKeyUsage": "any",
}
SHORTEST_LIFETIME = dt.timedelta(hours=1)
LONGEST_LIFETIME = dt.timedelta(days=36500)  # Go counts a duration only up to 292 years


def issuer_named(name: str, namespace: str) -> Ref | None:
    """None for a name from the issuers file. An Issuer is always the namespace's own."""
    word, slash, rest = name.partition("/")
    if not slash:
        return None
    word = word.removesuffix(f".{GROUP}")
    kind = next((each for each in ISSUER_KINDS if each.lower() == word.lower()), word)
    if kind not in ISSUER_KINDS and not EXTERNAL_KIND.fullmatch(kind):
        return None
    if "/" in rest:
        raise UsageError(f"Write {kind}/NAME. An Issuer serves only its own namespace.")
    return Ref(kind, namespace if kind == "Issuer" else "", check_name(rest))


def name_of(issuer: Ref) -> str:
    return f"{issuer.kind}/{issuer.name}"


def title_of(issuer: Issuer) -> str:
    return f"cert-manager, {TITLES[issuer.type]}" if issuer.type in TITLES else "cert-manager"


def may_use(issuer: Issuer, cluster: str, namespace: str, access: Access) -> bool:
    """A ClusterIssuer signs any name for certdash, and the operator chooses the old certificate."""
    if issuer.ref.namespace:
        return issuer.ref.namespace == namespace
    return access.allows(Role.OPERATOR, cluster) or matches(namespace, issuer.namespaces)


def obstacle(issuer: Issuer) -> str:
    if issuer.type == "selfSigned":
        return f"{issuer.ref} {SELF_SIGNED}"
    if issuer.not_ready:
        # A ClusterIssuer's message may name a Secret in another namespace.
        why = issuer.not_ready if issuer.ref.namespace else issuer.not_ready.partition(":")[0]
        return f"{issuer.ref} is not Ready ({why})."
    return ""


def usable_issuer(client: Client, ref: Ref, namespace: str, access: Access) -> Issuer:
    """As it is now. Someone who may not use a ClusterIssuer does not learn whether it exists."""
    if ref.kind not in ISSUER_KINDS:
        if (served := find_kind(client, ref.kind)) is None:
            raise Refused.because("cannot-issue", f"Cluster {client.name} has no kind {ref.kind}.")
        ref = Ref(served.kind, namespace if served.is_namespaced else "", ref.name)
    issuer: Issuer | None = Issuer(ref)
    with suppress(Forbidden):  # a kubeconfig may allow the request alone
        issuer = find_issuer(client, ref)
    if not may_use(issuer or Issuer(ref), client.name, namespace, access):
        raise PermissionDenied(
            f"Using {ref} needs the operator role in the whole cluster, unless its annotation "
            f"{GRANT} names namespace {namespace}."
        )
    if issuer is None:
        raise Refused.because("cannot-issue", f"Cluster {client.name} has no {ref}.")
    if reason := obstacle(issuer):
        raise Refused.because("cannot-issue", reason)
    return issuer


def order_like(
    old: Certificate, issuer: Issuer, as_ca: bool, lifetime: dt.timedelta | None = None
) -> Order:
    """cert-manager fails a request unless its usages are those of the spec, in the same order."""
    before = profiles.profile_of(old)
    subject, other_names = before.subject, before.other_names
    if issuer.type == "acme":
        subject, other_names = for_acme(old, issuer, as_ca)
    usual = ("digitalSignature", *(("keyEncipherment",) if old.key_type == "RSA" else ()))
    key_usages = [*(old.key_usages or usual), *(("keyCertSign",) if as_ca else ())]
    key_usages = [e for e in dict.fromkeys(key_usages) if as_ca or not e.endswith("Sign")]
    key_usages = [each for each in key_usages if each in USAGES] or list(usual)
    usages = [each for each in old.usages if each in USAGES]
    bits = {name: word in key_usages for name, word in KEY_USAGES.items()}
    extensions: list[profiles.Extension] = [
        (x509.KeyUsage(**bits, encipher_only=False, decipher_only=False), True),
        *(each for each in before.extensions if as_ca and type(each[0]) is x509.NameConstraints),
    ]
    if usages:
        extensions.append((x509.ExtendedKeyUsage(list(map(profiles.usage_oid, usages))), False))
    if other_names:
        extensions.append((x509.SubjectAlternativeName(other_names), not len(subject)))
    kind, _, group = issuer.ref.kind.partition(".")
    spec: Json = {
        "issuerRef": {"group": group or GROUP, "kind": kind, "name": issuer.ref.name},
        "usages": [USAGES[each] for each in (*key_usages, *usages)],
    }
    if issuer.type != "acme":  # whose server decides, and may fail an order that asks
        wanted = min(max(lifetime or old.lifetime, SHORTEST_LIFETIME), LONGEST_LIFETIME)
        spec["duration"] = f"{wanted // SHORTEST_LIFETIME}h0m0s"
    profile = profiles.Profile(subject, tuple(extensions))
    return Order(issuer, profile, spec | ({"isCA": True} if as_ca else {}))


def for_acme(
    old: Certificate, issuer: Issuer, as_ca: bool
) -> tuple[x509.Name, list[x509.GeneralName]]:
    """ACME certifies only host names and addresses, and a common name must be one of them."""
    wanted = profiles.profile_of(old).other_names
    if not wanted and "." in old.label and names.is_host(old.label):
        wanted = [profiles.general_name(old.label)]
    if as_ca or not wanted or not all(type(e) in (x509.DNSName, x509.IPAddress) for e in wanted):
        what = "is a CA" if as_ca else "has other names, or none"
        raise Refused.because(
            "cannot-issue",
            f"{issuer.ref} uses ACME, which certifies only host names and IP addresses. "
            f"{old.label} {what}, so use a CA issuer.",
        )
    is_listed = any(isinstance(each, x509.DNSName) and each.value == old.label for each in wanted)
    is_kept = is_listed and "CN=" in old.subject and len(old.label) <= profiles.MAX_COMMON_NAME
    return profiles.subject_named(old.label if is_kept else ""), wanted
