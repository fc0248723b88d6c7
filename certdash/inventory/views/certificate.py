"""One certificate: its chain, where it is stored, and what fails when it expires."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.text import slugify
from django.views.decorators.http import require_safe

from certdash.accounts.access import Access, Role, access_of
from certdash.discovery.owners import explain
from certdash.inventory.models import Certificate, Cluster, Issuance, Location, Renewal
from certdash.inventory.queries import filters, lineage, scope
from certdash.inventory.queries.chain import chain_of
from certdash.inventory.queries.finding_rows import list_findings
from certdash.inventory.queries.freshness import freshness_of
from certdash.inventory.queries.history import history_of
from certdash.inventory.queries.impact import (
    MOST_LOCATIONS,
    Impact,
    LocationSummary,
    counts_all,
    summarize_locations,
)
from certdash.inventory.queries.query_hints import among
from certdash.inventory.queries.stale import stale_locations
from certdash.inventory.views import graph

PLACES_ON_A_PAGE = 20
MOST_FINDINGS = 10
MOST_SIGNED = 30
MOST_OWNERS = 3


def _visible(sha256: str, access: Access) -> Certificate:
    """A certificate that is, or once was, stored in the viewer's scope."""
    certificate = get_object_or_404(Certificate, pk=sha256)
    locations, changes = scope.locations(access), scope.changes(access)
    if not (
        locations.filter(bundle__entries__certificate=sha256).exists()
        or changes.filter(before__entries__certificate=sha256).exists()
    ):
        raise Http404
    return certificate


def _fails_with(certificate: Certificate, place: LocationSummary) -> bool:
    """A location that outlasts it has another path, or holds a successor beside it."""
    lasts_longer = place.expires_at and place.expires_at > certificate.not_after
    return not lasts_longer and (
        place.renewal != Renewal.HARMLESS or place.certificate_id != certificate.pk
    )


def _less_signed(holders: Impact, certificate: Certificate, authorities: set[str]) -> Impact:
    """The graph draws a pair that presents its CA as signed, even past the end of that list."""
    others = [place.pk for place in holders.locations if place.certificate_id != certificate.pk]
    if not others:
        return holders
    link = Issuance.objects.filter(issuer__in=authorities, certificate=OuterRef("certificate"))
    signed = set(Location.objects.filter(among(others), Exists(link)).values_list("pk", flat=True))
    return Impact(
        [place for place in holders.locations if place.pk not in signed], holders.complete
    )


def _reach(
    certificate: Certificate, access: Access, clusters: list[Cluster], everything: bool
) -> dict[str, Any]:
    locations = scope.locations(access)
    authorities = lineage.with_subordinates([certificate.pk])
    if not access.sees_everything:
        # Their few clusters or namespaces are a quicker start than a CA's every copy and leaf.
        holds, under = filters.holding(certificate.pk), filters.signed_under(certificate.pk)
    else:
        holds = Q(bundle__entries__certificate=certificate)
        under = Q(certificate__issued_by__issuer__in=authorities)
    holders = Impact(*summarize_locations(locations.filter(holds), access, clusters, everything))
    if not (
        holders.complete
        or any(place.certificate_id == certificate.pk for place in holders.locations)
    ):
        # The pairs that present an intermediate must not crowd out its own Secret.
        own, _ = summarize_locations(locations.filter(certificate=certificate), access, clusters)
        holders = Impact([*own, *holders.locations][: len(holders.locations)], complete=False)
    below = locations.filter(under).exclude(certificate=certificate)
    signed = Impact(*summarize_locations(below, access, clusters, everything))

    # A CA in a trust bundle is trusted as it is, whatever becomes of its own issuer.
    presented = [p for p in signed.locations if p.has_key or p.certificate_id not in authorities]
    under_it = [place for place in presented if _fails_with(certificate, place)]
    # In a bundle of public roots it matters only to what chains to it, which is listed as signed.
    holding_it = [
        place
        for place in holders.locations
        if _fails_with(certificate, place) and place.renewal != Renewal.HARMLESS
    ]
    leaves = list(dict.fromkeys(place.certificate_id for place in under_it))
    # The copies of one leaf may have filled the list, so the leaves are also counted apart.
    failing = Q(has_key=True, expires_at__lte=certificate.not_after)
    primaries: QuerySet[Any, Any]
    if not access.sees_everything:  # their limits would be read anew for each leaf
        primaries = below.filter(failing).values("certificate")
    else:
        stored = Exists(locations.filter(failing, certificate=OuterRef("certificate")))
        links = Issuance.objects.filter(stored, issuer__in=authorities)
        primaries = links.exclude(certificate=certificate).values("certificate")
    leaf_count = max(len(leaves), primaries.distinct()[:MOST_LOCATIONS].count())
    return {
        "holders": holders,
        "stored": holders if signed.complete else _less_signed(holders, certificate, authorities),
        "signed": signed,
        "impact": Impact(holding_it + under_it, holders.complete and signed.complete),
        "leaf_count": leaf_count,
        "leaves": Certificate.objects.filter(pk__in=leaves[:MOST_SIGNED])
        .only("label", "not_after")
        .order_by("not_after"),
    }


