"""What Kubernetes accepts as a name, and the patterns by which people choose namespaces."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from certdash.errors import UsageError

LONGEST_NAME = 253
LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
NAMESPACE_NAME = re.compile(rf"(?=.{{1,63}}\Z){LABEL}")
OBJECT_NAME = re.compile(rf"(?=.{{1,{LONGEST_NAME}}}\Z){LABEL}(\.{LABEL})*")
DATA_KEY = re.compile(rf"(?!\.\.|\.\Z)[-._a-zA-Z0-9]{{1,{LONGEST_NAME}}}")

NAMESPACE_GLOB = re.compile(r"[a-z0-9*?-]{1,63}")
# A role's patterns become SQL ranges, so only their end may be open.
NAMESPACE_OR_PREFIX = re.compile(rf"{NAMESPACE_NAME.pattern}|[a-z0-9][a-z0-9-]{{0,62}}\*")


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def namespace_matches(namespace: str, patterns: Sequence[str]) -> bool:
    """No pattern means every namespace, and only that covers the cluster-scoped objects."""
    return not patterns or (bool(namespace) and matches(namespace, patterns))


def check_namespace(text: str) -> str:
    allowed = "63 lowercase letters, digits and hyphens"
    return checked(text, NAMESPACE_NAME, "namespace", allowed)


def check_name(text: str) -> str:
    allowed = f"{LONGEST_NAME} lowercase letters, digits, hyphens and dots"
    return checked(text, OBJECT_NAME, "name", allowed)


def check_key(text: str) -> str:
    allowed = f"{LONGEST_NAME} letters, digits, hyphens, underscores and dots"
    return checked(text, DATA_KEY, "key", allowed)


def checked(text: str, pattern: re.Pattern[str], what: str, allowed: str) -> str:
    if not pattern.fullmatch(text):
        raise UsageError(f"{text[:64]!r} is not a valid {what}: use 1 to {allowed}.")
    return text
