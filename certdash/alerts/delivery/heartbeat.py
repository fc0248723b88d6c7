"""Pings an outside monitor while alerting works, so that the monitor notices when it stops."""

import datetime as dt

import requests
from django.conf import settings

from certdash.alerts.models import NO_MAIL_SERVER, Alert, Evaluation, Message
from certdash.inventory.models import Cluster

LEAST_GAP = dt.timedelta(seconds=50)
TIMEOUT_SECONDS = 5


def send(now: dt.datetime) -> None:
    last = Evaluation.load().heartbeat_at
    if not settings.CERTDASH_HEARTBEAT_URL or (last and last <= now < last + LEAST_GAP):
        return
    if fault := fault_in_alerting(now):
        Evaluation.objects.update(heartbeat_error=f"The heartbeat is not sent while {fault}.")
    else:
        Evaluation.objects.update(heartbeat_at=now, heartbeat_error=ping())


def fault_in_alerting(now: dt.datetime) -> str:
    if any(cluster.is_overdue(now) for cluster in Cluster.objects.defer("contacts")):
        return "a cluster's scan is overdue"
    failing = Message.objects.filter(due_at__isnull=False).exclude(error="")
    # One mistyped address is not an outage, but a server that rejects every address is.
    oldest = failing.order_by("created_at").first()
    others_arrive = oldest and Message.objects.filter(sent_at__gte=oldest.created_at).exists()
    if oldest and (failing.filter(refused=False).exists() or not others_arrive):
        return "messages are failing"
    if Alert.objects.filter(state=Alert.State.WAITING, reason=NO_MAIL_SERVER).exists():
        return "alerts are waiting for a mail server"
    return ""


def ping() -> str:
    """What went wrong, if anything. The address is a credential, so it is never quoted."""
    try:
        url = settings.CERTDASH_HEARTBEAT_URL
        with requests.get(url, timeout=TIMEOUT_SECONDS, stream=True) as response:
            if response.ok:
                return ""
            return f"The monitor answered with HTTP status {response.status_code}."
    except requests.RequestException as error:
        return f"The monitor cannot be reached ({type(error).__name__})."
