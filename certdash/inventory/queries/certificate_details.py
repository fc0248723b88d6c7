"""One certificate: its chain, where it is stored, and what fails when it expires."""

from typing import Any

from django.db.models import Q

from certdash.accounts.access import Access, Role
from certdash.inventory.models import Certificate, Cluster, Location
from certdash.inventory.queries import filters, lineage, scope
from certdash.inventory.queries.finding_rows import list_findings
from certdash.inventory.queries.history import history_of, stale_locations
from certdash.inventory.queries.impact import (
    MOST_LOCATIONS,
    Impact,
    LocationSummary,
    needing,
    summarize_locations,
)
from certdash.inventory.queries.query_hints import among
from certdash.rules.renewers import explain_renewal

MOST_FINDINGS = 10
MOST_LEAVES = 30
MOST_MANAGERS = 3
COPIES_READ_FOR_MANAGERS = 20


def is_visible(certificate: Certificate, access: Access) -> bool:
    """Whether it is, or once was, stored in the viewer's scope."""
    return (
        scope.locations(access).filter(bundle__entries__certificate=certificate).exists()
        or scope.locations(access)
        .filter(earlier__bundle__entries__certificate=certificate)
        .exists()
        or scope.changes(access).filter(before__entries__certificate=certificate).exists()
    )


def certificate_details(
    certificate: Certificate, access: Access, clusters: list[Cluster], count_all: bool
) -> dict[str, Any]:
    usage = _usage(certificate, access, clusters, count_all)
    copies: list[LocationSummary] = usage["holders"].locations
    own = [copy for copy in copies if copy.certificate_id == certificate.pk]
    at_risk = [copy.pk for copy in own if copy.severity][: MOST_FINDINGS * 10]
    about_it = scope.findings(access).filter(Q(certificate=certificate) | Q(location__in=at_risk))
    findings = list_findings(about_it.still_open(), access, slice(MOST_FINDINGS))
    # A CA that is no location's primary certificate is replaced in a bundle, or else in a chain.
    targets = own or [copy for copy in copies if not copy.has_key] or copies
    return {
        "chain": lineage.chain_of(certificate, access),
        "findings": findings,
        "snoozable": [row for row in findings if row.can_operate],
        "most_copies": MOST_LOCATIONS,
        "effective_expiry": min((copy.expires_at for copy in own if copy.expires_at), default=None),
        "failing_copy": _failing_copy(certificate, own),
        "managers": _managers(certificate, own or copies),
        "rotation_target": _rotation_target(targets, access),
        **usage,
        **_history(certificate, copies, access),
    }


def _usage(
    certificate: Certificate, access: Access, clusters: list[Cluster], count_all: bool
) -> dict[str, Any]:
    """The locations that hold it, those that it signed, and those that fail when it expires."""
    locations = scope.locations(access)
    authorities = lineage.with_subordinates([certificate])
    if access.sees_everything:
        holds = Q(bundle__entries__certificate=certificate)
        under = Q(certificate__issued_by__issuer__in=authorities)
    else:
        # A few clusters or namespaces are a quicker start than every copy and leaf of a CA.
        holds, under = filters.holding(certificate.pk), filters.signed_by(authorities)
    holders = summarize_locations(locations.filter(holds), access, clusters, count_all)
    if not (holders.complete or any(c.certificate_id == certificate.pk for c in holders.locations)):
        # The many chains that include an intermediate must not crowd out its own Secret.
        own = summarize_locations(locations.filter(certificate=certificate), access, clusters)
        holders = Impact([*own.locations, *holders.locations][: len(holders.locations)], False)
    below = locations.filter(under).exclude(certificate=certificate)
    signed = summarize_locations(below, access, clusters, count_all)

    needs_it = needing(certificate.pk)
    impact = summarize_locations(locations.filter(needs_it), access, clusters, count_all)
    # Counted apart, since the copies of one leaf may have filled that list.
    keys = below.filter(needs_it).values_list("listing_key", "certificate").distinct()
    leaves = [sha256 for _, sha256 in keys[: MOST_LOCATIONS + 1]]
    shown = Certificate.objects.filter(pk__in=leaves[:MOST_LEAVES]).only("label", "not_after")
    return {
        "holders": holders,
        "stored": holders if signed.complete else _unsigned(holders, certificate, authorities),
        "signed": signed,
        "impact": impact,
        "leaf_count": min(len(leaves), MOST_LOCATIONS),
        "has_more_leaves": len(leaves) > MOST_LOCATIONS,
        "leaves": shown.order_by("not_after"),
    }


def _failing_copy(certificate: Certificate, own: list[LocationSummary]) -> LocationSummary | None:
    """One whose automatic renewal ends with a CA that nothing renews."""
    later = [c for c in own if c.has_key and c.fails_at and c.fails_at > certificate.not_after]
    return min(later, key=lambda copy: copy.fails_at or certificate.not_after, default=None)


def _unsigned(holders: Impact, certificate: Certificate, authorities: set[str]) -> Impact:
    """The holders that it did not sign, for when the list of signed ones was cut short."""
    others = [copy.pk for copy in holders.locations if copy.certificate_id != certificate.pk]
    if not others:
        return holders
    rows = Location.objects.filter(among(others), lineage.signed_by(authorities))
    signed = set(rows.values_list("pk", flat=True))
    return Impact([copy for copy in holders.locations if copy.pk not in signed], holders.complete)


def _managers(
    certificate: Certificate, copies: list[LocationSummary]
) -> list[tuple[str, Location]]:
    """Each different explanation of what manages it, with the first location that it is about."""
    ids = [c.pk for c in sorted(copies, key=lambda c: not c.has_key)[:COPIES_READ_FOR_MANAGERS]]
    rows = Location.objects.in_bulk(ids)
    explained: dict[str, Location] = {}
    for row in filter(None, map(rows.get, ids)):
        is_own = row.has_key and row.certificate_id == certificate.pk
        ca = certificate.sha256 if certificate.is_ca and not is_own else None
        explained.setdefault(explain_renewal(row.details, row.outlook, ca), row)
    return list(explained.items())[:MOST_MANAGERS]


def _rotation_target(copies: list[LocationSummary], access: Access) -> LocationSummary | None:
    if not access.can_operate:
        return None
    ranked = sorted(copies, key=lambda copy: (not copy.has_key, not copy.ref.namespace))
    if ranked and ranked[0].has_key:  # a bundle that trusts it is no way to rotate it
        ranked = [copy for copy in ranked if copy.has_key or not ranked[0].never_rotate]
    ranked = [copy for copy in ranked if not copy.never_rotate]
    return next(
        (c for c in ranked if access.allows(Role.OPERATOR, c.cluster.name, c.ref.namespace)), None
    )


def _history(
    certificate: Certificate, copies: list[LocationSummary], access: Access
) -> dict[str, Any]:
    # An intermediate is in as many bundles as it has leaves, so only some of them are followed.
    bundles = certificate.entries.values("bundle")[:MOST_LOCATIONS]
    changes = scope.changes(access).filter(Q(before__in=bundles) | Q(after__in=bundles))
    replaced = scope.locations(access).filter(earlier__bundle__in=bundles).exclude(severity=0)
    at_risk = [copy.pk for copy in copies if copy.severity]
    at_risk += replaced.values_list("pk", flat=True)[:MOST_LOCATIONS]
    return {"history": history_of(changes), "stale": stale_locations(at_risk, access)}
