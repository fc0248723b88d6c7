from django.db import models
from django.urls import reverse
from django.utils import timezone


class CompromisedKey(models.Model):
    """Someone has said that this private key has leaked. It holds in every cluster."""

    # SHA-256 of the public key. Until `is_key`, it may turn out to be a certificate's instead.
    fingerprint = models.CharField(max_length=64, unique=True)
    is_key = models.BooleanField(default=False)
    # The certificate that it was named by, which no cluster need hold.
    certificate_sha256 = models.CharField(max_length=64, blank=True)
    certificate_pem = models.TextField(blank=True)
    reason = models.TextField(blank=True)
    marked_by = models.TextField()
    marked_at = models.DateTimeField(default=timezone.now)

    class Meta:
        # `certdash scan` reads this table in databases that it does not migrate.
        db_table = "inventory_compromisedkey"
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"Key {self.fingerprint[:16]}"

    def get_absolute_url(self) -> str:
        return reverse("rotation:key", args=[self.fingerprint])
