"""Reads environment variables, so that a wrong one is one sentence that names it."""

import os

from certdash.errors import CertdashError


def whole_number(name: str, default: int, least: int = 1) -> int:
    given = os.environ.get(name, "").strip() or str(default)
    if not given.isdecimal() or not least <= int(given) < 10**6:
        raise CertdashError(f"{name} is {given!r}; give a whole number from {least} to 999999.")
    return int(given)


def address(name: str, *schemes: str) -> str:
    """Never quoted in the error: it may hold a password."""
    given = os.environ.get(name, "").strip()
    if given and not given.startswith(schemes):
        raise CertdashError(f"{name} must start with {' or '.join(schemes)}.")
    return given
