"""Pieces of a finding's message. None depends on the time, so that a rescan changes no row."""

import datetime as dt
from collections.abc import Sequence

from certdash.discovery.snapshot import Ref
from certdash.pki.certificates import printable


def moment(when: dt.datetime) -> str:
    return f"{when.astimezone(dt.UTC).isoformat(' ')[:16]} UTC"


def some(words: Sequence[str], most: int = 3) -> str:
    shown = [printable(word) for word in words[:most]]
    if len(words) > most:
        shown.append(f"{len(words) - most:,} more")
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def seen_from(namespace: str, ref: Ref) -> str:
    """Whoever reads a finding may be limited to its namespace."""
    if ref.namespace == namespace:
        return printable(str(ref))
    return f"a {ref.kind} outside this namespace"
