"""The page on which admins list other endpoints."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from certdash.accounts.access import access_of, admin_required
from certdash.errors import CertdashError
from certdash.inventory import endpoints
from certdash.inventory.forms import EndpointForm
from certdash.inventory.models import ListedEndpoint

PAGE_SIZE = 100


@admin_required
@require_http_methods(["GET", "POST"])
def endpoint_list(request: HttpRequest) -> HttpResponse:
    form = EndpointForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            added = endpoints.add(access_of(request), **form.cleaned_data)
        except CertdashError as error:
            form.add_error(None, str(error))
        else:
            messages.success(request, f"Added {added}. It will be checked in a moment.")
            return redirect("inventory:endpoints")
    listed = ListedEndpoint.objects.select_related("cluster")
    page = Paginator(listed, PAGE_SIZE).get_page(request.GET.get("page"))
    context = {"form": form, "page": page, "rows": endpoints.with_results(list(page))}
    return render(request, "inventory/endpoints.html", context)


@admin_required
@require_POST
def remove(request: HttpRequest, pk: int) -> HttpResponse:
    endpoint = get_object_or_404(ListedEndpoint, pk=pk)
    endpoints.remove(access_of(request), endpoint)
    messages.success(request, f"Removed {endpoint}.")
    return redirect("inventory:endpoints")


@admin_required
@require_POST
def check(request: HttpRequest) -> HttpResponse:
    endpoints.check_all(access_of(request))
    messages.success(request, "The endpoints will be checked within a minute.")
    return redirect("inventory:endpoints")
