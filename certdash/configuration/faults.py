"""Says where a file is wrong. No fault repeats what may be a credential."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from certdash.errors import CertdashError
from certdash.text import and_more

MOST_FAULTS = 20
FIELD_NAME = re.compile(r"[A-Za-z][a-z_-]*([A-Z][a-z]+){0,3}")
# The forms quote a value that they refuse, and a webhook's address may be in the wrong field.
QUOTED_ADDRESS = re.compile(r"""(['"])[^\s'"]*://\S*\1""")

Path = tuple[str | int, ...]


class Refusal(CertdashError):
    def __init__(self, *faults: str) -> None:
        self.faults = list(faults[:MOST_FAULTS])
        if len(faults) > MOST_FAULTS:
            self.faults.append(f"... {and_more(len(faults) - MOST_FAULTS, 'fault')}.")
        super().__init__("\n".join(["Nothing was applied.", *self.faults]))


@dataclass(frozen=True)
class Place:
    source: str
    lines: Mapping[Path, int] = field(repr=False)
    path: Path = ()

    def at(self, *steps: str | int) -> "Place":
        return replace(self, path=(*self.path, *steps))

    def __str__(self) -> str:
        # What an alias or a default supplies has no line of its own.
        enclosing = (self.path[:length] for length in range(len(self.path), -1, -1))
        line = next((self.lines[path] for path in enclosing if path in self.lines), 1)
        return f"{self.source}, line {line}"

    def fault(self, message: object) -> str:
        parts = (str(self), spelt(self.path), QUOTED_ADDRESS.sub("That address", str(message)))
        return ": ".join(filter(None, parts))


def spelt(path: Sequence[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{quotable(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def quotable(key: str) -> str:
    return key if len(key) <= 24 and FIELD_NAME.fullmatch(key) else "(not shown)"


class Invalid(CertdashError):
    """What is wrong with one entry, as pairs of a field and a sentence. "" is the whole entry."""

    def __init__(self, *errors: tuple[str, str]) -> None:
        self.errors = errors
        super().__init__(" ".join(message for _, message in errors))
