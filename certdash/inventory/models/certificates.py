"""Content, stored once however many copies exist, and never changed."""

from django.db import models
from django.urls import reverse

from certdash.pki import certificates as pki


class Certificate(models.Model):
    sha256 = models.CharField(max_length=64, primary_key=True)
    der = models.BinaryField()
    label = models.TextField()
    subject = models.TextField()
    issuer = models.TextField()
    names = models.JSONField()
    serial = models.TextField()
    not_before = models.DateTimeField()
    not_after = models.DateTimeField()
    is_ca = models.BooleanField(db_index=True)
    key_type = models.TextField()
    key_bits = models.IntegerField()
    key_sha256 = models.CharField(max_length=64)
    signature_hash = models.TextField()
    usages = models.JSONField()

    def __str__(self) -> str:
        return self.label

    def get_absolute_url(self) -> str:
        return reverse("inventory:certificate", args=[self.sha256])

    def parsed(self) -> pki.Certificate:
        return pki.parse_certificate(bytes(self.der))


class Issuance(models.Model):
    """`issuer`'s key signed `certificate`."""

    certificate = models.ForeignKey(Certificate, models.CASCADE, related_name="issued_by")
    issuer = models.ForeignKey(Certificate, models.CASCADE, related_name="issued")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["certificate", "issuer"], name="one_issuance")
        ]


class Bundle(models.Model):
    """An ordered list of certificates. One of a single certificate has that one's fingerprint."""

    digest = models.CharField(max_length=64, primary_key=True)
    size = models.IntegerField()


class BundleEntry(models.Model):
    bundle = models.ForeignKey(Bundle, models.CASCADE, related_name="entries", db_index=False)
    position = models.IntegerField()
    certificate = models.ForeignKey(Certificate, models.PROTECT, related_name="entries")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["bundle", "position"], name="one_entry")]
