"""Lists of findings, with the same finding on copies of one certificate folded into one row."""

import datetime as dt
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import (
    Case,
    Count,
    F,
    FloatField,
    Func,
    Max,
    Min,
    Q,
    QuerySet,
    Sum,
    Value,
    When,
)
from django.db.models.functions import Coalesce, Floor, Greatest, Least
from django.db.models.lookups import Exact
from django.urls import reverse
from django.utils import timezone

from certdash.accounts.access import Access, Role
from certdash.inventory.links import workload_url
from certdash.inventory.models import Certificate, Finding, Severity
from certdash.inventory.queries import scope
from certdash.inventory.queries.contacts import Contact

NO_DEADLINE = dt.datetime(9999, 12, 31, tzinfo=dt.UTC)
OWN_COLUMNS = [field.name for field in Finding._meta.fields]
LOCATION_COLUMNS = ("location__certificate", "location__never_rotate")
NOT_FIXED_BY_ROTATING = frozenset(
    {"invalid-annotation", "unreadable", "locked-keystore", "over-budget", "rotation-reverted"}
)


class NextAction(NamedTuple):
    label: str
    url: str


@dataclass
class FindingRow:
    finding: Finding  # one of those that it stands for
    copies: int
    consumers: int
    can_operate: bool
    sees_everything: bool

    @property
    def other_copies(self) -> int:
        return self.copies - 1

    @property
    def is_silenced(self) -> bool:
        finding = self.finding
        snoozed = finding.snoozed_until and finding.snoozed_until > timezone.now()
        return not finding.resolved_at and bool(snoozed or finding.acknowledged_by)

    @cached_property
    def _certificate(self) -> Certificate | None:
        """The finding's certificate, if the viewer is certain to be allowed to open its page."""
        finding, location = self.finding, self.finding.location
        is_primary = location and location.certificate_id == finding.certificate_id
        return finding.certificate if is_primary or self.sees_everything else None

    @property
    def title(self) -> str:
        subject = self._certificate
        return subject.label if subject else self.finding.name or self.finding.cluster.name

    @cached_property
    def url(self) -> str:
        finding = self.finding
        if subject := self._certificate or finding.location:
            return subject.get_absolute_url()
        if finding.code == "scan-incomplete":
            return finding.cluster.get_absolute_url()
        return "" if finding.resolved_at else workload_url(finding.cluster_id, finding.ref)

    @property
    def next_action(self) -> NextAction | None:
        finding, location = self.finding, self.finding.location
        if finding.resolved_at:
            return None
        if not location:
            return NextAction("Open", self.url)
        if finding.code == "stale-pods":
            page = self.url if self.other_copies else location.get_absolute_url()
            return NextAction("See the pods", f"{page}#stale")
        is_about_issuer = self._certificate and finding.certificate_id != location.certificate_id
        if finding.code == "chain-expires-first" and is_about_issuer:
            return NextAction("Open the CA", self.url)
        fixable = finding.severity > Severity.INFO and finding.code not in NOT_FIXED_BY_ROTATING
        fixable = fixable and not location.never_rotate
        if self.can_operate and fixable and finding.code == "name-mismatch":
            # A reissue would keep the same names.
            return NextAction("Replace", reverse("rotation:source", args=[location.pk, "upload"]))
        if self.can_operate and fixable:
            return NextAction("Rotate", reverse("rotation:start", args=[location.pk]))
        return NextAction("Open", location.get_absolute_url())


class DaysUntil(Func):
    """The days, with their fraction, from the second time until the first."""

    template = "(julianday(%(expressions)s))"
    arg_joiner = ") - julianday("
    output_field = FloatField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        template = "(date_part('epoch', %(expressions)s) / 86400)"
        return self.as_sql(compiler, connection, template=template, arg_joiner=" - ")


def _due(deadline: Any, severity: Any) -> Least:
    """Whole days left, so that findings due on one day sort by consumers. Within the last day
    it is the exact time. Everything that is already broken is due now."""
    now = Value(timezone.now())
    undated = Case(When(Exact(severity, Severity.CRITICAL), then=now), default=Value(NO_DEADLINE))
    days = DaysUntil(Coalesce(deadline, undated), now)
    return Least(Greatest(days, 0.0), Greatest(Floor(days), 1.0))


def _ranked(findings: QuerySet[Finding], access: Access, fold: bool) -> QuerySet[Any, Any]:
    consumers = scope.consumer_count(access, "location")
    columns = ("severity", "due", "consumers", "first", "copies", "soonest")
    singles = findings.annotate(
        due=_due(F("deadline"), F("severity")), consumers=consumers, first=F("pk"), copies=Value(1)
    )
    singles = singles.annotate(soonest=F("deadline")).values_list(*columns)
    if fold:
        folded = (
            findings.exclude(certificate=None)
            .values("severity", "code", "certificate")
            # With a bare severity Django would group by this too, and the index's order be lost.
            .annotate(due=_due(Min("deadline"), Max("severity")), consumers=Sum(consumers))
            .annotate(first=Max("pk"), copies=Count("*"), soonest=Min("deadline"))
            .values_list(*columns)
        )
        singles = singles.filter(certificate=None).union(folded, all=True)
    return singles.order_by("-severity", "due", "-consumers", "soonest", "first")


def list_findings(
    findings: QuerySet[Finding], access: Access, wanted: slice, fold: bool = True
) -> list[FindingRow]:
    """By severity, then days left, then the number of consumers at risk."""
    ranked = list(_ranked(findings, access, fold)[wanted])
    shown = (
        Finding.objects.select_related("cluster", "certificate", "location")
        .only(*OWN_COLUMNS, "cluster__name", "certificate__label", *LOCATION_COLUMNS)
        .annotate(contact=Contact())
        .in_bulk([first for _, _, _, first, *_ in ranked])
    )
    rows = []
    for _, _, consumers, first, copies, _ in ranked:
        if finding := shown.get(first):
            can_operate = access.allows(Role.OPERATOR, finding.cluster.name, finding.namespace)
            rows.append(FindingRow(finding, copies, consumers, can_operate, access.sees_everything))
    return rows


def count_findings(
    findings: QuerySet[Finding], fold: bool = True
) -> tuple[Counter[int], Counter[str]]:
    """How many rows `list_findings` gives for each severity, and for each code."""
    rows: Any = Count("*")
    if fold:
        rows = Count("certificate", distinct=True) + Count("pk", filter=Q(certificate=None))
    by_severity: Counter[int] = Counter()
    by_code: Counter[str] = Counter()
    for severity, code, count in findings.values_list("severity", "code").annotate(rows=rows):
        by_severity[severity] += count
        by_code[code] += count
    return by_severity, by_code
