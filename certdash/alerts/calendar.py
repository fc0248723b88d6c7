"""Expiries as an iCalendar feed: one event for a certificate, however many copies it has."""

import datetime as dt
from collections import defaultdict

from django.db.models import Q, QuerySet
from icalendar import Calendar, Event

from certdash.alerts.models import AffectedObject
from certdash.alerts.wording import LONGEST_TITLE, link, one_line
from certdash.inventory.models import Location, Severity

PAST = dt.timedelta(days=30)
AHEAD = dt.timedelta(days=2 * 366)
MOST_EVENTS = 5000
MOST_OBJECTS = 20
EVENT_LENGTH = dt.timedelta(minutes=30)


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
    expiries: dict[tuple[dt.datetime, str, str], list[AffectedObject]] = defaultdict(list)
    for moment, sha256, label, pk, cluster, kind, namespace, name in rows.iterator():
        if len(expiries) == MOST_EVENTS and (moment, sha256, label) not in expiries:
            break
        places = expiries[moment, sha256, label]
        if len(places) <= MOST_OBJECTS:
            places.append(
                AffectedObject(
                    location_id=pk, cluster=cluster, kind=kind, namespace=namespace, name=name
                )
            )
    calendar = Calendar()
    calendar.add("prodid", "-//certdash//expiries//EN")
    calendar.add("version", "2.0")
    calendar.add("x-wr-calname", "Certificate expiries")
    for expiry, places in expiries.items():
        calendar.add_component(event(*expiry, places, now))
    return calendar.to_ical()


def event(
    moment: dt.datetime, sha256: str, label: str, places: list[AffectedObject], now: dt.datetime
) -> Event:
    url = link("inventory:location", places[0].location_id)
    lines = [one_line(str(place)) for place in places[:MOST_OBJECTS]]
    lines += ["and more places"] if places[MOST_OBJECTS:] else []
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
