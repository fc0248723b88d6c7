"""Compromised keys: mark one, see where it is, and plan its replacement."""

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from certdash.accounts.access import Role, access_of
from certdash.errors import CertdashError, UsageError
from certdash.inventory import compromised
from certdash.inventory.models import Certificate, CompromisedKey
from certdash.inventory.queries import keys
from certdash.inventory.queries.certificate_details import is_visible
from certdash.inventory.queries.cluster_status import freshness_of
from certdash.inventory.queries.revocations import revocations
from certdash.rotation import key_replacement, plan_requests
from certdash.rotation.forms.fields import Files, Pasted, RotationForm
from certdash.rotation.views import pending

PAGE_SIZE = 50


class MarkForm(RotationForm):
    key = Pasted("Fingerprint or PEM", "AB:CD:… or -----BEGIN CERTIFICATE-----", rows=4)
    key_file = Files("Or a file", "A certificate or a key. Only the public part is kept.")
    reason = forms.CharField(required=False, max_length=compromised.LONGEST_REASON)

    def value(self) -> bytes:
        if len(given := self.supplied("key", "key_file")) != 1:
            raise UsageError("Give one fingerprint, certificate or key.")
        return given[0]


def visible_mark(request: HttpRequest, sha256: str) -> CompromisedKey:
    return get_object_or_404(compromised.named(access_of(request), sha256))


@sensitive_post_parameters()
@require_http_methods(["GET", "POST"])
def key_list(request: HttpRequest) -> HttpResponse:
    access, form = access_of(request), MarkForm(request)
    if form.is_bound:
        access.require_somewhere(Role.OPERATOR)
    if form.is_valid():
        with form.showing_errors():
            mark, is_new = compromised.mark(access, form.value(), form.cleaned_data["reason"])
            compromised.evaluate_clusters()
            messages.success(request, f"The key {'is now' if is_new else 'was already'} marked.")
            return redirect(mark)
    page = Paginator(compromised.visible_marks(access), PAGE_SIZE).get_page(request.GET.get("page"))
    rows = [(each, compromised.reason_for(access, each)) for each in page]
    context = {"form": form, "page": page, "rows": rows, "chosen": chosen_certificate(request)}
    return render(request, "rotation/keys.html", context)


def chosen_certificate(request: HttpRequest) -> Certificate | None:
    """A certificate's page leads here with its fingerprint."""
    found = Certificate.objects.filter(pk=request.GET.get("certificate", "")).first()
    return found if found and is_visible(found, access_of(request)) else None


@require_safe
def key_page(request: HttpRequest, sha256: str) -> HttpResponse:
    access, mark = access_of(request), visible_mark(request, sha256)
    copies = keys.copies_of(mark.fingerprint, access)
    page = Paginator(copies, PAGE_SIZE).get_page(request.GET.get("page"))
    asked = pending.requests_of(access).filter(back=mark.get_absolute_url())
    context = {
        "mark": mark,
        "reason": compromised.reason_for(access, mark),
        "freshness": freshness_of(access),
        "page": page,
        "rows": [(copy, copy.holds == "pair" and copy.allows(access)) for copy in page],
        "is_cut_short": len(copies) >= keys.MOST_LOCATIONS,
        "revocations": revocations(mark, access),
        "can_plan": bool(key_replacement.proposals(copies, access)),
        "plans": asked.select_related("rotation").order_by("-pk")[: key_replacement.MOST_PLANS],
        "may_unmark": compromised.may_unmark(access, mark),
    }
    return render(request, "rotation/key.html", context)


@require_POST
def plan(request: HttpRequest, sha256: str) -> HttpResponse:
    access_of(request).require_somewhere(Role.OPERATOR)
    mark = visible_mark(request, sha256)
    try:
        first, *others = key_replacement.request_plans(mark, access_of(request))
    except CertdashError as error:
        messages.error(request, str(error))
        return redirect(mark)
    if not others:
        return redirect(first)
    plan_requests.wait(others[-1], pending.BRIEF.total_seconds())
    return redirect(mark)


@require_POST
def unmark(request: HttpRequest, sha256: str) -> HttpResponse:
    access_of(request).require_somewhere(Role.OPERATOR)
    compromised.unmark(access_of(request), visible_mark(request, sha256))
    compromised.evaluate_clusters()
    messages.success(request, "The mark is removed, and the key may be used again.")
    return redirect("rotation:keys")
