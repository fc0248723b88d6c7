"""The one definition of each filter, for pages, fragments, CSV and the API."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import django_filters
from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.lookups import In
from django.http import QueryDict
from django.utils import timezone

from certdash.accounts.access import Access
from certdash.inventory.models import (
    BundleEntry,
    Certificate,
    FacetCount,
    Finding,
    FurtherExpiry,
    Location,
    Renewal,
)
from certdash.inventory.models.certificates import INDEXED_CHARACTERS, start_of
from certdash.inventory.models.findings import STATUSES
from certdash.inventory.queries import impact, lineage, outages, periods, query_hints, scope, search

MOST_VALUES = 100
NO_OWNER = "none"
NOT_A_PERIOD = "Give expired, this-month, next-month, a month (2030-01) or days (30d)."
PUBLIC_ROOTS = Q(public_roots=True)


class FingerprintField(forms.CharField):
    default_validators = [RegexValidator(r"\A[0-9a-f]{64}\Z", "Give a SHA-256 in lowercase hex.")]


class DayField(forms.DateField):
    default_validators = [MinValueValidator(periods.FIRST_DAY), MaxValueValidator(periods.LAST_DAY)]


class ValuesField(forms.MultipleChoiceField):
    """A parameter that can be repeated. With no choices it takes any text."""

    def to_python(self, value: Any) -> list[str]:
        return [text for text in map(str.strip, super().to_python(value) or ()) if text]

    def valid_value(self, value: str) -> bool:
        return not self.choices or super().valid_value(value)

    def validate(self, value: list[str]) -> None:
        if len(value) > MOST_VALUES:
            raise forms.ValidationError(f"Give at most {MOST_VALUES} values.")
        super().validate(value)


class Where(django_filters.Filter):
    """A parameter, and the condition that its value stands for: a function of the value, or the
    name of a method where it depends on the viewer."""

    def __init__(
        self,
        label: str,
        field_class: type[forms.Field],
        condition: Callable[[Any], Q] | str,
        **options: Any,
    ) -> None:
        super().__init__(label=label, **options)
        self.field_class = field_class
        self.condition = condition

    def q(self, value: Any) -> Q:
        if isinstance(self.condition, str):
            return getattr(self.parent, self.condition)(value)
        return self.condition(value)


def any_of(label: str, column: str, values: dict[str, Any] | None = None) -> Where:
    def condition(given: list[str]) -> Q:
        return Q(**{f"{column}__in": [values[name] for name in given] if values else given})

    return Where(label, ValuesField, condition, choices=[(name, name) for name in values or ()])


def one_of(label: str, conditions: dict[str, Callable[[], Q]]) -> Where:
    choices = [(name, name) for name in conditions]
    return Where(label, forms.ChoiceField, lambda name: conditions[name](), choices=choices)


def _managed_by(managers: list[str]) -> Q:
    return Q(manager__in=["" if manager == NO_OWNER else manager for manager in managers])


def _issued_by(issuers: list[str]) -> Q:
    test = Q(certificate__issuer__in=issuers)
    indexed = In(start_of("issuer"), [name[:INDEXED_CHARACTERS] for name in issuers])
    primaries = Exists(Location.objects.filter(certificate=OuterRef("pk")))
    issued = Certificate.objects.filter(indexed, primaries, issuer__in=issuers)
    # Each has its own listing key, so this many are enough to show that there are too many keys.
    first = issued[: query_hints.FEW_CERTIFICATES + 1]
    return query_hints.by_primary_certificate(test, Location.objects.filter(certificate__in=first))


def holding(sha256: str) -> Q:
    entry = BundleEntry.objects.filter(certificate=sha256, bundle=OuterRef("bundle"))
    holders = Location.objects.filter(bundle__entries__certificate=sha256)
    return query_hints.by_any_certificate(Q(Exists(entry)), holders, sha256)


def signed_under(sha256: str) -> Q:
    return signed_by(lineage.with_subordinates(Certificate.objects.filter(pk=sha256).defer("der")))


def signed_by(authorities: set[str]) -> Q:
    signed = Location.objects.filter(certificate__issued_by__issuer__in=authorities)
    return query_hints.by_primary_certificate(Q(lineage.signed_by(authorities)), signed)


def needing(sha256: str) -> Q:
    test = impact.needing(sha256)
    return query_hints.by_primary_certificate(test, Location.objects.filter(test)) & test


class ScopedFilterSet(django_filters.FilterSet):
    """`.qs` holds only what `access` may see, and nothing at all if a parameter is invalid."""

    def __init__(self, data: QueryDict, access: Access, queryset: QuerySet[Any]) -> None:
        super().__init__(data, queryset)
        self.access = access

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(*self.conditions.values()) if self.is_valid() else queryset.none()

    @cached_property
    def conditions(self) -> dict[str, Q]:
        """Cached, since a search queries the database to build its condition."""
        return {name: self.filters[name].q(value) for name, value in self.given.items()}

    @property
    def given(self) -> dict[str, Any]:
        """The parameters that have a valid value."""
        self.is_valid()
        return {name: value for name, value in self.form.cleaned_data.items() if value}


class LocationFilter(ScopedFilterSet):
    q = Where(
        "Part of a name, host, issuer or namespace; or a serial or fingerprint",
        forms.CharField,
        search.matching_locations,
        max_length=search.LONGEST_QUERY,
    )
    cluster = any_of("Cluster", "cluster__name")
    namespace = any_of("Namespace", "namespace")
    kind = any_of("Kind of object", "kind")
    owner = Where(
        f"The tool that manages it, such as helm, or {NO_OWNER}", ValuesField, _managed_by
    )
    issuer = Where("Issuer's distinguished name", ValuesField, _issued_by)
    status = any_of("Severity of the worst open finding, or ok", "severity", STATUSES)
    renewal = any_of("How it is renewed", "renewal", {name: name for name in Renewal.values})
    expires = Where(
        "Effective expiry: expired, this-month, next-month, a month (2030-01) or within days (30d)",
        forms.CharField,
        lambda period: periods.expiring(*periods.span_of(period)),
        validators=[RegexValidator(periods.PERIOD, NOT_A_PERIOD)],
    )
    expires_from = Where(
        "Expires on or after", DayField, lambda day: periods.expiring(periods.start_of(day), None)
    )
    expires_to = Where(
        "Expires on or before", DayField, lambda day: periods.expiring(None, periods.end_of(day))
    )
    fails_by = Where(
        "Stops working by the end of this day if nobody acts, or already has",
        DayField,
        lambda day: periods.failing(periods.end_of(day)),
    )
    needs = Where("Fails when the certificate with this SHA-256 expires", FingerprintField, needing)
    finding = Where(
        "Has an open finding with this code",
        forms.CharField,
        lambda code: Q(pk__in=Finding.objects.open().filter(code=code).values("location")),
    )
    holds = Where("Holds the certificate with this SHA-256", FingerprintField, holding)
    under = Where(
        "Signed, at any depth, by the CA with this SHA-256", FingerprintField, signed_under
    )
    consumers = Where(
        "Whether a consumer was found",
        forms.ChoiceField,
        "consumed",
        choices=[("some", "some"), ("none", "none")],
    )
    roots = one_of(
        "Bundles of public roots that nothing here chains to",
        {"show": Q, "hide": lambda: Q(public_roots=False), "only": lambda: PUBLIC_ROOTS},
    )

    PRECOUNTED = frozenset({"cluster", "kind", "owner", "issuer", "status", "renewal", "roots"})

    # These ask about a location as a whole, and so leave out its further expiries.
    OF_WHOLE = frozenset({"needs", "holds", "under", "finding"})
    # These test what only Location's own table has.
    THROUGH_LOCATION = frozenset({"q", "consumers"})

    def __init__(self, data: QueryDict, *, access: Access) -> None:
        super().__init__(data, access, scope.locations(access))

    @cached_property
    def further(self) -> QuerySet[FurtherExpiry]:
        """The list's other rows, beside those of `.qs`."""
        rows = scope.further_expiries(self.access)
        if not self.is_valid() or not self.OF_WHOLE.isdisjoint(self.given):
            return rows.none()
        for name, condition in self.conditions.items():
            if name in self.THROUGH_LOCATION:
                rows = rows.filter(
                    Exists(Location.objects.filter(condition, pk=OuterRef("location")))
                )
            elif name == "issuer":
                rows = rows.filter(certificate__issuer__in=self.given[name])
            else:
                rows = rows.filter(condition)
        return rows

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        # No index starts with the renewal, but these lie together at the end of the list.
        is_unknown = self.given.get("renewal") == [Renewal.UNKNOWN]
        return super().filter_queryset(queryset.filter(periods.UNKNOWN) if is_unknown else queryset)

    def locations(self, own: Q | None = None, further: Q | None = None) -> QuerySet[Location]:
        """Each location that has a row in the list, or one of the rows that these select."""
        holders = self.further.filter(further or Q()).values("location")
        if not holders.exists():
            return self.qs.filter(own or Q())
        listed = self.qs.filter(own or Q()).values("pk")
        return self.queryset.filter(Q(pk__in=listed) | Q(pk__in=holders))

    def consumed(self, wanted: str) -> Q:
        used = Q(Exists(scope.consumers(self.access).filter(location=OuterRef("pk"))))
        return used if wanted == "some" else ~used & ~Q(kind="Node")

    def hidden_roots(self) -> QuerySet[Location]:
        """What `roots=hide` leaves out."""
        if self.given.get("roots") != "hide":
            return self.queryset.none()
        others = [query_hints.as_test(q) for name, q in self.conditions.items() if name != "roots"]
        return self.queryset.filter(PUBLIC_ROOTS, *others)

    def facet_counts(self) -> QuerySet[FacetCount] | None:
        """The same locations, already counted; None if FacetCount lacks a filtered column."""
        if scope.limits_namespaces(self.access) or not self.PRECOUNTED.issuperset(self.given):
            return None
        conditions = self.conditions.copy()
        if "issuer" in conditions:
            conditions["issuer"] = Q(issuer__in=self.given["issuer"])
        facet_counts = FacetCount.objects.filter(
            self.access.q(namespace=None), *conditions.values()
        )
        return facet_counts if self.is_valid() else facet_counts.none()


