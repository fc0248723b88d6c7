"""Snoozing and acknowledging findings."""

from typing import Any

from django.http import HttpRequest
from ninja import Field, Router, Schema
from pydantic import AwareDatetime

from certdash.accounts.access import access_of
from certdash.alerts import snoozing
from certdash.alerts.forms.snoozes import SnoozeForm
from certdash.api.v1.bodies import Id, Reason, Request
from certdash.api.v1.errors import answers, cleaned
from certdash.api.v1.findings import Finding, describe
from certdash.api.v1.listing import MOST_ITEMS
from certdash.errors import UsageError
from certdash.inventory import models

router = Router(tags=["findings"])


class Selection(Request):
    findings: list[Id] = Field([], max_length=MOST_ITEMS, description="Their ids")
    locations: list[Id] = Field(
        [], max_length=MOST_ITEMS, description="For all their warnings and critical findings"
    )


class SnoozeRequest(Selection):
    until: AwareDatetime = Field(description="At most a year away")
    reason: Reason = Field(min_length=1)


class ChangedFindings(Schema):
    items: list[Finding] = Field(description="Those of the selection that were open")


CHANGED = answers({200: ChangedFindings}, 403, 404)


def selected(request: HttpRequest, body: Selection) -> list[models.Finding]:
    found = snoozing.select(access_of(request), set(body.findings), set(body.locations))
    if not (body.findings or body.locations):
        raise UsageError("Give the ids of findings, or of locations.")
    return found


@router.post("/findings/snooze", response=CHANGED)
def snooze_findings(request: HttpRequest, body: SnoozeRequest) -> Any:
    """Hold back the alerts of these findings until a time."""
    found = selected(request, body)
    form = SnoozeForm({"until": body.until, "reason": body.reason})
    snoozing.snooze(found, access_of(request).actor, **cleaned(form))
    return {"items": list(describe(found))}


@router.post("/findings/acknowledge", response=CHANGED)
def acknowledge_findings(request: HttpRequest, body: Selection) -> Any:
    """Stop their reminders, until the last day before an expiry."""
    snoozing.acknowledge(found := selected(request, body), access_of(request).actor)
    return {"items": list(describe(found))}


@router.post("/findings/resume", response=CHANGED)
def resume_findings(request: HttpRequest, body: Selection) -> Any:
    """End their snooze or acknowledgement."""
    snoozing.resume(found := selected(request, body), access_of(request).actor)
    return {"items": list(describe(found))}
