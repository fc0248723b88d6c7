"""A certificate's page, and its PEM download."""

from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.text import slugify
from django.views.decorators.http import require_safe

from certdash.accounts.access import Access, access_of
from certdash.inventory.models import Certificate
from certdash.inventory.queries.certificate_details import certificate_details, is_visible
from certdash.inventory.queries.freshness import freshness_of
from certdash.inventory.views import graph
from certdash.inventory.views.lists import counts_all

PAGE_SIZE = 20


def _visible(sha256: str, access: Access) -> Certificate:
    certificate = get_object_or_404(Certificate, pk=sha256)
    if not is_visible(certificate, access):
        raise Http404
    return certificate


@require_safe
def certificate_page(request: HttpRequest, sha256: str) -> HttpResponse:
    access = access_of(request)
    certificate = _visible(sha256, access)
    freshness = freshness_of(access)
    details = certificate_details(certificate, access, freshness.clusters, counts_all(request))
    problems_only = request.GET.get("graph") == "problems"
    context = {
        "certificate": certificate,
        "freshness": freshness,
        "page": Paginator(details["holders"].locations, PAGE_SIZE).get_page(
            request.GET.get("page")
        ),
        "problems_only": problems_only,
        "graph": graph.draw(
            certificate, details["chain"], details["stored"], details["signed"], problems_only
        ),
        **details,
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
