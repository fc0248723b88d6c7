"""The audit log's page and its exports. An admin reads the entries within their own limits."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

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


def as_json_lines(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    return (json.dumps(row) + "\n" for row in rows)


def as_csv(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    flat = (row | {"detail": json.dumps(row["detail"], ensure_ascii=False)} for row in rows)
    return csv_lines(chain([COLUMNS], (list(row.values()) for row in flat)))


EXPORTS = {
    "csv": ("text/csv; charset=utf-8", as_csv),
    "jsonl": ("application/x-ndjson", as_json_lines),
}


@require_safe
def export(request: HttpRequest, extension: str) -> StreamingHttpResponse:
    form = AuditFilterForm(request.GET)
    entries = matching(request, form).order_by("pk").values(*COLUMNS)
    if not form.is_valid():
        raise BadRequest("The filter is not valid; give dates as YYYY-MM-DD.")
    audit.record(access_of(request).actor, "audit.exported", format=extension, **form.filters())
    content_type, write = EXPORTS[extension]
    rows = ({**row, "at": row["at"].isoformat()} for row in entries.iterator())
    disposition = {"Content-Disposition": f'attachment; filename="certdash-audit.{extension}"'}
    return StreamingHttpResponse(write(rows), content_type=content_type, headers=disposition)
