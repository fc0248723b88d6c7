"""After a clock that was ahead is corrected, the alerts that it raised early are still to come."""

import datetime as dt
import math

from django.dispatch import receiver

from certdash.alerts.models import Alert
from certdash.inventory.models import Finding
from certdash.runtime.clock import clock_set_back

DAY = dt.timedelta(days=1)


@receiver(clock_set_back)
def redate_alerts(now: dt.datetime, **signal: object) -> None:
    early = Alert.objects.filter(incident__closed_at=None, created_at__gt=now)
    for pk, threshold, deadline in list(early.values_list("pk", "threshold", "deadline")):
        # An incident's threshold never goes back, so the real reminders would count as sent.
        if threshold is not None and deadline and deadline > now:
            days_left = math.ceil((deadline - now) / DAY)
            Alert.objects.filter(pk=pk).update(threshold=max(threshold, days_left))
    early.filter(triggered_at__gt=now).update(triggered_at=now)
    early.update(created_at=now)
    for column in ("opened_at", "resolved_at", "acknowledged_at"):
        Finding.objects.filter(**{f"{column}__gt": now}).update(**{column: now})