def _owners(places: list[LocationSummary]) -> list[tuple[str, Location]]:
    """Each different explanation, with the first location that it is about."""
    rows = Location.objects.in_bulk([place.pk for place in places])
    explained: dict[str, Location] = {}
    for row in filter(None, (rows.get(place.pk) for place in places)):
        explained.setdefault(explain(row.details.owner), row)
    return list(explained.items())[:MOST_OWNERS]


def _rotatable(places: list[LocationSummary], access: Access) -> LocationSummary | None:
    if not access.can_operate:
        return None
    ranked = sorted(places, key=lambda place: (not place.has_key, not place.ref.namespace))
    return next(
        (p for p in ranked if access.allows(Role.OPERATOR, p.cluster.name, p.ref.namespace)), None
    )


def _past(
    certificate: Certificate, places: list[LocationSummary], access: Access
) -> dict[str, Any]:
    # An intermediate is in as many bundles as it has leaves, so only some of them are followed.
    bundles = certificate.entries.values("bundle")[:MOST_LOCATIONS]
    changes = scope.changes(access).filter(Q(before__in=bundles) | Q(after__in=bundles))
    replaced = scope.locations(access).filter(previous__in=bundles).exclude(severity=0)
    troubled = [place.pk for place in places if place.severity]
    troubled += replaced.values_list("pk", flat=True)[:MOST_LOCATIONS]
    return {"history": history_of(changes), "stale": stale_locations(troubled, access)}


@require_safe
def certificate_page(request: HttpRequest, sha256: str) -> HttpResponse:
    access = access_of(request)
    certificate = _visible(sha256, access)
    freshness = freshness_of(access)
    reach = _reach(certificate, access, freshness.clusters, counts_all(request))
    places = reach["holders"].locations
    own = [place for place in places if place.certificate_id == sha256]
    page = Paginator(places, PLACES_ON_A_PAGE).get_page(request.GET.get("page"))
    chain = chain_of(certificate, access)
    problems_only = request.GET.get("graph") == "problems"

    about_it = Q(certificate=sha256) | Q(
        location__in=[p.pk for p in own if p.severity][: MOST_FINDINGS * 10]
    )
    findings = scope.findings(access).filter(about_it).still_open()
    tasks = list_findings(findings, access, slice(MOST_FINDINGS))
    # A CA that stands for no location is replaced in a bundle, or with a pair that presents it.
    targets = own or [place for place in places if not place.has_key] or places
    context = {
        "certificate": certificate,
        "freshness": freshness,
        "chain": chain,
        "page": page,
        "problems_only": problems_only,
        "graph": graph.draw(certificate, chain, reach["stored"], reach["signed"], problems_only),
        "tasks": tasks,
        "snoozable": [task for task in tasks if task.can_operate],
        "most_places": MOST_LOCATIONS,
        "effective_expiry": min((p.expires_at for p in own if p.expires_at), default=None),
        "owners": _owners(sorted(own or places, key=lambda p: not p.has_key)[:PLACES_ON_A_PAGE]),
        "rotatable": _rotatable(targets, access),
        **reach,
        **_past(certificate, places, access),
    }
    return render(request, "inventory/certificate.html", context)


@require_safe
def download(request: HttpRequest, sha256: str) -> HttpResponse:
    certificate = _visible(sha256, access_of(request))
    name = slugify(certificate.label.replace(".", "-"))[:60] or sha256[:16]
    return HttpResponse(
        certificate.parsed().pem,
        content_type="application/x-pem-file",
        headers={"Content-Disposition": f'attachment; filename="{name}.pem"'},
    )
