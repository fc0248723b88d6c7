"""The size of the database through three years in which 1,000 certificates renew daily.

    python -m benchmarks.retention [--every 1]

It takes a sample: only every 100th day is simulated, through the store and the pruning, on SQLite.
The last column scales the growth back up. With `--every 1`, that is the size itself.
"""

import argparse
import datetime as dt
import os
import tempfile
import time

from certdash.discovery.snapshot import Location, Owner, Ref, Snapshot
from certdash.runtime.db.connection import open_database
from tests.certs import authority, issue

DAYS, CERTIFICATES = 3 * 365, 1000
OWNER = Owner("cert-manager", renews=True)


def renewed(ca, now):
    def location(number):
        leaf = issue(f"app-{number}.example.com", 2, ca, lifetime=2, now=now)
        ref, changed = Ref("Secret", f"team-{number % 100}", f"app-{number}"), now
        held = leaf.parsed, ca.parsed
        return Location(
            ref, "tls.crt", held, key_state="matches", owner=OWNER, changed_before=changed
        )

    return Snapshot("prod", tuple(map(location, range(CERTIFICATES))))


def simulate(every):
    from django.db import connection

    from certdash.inventory.models import Certificate, Cluster
    from certdash.inventory.store import Recorder
    from certdash.retention.history import prune
    from certdash.retention.models import Retention

    def megabytes():
        """Of the file, which never shrinks."""
        with connection.cursor() as cursor:
            cursor.execute("SELECT * FROM pragma_page_count(), pragma_page_size()")
            pages, size = cursor.fetchone()
        return pages * size / 1e6

    recorder, days = Recorder(Cluster.objects.create(name="prod")), Retention.load().kept_days
    start = dt.datetime.now(dt.UTC) - dt.timedelta(days=DAYS)
    ca, first, longest = authority("CA", 9000, lifetime=12_000), None, 0
    print("  day  certificates      MB  MB at full size")
    for day in range(0, DAYS + every, every):
        now = start + dt.timedelta(days=day)
        recorder.record(renewed(ca, now), now)
        began = time.process_time()
        for _ in prune(now, days):
            longest, began = max(longest, time.process_time() - began), time.process_time()
        first = first or megabytes()
        if day % 180 < every or day >= DAYS:
            size, stored = megabytes(), Certificate.objects.count()
            print(f"{day:5}{stored:14,}{size:8.1f}{first + (size - first) * every:17,.0f}")
    print(f"The longest batch took {longest:.2f} CPU seconds.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--every", type=int, default=100, help="days from one renewal to the next")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(CERTDASH_HOME=home, DATABASE_URL="", CERTDASH_RETENTION_DAYS="")
        open_database()
        simulate(args.every)


if __name__ == "__main__":
    main()
