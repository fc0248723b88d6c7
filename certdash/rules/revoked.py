"""The rule revoked: a list from a certificate's CA has its serial number.

A list counts in every namespace once its signature has named its CA. Anyone could have made any
other, so that counts only in its own namespace, and by its issuer's name.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from certdash.discovery.snapshot import Location
from certdash.pki.certificates import Certificate
from certdash.pki.chains import id_of, name_key
from certdash.pki.revocation import (
    MOST_SERIALS,
    RevocationList,
    in_force,
    may_have_signed,
    short_serial,
)
from certdash.rules.context import CLOCK_SKEW, ClusterContext, LocationContext
from certdash.rules.revocation import MOST_CHECKS
from certdash.rules.trust import TrustGraph
from certdash.rules.types import Finding, Severity

ANY = None  # namespace, or key identifier
# By namespace and key identifier, and then by key.
Candidates = dict[tuple[str | None, str | None], dict[str, Certificate]]


class StoredList(NamedTuple):
    location: Location
    crl: RevocationList
    signer: Certificate | None
    gave_up: bool  # too many CAs have the name of its issuer


def revoking_lists(
    graph: TrustGraph, locations: Iterable[Location], now: dt.datetime
) -> Iterator[StoredList]:
    """Those that are in force and have entries."""
    candidates = cache(lambda name: _candidates(graph, name))
    for location in (each for each in locations if each.revocation_lists):
        lists = in_force(location.revocation_lists, now + CLOCK_SKEW)
        for crl in (each for each in lists if each.revoked):
            named = candidates(name_key(crl.issuer)) if crl.signature else {}
            likeliest = (
                ca
                for namespace in (location.ref.namespace, ANY)
                for key_id in _matching(crl.issuer_key_id)
                for ca in named.get((namespace, key_id), {}).values()
            )
            tried = islice(likeliest, MOST_CHECKS)
            signer = next((ca for ca in tried if may_have_signed(ca, crl)), None)
            yield StoredList(location, crl, signer, not signer and any(likeliest))


def _candidates(graph: TrustGraph, name: str) -> Candidates:
    found: Candidates = defaultdict(dict)
    for ca in graph.with_subject(name):
        for namespace in (*graph.namespaces_of(ca), ANY):
            for key_id in (ca.key_id.hex(), ANY):
                found[namespace, key_id][ca.key_sha256] = ca
    return found


def _matching(key_id: str) -> tuple[str | None, ...]:
    """Key identifiers tell two CAs apart only where both sides have one."""
    return (key_id, "") if key_id else (ANY,)


class Entries:
    """The lists' serial numbers, so that a certificate costs a look-up however many there are."""

    def __init__(self, graph: TrustGraph, locations: Iterable[Location], now: dt.datetime) -> None:
        self.graph, self.stored = graph, list(revoking_lists(graph, locations, now))
        self.issuers = {name_key(each.crl.issuer) for each in self.stored}
        self._lists: dict[object, dict[str, RevocationList]] = defaultdict(dict)
        for location, crl, signer, _ in self.stored:
            home = location.ref.namespace, name_key(crl.issuer)
            for group in [id_of(signer)] if signer else [(home, crl.issuer_key_id), (home, ANY)]:
                self._lists[group][crl.sha256] = crl
        self._merged: dict[object, dict[bytes, RevocationList]] = {}

    def _serials(self, group: object) -> dict[bytes, RevocationList]:
        if group not in self._merged:
            lists = sorted(self._lists.get(group, {}).items())
            self._merged[group] = {serial: crl for _, crl in lists for serial in crl.each_serial()}
        return self._merged[group]

    def revoking(self, certificate: Certificate, namespace: str) -> RevocationList | None:
        issuer, serial = self.graph.issuer(certificate), short_serial(int(certificate.serial, 16))
        if issuer and (crl := self._serials(issuer.id).get(serial)):
            return crl
        for key_id in _matching(certificate.issuer_key_id.hex()):
            crl = self._serials(((namespace, name_key(certificate.issuer)), key_id)).get(serial)
            if crl and (not issuer or may_have_signed(issuer.certificates[0], crl)):
                return crl
        return None


def revoked_certificates(cluster: ClusterContext) -> Iterator[Finding]:
    holders = {c.location.identity: c for c in cluster.contexts if c.location.revocation_lists}
    entries = Entries(cluster.graph, (ctx.location for ctx in holders.values()), cluster.now)
    if not entries.stored:
        return
    for location, crl, _, gave_up in entries.stored:
        if gave_up or crl.serials is None:
            yield _unchecked(holders[location.identity], crl)
    covered = cache(  # most values are copies of a few bundles
        lambda layout: [
            each
            for each in layout.certificates
            if name_key(each.issuer) in entries.issuers and not cluster.graph.is_root(each)
        ]
    )
    for ctx in cluster.contexts:
        for certificate in covered(ctx.layout):
            if listing := entries.revoking(certificate, ctx.location.ref.namespace):
                yield _revoked(ctx, certificate, listing)


def _revoked(ctx: LocationContext, certificate: Certificate, crl: RevocationList) -> Finding:
    """It does not say where the list is, which may be another tenant's namespace."""
    presented = ctx.presented if ctx.location.consumers or ctx.location.served else None
    severity: Severity = "critical" if presented and certificate in presented.chain else "warning"
    effect = "it and all that it signed" if certificate.is_ca else "it"
    message = (
        f"{certificate.label} is revoked: the revocation list of {crl.label} has its serial "
        f"number, {certificate.serial}. Programs that check the list reject {effect}. Replace it "
        "with a certificate that has a new key, or remove it."
    )
    return ctx.finding("revoked", severity, message, certificate)


def _unchecked(ctx: LocationContext, crl: RevocationList) -> Finding:
    if crl.serials is None:
        message = (
            f"No certificate was compared with the revocation list of {crl.label}: it has "
            f"{crl.revoked:,} entries, and at most {MOST_SERIALS:,} are kept. Have the CA drop "
            "those that have expired, or split the list."
        )
    else:
        message = (
            f"Other namespaces' certificates were not compared with the revocation list of "
            f"{crl.label}: too many CAs have that name. Store its CA's certificate beside it."
        )
    return ctx.finding("chain-unchecked", "warning", message, about=crl.sha256)
