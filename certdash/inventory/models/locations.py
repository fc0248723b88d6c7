"""Where certificates are stored and what uses them."""

import datetime as dt
from functools import cached_property

import msgspec
from django.db import models
from django.urls import reverse
from django.utils import timezone

from certdash.discovery import owners, snapshot
from certdash.inventory.models.certificates import Bundle, Certificate
from certdash.inventory.models.clusters import Cluster
from certdash.pki.revocation import RevocationList
from certdash.rules import outlook
from certdash.rules.roles import ROLE_NAMES
from certdash.rules.titles import title_of
from certdash.rules.types import Outlook
from certdash.text import key_label, without_consumers


class Renewal(models.TextChoices):
    MANUAL = "manual", "Manual renewal"
    AUTOMATIC = "automatic", "Automatic renewal"
    HARMLESS = "harmless", "Expiry breaks nothing"
    IGNORED = "ignored", "Ignored"
    UNKNOWN = "unknown", "Expiry unknown"
    DELETED = "deleted", "Deleted, but still in use"


# A listing key ends in this much of its primary certificate's fingerprint.
FINGERPRINT_DIGITS = 18
NEVER = "z"  # the failure key of what is not known to fail; it sorts after every date
# What a list filters by and adds up. Indexes carry them, so that counting 50,000 copies of one
# certificate never reads the table.
LIST_COLUMNS = [
    *("public_roots", "renewal", "severity", "cluster", "namespace", "kind", "manager"),
    *("consumer_count", "id"),
]


class ObjectRow(models.Model):
    """A row about one Kubernetes object."""

    kind = models.TextField()
    namespace = models.TextField(blank=True)
    name = models.TextField()

    class Meta:
        abstract = True

    @property
    def ref(self) -> snapshot.Ref:
        return snapshot.Ref(self.kind, self.namespace, self.name)


