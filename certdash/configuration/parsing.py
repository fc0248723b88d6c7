"""Strict YAML with line numbers. Every scalar stays text, so `no` and 1.10 are names."""

import json
import re
from typing import Any

import yaml

from certdash.configuration.faults import Path, Place, Refusal, quotable
from certdash.discovery.documents import NO_KEY, Builder, Unparsable, at, yaml_documents
from certdash.pki.search import as_utf8

LARGEST_FILE = 4 * 1024 * 1024
MOST_VALUES = 300_000
DEEPEST = 10
HARMLESS_TAGS = (None, "!", "tag:yaml.org,2002:str")
# Not None, which the builder drops: an empty `namespaces:` must not come to mean all of them.
NOTHING = object()
JSON_ESCAPE = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)


class StrictBuilder(Builder):
    plain_values: dict[str, Any] = dict.fromkeys(("", "~", "null", "Null", "NULL"), NOTHING)

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[Path, int] = {}
        self.is_closed = False  # the last document shows its own end, so nothing was cut off

    def take(self, event: Any) -> None:
        if isinstance(event, yaml.DocumentStartEvent):
            self.lines, self.is_closed = {}, False
        elif isinstance(event, yaml.DocumentEndEvent):
            self.is_closed |= bool(event.explicit)
        elif isinstance(event, yaml.NodeEvent):
            self.check(event)
        super().take(event)
        if self.nodes > MOST_VALUES:
            raise at(event, f"brings it to over {MOST_VALUES:,} values, counting those of aliases")

    def check(self, event: Any) -> None:
        if getattr(event, "tag", None) not in HARMLESS_TAGS:
            raise at(event, "has a tag; remove it, or quote a value that starts with !")
        if len(self.open) > DEEPEST:
            raise at(event, f"is nested more than {DEEPEST} deep")
        path = tuple(len(each.node) if each.key is NO_KEY else each.key for each in self.open[1:])
        if not path:
            self.is_closed = bool(getattr(event, "flow_style", False))
        if self._wants_key():
            if not isinstance(event, yaml.ScalarEvent):
                raise at(event, "has a key that is not text; if it is a template, render it first")
            path = (*path[:-1], event.value)
            if first := self.lines.get(path):
                again = f"repeats the key {quotable(event.value)} of line {first}"
                raise at(event, f"{again}; keep one, or put a line of --- between two files")
        self.lines.setdefault(path, event.start_mark.line + 1)

    def _add(self, value: Any, event: Any) -> None:
        merged = value if isinstance(value, list) else [value]
        if self.open[-1].key == "<<" and not all(isinstance(each, dict) for each in merged):
            raise at(event, "merges something that is not a mapping")
        super()._add(value, event)


def decode(content: bytes) -> str:
    return as_utf8(content).decode("utf-8-sig")


def json_as_yaml(text: str) -> str:
    """JSON is YAML, except that it may escape a character as a surrogate pair."""
    if not text.lstrip().startswith("{"):
        return text
    return JSON_ESCAPE.sub(
        lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text
    )


def parse(content: bytes, source: str) -> tuple[list[tuple[Any, Place]], bool]:
    """The documents that are not empty, and whether the file is known to be complete."""
    if len(content) > LARGEST_FILE:
        raise Refusal(f"{source} is over 4 MiB; split it into several files.")
    builder = StrictBuilder()
    try:
        found = [
            (document, Place(source, builder.lines))
            for document in yaml_documents(json_as_yaml(decode(content)), builder)
            if document is not NOTHING
        ]
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{source}: line {line} is not UTF-8; save the file as UTF-8.") from None
    except Unparsable as error:
        raise Refusal(f"{source}: {error}.") from None
    if not found:
        raise Refusal(f"{source} is empty. A configuration has at least a name.")
    return found, builder.is_closed
