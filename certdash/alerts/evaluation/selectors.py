"""Kubernetes label selectors, in the form that `kubectl -l` takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from certdash.errors import CertdashError

KEY = r"(?P<key>[A-Za-z0-9][\w./-]*)"
PRESENCE = re.compile(rf"(?P<operator>!?)\s*{KEY}", re.ASCII)
EQUALITY = re.compile(rf"{KEY}\s*(?P<operator>==?|!=)\s*(?P<values>[\w.-]*)", re.ASCII)
MEMBERSHIP = re.compile(rf"{KEY}\s+(?P<operator>in|notin)\s*\((?P<values>[\w.,\s-]+)\)", re.ASCII)
COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")


@dataclass(frozen=True)
class Requirement:
    key: str
    values: frozenset[str] | None  # None: any value
    negated: bool

    def met_by(self, labels: Mapping[str, str]) -> bool:
        present = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return present != self.negated


def parse_selector(text: str) -> tuple[Requirement, ...]:
    terms = (term.strip() for term in COMMA_OUTSIDE_BRACKETS.split(text))
    return tuple(parse_requirement(term) for term in terms if term)


def parse_requirement(term: str) -> Requirement:
    found = PRESENCE.fullmatch(term) or EQUALITY.fullmatch(term) or MEMBERSHIP.fullmatch(term)
    if not found:
        raise CertdashError(
            f"{term!r} is not a label selector; write key=value, key!=value, key, !key, "
            "key in (a, b) or key notin (a, b)."
        )
    listed = found.groupdict().get("values")
    values = None if listed is None else frozenset(value.strip() for value in listed.split(","))
    return Requirement(found["key"], values, found["operator"] in ("!", "!=", "notin"))
