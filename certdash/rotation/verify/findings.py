"""The findings by which a scan shows that a rotation has broken what it touched."""

import datetime as dt
from collections.abc import Collection, Mapping

from certdash.discovery.snapshot import Snapshot
from certdash.rotation.plan import ClusterObject, digest
from certdash.rules.assess import assess
from certdash.rules.types import Finding

# Each code, and the confirmations after which it is to be expected.
FAULTS: dict[str, tuple[str, ...]] = {
    "expired": (),
    "not-yet-valid": (),
    "revoked": (),
    "key-mismatch": (),
    "chain-order": ("chain-dropped",),
    "load-refused": (),
    "unreadable": (),
    "locked-keystore": (),
    "over-budget": (),
    "missing-secret": (),
    "not-a-ca": ("usage-dropped",),
    "name-mismatch": ("name-dropped",),
    "wrong-usage": ("usage-dropped",),
    "missing-intermediate": ("chain-dropped",),
    "untrusted-webhook": ("ca-in-use", "trust-gap"),
    "untrusted-certificate": ("ca-in-use", "trust-gap", "stale-keystore"),
}


def faults(
    snapshots: Mapping[str, Snapshot], objects: Collection[ClusterObject], now: dt.datetime
) -> dict[str, Finding]:
    """By a token that stays the same when the certificate or the object's name changes."""
    found = {}
    for cluster, snapshot in snapshots.items():
        for each in assess(snapshot, now).findings:
            is_fault = each.code in FAULTS and each.severity != "info"
            if is_fault and ClusterObject(cluster, each.ref) in objects:
                name = f"{cluster} {each.ref.kind} {each.ref.namespace} {each.key} {each.code}"
                found[digest(name.encode())[:16]] = each
    return found
