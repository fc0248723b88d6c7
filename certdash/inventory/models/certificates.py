"""Certificates and bundles, each stored once however many copies exist, and never changed."""

import hashlib

from django.db import models
from django.urls import reverse

from certdash.pki import certificates as pki
from certdash.pki import chains

# PostgreSQL refuses to index a long text, and a name can be of any length.
INDEXED_CHARACTERS = 200


def start_of(column: str) -> models.Func:
    return models.Func(column, template=f"substr(%(expressions)s, 1, {INDEXED_CHARACTERS})")


class CertificateQuerySet(models.QuerySet["Certificate"]):
    def authorities(self) -> "CertificateQuerySet":
        # SQLite uses no index for the bare `WHERE is_ca` that is_ca=True gives.
        return self.filter(is_ca__in=[True])


class Certificate(models.Model):
    sha256 = models.CharField(max_length=64, primary_key=True)
    sha1 = models.CharField(max_length=40, db_index=True)  # the "thumbprint", for search alone
    der = models.BinaryField()
    label = models.TextField()
    subject = models.TextField()
    issuer = models.TextField()
    names = models.JSONField()
    serial = models.TextField()
    # The serial as search compares it: without sign or leading zeros, and short enough to index.
    serial_key = models.CharField(max_length=64, db_index=True)
    not_before = models.DateTimeField()
    not_after = models.DateTimeField()
    is_ca = models.BooleanField(db_index=True)
    key_type = models.TextField()
    key_bits = models.IntegerField()
    key_sha256 = models.CharField(max_length=64, db_index=True)
    signature_hash = models.TextField()
    usages = models.JSONField()

    objects = CertificateQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(start_of("issuer"), name="certificate_by_issuer")]

    def __str__(self) -> str:
        return self.label

    def get_absolute_url(self) -> str:
        return reverse("inventory:certificate", args=[self.sha256])

    @property
    def is_root(self) -> bool:
        return self.subject == self.issuer

    @property
    def ca_id(self) -> str:
        return chains.ca_id(self.subject, self.key_sha256)

    @classmethod
    def from_parsed(cls, certificate: pki.Certificate) -> "Certificate":
        """An unsaved row. Every column but two is an attribute of the parsed certificate."""
        derived = {
            "sha1": hashlib.sha1(certificate.der, usedforsecurity=False).hexdigest(),
            "serial_key": certificate.serial.lstrip("-0")[:64],
        }
        copied = (field.name for field in cls._meta.fields if field.name not in derived)
        return cls(**derived, **{name: getattr(certificate, name) for name in copied})

    def parsed(self) -> pki.Certificate:
        return pki.parse_certificate(bytes(self.der))


class Issuance(models.Model):
    """`issuer` signed `certificate`. A CA's `ca_id` stands for every certificate of its key."""

    certificate = models.ForeignKey(
        Certificate, models.CASCADE, related_name="issued_by", db_index=False
    )
    issuer = models.CharField(max_length=80)
    subject = models.CharField(max_length=80, blank=True)  # the certificate's own id, if a CA

    class Meta:
        db_table = "inventory_issuance_by_key"
        indexes = [
            models.Index(fields=["issuer"], name="issuance_by_issuer"),
            models.Index(fields=["subject", "issuer"], name="issuance_of_ca"),
        ]
        constraints = [models.UniqueConstraint(fields=["certificate", "issuer"], name="one_issuer")]


class Bundle(models.Model):
    """An ordered list of certificates. The digest of a single certificate is its fingerprint."""

    digest = models.CharField(max_length=64, primary_key=True)
    size = models.IntegerField(db_index=True)
    search = models.TextField(default="")  # of a long bundle; see SearchText


class BundleEntry(models.Model):
    bundle = models.ForeignKey(Bundle, models.CASCADE, related_name="entries", db_index=False)
    position = models.IntegerField()
    certificate = models.ForeignKey(
        Certificate, models.PROTECT, related_name="entries", db_index=False
    )

    class Meta:
        indexes = [models.Index(fields=["certificate", "bundle"], name="entry_by_certificate")]
        constraints = [models.UniqueConstraint(fields=["bundle", "position"], name="one_entry")]
