from django.db import models
from django.utils import timezone


class Freeze(models.Model):
    """While this row exists, certdash writes to no cluster."""

    ONLY = 1

    id = models.SmallIntegerField(primary_key=True, default=ONLY)
    by = models.TextField()
    reason = models.TextField(blank=True)
    since = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        reason = f" ({self.reason})" if self.reason else ""
        return f"{self.by} has frozen all writes{reason}; an admin can lift the freeze."

    @classmethod
    def current(cls) -> "Freeze | None":
        return cls.objects.first()
