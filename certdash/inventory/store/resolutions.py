"""Why a finding closed. A sentence names no object, so whoever may see the finding may read it."""

import datetime as dt
from collections.abc import Collection, Container
from dataclasses import dataclass
from typing import NamedTuple

from certdash.discovery.names import namespace_matches
from certdash.inventory.models.findings import EXPIRY_CODES, Resolution

PODS_REMAIN = ", but running pods may still use the old certificate."


class Closure(NamedTuple):
    resolution: Resolution
    detail: str  # a sentence that begins with "It"


FIXED = Closure(Resolution.FIXED, "It was fixed.")


class Fault(NamedTuple):
    """What a finding or an alert was about."""

    code: str
    namespace: str
    sha256: str | None
    deadline: dt.datetime | None
    had_location: bool


@dataclass(frozen=True)
class Present:
    """What the fault's location is like now."""

    certificates: Container[str]  # those that it holds, and the issuer that limits them
    expires_at: dt.datetime | None
    open_codes: Collection[str]  # of its warnings and critical findings
    removed: bool
    quiet: bool
    renews: bool
    ignored: bool


def closure(fault: Fault, present: Present | None, watched: list[str], now: dt.datetime) -> Closure:
    """`watched` are the namespaces that the cluster's scans keep to, if any."""
    if present is None or present.removed:
        if fault.namespace and not namespace_matches(fault.namespace, watched):
            return unwatched("its namespace is out of scope", fault, now)
        if present and "stale-pods" in present.open_codes:
            return Closure(Resolution.SUPERSEDED, f"It was deleted{PODS_REMAIN}")
        return Closure(Resolution.DELETED, "It was deleted.") if fault.had_location else FIXED
    if present.ignored:
        return Closure(Resolution.IGNORED, f"It is now ignored{still_expires(fault, now)}.")
    if fault.code in EXPIRY_CODES and fault.deadline:
        return expiry_closure(fault, fault.deadline, present, now)
    is_replaced = bool(fault.sha256 and fault.sha256 not in present.certificates)
    if is_replaced and fault.code in present.open_codes:
        return Closure(Resolution.SUPERSEDED, "It was replaced, but the fault remains.")
    if fault.sha256 and present.expires_at is None:
        return unreadable()
    if is_replaced and "stale-pods" in present.open_codes:
        return Closure(Resolution.SUPERSEDED, f"It was replaced{PODS_REMAIN}")
    if fault.code == "revoked" and not is_replaced and fault.code not in present.open_codes:
        return Closure(Resolution.RULE_CHANGED, "It is the same, but no stored list revokes it.")
    if fault.code == "policy-violation" and not is_replaced:
        return Closure(Resolution.RULE_CHANGED, "It is the same, but the policy was changed.")
    return FIXED


def expiry_closure(
    fault: Fault, deadline: dt.datetime, present: Present, now: dt.datetime
) -> Closure:
    if present.expires_at is None:
        return unreadable()
    still, warns = still_expires(fault, now), bool(set(present.open_codes) & set(EXPIRY_CODES))
    # A revocation list has no certificate, so only its date tells whether it is the same.
    is_same = (
        fault.sha256 in present.certificates if fault.sha256 else present.expires_at == deadline
    )
    if not is_same:
        return replaced(present, present.expires_at, warns, now)
    if present.quiet or present.expires_at > deadline:
        return Closure(Resolution.FIXED, "It is no longer relied on, so its expiry breaks nothing.")
    if warns:
        return Closure(Resolution.SUPERSEDED, f"It has a newer finding{still}.")
    if present.renews:
        return Closure(Resolution.RULE_CHANGED, f"It is now due to be renewed by a tool{still}.")
    return Closure(Resolution.RULE_CHANGED, f"It is no longer in the warning period{still}.")


def replaced(present: Present, until: dt.datetime, warns: bool, now: dt.datetime) -> Closure:
    if warns:
        detail = f"It was replaced, but what is stored now {ends(until, now)}."
        return Closure(Resolution.SUPERSEDED, detail)
    renewed = f"It was renewed until {until:%Y-%m-%d}"
    if "stale-pods" in present.open_codes:
        return Closure(Resolution.SUPERSEDED, renewed + PODS_REMAIN)
    return Closure(Resolution.RENEWED, f"{renewed}.")


def unreadable() -> Closure:
    return Closure(Resolution.SUPERSEDED, "It can no longer be read, so its state is unknown.")


def unwatched(why: str, fault: Fault, now: dt.datetime) -> Closure:
    detail = f"It is no longer watched ({why}){still_expires(fault, now)}."
    return Closure(Resolution.UNWATCHED, detail)


def still_expires(fault: Fault, now: dt.datetime) -> str:
    return f", and {ends(fault.deadline, now)}" if fault.deadline else ""


def ends(deadline: dt.datetime, now: dt.datetime) -> str:
    return f"{'expires' if deadline > now else 'expired'} on {deadline:%Y-%m-%d}"