class TypedLocationFilter(LocationFilter):
    """For the page, where a namespace is typed. To a script, a name never means another one."""

    namespace = Where("Namespace, or part of one", ValuesField, "in_namespaces")

    def in_namespaces(self, typed: list[str]) -> Q:
        if self.namespace_part:
            return Q(namespace__contains=self.namespace_part)
        return Q(namespace__in=[name.lower() for name in typed])

    @cached_property
    def namespace_part(self) -> str:
        """What was typed, if no namespace in scope has exactly that name."""
        names = [name.lower() for name in self.given.get("namespace", ())]
        is_part = len(names) == 1 and not self.queryset.filter(namespace=names[0]).exists()
        return names[0] if is_part else ""


class FindingFilter(ScopedFilterSet):
    q = Where(
        "Part of the object's name or the message",
        forms.CharField,
        "mentioning",
        max_length=search.LONGEST_QUERY,
    )
    cluster = any_of("Cluster", "cluster__name")
    namespace = any_of("Namespace", "namespace")
    code = any_of("Finding code", "code")
    severity = any_of("Severity", "severity", {k: v for k, v in STATUSES.items() if v})
    certificate = Where(
        "SHA-256 of the certificate that the finding is about",
        FingerprintField,
        lambda sha256: Q(certificate=sha256),
    )
    fails_by = Where(
        "Means an outage by the end of this day that no stored certificate accounts for",
        DayField,
        lambda day: outages.failing_by(periods.end_of(day)),
    )
    state = one_of(
        "open (the default), active (open and not snoozed), snoozed, resolved or all",
        {
            "open": lambda: Q(resolved_at=None),
            "active": lambda: (
                Q(resolved_at=None) & (Q(snoozed_until=None) | Q(snoozed_until__lte=timezone.now()))
            ),
            "snoozed": lambda: Q(resolved_at=None, snoozed_until__gt=timezone.now()),
            "resolved": lambda: Q(resolved_at__isnull=False),
            "all": Q,
        },
    )

    def __init__(self, data: QueryDict, *, access: Access) -> None:
        data = data.copy()
        data["state"] = data.get("state") or "open"
        super().__init__(data, access, scope.findings(access))

    def mentioning(self, text: str) -> Q:
        test = Q()
        for word in text.replace("/", " ").split():
            in_name = Q(namespace__icontains=word) | Q(name__icontains=word)
            test &= in_name | Q(message__icontains=word)
        test &= self.filters["state"].q(self.given["state"])
        return query_hints.by_id_if_few(test, self.queryset.filter(test))

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.is_valid() and "q" in self.given:
            # The search includes the state. Repeating it makes SQLite read every open finding.
            return queryset.filter(*(self.conditions | {"state": Q()}).values())
        return super().filter_queryset(queryset)
