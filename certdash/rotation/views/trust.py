"""Adding, replacing or removing one CA in a ConfigMap or Secret."""

from collections import defaultdict
from typing import NamedTuple

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods

from certdash.accounts.access import Access, Role, access_of
from certdash.discovery import owners
from certdash.discovery.snapshot import Ref
from certdash.inventory.models import BundleEntry, Certificate, Issuance, Location
from certdash.inventory.queries import lineage
from certdash.rotation.forms.trust import EDITABLE_KINDS, AnywhereForm, EditForm
from certdash.rotation.sources import origins
from certdash.rotation.views import pending
from certdash.rotation.views.lookups import location_to_change, refuse_never_rotated

MOST_CAS_SHOWN = 20


class CaGroup(NamedTuple):
    issuer: str
    first: int  # the location to start from
    size: int


@sensitive_post_parameters()
@require_http_methods(["GET", "POST"])
def edit(request: HttpRequest, pk: int) -> HttpResponse:
    location, access = location_to_change(request, pk), access_of(request)
    if location.never_rotate:
        return refuse_never_rotated(request, location)
    entries = Certificate.objects.filter(entries__bundle=location.bundle_id).defer("der")
    held = list(dict.fromkeys(entries.order_by("entries__position"))) if location.bundle_id else []
    form = EditForm(request, location, held)
    if form.is_valid():
        with form.showing_errors():
            goal = form.goal(location.ref)
            return redirect(pending.plan(location.cluster, goal, access, request.path))
    owner = location.details.owner
    context = {
        "location": location,
        "form": form,
        "held": held,
        "selected": form["remove"].value() or [],
        "editable": location.kind in EDITABLE_KINDS,
        "owner": owner,
        "managed_by": owners.explain(owner, location.kind) if owner else "",
        "instructions": origins.instructions(location.details),
        "ca_groups": ca_groups_under(location, access),
    }
    return render(request, "rotation/trust.html", context)


def ca_groups_under(bundle: Location, access: Access) -> list[CaGroup]:
    """The certificates that a bundle trusts, by issuer: a change of CA can start from any one."""
    entries = BundleEntry.objects.filter(bundle=bundle.bundle_id)
    held = Certificate.objects.filter(pk__in=entries.values("certificate"))
    authorities = lineage.with_subordinates(held.only("subject", "key_sha256"))
    issued = Issuance.objects.filter(issuer__in=authorities).values("certificate")
    pairs = Location.objects.filter(
        access.q(Role.OPERATOR),
        Q(certificate__in=issued) | Q(certificate__in=entries.values("certificate")),
        cluster=bundle.cluster,
        has_key=True,
    )
    # A CA that is stored with its key is the best Secret to start its change from.
    columns = ("pk", "certificate__is_ca", "certificate__subject", "certificate__issuer")
    ordered = pairs.order_by("-certificate__is_ca", "severity", "pk").values_list(*columns)
    members = defaultdict(list)
    for pk, is_ca, subject, issuer in ordered:
        members[subject if is_ca else issuer].append(pk)
    groups = [CaGroup(issuer, pks[0], len(pks)) for issuer, pks in members.items()]
    return sorted(groups, key=lambda group: -group.size)[:MOST_CAS_SHOWN]


@sensitive_post_parameters()
@require_http_methods(["GET", "POST"])
def add_anywhere(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    access.require_somewhere(Role.OPERATOR)
    form = AnywhereForm(request)
    if form.is_valid():
        chosen = form.cleaned_data
        ref = Ref(chosen["kind"], chosen["namespace"], chosen["name"])
        with form.showing_errors():
            return redirect(pending.plan(chosen["cluster"], form.goal(ref), access, request.path))
    return render(request, "rotation/add_trust.html", {"form": form})
