"""What Kubernetes accepts as a name, checked here so that the error can say which is wrong."""

import re

from certdash.errors import UsageError

LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


def check_namespace(text: str) -> str:
    return checked(text, LABEL, 63, "namespace", "lowercase letters, digits and hyphens")


def check_name(text: str) -> str:
    allowed = "lowercase letters, digits, hyphens and dots"
    return checked(text, rf"{LABEL}(\.{LABEL})*", 253, "name", allowed)


def check_key(text: str) -> str:
    allowed = "letters, digits, hyphens, underscores and dots"
    return checked(text, r"(?!\.\.|\.$)[-._a-zA-Z0-9]+", 253, "key", allowed)


def checked(text: str, pattern: str, longest: int, what: str, allowed: str) -> str:
    if len(text) > longest or not re.fullmatch(pattern, text):
        raise UsageError(f"{text[:64]!r} is not a valid {what}: use 1 to {longest} {allowed}.")
    return text
