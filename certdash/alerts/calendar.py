"""Expiries as an iCalendar feed: one event for a certificate, however many copies it has."""

import datetime as dt
from collections import Counter, defaultdict

from django.db.models import Q, QuerySet
from icalendar import Calendar, Event

from certdash.alerts.models import AffectedObject
from certdash.alerts.wording import LONGEST_TITLE, link, one_line
from certdash.inventory.models import Location, Severity
from certdash.text import and_more

PAST = dt.timedelta(days=30)
AHEAD = dt.timedelta(days=2 * 366)
MOST_EVENTS = 5000
MOST_OBJECTS = 20
EVENT_LENGTH = dt.timedelta(minutes=30)

Expiry = tuple[dt.datetime, str, str]  # when, and the certificate's SHA-256 and label


def feed(locations: QuerySet[Location], now: dt.datetime) -> bytes:
    needs_manual_renewal = Q(renews=False) | Q(severity__gte=Severity.WARNING)
    rows = (
        locations.filter(needs_manual_renewal, quiet=False, public_roots=False)
        .filter(expires_at__range=(now - PAST, now + AHEAD), limited_by__isnull=False)
        .order_by("expires_at", "limited_by_id", "-has_key", "pk")
        .values_list(
            *("expires_at", "limited_by_id", "limited_by__label"),
            *("pk", "cluster__name", "kind", "namespace", "name"),
        )
    )
    totals: Counter[Expiry] = Counter()
    expiries: dict[Expiry, list[AffectedObject]] = defaultdict(list)
    for moment, sha256, label, pk, cluster, kind, namespace, name in rows.iterator():
        if len(expiries) == MOST_EVENTS and (moment, sha256, label) not in expiries:
            break
        objects = expiries[moment, sha256, label]
        totals[moment, sha256, label] += 1
        if len(objects) < MOST_OBJECTS:
            objects.append(
                AffectedObject(
                    location_id=pk, cluster=cluster, kind=kind, namespace=namespace, name=name
                )
            )
    calendar = Calendar()
    calendar.add("prodid", "-//certdash//expiries//EN")
    calendar.add("version", "2.0")
    calendar.add("x-wr-calname", "Certificate expiries")
    for expiry, objects in expiries.items():
        calendar.add_component(event(expiry, objects, totals[expiry], now))
    return calendar.to_ical()


def event(expiry: Expiry, objects: list[AffectedObject], total: int, now: dt.datetime) -> Event:
    moment, sha256, label = expiry
    url = link("inventory:location", objects[0].location_id)
    lines = [one_line(str(obj)) for obj in objects]
    if unlisted := total - len(objects):
        lines.append(and_more(unlisted, "object"))
    entry = Event()
    entry.add("uid", f"{sha256}@certdash")
    entry.add("dtstamp", now)
    entry.add("dtstart", moment)
    entry.add("duration", EVENT_LENGTH)
    entry.add("summary", f"Certificate expires: {one_line(label, LONGEST_TITLE)}")
    entry.add("description", "\n".join([*lines, url]))
    entry.add("url", url)
    entry.add("transp", "TRANSPARENT")
    return entry
