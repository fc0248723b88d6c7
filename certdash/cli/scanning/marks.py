"""The keys that are marked as compromised in the data folder's database, if there is one."""

from certdash.discovery.snapshot import Snapshot
from certdash.runtime.db.reading import read_rows

MARKS = "SELECT fingerprint, is_key FROM inventory_compromisedkey"


def marked_keys(snapshots: list[Snapshot]) -> set[str]:
    """A mark that names a certificate stands for that certificate's key."""
    marks = dict(read_rows(MARKS))
    if all(marks.values()):
        return set(marks)
    held = (c for each in snapshots for location in each.locations for c in location.certificates)
    return {*marks, *(each.key_sha256 for each in held if each.sha256 in marks)}
