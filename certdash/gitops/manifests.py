"""A YAML or JSON file whose values can be changed while every other byte stays as it is.

No library writes a file back unchanged, so this splices text at the positions that PyYAML reports.
"""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Self

import yaml
from yaml import MappingNode, Node, ScalarNode

from certdash.discovery.documents import Unparsable, documents
from certdash.gitops.errors import CannotEdit

# From a document's number to one of its fields.
Field = tuple[str | int, ...]
BOM = "\ufeff"
ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
NEWLINE = re.compile(r"\r\n|\r|\n")
BLOCK_STYLES = ("|", ">")
BARE = re.compile(r"[A-Za-z0-9][\w.+/=-]*|ENC\[\S+\]", re.ASCII)
PRINTABLE_LINES = re.compile(r"[!-~][ -~\n]*")


class Splice(NamedTuple):
    start: int
    end: int
    text: str


def decode(content: bytes) -> tuple[str, str]:
    """The text with its byte order mark, and its encoding."""
    encoding = ENCODINGS.get(content[:2], "utf-8")
    try:
        return content.decode(encoding), encoding
    except UnicodeError:
        raise Unparsable("it is not UTF-8") from None


class Manifest:
    def __init__(self, path: str, text: str, encoding: str = "utf-8") -> None:
        self.path, self.text, self.encoding = path, text, encoding
        self.newline = found[0] if (found := NEWLINE.search(text)) else "\n"
        self.is_json = bool(re.match(rf'{BOM}?\s*(\[\s*)?\{{\s*"', text))
        self.nodes: dict[Field, Node] = {}
        self.keys: dict[Field, Node] = {}
        list(documents(text.removeprefix(BOM)))  # bounds its depth and its aliases
        try:
            # JSON may be indented with tabs, which PyYAML refuses.
            parsed = yaml.compose_all(text.replace("\t", " ") if self.is_json else text)
            self.documents = [self._index(node, (n,)) for n, node in enumerate(parsed)]
        except yaml.YAMLError:
            raise Unparsable("it is neither YAML nor a single JSON value") from None

    @classmethod
    def read(cls, path: str, content: bytes) -> Self:
        return cls(path, *decode(content))

    @property
    def content(self) -> bytes:
        return self.text.encode(self.encoding)

    @cached_property
    def values(self) -> dict[Field, str]:
        return {at: node.value for at, node in self.nodes.items() if isinstance(node, ScalarNode)}

    def under(self, field: Field) -> dict[Field, str]:
        return {at: value for at, value in self.values.items() if at[: len(field)] == field}

    def edited(self, changes: Mapping[Field, str | None]) -> "Manifest":
        """None removes a field. The result is parsed again, and must differ in nothing else."""
        changes = {at: new for at, new in changes.items() if self._differs(at, new)}
        if not changes:
            return self
        removed = {at for at, new in changes.items() if new is None}
        expected = {at: old for at, old in self.values.items() if removed.isdisjoint(above(at))}
        expected |= {at: new for at, new in changes.items() if new is not None}
        for in_style in (True, False):
            splices = sorted(self._splice(at, new, in_style) for at, new in changes.items())
            try:
                result = Manifest(self.path, spliced(self.text, splices), self.encoding)
            except Unparsable:
                continue
            if filled(result.values) == filled(expected):
                return result
        raise CannotEdit(
            "not-editable",
            f"{self.path} cannot be edited without changing other values in it, as happens when "
            "YAML anchors share them. Write the values out, or edit the file yourself.",
        )

    def replaced(self, document: Field, new: str) -> tuple["Manifest", str]:
        """With other text in the place of one document, and the text that was there."""
        node = self.nodes[document]
        start, end = node.start_mark.index, self._end(node)
        end = end if self._is_flow(document) else self._line_end(end)

        def rest(manifest: Manifest) -> list[Any]:
            return [each for n, each in enumerate(manifest.documents) if (n,) != document]

        with suppress(Unparsable):
            result = Manifest(
                self.path, spliced(self.text, [Splice(start, end, new)]), self.encoding
            )
            if rest(result) == rest(self) and not document[1:]:
                return result, self.text[start:end]
        raise CannotEdit("not-editable", f"The layout of {self.path} is unusual; edit it yourself.")

    def _differs(self, at: Field, new: str | None) -> bool:
        return at in self.nodes if new is None else self.values.get(at) != new

    def _index(self, node: Node, at: Field) -> Any:
        self.nodes[at] = node
        if isinstance(node, ScalarNode):
            return node.value
        if not isinstance(node, MappingNode):
            return [self._index(child, (*at, n)) for n, child in enumerate(node.value)]
        self.keys |= {(*at, key.value): key for key, _ in node.value}
        return {key.value: self._index(child, (*at, key.value)) for key, child in node.value}

    def _splice(self, at: Field, new: str | None, in_style: bool) -> Splice:
        if new is None:
            return self._removal(at)
        if at not in self.nodes:
            return self._addition(at, new, in_style)
        node = self.nodes[at]
        start, end = node.start_mark.index, self._end(node)
        indent = self.keys.get(at, node).start_mark.column + 2
        style, is_flow = getattr(node, "style", None), self._is_flow(at[:-1])
        if style in BLOCK_STYLES:
            header_end = self._line_end(start)
            comment = re.sub(r"^\S+", "", self.text[start:header_end])
            if first := re.search(r"[\r\n]( +)\S", self.text[header_end:end]):
                indent = len(first[1])
            end = max(end, header_end)
        elif style == "'" and in_style and is_lines(new):
            # Between quotes, a line break is written as an empty line.
            broken = re.sub(r"\n+", lambda e: self.newline * (len(e[0]) + 1) + " " * indent, new)
            return Splice(start, end, "'" + broken.replace("'", "''") + "'")
        elif is_flow or not (in_style and is_lines(new) and not style):
            gap = " " if start == end else ""
            return Splice(start, end, gap + scalar(new, style if in_style else '"', is_flow))
        else:
            comment, end = self.text[end : self._line_end(end)], self._line_end(end)
        if not (in_style and PRINTABLE_LINES.fullmatch(new)):
            return Splice(start, end, json.dumps(new) + comment)
        return Splice(start, end, self._block(new, indent, comment, end))

    def _block(self, value: str, indent: int, comment: str, end: int) -> str:
        header = ("|" if value.endswith("\n") else "|-") + comment
        lines = (line and " " * indent + line for line in value.splitlines())
        last = self.newline if end == len(self.text) and value.endswith("\n") else ""
        return self.newline.join([header, *lines]) + last

    def _addition(self, at: Field, new: str, in_style: bool) -> Splice:
        parent = next(each for each in reversed(list(above(at))) if each in self.nodes)
        node, names = self.nodes[parent], [str(name) for name in at[len(parent) :]]
        if not isinstance(node, MappingNode) or node.flow_style:
            entry = f"{json.dumps(names[-1])}: {json.dumps(new)}"
            for name in reversed(names[:-1]):
                entry = f"{json.dumps(name)}: {{{entry}}}"
            if not (isinstance(node, MappingNode) and node.value):
                start, end = node.start_mark.index, node.end_mark.index
                return Splice(start, end, f"{' ' * (start == end)}{{{entry}}}")
            key, last = node.value[-1]
            gap = re.split(r"\S", self.text[: key.start_mark.index][-200:])[-1] or " "
            return Splice(self._end(last), self._end(last), f",{gap}{entry}")
        end, indent = self._line_end(self._end(node)), node.value[0][0].start_mark.column
        text = ""
        for name in names:
            text += f"{self.newline}{' ' * indent}{scalar(name)}:"
            indent += 2
        is_block = in_style and is_lines(new)
        value = self._block(new, indent, "", end) if is_block else scalar(new)
        return Splice(end, end, f"{text} {value}")

    def _removal(self, at: Field) -> Splice:
        parent, start = self.nodes[at[:-1]], self.keys[at].start_mark.index
        end = self._end(self.nodes[at])
        if not self._is_flow(at[:-1]):
            before = re.sub(rf"({NEWLINE.pattern})\Z", "", self.text[:start].rstrip(" "))
            return Splice(len(before), self._line_end(end), "")
        place = next(n for n, (key, _) in enumerate(parent.value) if key is self.keys[at])
        if place:
            return Splice(self._end(parent.value[place - 1][1]), end, "")
        return Splice(start, parent.value[1][0].start_mark.index if parent.value[1:] else end, "")

    def _is_flow(self, at: Field) -> bool:
        return bool(getattr(self.nodes.get(at), "flow_style", False))

    def _end(self, node: Node) -> int:
        """PyYAML counts the blank lines and comments after a block as a part of it."""
        start, end = node.start_mark.index, node.end_mark.index
        if isinstance(node, ScalarNode):
            is_block = node.style in BLOCK_STYLES
            return self._line_end(start + len(self.text[start:end].rstrip())) if is_block else end
        if getattr(node, "flow_style", False):
            return end
        return self._end(node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1])

    def _line_end(self, index: int) -> int:
        found = NEWLINE.search(self.text, index)
        return found.start() if found else len(self.text)


def above(at: Field) -> Iterator[Field]:
    """The field's ancestors, and itself."""
    return (at[:length] for length in range(1, len(at) + 1))


def filled(values: Mapping[Field, str]) -> dict[Field, str]:
    """A mapping that has no entry yet, or none left, reads as an empty value."""
    return {at: value for at, value in values.items() if value not in ("", "null", "~")}


def is_lines(value: str) -> bool:
    return "\n" in value and bool(PRINTABLE_LINES.fullmatch(value))


def scalar(value: str, style: str | None = None, is_flow: bool = False) -> str:
    if style == "'" and value.isascii() and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    is_bare = not (style or is_flow) and BARE.fullmatch(value) and yaml.safe_load(value) == value
    return value if is_bare else json.dumps(value)


def spliced(text: str, splices: list[Splice]) -> str:
    parts, position = [], 0
    for start, end, new in splices:
        parts += [text[position:start], new]
        position = max(position, end)
    return "".join([*parts, text[position:]])
