"""What an apply did, or would do. It holds no credential."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

Action = Literal["create", "change", "delete", "adopt", "keep", "release"]
OUTCOMES: dict[Action, str] = {
    "create": "created",
    "change": "changed",
    "delete": "deleted",
    "adopt": "newly managed",
    "keep": "left to prune",
    "release": "no longer managed",
}


@dataclass
class Change:
    action: Action
    kind: str
    name: str
    configuration: str
    before: dict[str, Any] = field(default_factory=dict)  # only the fields that differ
    after: dict[str, Any] = field(default_factory=dict)
    credentials: list[str] = field(default_factory=list)  # the fields whose credential is new
    notes: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        yield f"{self.action} {self.kind} {self.name}"
        for name in self.before | self.after:
            sides = (brief(side[name]) for side in (self.before, self.after) if name in side)
            if name != "name" or self.action == "change":
                yield f"    {name}: {' -> '.join(sides)}"
        yield from (f"    {name}: a new credential" for name in self.credentials)
        yield from (f"    {note}" for note in self.notes)


def brief(value: Any) -> str:
    if isinstance(value, str) and value.startswith("-----BEGIN"):
        value = f"PEM ending in {value.split()[-3][-16:]}"
    return json.dumps(value, ensure_ascii=False)


def summary(changes: list[Change]) -> str:
    counts = Counter(change.action for change in changes)
    told = ", ".join(
        f"{counts[each]:,} {words}" for each, words in OUTCOMES.items() if counts[each]
    )
    if counts.keys() & {"create", "change", "delete"}:
        return f"{told}."
    return f"No setting changed{told and '; '}{told}."
