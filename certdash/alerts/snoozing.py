"""Acknowledges and snoozes findings, which holds back their alerts."""

import datetime as dt
from collections.abc import Iterable, Sequence

from django.db import transaction
from django.db.models import F, Q
from django.http import Http404
from django.shortcuts import get_object_or_404
from django.utils import timezone

from certdash.accounts import audit
from certdash.accounts.access import Access, Role
from certdash.accounts.models import AuditEntry
from certdash.alerts.queries import alerts_in_scope, findings_behind
from certdash.inventory.models import Cluster, Finding, Severity
from certdash.inventory.models.findings import EXPIRY_CODES
from certdash.inventory.queries import scope
from certdash.inventory.queries.query_hints import among
from certdash.inventory.store.batches import BATCH, batches

AUDITED = ("snoozed_until", "snooze_reason")


def select(
    access: Access, findings: set[int], locations: set[int], alerts: Iterable[int] = ()
) -> list[Finding]:
    """The open findings that these ids name. All are refused if any one is not allowed."""
    access.require_somewhere(Role.OPERATOR)
    visible = scope.findings(access).filter(among(findings)).count()
    visible += scope.locations(access).filter(among(locations)).count()
    if visible < len(findings) + len(locations):
        raise Http404
    named = among(findings) | (among(locations, "location") & Q(severity__gte=Severity.WARNING))
    for pk in sorted(alerts)[:1]:
        alert = get_object_or_404(alerts_in_scope(access), pk=pk)
        # An alert can span teams, and each silences its own part.
        named |= Q(pk__in=findings_behind(alert, access).filter(access.q(Role.OPERATOR)))
    found = scope.findings(access).still_open().filter(named).order_by("pk")
    # With a join, each finding would carry its own copy of the cluster's contacts.
    found = found.prefetch_related("cluster")
    for finding in found:
        access.require(Role.OPERATOR, finding.cluster.name, finding.namespace)
    return list(found)


def acknowledge(findings: Sequence[Finding], actor: str) -> None:
    now = timezone.now()
    mark(findings, actor, "finding.acknowledged", acknowledged_by=actor, acknowledged_at=now)


def snooze(findings: Sequence[Finding], actor: str, until: dt.datetime, reason: str) -> None:
    mark(findings, actor, "finding.snoozed", snoozed_until=until, snooze_reason=reason)


def resume(findings: Sequence[Finding], actor: str) -> None:
    cleared = {"acknowledged_by": "", "snoozed_until": None, "snooze_reason": ""}
    mark(findings, actor, "finding.resumed", acknowledged_at=None, **cleared)


@transaction.atomic
def mark(findings: Sequence[Finding], actor: str, action: str, **values: object) -> None:
    write(findings, **values)
    detail = {name: str(values[name]) for name in AUDITED if values.get(name)}
    entries = (
        audit.draft(
            actor,
            action,
            cluster=finding.cluster.name,
            namespace=finding.namespace,
            target=f"{finding.kind} {finding.name}".strip(),
            code=finding.code,
            **detail,
        )
        for finding in findings
    )
    AuditEntry.objects.bulk_create(entries, batch_size=BATCH)


def write(findings: Sequence[Finding], **values: object) -> None:
    # The cluster's row is locked before its findings, as a scan does.
    for cluster_id in sorted({finding.cluster_id for finding in findings}):
        Cluster.objects.filter(pk=cluster_id).update(revision=F("revision") + 1)
    for batch in batches([finding.pk for finding in findings]):
        Finding.objects.filter(pk__in=batch).update(**values)
    for finding in findings:
        vars(finding).update(values)


def carry_over(now: dt.datetime) -> None:
    """A snooze lasts to its end, even when `expiring` becomes `expired` before that."""
    expiries = Finding.objects.filter(code__in=EXPIRY_CODES)
    for former in expiries.filter(snoozed_until__gt=now, resolved_at__isnull=False):
        successors = expiries.filter(
            location=former.location_id,
            certificate=former.certificate_id,
            opened_at__in=[former.resolved_at],
            snoozed_until=None,
        )
        kept = {"snoozed_until": former.snoozed_until, "snooze_reason": former.snooze_reason}
        with transaction.atomic():
            write(list(successors), **kept)
            # Ended here, so that it is carried over only once.
            Finding.objects.filter(pk=former.pk).update(snoozed_until=former.resolved_at)
