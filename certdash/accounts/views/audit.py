"""The audit log's page and its exports. An admin reads the entries within their own limits."""

import json
from itertools import chain

from django.core.exceptions import BadRequest
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from certdash.accounts import audit
from certdash.accounts.access import Role, access_of
from certdash.accounts.forms import AuditFilterForm
from certdash.accounts.models import AuditEntry
from certdash.spreadsheet import csv_lines

PAGE_SIZE = 25
SEARCHED = ("actor", "action", "cluster", "namespace", "target")
COLUMNS = ("id", "at", *SEARCHED, "detail")
CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/x-ndjson"}


def matching(request: HttpRequest, form: AuditFilterForm) -> QuerySet[AuditEntry]:
    access = access_of(request)
    access.require_somewhere(Role.ADMIN)
    if not form.is_valid():
        return AuditEntry.objects.none()
    entries = AuditEntry.objects.filter(access.q(Role.ADMIN, cluster="cluster"))
    for word in form.cleaned_data["q"].split():
        anywhere = ((f"{column}__icontains", word) for column in SEARCHED)
        entries = entries.filter(Q(*anywhere, _connector=Q.OR))
    if since := form.cleaned_data["since"]:
        entries = entries.filter(at__date__gte=since)
    if until := form.cleaned_data["until"]:
        entries = entries.filter(at__date__lte=until)
    return entries


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    form = AuditFilterForm(request.GET)
    asked = request.GET.get("page", "")
    number = max(int(asked), 1) if asked.isdecimal() and len(asked) < 8 else 1
    # The log only grows, so it is not counted: one entry more shows that there is a next page.
    entries = list(matching(request, form)[(number - 1) * PAGE_SIZE : number * PAGE_SIZE + 1])
    context = {
        "form": form,
        "page": entries[:PAGE_SIZE],
        "newer": number - 1,
        "older": number + 1 if entries[PAGE_SIZE:] else None,
    }
    return render(request, "accounts/audit.html", context)


@require_safe
def export(request: HttpRequest, extension: str) -> StreamingHttpResponse:
    form = AuditFilterForm(request.GET)
    entries = matching(request, form).order_by("pk").values(*COLUMNS)
    if not form.is_valid():
        raise BadRequest("The filter is not valid; give dates as YYYY-MM-DD.")
    filters = {name: value for name, value in form.cleaned_data.items() if value}
    audit.record(access_of(request).actor, "audit.exported", format=extension, **filters)
    rows = ({**row, "at": row["at"].isoformat()} for row in entries.iterator())
    if extension == "csv":
        flat = (row | {"detail": json.dumps(row["detail"], ensure_ascii=False)} for row in rows)
        lines = csv_lines(chain([COLUMNS], (list(row.values()) for row in flat)))
    else:
        lines = (json.dumps(row) + "\n" for row in rows)
    disposition = {"Content-Disposition": f'attachment; filename="certdash-audit.{extension}"'}
    return StreamingHttpResponse(lines, content_type=CONTENT_TYPES[extension], headers=disposition)
