"""The stored settings as a file that changes nothing when it is applied."""

import hashlib
import re
from typing import Any

import yaml

from certdash.configuration.models import Declaration
from certdash.configuration.sections import SECTIONS, Section

# For whatever no file manages.
DEFAULT_NAME = "main"
PLAIN_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")


class Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if not text.replace("\n", "").isprintable() or re.fullmatch(
            r"[yYnN]|[-+.\d][\w.+-]*", text
        ):
            style = '"'  # Helm reads y and 1e3 as a boolean and a number, and PyYAML does not
        elif "\n" in text:
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


Dumper.add_representer(str, Dumper.represent_text)


def export() -> str:
    """One document for each configuration, so that applying it moves nothing between them."""
    documents: dict[str, dict[str, Any]] = {}
    for section in SECTIONS:
        declarations = Declaration.by_row(section.model)
        for row in section.rows():
            name = declarations[row.pk].configuration if row.pk in declarations else DEFAULT_NAME
            document = documents.setdefault(name, {"name": name})
            document.setdefault(section.name, []).append(entry_of(section, row))
    ordered = [documents[name] for name in sorted(documents)] or [{"name": DEFAULT_NAME}]
    text = yaml.dump_all(
        ordered,
        Dumper=Dumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=False,
        width=1000,
    )
    return text.removesuffix("...\n") + "...\n"


def entry_of(section: Section, row: Any) -> dict[str, Any]:
    entry = section.briefly(section.values_of(row))
    if section.has_credential(row):
        entry[section.credential] = {"env": variable_for(section, row.name), "optional": True}
    return entry


def variable_for(section: Section, name: str) -> str:
    """Two names never share one, or a credential would be given to the wrong row."""
    words = re.findall(r"[A-Z0-9]+", f"certdash {section.noun} {name}".upper())
    if not PLAIN_NAME.fullmatch(name):
        words.append(hashlib.sha256(name.encode()).hexdigest()[:8].upper())
    return "_".join(words)
