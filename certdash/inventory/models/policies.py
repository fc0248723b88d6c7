from django.db import models

from certdash.inventory.models.clusters import Cluster


class Policy(models.Model):
    class Effect(models.TextChoices):
        DISABLED = "disabled"
        AUDIT = "audit"
        REMEDIATE = "remediate"

    name = models.CharField(max_length=100, unique=True)
    effect = models.CharField(max_length=16, choices=Effect, default=Effect.AUDIT)
    cluster = models.ForeignKey(Cluster, models.CASCADE, null=True, blank=True)  # null: all
    namespaces = models.JSONField(default=list, blank=True)  # empty: all
    warning_days = models.PositiveIntegerField(default=30)
    max_lifetime_days = models.PositiveIntegerField(null=True, blank=True)
    min_rsa_bits = models.PositiveIntegerField(null=True, blank=True)
    min_ec_bits = models.PositiveIntegerField(null=True, blank=True)
    allowed_issuers = models.JSONField(default=list, blank=True)

    def __str__(self) -> str:
        return self.name
