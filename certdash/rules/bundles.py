"""Which entries of a trust bundle matter: the expiry of any other breaks nothing."""

import bisect
import datetime as dt
from typing import Literal

from certdash.pki import roots
from certdash.pki.certificates import Certificate
from certdash.rules.cases import CLOCK_SKEW, Case
from certdash.rules.trust import expiry

# Public roots are issued for 20 to 25 years, and leave the published list before they expire.
PUBLIC_LIFETIME = dt.timedelta(days=15 * 365)

Excuse = Literal["superseded", "stock", ""]


def excuse(case: Case, entry: Certificate) -> Excuse:
    """Why nothing depends on this entry, or "" where something may."""
    scene, successor = case.scene, case.holding.successors.get(entry)
    if successor and not case.is_kubeconfig and successor.not_before <= scene.now + CLOCK_SKEW:
        is_twin = successor.key_sha256 == entry.key_sha256
        if is_twin or entry.key_sha256 not in scene.needed_keys:
            return "superseded"
    if not case.holding.is_stock or entry.key_sha256 in scene.needed_keys:
        return ""
    return "" if _may_be_an_addition(case, entry) else "stock"


def _may_be_an_addition(case: Case, entry: Certificate) -> bool:
    """People append their own CA to a stock bundle, to reach servers that no scan can see."""
    if looks_public(entry) or not case.location.consumers:
        return False
    stored_by = case.location.changed_before or case.scene.now
    return entry.not_after > stored_by  # else it had expired before anyone could rely on it here


def looks_public(entry: Certificate) -> bool:
    return entry.lifetime >= PUBLIC_LIFETIME or roots.is_public_root(entry)


def relied_on(case: Case) -> tuple[Certificate, ...]:
    """The entries that matter, soonest to expire first."""
    holding, location = case.holding, case.location
    if not (holding.is_stock or holding.successors):
        return holding.entries
    stored_by = location.changed_before or case.scene.now
    lapsed = bisect.bisect_right(holding.entries, stored_by, key=expiry)
    question = holding, bool(location.consumers), case.is_kubeconfig, lapsed
    if question not in case.scene.relied_on:
        found = tuple(entry for entry in holding.entries if not excuse(case, entry))
        case.scene.relied_on[question] = found
    return case.scene.relied_on[question]
