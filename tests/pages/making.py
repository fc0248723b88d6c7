"""Stores hand-built snapshots, and reads pages back as text."""

import datetime as dt
import html
import re

from django.utils import timezone
from django.utils.html import strip_tags
from msgspec.structs import replace

from certdash.discovery.snapshot import Consumer, Location, Pod, Ref, Snapshot
from certdash.inventory import models
from certdash.inventory.store import record

LONG_AGO = dt.datetime(2020, 1, 1, tzinfo=dt.UTC)


def ref(kind, place):
    namespace, _, name = place.rpartition("/")
    return Ref(kind, namespace, name)


def bundle(place, *issued, kind="ConfigMap", key="ca.crt", users=(), **facts):
    facts = {"changed_after": LONG_AGO, "changed_before": LONG_AGO} | facts
    certificates = tuple(one.parsed for one in issued)
    return Location(ref(kind, place), key, certificates, consumers=tuple(users), **facts)


def pair(place, *issued, **facts):
    facts = {"key_state": "matches", "private_key": "tls.key"} | facts
    return bundle(place, *issued, kind="Secret", key="tls.crt", **facts)


def deployment(place, pods=(), update_mode="file", **facts):
    running = tuple(Pod(name, LONG_AGO + dt.timedelta(days=1)) for name in pods)
    user = Consumer(
        ref("Deployment", place), "volume", update_mode, "app", "/etc/tls", pods=running
    )
    return replace(user, **facts)


def ingress(place, *hosts):
    return Consumer(ref("Ingress", place), "ingress-tls", hosts=hosts)


def store(name, *locations, **rest):
    now = timezone.now()
    scanned = {"scan_outcome": "complete", "scanned_at": now, "last_good_scan_at": now}
    cluster, _ = models.Cluster.objects.update_or_create(
        name=name, defaults={"scan_due_at": now + dt.timedelta(days=1), **scanned}
    )
    record(cluster, Snapshot(name, locations, **rest))
    return cluster


def page_of(issued):
    return f"/certificates/{issued.sha256}/"


def location_page(name, **more):
    return models.Location.objects.get(name=name, **more).get_absolute_url()


def text(response):
    assert response.status_code == 200
    return re.sub(r"\s+", " ", html.unescape(strip_tags(response.text)))


def listed(client, **query):
    """The labels of the inventory's rows, in order."""
    rows = [row.location for row in client.get("/inventory/", query).context["page"].items]
    return [row.certificate.label if row.certificate else row.name for row in rows]
