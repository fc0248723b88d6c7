"""The audit log in words. Entries are stored by code, so old ones are worded the same way."""

import datetime as dt
from calendar import day_name
from collections.abc import Iterator, Mapping
from typing import Any

# The rest read well enough as they are stored: "route.changed" is "Route changed".
TITLES = {
    "writes.frozen": "Freeze on all writes began",
    "writes.unfrozen": "Freeze on all writes lifted",
    "rotation.approval-requested": "Approval of a rotation requested",
    "rotation.approved": "Approval of a rotation given",
    "rotation.accepted": "Risk of a rotation confirmed",
    "rotation.confirmed": "Confirmation of a rotation given",
    "rotation.stopped": "Rollback of a rotation requested",
    "rotation.undone": "Undo of a rotation requested",
    "rotation.rolled-back": "Rollback of a rotation finished",
    "finding.acknowledged": "Acknowledgement of a finding",
    "finding.resumed": "Snooze or acknowledgement ended",
    "key.marked": "Key marked as compromised",
    "key.unmarked": "Mark on a compromised key removed",
    "sign-in.succeeded": "Signed in",
    "sign-in.failed": "Sign-in failed",
    "sign-in.refused": "Sign-in refused",
    "sign-in.ended": "Signed out",
    "alert.tested": "Test alert sent",
    "audit.exported": "Audit log exported",
    "backup.restore": "Backup restored",
    "keys.lost": "Values without an encryption key erased",
}
# What else people call these.
SYNONYMS = {"freeze": "frozen", "login": "sign-in", "user": "person", "delete": "removed"}
LABELS = {
    "addresses": "Mail to",
    "at": "Start at",
    "digest": "Weekly digest",
    "labels": "Label selector",
    "level": "Severity",
    "max_lifetime_days": "Longest lifetime in days",
    "min_ec_bits": "Smallest elliptic-curve key in bits",
    "min_rsa_bits": "Smallest RSA key in bits",
    "needs_approval": "Rotations need approval",
    "q": "Search",
    "thresholds": "Thresholds in days",
    "warning_days": "Days of warning",
    "window_days": "Maintenance window on",
    "window_hours": "Window's length in hours",
    "window_start": "Window starts at",
    "window_zone": "Window's time zone",
}
TIMES = ("at", "made_at", "snoozed_until")
EMPTY: tuple[object, ...] = (None, "", [], {})


def title_of(action: str) -> str:
    return TITLES.get(action) or action.replace(".", " ").replace("-", " ").capitalize()


def label_of(name: str) -> str:
    return LABELS.get(name) or name.replace("_", " ").capitalize()


def lines_of(detail: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """A label and a text for each value. A change shows only what changed."""
    for name, value in detail.items():
        if name == "changes":
            for field, change in sorted(value.items()):  # PostgreSQL keeps no order
                before, after = (words(field, change[side]) for side in ("before", "after"))
                yield label_of(field), f"{before} → {after}"
        elif name == "settings":
            yield from () if detail.get("changes") else lines_of(value)
        elif name == "consequences":
            yield from (("Consequence", sentence) for sentence in value)
        elif value not in EMPTY:
            yield label_of(name), words(name, value)


def words(name: str, value: Any) -> str:
    if value in EMPTY:
        return "all" if name in ("cluster", "namespaces") else "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(words(name, each) for each in value)
    if isinstance(value, dict):
        return "; ".join(f"{key}: {words(key, each)}" for key, each in value.items())
    if name == "window_days":
        return day_name[value]
    if name in TIMES:
        return f"{dt.datetime.fromisoformat(value).astimezone(dt.UTC):%Y-%m-%d %H:%M} UTC"
    return str(value)


def stored_forms(word: str) -> tuple[list[str], list[str]]:
    """The actions and the names in `detail` that are shown with this word in them."""
    word = word.lower()
    actions = [action for action, title in TITLES.items() if word in title.lower()]
    return actions, [name for name, label in LABELS.items() if word in label.lower()]
