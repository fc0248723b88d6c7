from django.conf import settings
from django.db import models
from django.utils import timezone

DEFAULT_DAYS, FEWEST_DAYS, MOST_DAYS = 400, 7, 36_500


class Retention(models.Model):
    """One row: for how long history is kept, and when it is next pruned."""

    days = models.IntegerField(null=True)
    # False where an upgrade left pruning off, until an admin has chosen.
    is_chosen = models.BooleanField(default=True)
    due_at = models.DateTimeField(default=timezone.now)
    lease = models.DateTimeField(null=True)
    pruned_at = models.DateTimeField(null=True)

    @classmethod
    def load(cls) -> "Retention":
        """The migration makes the row. Without it, nothing is known, and so nothing is pruned."""
        return cls.objects.get_or_create(pk=1)[0]

    @property
    def is_from_environment(self) -> bool:
        return settings.CERTDASH_RETENTION_DAYS is not None

    @property
    def kept_days(self) -> int | None:
        """None for ever."""
        return (settings.CERTDASH_RETENTION_DAYS or None) if self.is_from_environment else self.days
