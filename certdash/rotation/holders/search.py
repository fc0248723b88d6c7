"""Searches every kind in a cluster for an outgoing CA. It keeps names, and never a value."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from certdash.discovery.objects import Json, text
from certdash.discovery.resources import RESOURCES, SECRETS
from certdash.discovery.snapshot import Location, Ref, Snapshot
from certdash.kube import kinds
from certdash.kube.client import Client
from certdash.kube.kinds import Kind, Listing
from certdash.pki import chains
from certdash.pki.carving import SHORTEST_TEXT, TooMuch, carve_der
from certdash.pki.certificates import Certificate, UnreadableCertificate, parse_certificate
from certdash.rotation.holders import records

SCANNED = {each.name for each in RESOURCES}
MOST_REMEMBERED = 50_000
LONGEST_FIELD = 200


class Holder(NamedTuple):
    ref: Ref
    field: str
    certificate: Certificate | None  # None where the value is too large to search


class Found(NamedTuple):
    holders: list[Holder]
    unlisted: dict[Kind, str]  # with the reason


class Wanted:
    """The outgoing certificates, their renewals, and their issuers, which no scan may have seen."""

    def __init__(self, outgoing: Sequence[Certificate], new: Sequence[Certificate]) -> None:
        self.new, self.keys = new, {each.key_sha256 for each in outgoing}
        self.by_issuer = {(chains.name_key(c.issuer), c.issuer_key_id): c for c in outgoing}
        self.issuers = {name for name, _ in self.by_issuer}
        self._by_digest: dict[bytes, tuple[Certificate | None, ...]] = {}

    def within(self, value: bytes) -> tuple[Certificate | None, ...]:
        """Nothing, if the value also trusts the new certificate. None stands for the unknown."""
        digest = hashlib.sha256(value).digest()  # one bundle may be copied to every namespace
        if (found := self._by_digest.get(digest)) is None:
            if len(self._by_digest) > MOST_REMEMBERED:
                self._by_digest.clear()
            found = self._by_digest[digest] = self._search(value)
        return found

    def _search(self, value: bytes) -> tuple[Certificate | None, ...]:
        try:
            candidates = carve_der(value)
        except TooMuch:
            return (None,)
        held = []
        for der in sorted(candidates):
            with suppress(UnreadableCertificate):
                held.append(parse_certificate(der))
        old = tuple(filter(self._is_old, held))
        return () if old and chains.is_trusted(self.new, held, None) else old

    def _is_old(self, each: Certificate) -> bool:
        if each.key_sha256 in self.keys:
            return True
        is_named = chains.name_key(each.subject) in self.issuers
        return is_named and any(chains.signed_by(c, each) for c in self.by_issuer.values())


class Search:
    def __init__(self, client: Client, snapshot: Snapshot, wanted: Wanted) -> None:
        self.client, self.wanted = client, wanted
        self.known: dict[Ref, list[Location]] = defaultdict(list)
        for location in snapshot.locations:
            self.known[location.ref].append(location)
        self.holders: list[Holder] = []
        self.of_controlled_pods: list[Holder] = []

    def run(self, limits: Collection[str], near: Collection[str], is_local: bool) -> Found:
        """If `is_local`, the kinds that a scan lists are searched only in `near`."""
        served = kinds.served_kinds(self.client, lambda group: group not in records.RECORD_GROUPS)
        unlisted = {kind: kinds.FAILED for kind in served if not kind.plural}
        listings = [
            Listing(kind, namespace, SECRETS.field_selector if kind.name == "secrets" else None)
            for kind in served
            if kind.plural and kind.name not in records.RECORD_KINDS
            for namespace in _scopes(kind, near if is_local and kind.name in SCANNED else limits)
        ]
        failed = kinds.walk(self.client, listings, self.visit)
        unlisted |= {listing.kind: why for listing, why in failed.items()}
        narrower = [
            listing._replace(namespace=namespace)
            for listing, why in failed.items()
            if why == kinds.FORBIDDEN and listing.kind.namespaced and not listing.namespace
            for namespace in near
        ]
        if narrower:
            kinds.walk(self.client, narrower, self.visit)
        holders = {*self.holders, *self._injected()}
        return Found(sorted(holders, key=lambda each: each[:2]), unlisted)

    def visit(self, kind: Kind, raw: bytes) -> None:
        # No encoding of a certificate has a quotation mark, so most objects need no decoding.
        long = (each for each in raw.split(b'"') if len(each) >= SHORTEST_TEXT)
        if not any(map(self.wanted.within, long)):
            return
        item: Json = msgspec.json.decode(raw, type=dict)
        if records.is_record(kind, item):
            return
        ref = Ref(kind.kind, text(item, "metadata.namespace"), text(item, "metadata.name"))
        is_replica = kind.name == "pods" and records.is_controlled(item)
        for field, value in _long_strings(item, ""):
            if records.RECORD_FIELDS.match(field) or (is_replica and not _is_annotation(field)):
                continue  # a scan shows a pod's variables and arguments as its workload's
            held = sorted(self.wanted.within(value.encode()), key=lambda c: not (c and c.is_ca))
            if held and not (kind.name in SCANNED and self._is_known(ref, field, held)):
                holder = Holder(ref, field[:LONGEST_FIELD], held[0])
                (self.of_controlled_pods if is_replica else self.holders).append(holder)

    def _is_known(self, ref: Ref, field: str, held: list[Certificate | None]) -> bool:
        """The planner and the verifier account for a scan's locations."""
        locations = self.known.get(ref, [])
        if _is_annotation(field):
            return False
        if ref.kind in ("Secret", "ConfigMap"):
            locations = [each for each in locations if each.key == field.partition(".")[2]]
        seen = {each for location in locations for each in location.certificates}
        return any(each.locked and not each.over_budget for each in locations) or seen.issuperset(
            held
        )

    def _injected(self) -> Iterator[Holder]:
        """The pods' annotations that come from no template that is named already."""
        named = {(h.ref.namespace, h.field.rpartition("annotations.")[2]) for h in self.holders}
        for each in self.of_controlled_pods:
            if (each.ref.namespace, each.field.rpartition("annotations.")[2]) not in named:
                # Named for them all, since a restart replaces each pod.
                yield each._replace(ref=Ref("Pod", each.ref.namespace, "*"))


def _scopes(kind: Kind, namespaces: Collection[str]) -> Collection[str]:
    return sorted(namespaces) if kind.namespaced and namespaces else [""]


def _is_annotation(field: str) -> bool:
    return "metadata.annotations." in field


def _long_strings(node: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, str):
        if len(node) >= SHORTEST_TEXT:
            yield path, node
    elif isinstance(node, dict):
        for name, child in node.items():
            yield from _long_strings(child, f"{path}.{name}" if path else name)
    elif isinstance(node, list):
        for index, child in enumerate(node):
            yield from _long_strings(child, f"{path}[{index}]")
