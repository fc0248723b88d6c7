from django.db import models


class ClockReading(models.Model):
    """One row: what the clock last said. See clock.py."""

    at = models.DateTimeField()
    boot_id = models.CharField(max_length=36, blank=True)  # of the machine that read it
    uptime = models.FloatField(default=0)
    gaps = models.JSONField(default=list)
