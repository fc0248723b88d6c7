"""What a stored value is for, going by its content and by how its consumers use it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from certdash.discovery.meshes import is_istio_chain
from certdash.discovery.snapshot import PAIR_VIAS, WEBHOOK_VIAS, Location
from certdash.discovery.vias import CLIENT_VIAS
from certdash.pki import names
from certdash.pki.certificates import Certificate
from certdash.rules.layouts import Layout

Role = Literal[
    "served",
    "client",
    "signing-ca",
    "chain",
    "trust-anchors",
    "pinned",
    "revocation-list",
    "unknown",
]
IDENTITY_ROLES = ("served", "client", "signing-ca")
ROLE_NAMES: dict[Role, str] = {
    "served": "Server certificate",
    "client": "Client certificate",
    "signing-ca": "Signing CA",
    "chain": "Chain, sent with a certificate",
    "trust-anchors": "Trusted CAs",
    "pinned": "Pinned certificate",
    "revocation-list": "Revocation list",
    "unknown": "Unknown",
}

# What each `via` does with a certificate that has its key. A pod's mount does not say.
SIGNING_VIAS = frozenset({"ca-issuer", "mesh"})
SERVING_VIAS = frozenset({*PAIR_VIAS, *WEBHOOK_VIAS}) - SIGNING_VIAS

_CHAIN_WORD = re.compile(r"chain|intermediate", re.IGNORECASE)
_CLIENT_WORD = re.compile(r"(?<![a-z])client(?![a-z])", re.IGNORECASE)
# db-client and client-cert-db, but not client-portal.
_CLIENT_OBJECT = re.compile(
    r"(?<![a-z])client[-._]?($|m?tls|ssl|cert|crt|key|secret|auth|identity|pem|p12|jks|v?[0-9])"
)


def role_of(location: Location, layout: Layout) -> Role:
    leaf = layout.leaf
    if not layout.certificates:
        return "revocation-list" if location.revocation_lists else "unknown"
    if location.served:
        return "client" if location.served == "kubeconfig" else "served"
    if leaf is None or location.key_state == "none":
        if _is_chain(location, layout.certificates[0]):
            return "chain"
        return "pinned" if leaf else "trust-anchors"
    vias = {consumer.via for consumer in location.consumers}
    if not SIGNING_VIAS.isdisjoint(vias):
        return "signing-ca"
    if not SERVING_VIAS.isdisjoint(vias):
        return "served"
    # `openssl req -x509` marks every certificate as a CA, even one made only to be served.
    if leaf.is_ca and not (leaf.names and leaf.subject == leaf.issuer):
        return "signing-ca"
    is_client = vias & CLIENT_VIAS or location.format.endswith("kubeconfig")
    return (
        "client"
        if is_client or not allows(leaf, "serverAuth") or _is_named_client(location, leaf)
        else "served"
    )


def allows(certificate: Certificate, usage: str) -> bool:
    """A certificate that lists no extended usage has them all."""
    usages = certificate.usages
    return not usages or usage in usages or "anyExtendedKeyUsage" in usages


def forbids(chain: Sequence[Certificate], usage: str) -> Certificate | None:
    """A CA's extended usages limit all that it signs. Clients use their own copy of a root."""
    for each in chain:
        if not allows(each, usage) and (each is chain[0] or each.subject != each.issuer):
            return each
    return None


def _is_chain(location: Location, first: Certificate) -> bool:
    """Intermediates may be stored to be sent or to be trusted, and only the name tells which."""
    if location.ref.kind == "Route":
        return location.key == "caCertificate"
    if is_istio_chain(location):
        return True
    is_read_as_trust = any(
        each.update_mode == "live" and each.via != "mesh" for each in location.consumers
    )
    return _has_chain_word(location.key) and first.subject != first.issuer and not is_read_as_trust


@lru_cache(maxsize=4096)
def _has_chain_word(key: str) -> bool:
    return _CHAIN_WORD.search(key) is not None


def _is_named_client(location: Location, leaf: Certificate) -> bool:
    """Unless "client" is simply what the server is called, as its host name would show."""
    is_named = _CLIENT_WORD.search(location.key) or (
        _CLIENT_OBJECT.search(location.ref.name) and not names_its_service(location, leaf)
    )
    if not is_named:
        return False
    return not any(names.is_host(name) and "." in name and "client" in name for name in leaf.names)


def names_its_service(location: Location, leaf: Certificate) -> bool:
    """ZooKeeper and etcd call "client" the certificate that they serve to their clients."""
    users = {(each.workload or each.ref).name for each in location.consumers}
    return any(".svc" in name and name.partition(".")[0] in users for name in leaf.names)
