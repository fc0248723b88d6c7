"""YAML or JSON text to documents, within bounds. No error quotes the text, which has Secrets."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from certdash.discovery.decoding import without_nulls
from certdash.errors import CertdashError

DEEPEST_NESTING = 200
MOST_ALIASED_NODES = 1_000_000
WHITESPACE = re.compile(r"\s*")
# Everything else stays text: a scan does no arithmetic, and 1.10 is a version, not a number.
PLAIN_VALUES = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE", "yes", "Yes", "YES"), True),
    **dict.fromkeys(("false", "False", "FALSE", "no", "No", "NO"), False),
}
NO_KEY = object()
NO_BREAK_SPACE = "\xa0"
# What pasting leaves behind, and the parser's own words do not name.
PASTE_ERRORS = {
    r"(?m)^```": "remove the Markdown fence",
    r"(?m)^ *\t": "indent with spaces, not tabs",
    NO_BREAK_SPACE: "there is a no-break space at or just before it",
    r"(?m)^\s*//": "a comment starts with #, not //",
    r"\{\{": "render the template first, as with helm template",
}


class Unparsable(CertdashError):
    pass


def documents(text: str) -> Iterator[Any]:
    if not text.lstrip().startswith(("{", "[")):
        return yaml_documents(text)
    try:
        return iter(list(json_documents(text)))
    except RecursionError:
        raise Unparsable(f"it is nested more than {DEEPEST_NESTING} deep") from None
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno} is not valid JSON ({error.msg.removesuffix(' at')})"
    try:
        return iter(list(yaml_documents(text)))  # YAML's flow style starts the same way
    except Unparsable:
        raise Unparsable(problem) from None


def json_documents(text: str) -> Iterator[Any]:
    """One, or several end to end, as jq and `kubectl create -o json` print them."""
    decoder, position = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str), 0
    while (space := WHITESPACE.match(text, position)) and space.end() < len(text):
        document, position = decoder.raw_decode(text, space.end())
        yield without_nulls(document)


def yaml_documents(text: str, builder: "Builder | None" = None) -> Iterator[Any]:
    builder = builder or Builder()
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.take(event)
            if isinstance(event, yaml.DocumentEndEvent):
                yield from builder.finish()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        nearby = "\n".join(text.split("\n", line)[max(line - 2, 0) : line])
        cause = next(
            (why for pattern, why in PASTE_ERRORS.items() if re.search(pattern, nearby)),
            error.problem,
        )
        raise Unparsable(f"line {line} is not valid YAML ({cause})") from None
    except yaml.YAMLError:
        raise Unparsable("it is not text, or holds control characters") from None


@dataclass(slots=True)
class Open:
    """A mapping or list whose end is still to come."""

    node: Any
    anchor: str | None = None
    nodes_before: int = 0
    key: Any = NO_KEY


class Builder:
    """PyYAML's own recurses in C, where deep nesting crashes, and has no bound on aliases."""

    plain_values = PLAIN_VALUES

    def __init__(self) -> None:
        self.open = [Open([])]
        self.anchors: dict[str, tuple[Any, int]] = {}  # with its size in nodes
        self.nodes = self.aliased_nodes = 0

    def finish(self) -> list[Any]:
        found, self.open, self.anchors = self.open[0].node, [Open([])], {}
        return list(found)

    def take(self, event: Any) -> None:
        self.nodes += 1
        if isinstance(event, yaml.ScalarEvent):
            is_plain = event.implicit[0] and not self._wants_key()
            value = self.plain_values.get(event.value, event.value) if is_plain else event.value
            weight = 1 + len(event.value) // 100
            self.nodes += weight - 1
            if event.anchor:
                self.anchors[event.anchor] = value, weight
            self._add(value, event)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self.open) > DEEPEST_NESTING:
                raise at(event, f"is nested more than {DEEPEST_NESTING} deep")
            node: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self.open.append(Open(node, event.anchor, self.nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = self.open.pop()
            if closed.anchor:
                self.anchors[closed.anchor] = closed.node, self.nodes - closed.nodes_before
            self._add(closed.node, event)
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._expand(event), event)

    def _wants_key(self) -> bool:
        return self.open[-1].key is NO_KEY and isinstance(self.open[-1].node, dict)

    def _expand(self, alias: Any) -> Any:
        if alias.anchor not in self.anchors:
            raise at(alias, "has an alias with no anchor before it")
        value, size = self.anchors[alias.anchor]
        self.nodes += size
        self.aliased_nodes += size
        if self.aliased_nodes > MOST_ALIASED_NODES:
            raise at(alias, f"has aliases that expand to more than {MOST_ALIASED_NODES:,} values")
        return value

    def _add(self, value: Any, event: Any) -> None:
        parent = self.open[-1]
        if self._wants_key():
            if not isinstance(value, str):
                raise at(event, "looks like a template; render it first, as with helm template")
            if value.startswith(NO_BREAK_SPACE):  # valid YAML, but at the wrong depth
                raise at(event, "is indented with no-break spaces; use plain ones")
            if value == "kind" and value in parent.node:
                raise at(event, "starts a second object; put a line of --- between the two")
            parent.key = value
            return
        key, parent.key = parent.key, NO_KEY
        if key == "<<":
            for merged in value if isinstance(value, list) else [value]:
                parent.node = (merged if isinstance(merged, dict) else {}) | parent.node
        elif value is None:  # to Kubernetes, a null field is an absent one
            pass
        elif key is NO_KEY:
            parent.node.append(value)
        else:
            parent.node[key] = value


def at(event: Any, problem: str) -> Unparsable:
    return Unparsable(f"line {event.start_mark.line + 1} {problem}")
