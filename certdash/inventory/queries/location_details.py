"""One location with its consumers, and one workload with its locations."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import F, Q
from msgspec.structs import asdict

from certdash.accounts.access import Access, Role
from certdash.discovery.snapshot import Ref
from certdash.inventory.models import BundleEntry, Cluster, Consumer, Location
from certdash.inventory.queries import scope
from certdash.inventory.queries.finding_rows import list_findings
from certdash.inventory.queries.history import held_versions, history_of, stale_locations
from certdash.inventory.queries.impact import MOST_LOCATIONS
from certdash.pki.names import NameSet
from certdash.rules.renewers import explain_renewal

PAGE_SIZE = 50


def location_details(location: Location, access: Access, page: str | None) -> dict[str, Any]:
    same_object = Q(cluster=location.cluster, **asdict(location.ref))
    entries = BundleEntry.objects.filter(bundle=location.bundle_id).order_by("position")
    entries = entries.select_related("certificate").defer("certificate__der")
    consumers = scope.consumers(access).filter(location=location).order_by("pk")
    shown = list(consumers[:MOST_LOCATIONS])
    other_keys = scope.locations(access).filter(same_object).exclude(pk=location.pk)
    findings = location.findings.still_open()
    is_ca_copy = not location.has_key and location.certificate and location.certificate.is_ca
    ca = location.certificate_id if is_ca_copy else None
    return {
        "managed_by": explain_renewal(location.details, location.outlook, ca),
        "contact": location.cluster.contacts.get(location.namespace, ""),
        "earlier": held_versions(location, [each.details for each in shown]),
        "page": Paginator(entries, PAGE_SIZE).get_page(page),
        "consumers": [consumer.details for consumer in shown],
        "other_keys": other_keys.order_by("key")[:PAGE_SIZE],
        "findings": list_findings(findings, access, slice(PAGE_SIZE), fold=False),
        "stale": stale_locations([location.pk], access),
        "history": history_of(scope.changes(access).filter(same_object, key=location.key)),
        "can_operate": access.allows(Role.OPERATOR, location.cluster.name, location.namespace),
    }


def _concerning(uses: list[Consumer]) -> Q:
    """The findings on what a workload uses, less those about another consumer's pods or hosts."""
    ids = [use.location_id for use in uses]
    workloads = {str(use.details.workload or use.ref) for use in uses}
    mismatched = [
        use.location_id
        for use in uses
        if (leaf := use.location.certificate)
        if not all(map(NameSet(leaf.names).serves, use.details.hosts))
    ]
    of_other_pods = Q(code="stale-pods") & ~Q(about__in=workloads)
    of_other_hosts = Q(code="name-mismatch", about=F("certificate")) & ~Q(location__in=mismatched)
    return Q(location__in=ids) & ~of_other_pods & ~of_other_hosts


def workload_details(
    cluster: Cluster, ref: Ref, access: Access, page: str | None
) -> dict[str, Any] | None:
    """None if the viewer can see nothing about that workload."""
    consumers = (
        scope.consumers(access)
        .filter(location__cluster=cluster, **asdict(ref))
        .select_related("location__certificate", "location__cluster")
        .defer("location__certificate__der")
        .order_by("location__listing_key", "pk")
    )
    shown = Paginator(consumers, PAGE_SIZE).get_page(page)
    same_object = Q(cluster=cluster, **asdict(ref))
    # A webhook configuration is itself a location, and a finding may be about a workload alone.
    own_keys = list(scope.locations(access).filter(same_object).order_by("key"))
    location_ids = [consumer.location_id for consumer in shown]
    about_it = scope.findings(access).filter(same_object | _concerning(list(shown)))
    findings = list_findings(about_it.still_open(), access, slice(PAGE_SIZE), fold=False)
    if not (location_ids or own_keys or findings):
        return None
    stale = stale_locations(location_ids, access, only=ref)
    return {"page": shown, "own_keys": own_keys, "findings": findings, "stale": stale}