class Location(ObjectRow):
    """One value that holds certificates: a key of a Secret, a caBundle, a variable and so on."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="locations", db_index=False)
    key = models.TextField()
    bundle = models.ForeignKey(
        Bundle, models.PROTECT, null=True, related_name="locations", db_index=False
    )
    # The snapshot's Location as JSON, less its certificates and consumers.
    details_json = models.TextField(default="")

    # The rest is derived when a snapshot is stored, so that lists filter and sort in SQL.
    # The primary certificate: the leaf, or in a bundle the CA that matters first.
    certificate = models.ForeignKey(
        Certificate, models.PROTECT, null=True, related_name="leads", db_index=False
    )
    expires_at = models.DateTimeField(null=True, db_index=True)
    limited_by = models.ForeignKey(Certificate, models.PROTECT, null=True, related_name="limits")
    public_roots = models.BooleanField(default=False)
    quiet = models.BooleanField(default=False)  # its expiry breaks nothing
    severity = models.SmallIntegerField(default=0)  # of its worst open finding
    manager = models.TextField(blank=True)
    renews = models.BooleanField(default=False)
    has_key = models.BooleanField(default=False)
    never_rotate = models.BooleanField(default=False, db_default=False)
    consumer_count = models.IntegerField(default=0)
    # From readmodel.listing_columns.
    listing_key = models.CharField(max_length=32, default="")
    sort_name = models.CharField(max_length=40, default="")
    renewal = models.CharField(max_length=16, choices=Renewal, default=Renewal.UNKNOWN)
    # The rules' Outlook as JSON, and the parts of it that lists filter and sort by.
    outlook_json = models.TextField(db_default="", default="")
    role = models.CharField(max_length=16, db_default="unknown", default="unknown")
    needs = models.CharField(max_length=32, db_default="", default="")  # a digest; see Need
    fails_at = models.DateTimeField(null=True)
    fails_with = models.ForeignKey(Certificate, models.PROTECT, null=True, related_name="+")
    fault = models.CharField(max_length=40, db_default="", default="")
    failure_key = models.CharField(max_length=32, db_default=NEVER, default=NEVER)

    class Meta:
        indexes = [
            models.Index(fields=["failure_key", *LIST_COLUMNS], name="location_by_failure"),
            models.Index(fields=["needs", "severity", "listing_key"], name="location_by_needs"),
            models.Index(fields=["listing_key", *LIST_COLUMNS], name="location_by_expiry"),
            models.Index(
                fields=["sort_name", "listing_key", *LIST_COLUMNS], name="location_by_name"
            ),
            models.Index(
                fields=["-severity", "listing_key", *(f for f in LIST_COLUMNS if f != "severity")],
                name="location_by_severity",
            ),
            models.Index(fields=["bundle", "severity", "listing_key"], name="location_by_bundle"),
            models.Index(
                fields=["certificate", "severity", "listing_key"], name="location_by_certificate"
            ),
            models.Index(fields=["namespace", "name", "id"], name="location_by_place"),
            models.Index(
                fields=["listing_key", *LIST_COLUMNS],
                condition=models.Q(public_roots=True),
                name="public_roots",
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["cluster", "namespace", "name", "kind", "key"], name="one_location"
            )
        ]

    def __str__(self) -> str:
        return f"{self.ref}, {key_label(self.key)}"

    def get_absolute_url(self) -> str:
        return reverse("inventory:location", args=[self.pk])

    @property
    def without_consumers(self) -> str:
        return without_consumers(self.kind)

    @cached_property
    def details(self) -> snapshot.Location:
        """Owner, problems, labels and the like; `certificates` and `consumers` are empty."""
        return msgspec.json.decode(self.details_json, type=snapshot.Location)

    @cached_property
    def outlook(self) -> Outlook:
        return msgspec.json.decode(self.outlook_json or "{}", type=Outlook)

    @property
    def role_name(self) -> str:
        return ROLE_NAMES[self.outlook.role]

    @property
    def failure_date(self) -> dt.datetime | None:
        return outlook.failure_date(self.fails_at, self.fault, timezone.now())

    @property
    def failure_cause(self) -> str:
        if self.fault or not self.fails_at:
            return title_of(self.fault)
        ends = "expired" if self.fails_at <= timezone.now() else "expires"
        if self.fails_with is None:
            return f"Its revocation list {ends}"
        if self.fails_with_id == self.certificate_id:
            return f"The certificate {ends}"
        return f"{'CA' if self.fails_with.is_ca else 'Certificate'} {self.fails_with.label} {ends}"

    @property
    def revocation_list(self) -> RevocationList | None:
        """The one that ends at `expires_at`."""
        lists = self.details.revocation_lists if self.expires_at else ()
        return next((c for c in lists if c.next_update == self.expires_at), next(iter(lists), None))

    @property
    def why_never_rotated(self) -> str:
        if self.details.served:
            return "certdash sees it only where it is used, and cannot write it."
        if self.bundle_id is None and self.details.revocation_lists:
            return "It holds a revocation list, which only its CA can issue."
        return owners.why_never_rotated(self.details.owner, self.details.declared)


class EarlierBundle(models.Model):
    """The certificates of one of the versions in a location's `details.earlier`."""

    location = models.ForeignKey(Location, models.CASCADE, related_name="earlier")
    position = models.IntegerField()
    bundle = models.ForeignKey(Bundle, models.PROTECT, related_name="+")


class Consumer(ObjectRow):
    location = models.ForeignKey(Location, models.CASCADE, related_name="consumers")
    via = models.TextField()
    details_json = models.TextField(default="")  # the snapshot's Consumer as JSON

    class Meta:
        indexes = [models.Index(fields=["namespace", "name"])]

    @cached_property
    def details(self) -> snapshot.Consumer:
        return msgspec.json.decode(self.details_json, type=snapshot.Consumer)


class Event(models.TextChoices):
    CREATED = "created", "Created"
    CHANGED = "changed", "Changed"
    DELETED = "deleted", "Deleted"
    CREATED_AGAIN = "created-again", "Created again"
    UNWATCHED = "unwatched", "No longer watched"


class Change(ObjectRow):
    """One step in the history of a location. Outlives it."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="changes")
    key = models.TextField()
    before = models.ForeignKey(Bundle, models.PROTECT, null=True, related_name="replaced_in")
    after = models.ForeignKey(Bundle, models.PROTECT, null=True, related_name="arrived_in")
    seen_at = models.DateTimeField()
    event = models.CharField(max_length=16, choices=Event, default=Event.CHANGED)
    # Of a deletion: the id that the location had, which links to its page still carry.
    former_id = models.BigIntegerField(null=True, db_index=True)
    added = models.IntegerField(default=1, db_default=1)  # certificates, or 1; see store/churn.py

    class Meta:
        indexes = [
            models.Index(fields=["namespace", "name"], name="change_by_place"),
            models.Index(fields=["cluster", "seen_at"], name="change_by_time"),
        ]
