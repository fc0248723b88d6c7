"""One model of what works in a cluster, which findings and the rotation verifier both read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from certdash.discovery.meshes import is_linkerd_settings
from certdash.discovery.snapshot import Location, Ref
from certdash.pki import chains
from certdash.pki.certificates import Certificate
from certdash.rules.layouts import Layout, layouts_of, layouts_of_pairs
from certdash.rules.roles import IDENTITY_ROLES, Role, role_of


@dataclass(slots=True, eq=False)
class Value:
    """A location, or one of the several pairs that it holds, with what it is for."""

    location: Location
    layout: Layout
    role: Role

    def __str__(self) -> str:
        return f"{self.location.ref}, key {self.location.key}"

    @property
    def ref(self) -> Ref:
        return self.location.ref

    @property
    def workloads(self) -> set[Ref]:
        """Those whose pods mount it."""
        consumers = self.location.consumers
        return {each.workload or each.ref for each in consumers if each.update_mode != "live"}

    @property
    def anchors(self) -> tuple[Certificate, ...]:
        """The certificates that whoever reads it will trust."""
        location, layout = self.location, self.layout
        if is_linkerd_settings(location):
            return tuple(c for c in layout.entries if c.subject == c.issuer)
        if self.role in ("trust-anchors", "pinned"):
            return layout.certificates
        if self.role not in IDENTITY_ROLES or layout.leaf is None or location.served:
            return ()
        if store := location.keystore:
            return tuple(each for each in location.certificates if each.sha256 in store.trusted)
        if location.format.endswith(("pem", "der")):
            # Small operators have their pods mount the CA's own Secret, key and all.
            is_root = self.role == "signing-ca" and layout.leaf.subject == layout.leaf.issuer
            is_read = location.key_holder or (self.workloads and not location.mesh)
            return layout.certificates if is_root and is_read else ()
        # A kubeconfig has the CAs that it trusts beside its certificate and key.
        return tuple(each for each in layout.certificates if each is not layout.leaf)


@dataclass(slots=True, eq=False)
class Identity:
    """A certificate with its key and chain, wherever those are stored."""

    value: Value
    leaf: Certificate
    chain_values: tuple[Value, ...]  # other values whose certificates are sent with it
    chain: tuple[Certificate, ...] = field(init=False)  # the leaf, then the issuers sent with it

    def __post_init__(self) -> None:
        beside = (each for value in self.chain_values for each in value.layout.certificates)
        sent = (*self.value.layout.issuers, *beside)
        self.chain = chains.build_chain(self.leaf, sent) if sent else (self.leaf,)


class TrustModel:
    def __init__(self, locations: Sequence[Location]) -> None:
        self.values = [
            Value(location, layout, role_of(location, layout))
            for location, whole in zip(locations, layouts_of(locations), strict=True)
            for layout in (layouts_of_pairs(location) if location.paired else (whole,))
        ]
        chain_values: dict[str, list[Value]] = defaultdict(list)
        for value in self.values:
            if value.role == "chain":
                chain_values[value.ref.namespace].append(value)
        self.identities = {
            value: Identity(
                value, leaf, _sent_with(value, leaf, chain_values.get(value.ref.namespace))
            )
            for value in self.values
            if value.role in IDENTITY_ROLES and (leaf := value.layout.leaf)
            if not value.location.served  # nothing says who is meant to trust it
        }
        # Intermediates with no certificate to be sent with are there to be trusted after all.
        sent = {each for identity in self.identities.values() for each in identity.chain_values}
        with_keys = {value.ref for value in self.identities} if chain_values else ()
        for value in (each for values in chain_values.values() for each in values):
            if value not in sent and value.ref not in with_keys:
                value.role = "trust-anchors"

    @cached_property
    def bundles(self) -> list[Value]:
        """The values that something may verify a certificate by."""
        return [value for value in self.values if value.anchors]

    @cached_property
    def longest_chains(self) -> dict[tuple[Ref, Certificate], int]:
        """Of those in use, for each object and leaf: cert.pem may lie beside fullchain.pem."""
        found: dict[tuple[Ref, Certificate], int] = {}
        for value, identity in self.identities.items():
            if len(identity.chain) > 1 and value.location.consumers:
                held = value.ref, identity.leaf
                found[held] = max(found.get(held, 0), len(identity.chain))
        return found

    @cached_property
    def opaque_holders(self) -> list[Value]:
        """What is in use and may hold trust, but cannot be read."""
        return [
            value for value in self.values if value.location.locked and value.location.consumers
        ]


def _sent_with(
    value: Value, leaf: Certificate, candidates: list[Value] | None
) -> tuple[Value, ...]:
    if not candidates:
        return ()
    own = (leaf, *value.layout.issuers)
    return tuple(
        other
        for other in candidates
        if other.ref == value.ref or other.workloads & value.workloads
        if any(
            each == leaf or chains.issued_by(lower, each)
            for each in other.layout.certificates[: chains.MAX_PATH]
            for lower in own
        )
    )
