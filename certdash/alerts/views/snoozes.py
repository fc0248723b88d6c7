"""Acknowledge, snooze and resume, for findings selected on any page."""

import datetime as dt
import re

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from certdash.accounts.access import Role, access_of
from certdash.alerts import snoozing
from certdash.alerts.forms.snoozes import SnoozeForm
from certdash.alerts.wording import titled
from certdash.inventory.models import Finding
from certdash.inventory.views.bulk import MOST_COPIES
from certdash.inventory.views.redirects import return_url
from certdash.text import count

SELECTORS = ("finding", "location", "alert")
MOST_SHOWN = 20
DEFAULT_SNOOZE = dt.timedelta(days=7)


def parameters(request: HttpRequest) -> QueryDict:
    return request.POST if request.method == "POST" else request.GET


def ids(request: HttpRequest, name: str) -> set[int]:
    """A value may list many with commas, since a form takes only a thousand fields."""
    values = parameters(request).getlist(name)
    if sum(value.count(",") + 1 for value in values) > MOST_COPIES:
        raise BadRequest(f"Select at most {MOST_COPIES:,} at once.")
    given = [each for value in values for each in value.split(",")]
    if not all(re.fullmatch(r"[0-9]{1,18}", each) for each in given):
        raise BadRequest(f"Each {name} must be a number.")
    return set(map(int, given))


def selected_findings(request: HttpRequest) -> list[Finding]:
    access = access_of(request)
    access.require_somewhere(Role.OPERATOR)
    return snoozing.select(access, *(ids(request, name) for name in SELECTORS))


def done(request: HttpRequest, findings: list[Finding], what: str) -> HttpResponse:
    if findings:
        messages.success(request, f"{count(len(findings), 'finding')} {what}.")
    else:
        messages.info(request, "Nothing that you selected has an open warning or critical finding.")
    return HttpResponseRedirect(return_url(request, reverse("alerts:outbox")))


def snooze(request: HttpRequest) -> HttpResponse:
    findings = selected_findings(request)
    if not findings:
        return done(request, findings, "snoozed")
    is_filled = "reason" in request.POST or "until" in request.POST
    initial = {"until": timezone.now() + DEFAULT_SNOOZE}
    form = SnoozeForm(request.POST if is_filled else None, initial=initial)
    if form.is_valid():
        snoozing.snooze(findings, access_of(request).actor, **form.cleaned_data)
        return done(request, findings, "snoozed")
    context = {
        "form": form,
        "count": len(findings),
        "findings": [(each, titled(each.code)) for each in findings[:MOST_SHOWN]],
        "unlisted": len(findings[MOST_SHOWN:]),
        "selection": [
            (name, ",".join(map(str, sorted(given))))
            for name in SELECTORS
            if (given := ids(request, name))
        ],
        "next": return_url(request, reverse("alerts:outbox")),
    }
    return render(request, "alerts/snooze.html", context)


@require_POST
def acknowledge(request: HttpRequest) -> HttpResponse:
    findings = selected_findings(request)
    snoozing.acknowledge(findings, access_of(request).actor)
    return done(request, findings, "acknowledged")


@require_POST
def resume(request: HttpRequest) -> HttpResponse:
    findings = selected_findings(request)
    snoozing.resume(findings, access_of(request).actor)
    return done(request, findings, "will alert as usual")
